//! What a search leaves behind: `result.json` and the lineage graph.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;

use super::finalists::{FINALISTS, leaderboard};
use super::outputs;
use crate::llm::Usage;
use crate::memory::{Memory, Store};
use crate::os::files::replace_file;
use crate::policy::roofline::Limit;
use crate::record::{Record, State};

pub const LOGS: &str = "logs";

/// The content of `result.json`. The published fields come first. Paths are absolute.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub op_name: String,
    /// The tasks that have a verdict.
    pub total_submitted: usize,
    pub total_success: usize,
    pub total_failed: usize,

    pub success_rate: f64,
    pub elapsed_time: f64,
    pub stop_reason: String,
    pub best_implementations: Vec<Implementation>,
    pub storage_dir: PathBuf,
    pub log_dir: PathBuf,
    pub lineage_graph: PathBuf,
    pub best_source: Option<PathBuf>,
    /// The record that this file is made of: the best one whose file passes the judge.
    pub best_source_id: Option<u64>,
    /// Whether that file was itself judged. Under the user's own evaluator it is a plain copy.
    pub best_source_tested: Option<bool>,
    /// The speedup of a PyTorch winner's file, which includes its guard.
    pub best_source_speedup: Option<f64>,
    /// The same kernel as a solution, where the task is a definition.
    pub solution: Option<PathBuf>,
    /// The tasks that had no verdict when the search stopped.
    pub total_unfinished: usize,
    /// The tuner's trials in a model's search, which are in none of the other totals.
    pub total_tuned: usize,
    /// How far the best kernel is from the least time that the task can take, where that is known.
    pub limit: Option<Limit>,
    /// Whether that is the limit for all cores, which the kernel need not use.
    #[serde(skip)]
    pub limit_takes_all_cores: bool,
    pub verified_on: IndexMap<String, String>,
    pub speedup_over_tf32: Option<f64>,
    pub speedup_over_torch_compile: Option<f64>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Serialize)]
pub struct Implementation {
    pub id: u64,
    pub gen_time: Option<f64>,
    pub speedup: Option<f64>,
    /// Its 95% interval.
    pub speedup_interval: Option<[f64; 2]>,
    pub host_time: Option<f64>,
    pub source: Option<PathBuf>,
    pub spread: Option<f64>,
    /// False only if the run was interrupted before its finalists were measured again.
    pub measured_again: bool,
    /// The machine was too busy for the time to be relied on.
    pub busy: bool,
    pub framework_only: bool,
    pub own_share: Option<f64>,
}

impl Summary {
    /// Fills in what the memory knows. After whole finals, only kernels that were in them are named.
    pub fn of(memory: &Memory, op_name: &str, framework_may_win: bool, is_final: bool) -> Self {
        let folder = &memory.folder;
        let was_finalist =
            |record: &Record| record.measured().and(record.kernel.first_time).is_some();
        let names_all = !is_final || !memory.records.iter().any(was_finalist);
        let leaders = leaderboard(memory, framework_may_win, |own| names_all || was_finalist(own));
        let implementation = |record: &Record| Implementation {
            id: record.id,
            gen_time: record.value,
            speedup: record.kernel.speedup,
            speedup_interval: record.speedup_interval(),
            host_time: record.kernel.host_time,
            source: record.kernel.source.as_ref().map(|path| folder.join(path)),
            spread: record.kernel.spread,
            measured_again: record.kernel.first_time.is_some(),
            busy: record.kernel.busy == Some(true),
            framework_only: record.kernel.framework_only == Some(true),
            own_share: record.kernel.own_share,
        };

        let count = |is_wanted: fn(State) -> bool| {
            memory.tasks().filter(|record| is_wanted(record.state())).count()
        };
        let (total_success, total_submitted) =
            (count(State::is_complete), count(State::has_verdict));
        let is_decided_trial = |record: &&Record| record.is_trial() && record.state().has_verdict();
        Self {
            op_name: op_name.to_owned(),
            total_submitted,
            total_success,
            total_failed: total_submitted - total_success,
            total_unfinished: memory.tasks().count() - total_submitted,
            total_tuned: memory.records.iter().filter(is_decided_trial).count(),
            success_rate: total_success as f64 / total_submitted.max(1) as f64,
            best_implementations: leaders.into_iter().take(FINALISTS).map(implementation).collect(),
            storage_dir: folder.clone(),
            log_dir: folder.join(LOGS),
            lineage_graph: folder.join(LOGS).join(format!("{op_name}_lineage_graph.md")),
            ..Self::default()
        }
    }

    /// Writes `result.json` and the graph. `lineage` is the text of the graph.
    pub fn write(&self, store: &Store, lineage: &str) -> Result<()> {
        let folder = &self.storage_dir;
        replace_file(&self.lineage_graph, lineage.as_bytes())?;
        outputs::write(
            store,
            &folder.join("result.json"),
            &(serde_json::to_string_pretty(self)? + "\n"),
        )
    }
}
