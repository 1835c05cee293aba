//! What the columns of a results file are called.

use crate::record::direction::higher_is_better;
use crate::support::text::{is_among, words};

pub const STOCK: [&str; 5] = ["commit", "val_bpb", "memory_gb", "status", "description"];

// Each list is in order of preference.
pub const STATUS: &[&str] = &["status", "decision", "verdict", "outcome"];
pub const DESCRIPTION: &[&str] = &[
    "description",
    "delta",
    "idea",
    "change",
    "desc",
    "notes",
    "note",
    "comment",
    "hypothesis",
    "name",
    "experiment",
];
/// Names for the description where none of those holds text.
pub const OTHER_DESCRIPTION: &[&str] =
    &["rationale", "summary", "changes", "change_summary", "message", "title", "experiment_name"];
pub const COMMIT: &[&str] = &["commit", "commit_id", "commit_hash", "git_commit", "sha", "hash"];
pub const TIMESTAMP: &[&str] = &["timestamp", "date"];
pub const REASON: &[&str] = &["reason", "reject_reason"];
pub const ERROR: &[&str] = &["error", "error_message", "exception", "failure_reason"];
pub const DIMENSION: &[&str] = &["dimension"];
pub const NAME: &[&str] = &["id", "run", "run_id"];
/// Names of a column that counts the experiments.
pub const ORDER: &[&str] = &["id", "run", "iter", "iteration", "experiment", "exp", "trial"];
pub const PARENT: &[&str] = &["parent", "parent_id"];
/// Names that say nothing of which metric the column holds.
pub const GENERIC_METRIC: &[&str] = &["metric", "value", "metric_value"];
/// Names of a column that says which metric a row measures.
pub const METRIC_NAME: &[&str] = &["metric_name", "metric"];
pub const METRIC: &[&str] = &["val_bpb", "gen_time", "metric", "score"];
const METRIC_WORDS: &[&str] = &[
    "bpb",
    "loss",
    "accuracy",
    "acc",
    "rmse",
    "mae",
    "mse",
    "f1",
    "auc",
    "ppl",
    "perplexity",
    "value",
];
const SPLITS: &str = "val valid validation eval test";
/// As the last word of a column's name, these make it a count of the rows or a setting.
const COUNTERS: &str = "id iter iteration step steps epoch epochs seed gen generation round cycle \
    trial exp num index lr";
/// Anywhere in a column's name, these make it something else than the row's own result.
const DERIVED: &str = "baseline prev previous old before parent delta diff std";

/// Objects that only hold numbers, and add nothing to their names.
const CONTAINERS: &str = "metrics result results scores summary stats output outputs data";

/// A column's name in one spelling, so that `Val BPB` and `val_bpb` are the same.
pub fn normalised(name: &str) -> String {
    words(name).collect::<Vec<_>>().join("_")
}

pub fn is_same(one: &str, other: &str) -> bool {
    normalised(one) == normalised(other)
}

/// A column's name without the containers on its path: `results.val.loss` is `val.loss`.
pub fn short_name(column: &str) -> &str {
    match column.split_once('.') {
        Some((outer, inner)) if is_among(CONTAINERS, &normalised(outer)) => short_name(inner),
        _ => column,
    }
}

pub fn find(columns: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| columns.iter().position(|column| normalised(column) == *name))
}

/// Whether a column's name leaves it free to hold a result.
pub fn may_be_result(column: &str) -> bool {
    let name = normalised(column);
    let words = Vec::from_iter(name.split('_'));
    let counts = !words.contains(&"per") && words.last().is_some_and(|own| is_among(COUNTERS, own));
    let has_role = [STATUS, DESCRIPTION, COMMIT, TIMESTAMP, NAME, PARENT]
        .iter()
        .any(|names| names.contains(&name.as_str()));
    !(name.is_empty() || counts || has_role || words.iter().any(|word| is_among(DERIVED, word)))
}

/// The columns whose names suggest the metric, the likeliest first.
pub fn likely_metrics(columns: &[String]) -> Vec<usize> {
    let names = Vec::from_iter(columns.iter().map(|column| normalised(column)));
    // Forks of autoresearch rename the metric but leave it next after the commit.
    let after_commit = find(columns, COMMIT)
        .map(|commit| commit + 1)
        .filter(|&next| find(columns, STATUS).is_some_and(|status| status > next));
    let rank = |column: usize| {
        let name = &names[column];
        [
            METRIC.contains(&name.as_str()),
            after_commit == Some(column) && (column == 1 || higher_is_better(name).is_some()),
            name.split_once('_').is_some_and(|(first, _)| is_among(SPLITS, first)),
            name.split('_').any(|word| METRIC_WORDS.contains(&word)),
            after_commit == Some(column),
        ]
        .iter()
        .position(|holds| *holds)
    };
    let mut likely = Vec::from_iter(
        (0..names.len()).filter(|own| may_be_result(&names[*own]) && rank(*own).is_some()),
    );
    likely.sort_by_key(|&column| rank(column));
    likely
}

/// Whether a row could be a header at all: it has several cells, and no number.
pub fn is_names(cells: &[String]) -> bool {
    cells.iter().filter(|cell| !cell.is_empty()).count() >= 2
        && !cells.iter().any(|cell| cell.parse::<f64>().is_ok())
}

/// Whether a row is a header by its names. A title may mention the metric, but does not consist of
/// column names.
pub fn is_known_header(cells: &[String], metric: Option<&str>) -> bool {
    let named = metric.is_some_and(|metric| find(cells, &[&normalised(metric)]).is_some());
    let roles = [STATUS, DESCRIPTION, COMMIT, METRIC]
        .iter()
        .filter(|names| find(cells, names).is_some())
        .count();
    is_names(cells) && (named || roles >= 2 || (roles == 1 && !likely_metrics(cells).is_empty()))
}
