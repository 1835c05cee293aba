//! What judging a candidate comes to.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::os::process::Ending;
use crate::policy::timing::{self, Timing};
use crate::record::{CaseTime, Diagnosis};
use crate::support::cancel::INTERRUPTED;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Correct(Measured),
    Rejected(Rejection),
}

/// What is known of a correct candidate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    /// Over several cases, the times are geometric means.
    pub timing: Timing,
    /// Each case in the task's order, unless the task has its own evaluator.
    pub cases: Vec<CaseTime>,
    /// It runs no kernel of its own, or only a token one.
    pub framework_only: bool,
    /// The share of its time that is not PyTorch's.
    pub own_share: Option<f64>,
    pub diagnosis: Box<Diagnosis>,
    /// The rate of the card's multiprocessors just after the timing.
    pub sm_clock_mhz: Option<f64>,
    /// In a winner's file, the kernel's `run` takes its outputs as its last arguments.
    pub takes_outputs: bool,
}

impl Measured {
    /// The measurement of the cases with these inputs and timings.
    pub(super) fn of_cases(inputs: &[String], timings: &[Timing]) -> Self {
        let case = |(inputs, timing): (&String, &Timing)| CaseTime {
            inputs: inputs.clone(),
            gen_time: timing.gen_time,
            base_time: timing.base_time,
            speedup: timing.speedup(),
        };
        let cases = inputs.iter().zip(timings).map(case).collect();
        Self { cases, ..timing::combine(timings).into() }
    }
}

impl From<Timing> for Measured {
    fn from(timing: Timing) -> Self {
        Self { timing, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    pub kind: RejectionKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RejectionKind {
    /// Its author gave no code, or code that was tried before.
    Unusable,
    /// It does not compile or load.
    Build,
    /// It raised an error, or its process died.
    Crash,
    /// Its results differ from the reference's.
    Mismatch,
    /// It wrote where it must not, or broke another rule.
    Violation,
    /// It reached a limit on time, memory or processes.
    Limit,
    /// It is a trial that took far longer than the best kernel, and was ended.
    TooSlow,
    /// The user's own evaluator failed it.
    Evaluator,
    /// duse was interrupted, so this says nothing about the candidate.
    Interrupted,
}

impl Rejection {
    pub fn new(kind: RejectionKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn interrupted() -> Self {
        Self::new(RejectionKind::Interrupted, INTERRUPTED)
    }

    /// The rejection for a process that failed. `kind` applies if it exited, and was not stopped.
    pub fn of_ending(ending: Ending, kind: RejectionKind, message: String) -> Self {
        match ending {
            Ending::Exited(_) => Self::new(kind, message),
            Ending::Interrupted => Self::interrupted(),
            _ => Self::new(RejectionKind::Limit, message),
        }
    }

    /// Adds what the candidate printed.
    pub fn with_output(self, output: &str) -> Self {
        Self { message: format!("{}\n{output}", self.message.trim()).trim().to_owned(), ..self }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

/// Why an evaluator has no measurement.
#[derive(Debug)]
pub enum Failure {
    Rejected(Rejection),
    /// The task or the machine is broken.
    Error(anyhow::Error),
}

impl Failure {
    /// Starts a rejection's reason with the words that say where it happened.
    pub fn after(mut self, place: &str) -> Self {
        if let Self::Rejected(rejection) = &mut self {
            rejection.message.insert_str(0, place);
        }
        self
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}
