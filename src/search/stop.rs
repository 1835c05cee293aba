//! Why a search ends.

use crate::llm::meter::Cap;
use crate::support::numbers::counted;

/// The equal failures that end a search with no success so far. So many point to the set-up.
pub const SAME_FAILURES: usize = 10;

#[derive(Debug)]
pub enum StopReason {
    Budget,
    SpaceUsedUp,
    /// So many children in a row have gained nothing.
    Plateau(usize),
    Limit,
    StarterFailed,
    SameFailure,
    Cap(Cap),
    Interrupted,
    Error(anyhow::Error),
}

impl StopReason {
    pub fn describe(&self) -> String {
        match self {
            Self::Budget => "max_total_tasks reached".to_owned(),
            Self::SpaceUsedUp => {
                "the search space is used up: every configuration was tried".to_owned()
            }
            Self::Plateau(length) => format!("a plateau: no gain in {}", counted(*length, "task")),
            Self::Limit => "the best kernel is within 10% of the limit".to_owned(),
            Self::StarterFailed => "the starter failed".to_owned(),
            Self::SameFailure => {
                format!("{SAME_FAILURES} tasks failed in the same way, and none has succeeded")
            }
            Self::Cap(cap) => format!("{cap} reached"),
            Self::Interrupted => "interrupted".to_owned(),
            Self::Error(error) => format!("error: {error:#}"),
        }
    }

    /// Whether tasks that are already queued still run.
    pub fn drains(&self) -> bool {
        matches!(self, Self::Budget | Self::SpaceUsedUp | Self::Plateau(_) | Self::Limit)
    }

    /// Whether only the model has to stop, so that the tuner still has its last round.
    pub fn spares_the_tuner(&self) -> bool {
        matches!(self, Self::Budget | Self::Plateau(_) | Self::Cap(Cap::MaxTokens | Cap::MaxCost))
    }
}
