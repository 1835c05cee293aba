//! What the gate says about a run.

use serde::Serialize;

/// What is to be done with a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Abort,
    Continue,
    Wait,
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::Continue => "continue",
            Self::Wait => "wait",
        }
    }
}

/// A decision, with its reason and the figures behind it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ruling {
    pub verdict: Decision,
    pub reason: String,
    pub at_fraction: Option<f64>,
    pub loss: Option<f64>,
    pub baseline_loss: Option<f64>,
    /// Whether only a divergence could still change the verdict.
    #[serde(skip)]
    pub is_last_look: bool,
}

impl Ruling {
    pub(super) fn wait(reason: impl Into<String>) -> Self {
        Self {
            verdict: Decision::Wait,
            reason: reason.into(),
            at_fraction: None,
            loss: None,
            baseline_loss: None,
            is_last_look: false,
        }
    }
}

pub(super) fn diverged(reason: String, at_fraction: Option<f64>) -> Ruling {
    Ruling { verdict: Decision::Abort, at_fraction, ..Ruling::wait(reason) }
}
