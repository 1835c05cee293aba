//! Whether more tasks are worth their cost: a plateau, and the device's limit.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, IntoStaticStr, VariantArray};

use super::limit::limit_for;
use super::stop::StopReason;
use super::trials::Trials;
use crate::evaluate::Survey;
use crate::memory::Memory;
use crate::policy::plateau::{self, Attempt};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum StopAt {
    /// Only at the budget or a cap
    #[default]
    Budget,
    /// Also at a plateau
    Plateau,
    /// Also within 10% of the device's limit
    Limit,
    /// At whichever comes first
    Either,
}

/// When a search ends early, or asks for something new.
#[derive(Clone, Copy, Debug)]
pub struct Ending<'a> {
    /// How many children without a gain make a plateau.
    pub plateau: usize,
    pub stop_at: StopAt,
    pub survey: &'a Survey,
    pub framework_may_win: bool,
}

impl Ending<'_> {
    /// Why no more tasks should start, if the user has asked to stop for it.
    pub(super) fn reason(
        &self,
        memory: &Memory,
        trials: Option<&Trials<'_>>,
    ) -> Option<StopReason> {
        let stops_at = |own| self.stop_at == own || self.stop_at == StopAt::Either;
        if stops_at(StopAt::Limit) && self.is_at_limit(memory) {
            return Some(StopReason::Limit);
        }
        (stops_at(StopAt::Plateau) && self.is_on_plateau(memory, trials))
            .then_some(StopReason::Plateau(self.plateau))
    }

    /// A kernel that is still to get its first trials does not count yet.
    pub(super) fn is_on_plateau(&self, memory: &Memory, trials: Option<&Trials<'_>>) -> bool {
        let families = memory.families();
        let attempt = |record| {
            let best = families.outcome_of(record);
            let is_new = trials
                .zip(families.of(record))
                .is_some_and(|(trials, family)| trials.owes_trials_to(memory, family));
            Attempt {
                time: best.measured().filter(|_| best.may_win(self.framework_may_win)),
                uncertainty: best.kernel.uncertainty.unwrap_or(0.0),
                counts: record.parent.is_some() && !is_new,
            }
        };
        let attempts = memory.tasks().filter(|record| record.state().has_verdict()).map(attempt);
        plateau::length(attempts) >= self.plateau
    }

    fn is_at_limit(&self, memory: &Memory) -> bool {
        let leader = memory.ranked().into_iter().find(|own| own.may_win(self.framework_may_win));
        let limit = leader.and_then(|leader| limit_for(leader, memory, self.survey));
        limit.is_some_and(|limit| limit.is_reached())
    }
}
