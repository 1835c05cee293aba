//! What duse asks the judge process, and what it answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::buffers::Buffer;
use super::tolerance::Allowance;
use crate::evaluate::plan::{Pattern, Plan};
use crate::evaluate::{Measurement, Rejection};
use crate::os::sandbox::Rules;
use crate::policy::timing::Timing;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub buffers: Vec<Buffer>,
    pub reference: PathBuf,
    /// The reference, built so that it may sum in another order.
    pub reordered: PathBuf,
    /// The sandbox's rules for the reference's runners, and for the candidate's.
    pub rules: [Option<Rules>; 2],
    pub plan: Plan,
    pub question: Question,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Task { allow_trivial: bool },
    Candidate { library: PathBuf, learned: Learned, measurement: Measurement },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    /// The task is sound, and this is what candidates are held to.
    Sound(Learned),
    Timed(Timing),
    Rejected(Rejection),
    TaskFault(String),
}

impl From<anyhow::Error> for Finding {
    fn from(error: anyhow::Error) -> Self {
        Self::TaskFault(format!("the judge failed: {error:#}"))
    }
}

/// What every candidate of a task is held to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Learned {
    /// The tolerance of each output.
    pub allowances: Vec<Allowance>,
    /// The odd inputs that the reference takes.
    pub patterns: Vec<Pattern>,
    /// Whether its outputs are finite on the usual inputs.
    pub is_finite: bool,
}
