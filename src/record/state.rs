//! Where a record stands in its life cycle, and the published word for that.

use schemars::JsonSchema;
use serde::Serialize;
use strum::Display;

/// Where a record stands. It starts as `Running`, and ends in one of the other states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Running,
    /// It beat its baseline, or had none.
    Keep,
    /// It ran to its end, and is not kept.
    Discard,
    /// The gate stopped it, or it is a kernel that was cut short for being far too slow.
    Aborted,
    /// The change itself failed.
    Crash,
    /// It ended with no verdict, through no fault of the change. It is no try, and may be repeated.
    Unfinished,
}

impl State {
    /// Whether the record says how good its change is.
    pub fn has_verdict(self) -> bool {
        !matches!(self, Self::Running | Self::Unfinished)
    }

    /// Whether it counts as a try in its dimension. A running one does, so that parallel runs spread.
    pub fn is_try(self) -> bool {
        self != Self::Unfinished
    }

    /// Whether the run reached its end, so that its value can be compared.
    pub fn is_complete(self) -> bool {
        matches!(self, Self::Keep | Self::Discard)
    }

    pub fn status(self) -> Status {
        match self {
            Self::Running => Status::Running,
            Self::Keep => Status::Keep,
            Self::Discard | Self::Aborted => Status::Discard,
            Self::Crash | Self::Unfinished => Status::Crash,
        }
    }
}

impl From<Status> for State {
    fn from(status: Status) -> Self {
        match status {
            Status::Running => Self::Running,
            Status::Keep => Self::Keep,
            Status::Discard => Self::Discard,
            Status::Crash => Self::Crash,
        }
    }
}

/// The four published words for a state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Keep,
    Discard,
    Crash,
    Running,
}

impl Status {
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

/// The keys that hold a state in `experiments.json`.
#[derive(Clone, Copy, Debug, JsonSchema)]
pub struct StateKeys {
    pub status: Status,
    /// True on a discard that the gate stopped, or on a kernel that was cut short.
    pub early_abort: Option<bool>,
    /// True on a run that is stored as a crash, but ended with no verdict through no fault of its
    /// change.
    pub cut_short: Option<bool>,
}
