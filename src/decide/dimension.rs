//! Asks the dimension bandit which kind of change comes next.

use std::collections::HashSet;

use crate::memory::{Families, Memory};
use crate::policy::dimension::{self, Scores, Try};
use crate::record::{Dimension, Dimensions, Night, Record, State};

/// The dimension that was selected, with every score behind that.
pub struct DimensionChoice {
    pub dimensions: Dimensions,
    pub rule: dimension::Rule,
    pub scores: Scores,
    /// The night whose pins and bans it obeys. Outside any, that has none.
    pub night: Night,
}

impl DimensionChoice {
    pub fn selected(&self) -> &str {
        &self.dimensions[self.scores.selected].name
    }

    /// The dimensions that the night's pins and bans leave.
    pub fn allowed(&self) -> impl Iterator<Item = &Dimension> {
        let both = self.dimensions.iter().zip(&self.scores.arms);
        both.filter(|(_, arm)| !arm.excluded).map(|(dimension, _)| dimension)
    }

    /// Why a dimension cannot be selected now, whatever its score.
    pub fn hindrance(&self, index: usize) -> Option<&'static str> {
        let arm = &self.scores.arms[index];
        match arm.excluded {
            _ if index == self.scores.selected => None,
            true if self.night.bans(&self.dimensions[index].name) => Some("banned"),
            true => Some("not pinned"),
            false => (arm.rest > 0).then_some("passed"),
        }
    }
}

/// Chooses outside any night.
pub fn choose(memory: &Memory, rule: dimension::Rule) -> DimensionChoice {
    choose_in(memory, rule, None, &[])
}

/// Chooses among the dimensions that a night allows. Each of `claimed` is being worked on, and
/// counts as a running record does.
pub fn choose_in(
    memory: &Memory,
    rule: dimension::Rule,
    night: Option<&Night>,
    claimed: &[String],
) -> DimensionChoice {
    let (dimensions, night) = (memory.dimensions(), night.cloned().unwrap_or_default());
    let claims = claimed.iter().map(|name| (name.as_str(), Try::Claim));
    let history = history(memory).into_iter().chain(claims);
    let history = Vec::from_iter(
        history.filter_map(|(name, attempt)| Some((dimensions.position(name)?, attempt))),
    );
    // If duse.toml has since lost the dimensions that were left, the pins give way, and then the bans.
    let allowed =
        [|own: &Night, name: &str| own.allows(name), |own: &Night, name: &str| !own.bans(name)]
            .map(|test| Vec::from_iter(dimensions.iter().map(|own| test(&night, &own.name))))
            .into_iter()
            .find(|allowed| allowed.contains(&true))
            .unwrap_or_else(|| vec![true; dimensions.iter().len()]);
    DimensionChoice { scores: dimension::select(&history, &allowed, rule), dimensions, rule, night }
}

/// Each try and pass with its dimension, in the order in which they came.
fn history(memory: &Memory) -> Vec<(&str, Try)> {
    let tries = || memory.records.iter().filter(|record| record.state().is_try());
    let run_again: HashSet<u64> = tries().filter_map(|record| record.training.rerun_of).collect();
    let families = memory.families();
    let mut passes = memory.passes.iter().peekable();
    let mut history = Vec::new();
    for record in tries().filter(|record| !run_again.contains(&record.id)) {
        while let Some(pass) = passes.next_if(|pass| pass.after < record.id) {
            history.push((pass.dimension.as_str(), Try::Pass));
        }
        history.extend(record.dimension.as_deref().map(|name| (name, try_of(record, &families))));
    }
    history.extend(passes.map(|pass| (pass.dimension.as_str(), Try::Pass)));
    history
}

fn try_of(record: &Record, families: &Families<'_>) -> Try {
    let improvement = record.improvement.filter(|_| !record.is_dropped()).unwrap_or(0.0);
    if let Some(improvement) = families.gain_after_tuning(record) {
        Try::Run { improvement, kept: families.has_gained(record) }
    } else if record.is_overtaken() {
        Try::Run { improvement, kept: true }
    } else if record.is_within_noise() {
        Try::Unclear { improvement }
    } else {
        // A record that was compared with nothing is kept without having gained anything.
        let compared = record.baseline.or(record.improvement).is_some();
        Try::Run { improvement, kept: record.state() == State::Keep && compared }
    }
}
