//! One experiment: a change to a parent, in some dimension, with a measured value.

pub mod curve;
mod details;
mod diagnosis;
mod dimensions;
pub mod direction;
pub mod event;
mod metric;
mod night;
mod project;
mod rescue;
mod setup;
mod state;
mod verification;

use schemars::JsonSchema;
use serde_json::{Map, Value};

pub use self::details::{CaseTime, ImportDetails, KernelDetails, Sizes, TrainingDetails};
pub use self::diagnosis::{Diagnosis, Launch};
pub use self::dimensions::{Dimension, Dimensions, TUNING, same_name};
pub use self::metric::{Metric, MetricKind};
pub use self::night::{DropRequest, Night, Spending, TurnCost};
pub use self::project::ProjectKind;
pub use self::rescue::{RescueEntry, Uses, stored_id};
pub use self::setup::{Noise, Setup};
pub use self::state::{State, StateKeys, Status};
pub use self::verification::{Comparison, KeepComparison, Pair, Verification};
use crate::support::numbers::{self, ABSENT};

/// One experiment. Keys that are not listed here are allowed, and survive every rewrite.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct Record {
    /// The record's number, from 1.
    #[schemars(range(min = 1))]
    pub id: u64,
    /// The kind of change; null for a baseline or an unlabelled record.
    pub dimension: Option<String>,
    /// What was changed.
    pub delta: String,
    /// The result; null if none was measured. Another metric is stored under its own name.
    #[schemars(rename = "val_bpb")]
    pub value: Option<f64>,
    /// What the result was compared with. Another metric is stored as `baseline_<name>`.
    #[schemars(rename = "baseline_bpb")]
    pub baseline: Option<f64>,
    /// The id of the record that gave the baseline.
    pub compared_with: Option<u64>,
    /// The gain over the baseline; positive is better.
    pub improvement: Option<f64>,
    #[schemars(flatten, with = "StateKeys")]
    state: State,
    /// When the record was made, in RFC 3339.
    pub timestamp: Option<String>,
    /// The id of the record that this one changes.
    pub parent: Option<u64>,
    /// The parent's generation plus 1, else 0.
    pub generation: Option<u64>,
    /// How often `select` chose this record, less the selections that were taken back.
    pub selection_count: Option<u64>,
    /// Shared by the children of one selection: the id of the first.
    pub selection: Option<u64>,

    /// Why it failed, or was not kept.
    pub reason: Option<String>,
    /// The id of the experiment whose rescue entry this one used.
    pub recombines: Option<u64>,
    /// How far apart two runs of the same code were known to land.
    pub noise: Option<f64>,
    /// Whether the improvement is positive and larger than the noise.
    pub exceeds_noise: Option<bool>,
    /// What the agent or the model said that it had learned.
    pub lesson: Option<String>,
    #[schemars(flatten)]
    pub training: TrainingDetails,
    #[schemars(flatten)]
    pub kernel: KernelDetails,
    #[schemars(flatten)]
    pub import: ImportDetails,
    /// The trainer's other numbers, and whatever else was written into the file.
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

impl Record {
    /// A running record with nothing else known.
    pub fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// Changes the state. Only the life cycle and the stored form, both in `memory`, may call this.
    pub(crate) fn set_state(&mut self, state: State) {
        self.state = state;
    }

    /// The value of a run that reached its end.
    pub fn measured(&self) -> Option<f64> {
        self.value.filter(|_| self.state.is_complete())
    }

    /// Whether it has a verdict and no result.
    pub fn failed(&self) -> bool {
        self.state.has_verdict() && self.measured().is_none()
    }

    pub fn is_measured_keep(&self) -> bool {
        self.state == State::Keep && self.measured().is_some()
    }

    /// Whether it is a keep that changed another record's code, and so no baseline.
    pub fn is_kept_change(&self) -> bool {
        self.is_measured_keep() && self.parent.or(self.compared_with).is_some()
    }

    /// Whether it is an experiment that came out ahead, and was discarded only because chance could
    /// explain that.
    pub fn is_within_noise(&self) -> bool {
        self.state == State::Discard
            && self.training.setup.is_some()
            && self.reason.is_none()
            && self.exceeds_noise == Some(false)
            && self.improvement.is_some_and(|gain| gain > 0.0)
    }

    /// Whether it was kept or came out ahead, with no gain beyond the noise.
    pub fn is_marginal(&self) -> bool {
        self.is_within_noise() || self.state == State::Keep && self.exceeds_noise == Some(false)
    }

    /// Whether it is a run of its baseline's code that gave a value for the noise.
    pub fn is_repeat(&self) -> bool {
        self.state == State::Discard && self.training.repeat_of.is_some()
    }

    /// Whether it beat its baseline, and was discarded because another keep had replaced that.
    pub fn is_overtaken(&self) -> bool {
        self.state == State::Discard && self.training.overtaken == Some(true)
    }

    /// Whether it is a keep whose gain is far beyond any before it.
    pub fn is_suspect(&self) -> bool {
        self.state == State::Keep && self.training.suspect_gain == Some(true)
    }

    /// Whether it was a keep, and `drop` has taken its change out.
    pub fn is_dropped(&self) -> bool {
        self.state == State::Discard && self.training.dropped_by.is_some()
    }

    /// Its measured value, unless a change that was dropped had a part in that.
    pub fn valid_value(&self) -> Option<f64> {
        self.measured().filter(|_| self.training.holds_dropped.is_none())
    }

    /// Whether the tuner made it of a model's kernel. Such a record is no part of the search's budget.
    pub fn is_trial(&self) -> bool {
        self.kernel.trial_of.is_some()
    }

    /// Whether it and another keep have measured the very same files.
    pub fn has_code_of(&self, other: &Self) -> bool {
        self.training.tree.is_some() && self.training.tree == other.training.tree
    }

    /// Whether it is a baseline or a repeat that duse ran.
    pub fn is_only_measurement(&self) -> bool {
        self.training.setup.is_some() && self.dimension.is_none()
    }

    /// Whether it is a change to a baseline that got a run, and no second run of an earlier one.
    pub fn is_experiment(&self) -> bool {
        self.dimension.is_some() && self.training.rerun_of.is_none()
    }

    /// Whether a kernel may win. One that only calls the framework needs the user's leave.
    pub fn may_win(&self, framework_may_win: bool) -> bool {
        framework_may_win || self.kernel.framework_only != Some(true)
    }

    pub fn is_in(&self, dimension: &str) -> bool {
        self.dimension.as_deref().is_some_and(|own| same_name(own, dimension))
    }

    /// The paths of what is stored beside the record.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        [
            &self.kernel.source,
            &self.training.curve,
            &self.training.patch,
            &self.training.log,
            &self.training.artifacts,
        ]
        .into_iter()
        .flatten()
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut String> {
        [
            &mut self.kernel.source,
            &mut self.training.curve,
            &mut self.training.patch,
            &mut self.training.log,
            &mut self.training.artifacts,
        ]
        .into_iter()
        .flatten()
    }

    /// Its own id, and every id by which it names another record.
    pub fn ids_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let others = [
            &mut self.parent,
            &mut self.compared_with,
            &mut self.selection,
            &mut self.recombines,
            &mut self.training.follows,
            &mut self.training.rerun_of,
            &mut self.training.repeat_of,
            &mut self.kernel.family,
            &mut self.kernel.trial_of,
        ];
        let dropped = self.training.holds_dropped.iter_mut().flatten();
        [&mut self.id].into_iter().chain(others.into_iter().flatten()).chain(dropped)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.extra.get(key).and_then(Value::as_f64)
    }

    /// A kernel's time with its unit, and its speedup if it has one.
    pub fn time_and_speedup(&self) -> String {
        let time = self.value.map_or(ABSENT.to_owned(), numbers::microseconds);
        let speedup =
            self.kernel.speedup.map(|_| format!(" ({})", numbers::speedup(self.kernel.speedup)));
        format!("{time} us{}", speedup.unwrap_or_default())
    }

    /// The state as tables show it.
    pub fn label(&self) -> &'static str {
        match self.state {
            State::Running => "running",
            State::Keep => "keep",
            State::Discard if self.is_repeat() => "repeat",
            State::Discard if self.is_dropped() => "dropped",
            State::Discard if self.is_overtaken() => "overtaken",
            State::Discard => "discard",
            State::Aborted => "aborted",
            State::Crash => "crash",
            State::Unfinished => "unfinished",
        }
    }
}
