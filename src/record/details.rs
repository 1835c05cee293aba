//! The parts of a record that only one kind of experiment has.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Diagnosis, Setup, TurnCost};

/// What is known of a training run.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct TrainingDetails {
    /// The number of the night that it ran in.
    pub night: Option<u64>,
    /// The device that `loop --devices` ran it on.
    pub device_name: Option<String>,
    /// Why the agent expected the change to help.
    pub hypothesis: Option<String>,
    /// What the agent's turn took.
    pub agent_turn: Option<TurnCost>,
    /// On a baseline, the id of the nearest keep in the history of its code.
    pub follows: Option<u64>,
    /// True on a discard that beat its baseline, after another keep had replaced that.
    pub overtaken: Option<bool>,
    /// Whether that win's change could not be run on the newer code.
    pub rerun_refused: Option<bool>,
    /// The id of the overtaken win whose change this ran again.
    pub rerun_of: Option<u64>,
    /// The git commit of the code that ran.
    pub commit: Option<String>,
    /// A keep's git tree, by which its code is known again in another commit.
    pub tree: Option<String>,
    /// The files that a keep's trainer rewrites, which are no part of its code.
    pub rewrites: Option<Vec<String>>,
    /// A hash of each file that a keep's code uses and its commit does not hold.
    pub hidden_inputs: Option<BTreeMap<String, String>>,
    /// The `[limits]` that the run began under.
    pub limits: Option<BTreeMap<String, f64>>,
    /// True on a keep whose gain is far beyond any before it.
    pub suspect_gain: Option<bool>,
    /// On a discard that was a keep, the git commit by which `drop` took its change out.
    pub dropped_by: Option<String>,
    /// The ids of the dropped keeps whose changes its code held, which makes its value no best.
    pub holds_dropped: Option<Vec<u64>>,
    /// The share of the budget at which the gate stopped the run.
    pub stopped_at: Option<f64>,
    /// How far an aborted run's loss was above the baseline's, as a share of that.
    pub gate_gap: Option<f64>,
    /// The share at which the gate would have stopped a run that was left to finish.
    pub would_stop_at: Option<f64>,
    /// How long the run took by the clock.
    pub wall_seconds: Option<f64>,
    /// True on a keep that took markedly longer than its baseline.
    pub took_longer: Option<bool>,
    /// The id of the baseline that this run repeated, to measure the noise.
    pub repeat_of: Option<u64>,
    /// What else `try` had to say.
    pub remarks: Option<Vec<String>>,
    /// The end of a crashed run's log.
    pub last_lines: Option<Vec<String>>,
    pub setup: Option<Box<Setup>>,
    /// A hash that is the same for edits that change the same lines.
    pub patch_id: Option<String>,
    /// True on a run that timed out under Slurm, which may have suspended it. It may be repeated.
    pub maybe_suspended: Option<bool>,
    /// The stored edit, relative to the memory's folder.
    pub patch: Option<String>,
    /// The trainer's stored output, relative to the memory's folder.
    pub log: Option<String>,
    /// The folder with what a keep's trainer saved in `DUSE_ARTIFACTS`, relative to the memory's.
    pub artifacts: Option<String>,
    /// The stored loss curve, relative to the memory's folder.
    pub curve: Option<String>,
}

impl TrainingDetails {
    pub fn add_remarks(&mut self, remarks: impl IntoIterator<Item = String>) {
        for remark in remarks {
            self.remarks.get_or_insert_default().push(remark);
        }
    }
}

/// What is known of a kernel.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct KernelDetails {
    /// The reference kernel's time in microseconds. A search gives all its records the same one.
    pub base_time: Option<f64>,
    /// The reference's time in this kernel's own measurement.
    pub paired_base_time: Option<f64>,
    /// On an accelerator, the time of the same call by the host's clock.
    pub host_time: Option<f64>,
    /// `base_time` over `gen_time`.
    pub speedup: Option<f64>,
    /// The interquartile range of the timed calls, relative to their median.
    pub spread: Option<f64>,
    /// Half the width of the time's 95% interval, as a share of the time.
    pub uncertainty: Option<f64>,
    /// True if the machine was too busy for the time to be relied on.
    pub busy: Option<bool>,
    /// The rate of the card's multiprocessors just after the timing.
    pub sm_clock_mhz: Option<f64>,
    /// The share of a PyTorch candidate's time that is its own, and not PyTorch's.
    pub own_share: Option<f64>,
    /// The search's own `gen_time`, on a finalist whose `gen_time` was measured again.
    pub first_time: Option<f64>,
    /// True on a correct candidate that leaves all or nearly all of its work to the framework.
    pub framework_only: Option<bool>,
    /// The stored code, relative to the memory's folder.
    pub source: Option<String>,
    /// The times of each case, if the task has several. The record's own are their geometric means.
    pub cases: Option<Vec<CaseTime>>,
    /// Shared by a model's kernels that differ only in their knobs: the id of the first.
    pub family: Option<u64>,
    /// On a trial, the id of the model's kernel whose knobs the tuner varied.
    pub trial_of: Option<u64>,
    /// True on a trial that began after the model's last reply.
    pub last_round: Option<bool>,
    /// Where its time goes. A trial has this only if it led its family.
    pub diagnosis: Option<Box<Diagnosis>>,
}

/// The names and values of a task's sizes, in one of its cases.
pub type Sizes = IndexMap<String, u64>;

/// A kernel's times on one case of its task, in microseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseTime {
    /// The case's sizes, or the types and shapes of its inputs.
    pub inputs: String,
    pub gen_time: f64,
    /// The reference's time in the same measurement.
    pub base_time: Option<f64>,
    pub speedup: Option<f64>,
}

/// What `import` noted about a row.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct ImportDetails {
    /// True where `import` guessed the dimension from the description.
    pub dimension_guessed: Option<bool>,
    /// Identifies the imported row, so that it is not added twice.
    pub import_key: Option<String>,
}
