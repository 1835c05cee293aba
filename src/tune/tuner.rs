//! The tuner: it varies a source file's knobs, and never tries a configuration twice.

use std::collections::HashSet;

use rand::rngs::StdRng;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumMessage, IntoStaticStr, VariantArray};

use super::knobs::{Configuration, KNOBS_KEY, Space};
use super::untried::{MODELLED, Untried};
use crate::memory::Memory;
use crate::record::{Record, State};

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
pub enum Strategy {
    /// By a Gaussian process over all that was measured
    #[default]
    Bayes,
    /// One knob of a parent, both chosen by UCB
    Ucb,
}

/// A configuration to try, and what its record is to say.
pub struct Trial {
    pub parent: Option<u64>,
    /// The knob that differs from the parent's, if only one does.
    pub dimension: Option<String>,
    pub delta: String,
    /// The keys by which the tuner knows the record again.
    pub facts: Map<String, Value>,
    /// The source with the configuration's values in it.
    pub code: String,
}

impl Trial {
    pub(super) fn new(
        space: &Space,
        configuration: &Configuration,
        parent: Option<&Record>,
    ) -> Self {
        let origin = parent.and_then(|parent| space.configuration_of(parent));
        let mut changes = Vec::new();
        for (index, knob) in space.knobs.iter().enumerate() {
            let value = &knob.values[configuration[index]].text;
            match origin.as_ref().map(|origin| &knob.values[origin[index]].text) {
                None => changes.push((&knob.name, format!("{}={value}", knob.name))),
                Some(before) if before != value => {
                    changes.push((&knob.name, format!("{} {before} → {value}", knob.name)))
                }
                Some(_) => {}
            }
        }
        let only_change = changes.first().filter(|_| origin.is_some() && changes.len() == 1);
        Self {
            parent: parent.map(|parent| parent.id),
            dimension: only_change.map(|(name, _)| (*name).clone()),
            delta: changes.into_iter().map(|(_, change)| change).collect::<Vec<_>>().join(" "),
            facts: Map::from_iter([(KNOBS_KEY.to_owned(), space.to_json(configuration).into())]),
            code: space.render(configuration),
        }
    }
}

/// The search over the knobs of one source.
pub struct Tuner {
    strategy: Strategy,
    space: Space,
    /// The configurations of the records that it has heard of, those in flight included.
    tried: HashSet<Configuration>,
    /// The highest id among those records.
    heard_up_to: u64,
}

impl Tuner {
    /// Starts from what `memory` has tried. After a change to the starter's code, each configuration
    /// is new again.
    pub fn new(strategy: Strategy, space: Space, memory: &Memory) -> Self {
        let redoes_starter = memory.has_one_unmeasured_record();
        let still_tried = |record: &Record| {
            if redoes_starter {
                return Some(space.starting());
            }
            let configuration = space.configuration_of(record)?;
            let is_same =
                || memory.source_of(record).is_none_or(|code| space.gives(&configuration, &code));
            (record.state() == State::Unfinished || is_same()).then_some(configuration)
        };
        let tried = memory.records.iter().filter_map(still_tried);
        let tried = tried.filter(|configuration| space.allows(configuration)).collect();
        Self { strategy, space, tried, heard_up_to: memory.next_id() - 1 }
    }

    /// How many configurations are left.
    pub fn untried(&self) -> usize {
        self.space.size() - self.tried.len()
    }

    /// The configuration that the source is written with.
    pub fn first_trial(&self) -> Trial {
        Trial::new(&self.space, &self.space.starting(), None)
    }

    /// The next configuration, or none when all are tried. Without a parent it is a random one.
    ///
    /// `Bayes` takes no notice of the parent or the dimension. Under `Ucb`, a parent with no untried
    /// neighbour gives way to the best record that has one.
    pub fn next_trial(
        &self,
        memory: &Memory,
        parent: Option<u64>,
        dimension: Option<&str>,
        rng: &mut StdRng,
    ) -> Option<Trial> {
        let unheard = memory.records.iter().rev().take_while(|own| own.id > self.heard_up_to);
        let pending = unheard.filter_map(|record| self.space.configuration_of(record));
        let pending = pending.filter(|own| !self.tried.contains(own)).collect();
        let untried = Untried { space: &self.space, tried: &self.tried, pending };
        if let Some(offered) = parent.and_then(|id| memory.get(id).ok()) {
            let mut step = |parent| Some((untried.neighbour(parent, dimension, rng)?, parent));
            let choice = match self.strategy {
                Strategy::Ucb => {
                    step(offered).or_else(|| memory.ranked().into_iter().find_map(step))
                }
                Strategy::Bayes => {
                    let latest = memory.records.iter().rev();
                    untried.most_promising(memory.best(MODELLED), latest, |_| 1.0, rng)
                }
            };
            if let Some((configuration, parent)) = choice {
                return Some(Trial::new(&self.space, &configuration, Some(parent)));
            }
        }
        untried.any_untried(rng).map(|configuration| Trial::new(&self.space, &configuration, None))
    }

    /// Hears of a record that is on disk.
    pub fn observe(&mut self, record: &Record) {
        self.tried.extend(self.space.configuration_of(record).filter(|own| self.space.allows(own)));
        self.heard_up_to = self.heard_up_to.max(record.id);
    }

    pub fn space(&self) -> &Space {
        &self.space
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::memory::Change;
    use crate::record::Metric;

    #[test]
    fn a_trial_is_used_up_by_its_record_and_not_by_a_write_that_failed() {
        let empty = || Memory::empty(".".as_ref(), Metric::gen_time(), Default::default());
        let space = Space::parse("#define A 1 // tune: 1 2 3\n", &[]).unwrap();
        let (mut tuner, mut rng) =
            (Tuner::new(Strategy::Bayes, space, &empty()), StdRng::seed_from_u64(1));
        let mut open_all = |tuner: &Tuner| {
            let mut memory = empty();
            while let Some(trial) = tuner.next_trial(&memory, None, None, &mut rng) {
                let id = memory.open(Change::default()).unwrap();
                memory.get_mut(id).unwrap().extra = trial.facts;
            }
            memory.records
        };
        let (lost, written) = (open_all(&tuner), open_all(&tuner));
        assert_eq!((lost.len(), written.len()), (3, 3));
        written.iter().for_each(|record| tuner.observe(record));
        assert_eq!((open_all(&tuner).len(), tuner.untried()), (0, 0));
    }
}
