//! A night: the experiments on one branch that belong together, and what is known of them as a whole.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{TUNING, Verification, same_name};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Night {
    /// The night's number, from 1. Its records have that as `night`.
    pub id: u64,
    /// The branch's name; none on a detached HEAD.
    pub branch: Option<String>,
    /// When its last run began or ended, in RFC 3339. None before its first.
    pub last_active: Option<String>,
    /// Whether later work on the branch is another night.
    pub is_closed: bool,
    /// The only dimensions to choose from, unless there are none.
    pub pinned: Vec<String>,
    pub banned: Vec<String>,
    /// The keeps that its loop was asked to drop, and has not yet.
    pub to_drop: Vec<DropRequest>,
    pub spent: Spending,
    /// The last answer of `duse verify`, which a later keep or drop outdates.
    pub verification: Option<Verification>,
}

impl Night {
    pub fn bans(&self, dimension: &str) -> bool {
        self.banned.iter().any(|own| same_name(own, dimension))
    }

    /// Whether duse may choose a dimension. Pins are for the agent, so only a ban stops the tuner.
    pub fn allows(&self, dimension: &str) -> bool {
        let is_wanted = self.pinned.is_empty()
            || same_name(dimension, TUNING)
            || self.pinned.iter().any(|own| same_name(own, dimension));
        is_wanted && !self.bans(dimension)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DropRequest {
    pub id: u64,
    pub why: String,
}

/// What the loops of a night have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    /// The agent's turns, also those that led to no run.
    pub turns: usize,
    /// The sum over those turns.
    pub agent: TurnCost,
    /// The time for which the loop had its devices, summed over them.
    pub device_seconds: f64,
    /// The part of that in which no trainer ran.
    pub idle_seconds: f64,
}

/// What an agent's turn took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TurnCost {
    pub seconds: f64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The money, if the agent or the user's prices say.
    pub cost: Option<f64>,
    /// Whether any of the tokens or of the cost was guessed, or is missing.
    #[serde(default)]
    pub usage_estimated: bool,
}

impl std::ops::AddAssign for TurnCost {
    fn add_assign(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.usage_estimated |= other.usage_estimated;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cost = self.cost.into_iter().chain(other.cost).reduce(|one, other| one + other);
    }
}

impl std::ops::AddAssign for Spending {
    fn add_assign(&mut self, other: Self) {
        self.turns += other.turns;
        self.agent += other.agent;
        self.device_seconds += other.device_seconds;
        self.idle_seconds += other.idle_seconds;
    }
}
