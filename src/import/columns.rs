//! What the columns of a results file are called.

use crate::support::text::words;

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
pub const COMMIT: &[&str] = &["commit", "commit_id", "commit_hash", "git_commit", "sha", "hash"];
pub const TIMESTAMP: &[&str] = &["timestamp", "date"];
pub const REASON: &[&str] = &["reason", "reject_reason"];
pub const DIMENSION: &[&str] = &["dimension"];
pub const NAME: &[&str] = &["id", "run", "run_id"];
pub const PARENT: &[&str] = &["parent", "parent_id"];
/// Names that say nothing of which metric the column holds.
pub const GENERIC_METRIC: &[&str] = &["metric", "value"];
const METRIC: &[&str] = &["val_bpb", "gen_time", "metric", "score"];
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

/// A column's name in one spelling, so that `Val BPB` and `val_bpb` are the same.
pub fn normalised(name: &str) -> String {
    words(name).collect::<Vec<_>>().join("_")
}

pub fn find(columns: &[String], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| columns.iter().position(|column| normalised(column) == *name))
}

/// The likeliest column to hold the metric.
pub fn find_metric(columns: &[String]) -> Option<usize> {
    let names: Vec<String> = columns.iter().map(|column| normalised(column)).collect();
    let first = |wanted: &dyn Fn(&str) -> bool| names.iter().position(|name| wanted(name));
    // Forks of autoresearch rename the metric but leave it in second place.
    let stock_shaped =
        find(columns, COMMIT) == Some(0) && find(columns, STATUS).is_some_and(|status| status > 1);
    let is_other = |name: &str| [TIMESTAMP, DESCRIPTION, NAME, PARENT].concat().contains(&name);
    find(columns, METRIC)
        .or((stock_shaped && !is_other(&names[1])).then_some(1))
        .or_else(|| {
            first(&|name| {
                ["val_", "valid_", "validation_", "eval_", "test_"]
                    .iter()
                    .any(|split| name.starts_with(split))
            })
        })
        .or_else(|| first(&|name| name.split('_').any(|word| METRIC_WORDS.contains(&word))))
}

/// Whether a row is a header. A title may mention the metric, but does not consist of column names.
pub fn is_header(cells: &[String], metric: Option<&str>) -> bool {
    let named = metric.is_some_and(|metric| find(cells, &[&normalised(metric)]).is_some());
    let roles = [STATUS, DESCRIPTION, COMMIT, METRIC]
        .iter()
        .filter(|names| find(cells, names).is_some())
        .count();
    let has_number = cells.iter().any(|cell| cell.parse::<f64>().is_ok());
    let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
    filled >= 2
        && !has_number
        && (named || roles >= 2 || (roles == 1 && find_metric(cells).is_some()))
}
