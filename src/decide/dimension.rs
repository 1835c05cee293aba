//! Asks the dimension bandit which kind of change comes next.

use crate::memory::Memory;
use crate::policy::dimension::{self, Scores, Try};
use crate::record::{Dimensions, State};

/// The dimension that was selected, with every score behind that.
pub struct DimensionChoice {
    pub dimensions: Dimensions,
    pub rule: dimension::Rule,
    pub scores: Scores,
}

impl DimensionChoice {
    pub fn selected(&self) -> &str {
        &self.dimensions[self.scores.selected].name
    }
}

/// Scores each dimension by its tries and passes, in the order in which they came.
pub fn choose(memory: &Memory, rule: dimension::Rule) -> DimensionChoice {
    let dimensions = memory.dimensions();
    let mut histories = vec![Vec::new(); dimensions.iter().len()];
    let mut add = |name: &str, attempt| {
        if let Some(index) = dimensions.position(name) {
            histories[index].push(attempt);
        }
    };
    let families = memory.families();
    let mut passes = memory.passes.iter().peekable();
    for record in &memory.records {
        while let Some(pass) = passes.next_if(|pass| pass.after < record.id) {
            add(&pass.dimension, Try::Pass);
        }
        if let Some(name) = record.dimension.as_ref().filter(|_| record.state().is_try()) {
            // A record that was compared with nothing is kept without having gained anything.
            let compared = record.baseline.or(record.improvement).is_some();
            let kept = record.state() == State::Keep && compared;
            let improvement = record.improvement.unwrap_or(0.0);
            if let Some(improvement) = families.gain_after_tuning(record) {
                add(name, Try::Run { improvement, kept: families.has_gained(record) });
            } else if record.is_within_noise() {
                add(name, Try::Unclear { improvement });
            } else {
                add(name, Try::Run { improvement, kept });
            }
        }
    }
    passes.for_each(|pass| add(&pass.dimension, Try::Pass));
    DimensionChoice { scores: dimension::score(&histories, rule), dimensions, rule }
}
