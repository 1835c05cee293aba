//! One experiment: a change to a parent, in some dimension, with a measured value.

pub mod curve;
mod details;
mod dimensions;
mod metric;
mod rescue;
mod setup;

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

pub use self::details::{ImportDetails, KernelDetails, TrainingDetails};
pub use self::dimensions::{Dimension, Dimensions, same_name};
pub use self::metric::{Metric, MetricKind};
pub use self::rescue::{RescueEntry, Uses};
pub use self::setup::Setup;
use crate::support::numbers::{self, ABSENT};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Keep,
    Discard,
    Crash,
    #[default]
    Running,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Discard => "discard",
            Self::Crash => "crash",
            Self::Running => "running",
        }
    }

    /// Reads a verdict under any of the names that people and other tools give it.
    pub fn from_word(word: &str) -> Option<Self> {
        const NAMES: [(Status, &str); 4] = [
            (Status::Keep, "keep kept accept accepted promote promoted adopted merged"),
            (
                Status::Discard,
                "discard discarded revert reverted reject rejected drop dropped abort aborted",
            ),
            (
                Status::Crash,
                "crash crashed fail failed failure checks_failed error oom timeout diverged unstable",
            ),
            (Status::Running, "running pending queued todo"),
        ];
        let word = word.trim();
        let matches = |names: &str| names.split(' ').any(|name| name.eq_ignore_ascii_case(word));
        NAMES.iter().find(|(_, names)| matches(names)).map(|(status, _)| *status)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// One experiment. Keys that are not listed here are allowed, and survive every rewrite.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
pub struct Record {
    /// Counts from 1.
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
    /// The gain over the baseline; positive is better.
    pub improvement: Option<f64>,
    pub status: Status,
    /// True on a discard that the gate stopped.
    pub early_abort: Option<bool>,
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
    /// True on a task that had no verdict when its run stopped. `run --resume` takes it up.
    pub cut_short: Option<bool>,
    /// Why it failed, or was not kept.
    pub reason: Option<String>,
    /// The id of the experiment whose rescue entry this one used.
    pub recombines: Option<u64>,
    /// How far apart two runs of the same code were known to land.
    pub noise: Option<f64>,
    /// Whether the improvement is positive and larger than the noise.
    pub exceeds_noise: Option<bool>,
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
    /// The value of a run that reached its end.
    pub fn measured(&self) -> Option<f64> {
        let finished = matches!(self.status, Status::Keep | Status::Discard) && !self.was_aborted();
        self.value.filter(|_| finished)
    }

    pub fn was_aborted(&self) -> bool {
        self.early_abort == Some(true)
    }

    /// Ended without a result.
    pub fn failed(&self) -> bool {
        self.status != Status::Running && self.measured().is_none()
    }

    pub fn is_measured_keep(&self) -> bool {
        self.status == Status::Keep && self.measured().is_some()
    }

    pub fn is_in(&self, dimension: &str) -> bool {
        self.dimension.as_deref().is_some_and(|own| same_name(own, dimension))
    }

    /// The paths of what is stored beside the record.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        [&self.kernel.source, &self.training.curve, &self.training.patch, &self.training.log]
            .into_iter()
            .flatten()
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut String> {
        [
            &mut self.kernel.source,
            &mut self.training.curve,
            &mut self.training.patch,
            &mut self.training.log,
        ]
        .into_iter()
        .flatten()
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

    /// The status as tables show it.
    pub fn verdict(&self) -> &'static str {
        match self.status {
            Status::Discard if self.was_aborted() => "aborted",
            Status::Discard if self.training.repeat_of.is_some() => "repeat",
            Status::Crash if self.cut_short.is_some() => "unfinished",
            status => status.as_str(),
        }
    }
}
