//! What duse asks the judge process, and what it answers.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::spec::Case;
use super::tolerance::Allowance;
use crate::evaluate::plan::{Pattern, Plan};
use crate::evaluate::tolerance::StatedTolerance;
use crate::evaluate::{Measured, Measurement, Rejection};
use crate::os::sandbox::Rules;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub cases: Vec<Case>,
    /// The folder of the reference's libraries.
    pub reference: PathBuf,
    /// The sandbox's rules for the reference's runners, and for the candidate's.
    pub rules: [Option<Rules>; 2],
    pub plan: Plan,
    pub tolerance: Option<StatedTolerance>,
    /// The time limit of one case, at which a call that hangs is ended.
    pub longest_call: Option<Duration>,
    pub question: Question,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Build {
    Usual,
    /// The reference, built so that it may sum in another order.
    Reordered,
}

impl Build {
    /// The file name of its library for the case with this number.
    pub fn library(self, case: usize) -> String {
        format!("{}-{case}.so", if self == Self::Usual { "kernel" } else { "reordered" })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Task { allow_trivial: bool },
    Candidate(Submission),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    /// The folder of the candidate's libraries.
    pub folder: PathBuf,
    pub learned: Vec<Learned>,
    /// The cases before this one have passed their checks.
    pub first_unchecked: usize,
    /// How to time all the cases once they have passed, if at all.
    pub measurement: Option<Measurement>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    /// The task is sound, and this is what candidates are held to in each case.
    Sound(Vec<Learned>),
    Checked,
    Timed(Box<Measured>),
    Rejected(Rejection),
    TaskFault(String),
}

impl Finding {
    /// Rewords a rejection or a fault.
    pub fn reworded(self, reword: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Rejected(own) => Self::Rejected(Rejection::new(own.kind, reword(&own.message))),
            Self::TaskFault(reason) => Self::TaskFault(reword(&reason)),
            other => other,
        }
    }

    /// Why this is not the answer that was asked for.
    pub fn into_reason(self) -> String {
        match self {
            Self::TaskFault(reason) => reason,
            other => format!("the judge answered {other:?}"),
        }
    }
}

impl From<anyhow::Error> for Finding {
    fn from(error: anyhow::Error) -> Self {
        Self::TaskFault(format!("the judge failed: {error:#}"))
    }
}

/// What every candidate is held to in one case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Learned {
    /// The tolerance of each output.
    pub allowances: Vec<Allowance>,
    /// The odd inputs that the reference takes.
    pub patterns: Vec<Pattern>,
    /// Whether its outputs are finite on the usual inputs.
    pub is_finite: bool,
}
