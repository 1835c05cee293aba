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

/// The rule that a decision came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DecidedBy {
    Published,
    Learned,
    Divergence,
    /// The run leads in the metric, or may turn out to.
    Lead,
    /// The two losses are on different scales.
    Scale,
}

/// A decision, with its reason and the figures behind it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ruling {
    pub verdict: Decision,
    pub rule: DecidedBy,
    pub reason: String,
    /// How far the loss is above the baseline's, as a share.
    pub gap: Option<f64>,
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
            rule: DecidedBy::Published,
            reason: reason.into(),
            gap: None,
            at_fraction: None,
            loss: None,
            baseline_loss: None,
            is_last_look: false,
        }
    }
}

pub(super) fn diverged(reason: String, at_fraction: Option<f64>) -> Ruling {
    Ruling {
        verdict: Decision::Abort,
        rule: DecidedBy::Divergence,
        at_fraction,
        ..Ruling::wait(reason)
    }
}
