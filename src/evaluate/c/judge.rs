//! The trusted process: it draws the inputs, holds the expected outputs and gives the verdict.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::buffers::Buffer;
use super::reference::{Learned, Reference};
use super::trial::Trial;
use crate::evaluate::plan::Plan;
use crate::evaluate::{Measurement, Rejection};
use crate::os::sandbox::Rules;
use crate::policy::timing::Timing;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub buffers: Vec<Buffer>,
    pub reference: PathBuf,
    /// The reference, built so that it may sum in another order.
    pub reordered: PathBuf,
    /// For the reference's runners, and the candidate's.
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

/// Reads a [`Request`] on stdin, and gives the [`Finding`] as JSON.
pub fn serve() -> Result<String> {
    let request = &serde_json::from_reader(std::io::stdin().lock())?;
    let finding = Reference::start(request).and_then(|mut reference| match &request.question {
        Question::Task { allow_trivial } => reference.prove(*allow_trivial).map(Finding::Sound),
        Question::Candidate { library, learned, measurement } => {
            Trial::start(reference, library, learned)?.judge(measurement).map(Finding::Timed)
        }
    });
    Ok(serde_json::to_string(&finding.unwrap_or_else(|finding| finding))?)
}
