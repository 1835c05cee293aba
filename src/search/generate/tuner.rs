//! The built-in generator: it varies a starter's knobs, and never tries a configuration twice.

use std::collections::HashSet;

use anyhow::Result;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::Map;

use super::{Draft, Generator, Offer, Proposal, Writer};
use crate::evaluate::Candidate;
use crate::memory::Memory;
use crate::policy::surrogate::{self, Surrogate};
use crate::record::{Record, State};
use crate::tune::knobs::{Configuration, Space};

const KNOBS_KEY: &str = "knobs";

/// The model sees this many of the best records, and as many of the latest.
const MODELLED: usize = 64;
/// It chooses among the neighbours of the few best, and some random configurations.
const LEADERS: usize = 5;
const MOST_NEIGHBOURS: usize = 300;
const AT_RANDOM: usize = 150;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// By a Gaussian process over all that was measured
    #[default]
    Bayes,
    /// One knob of a parent, both chosen by UCB
    Ucb,
}

pub struct Tuner {
    strategy: Strategy,
    space: Space,
    file_name: String,
    /// Includes the configurations in flight.
    tried: HashSet<Configuration>,
}

impl Tuner {
    /// `memory` holds what an earlier start of the run has tried. After a change to the starter's
    /// code, each configuration is new again.
    pub fn new(strategy: Strategy, space: Space, file_name: String, memory: &Memory) -> Self {
        let mut tuner = Self { strategy, space, file_name, tried: HashSet::new() };
        let tried = |record: &Record| {
            let configuration = tuner.configuration_of(record)?;
            let is_redone =
                record.state() == State::Unfinished || memory.has_one_unmeasured_record();
            let is_same = memory
                .source_of(record)
                .is_none_or(|code| tuner.space.gives(&configuration, &code));
            (is_redone || is_same).then_some(configuration)
        };
        tuner.tried = memory.records.iter().filter_map(tried).collect();
        tuner
    }

    pub fn untried(&self) -> usize {
        self.space.size() - self.tried.len()
    }

    fn writer(&self, configuration: &Configuration) -> Writer {
        Writer::of(Candidate {
            file_name: self.file_name.clone(),
            code: self.space.render(configuration),
        })
    }

    fn configuration_of(&self, record: &Record) -> Option<Configuration> {
        self.space.read_json(record.extra.get(KNOBS_KEY)?)
    }

    fn untried_along(
        &self,
        origin: &Configuration,
        knob: usize,
    ) -> impl Iterator<Item = Configuration> {
        let turned = (0..self.space.knobs[knob].values.len()).map(move |value| {
            let mut turned = origin.clone();
            turned[knob] = value;
            turned
        });
        turned.filter(|turned| !self.tried.contains(turned))
    }

    /// The configuration that the model expects most of, and the measured record nearest to it.
    fn most_promising<'a>(
        &self,
        memory: &'a Memory,
        rng: &mut StdRng,
    ) -> Option<(Configuration, &'a Record)> {
        let ranked = memory.ranked();
        let latest = memory.records.iter().rev().take(MODELLED);
        let (mut timed, mut failed, mut running, mut seen) =
            (vec![], vec![], vec![], HashSet::new());
        for record in ranked
            .iter()
            .copied()
            .take(MODELLED)
            .chain(latest)
            .filter(|record| seen.insert(record.id))
        {
            let Some(configuration) = self.configuration_of(record) else { continue };
            let place = self.space.place(&configuration);
            match record.measured() {
                Some(time) => timed.push((record, configuration, place, time)),
                None if record.state() == State::Crash => failed.push(place),
                None => running.push(place),
            }
        }
        let leaders = timed.get(..timed.len().clamp(1, LEADERS))?.iter();
        let neighbours = leaders.flat_map(|(_, origin, ..)| {
            (0..origin.len()).flat_map(|knob| self.untried_along(origin, knob))
        });
        let mut choices = neighbours.sample(rng, MOST_NEIGHBOURS);
        choices.extend(self.any_untried(rng));
        choices.extend(
            (0..AT_RANDOM)
                .map(|_| self.space.random(rng))
                .filter(|choice| !self.tried.contains(choice)),
        );
        let model = Surrogate::fit(
            timed.iter().map(|(.., place, time)| (place.clone(), *time)).collect(),
            failed,
            running,
        );
        let scored =
            choices.into_iter().map(|choice| (model.promise(&self.space.place(&choice)), choice));
        let (_, choice) = scored.max_by(|one, other| one.0.total_cmp(&other.0))?;
        let place = self.space.place(&choice);
        let distances =
            timed.iter().map(|(record, _, own, _)| (surrogate::distance(own, &place), *record));
        Some((choice, distances.min_by(|one, other| one.0.total_cmp(&other.0))?.1))
    }

    /// An untried configuration that differs from the parent's in one knob, the wanted one if it can.
    fn neighbour(
        &self,
        parent: &Record,
        wanted: Option<&str>,
        rng: &mut StdRng,
    ) -> Option<Configuration> {
        let origin = self.configuration_of(parent)?;
        let along = |knob| self.untried_along(&origin, knob).collect::<Vec<_>>();
        let wanted = self.space.knobs.iter().position(|knob| Some(knob.name.as_str()) == wanted);
        let choices = wanted.map(along).filter(|choices| !choices.is_empty());
        choices.unwrap_or_else(|| (0..origin.len()).flat_map(along).collect()).choose(rng).cloned()
    }

    /// A random configuration, or the first untried one after it.
    fn any_untried(&self, rng: &mut StdRng) -> Option<Configuration> {
        if self.tried.len() >= self.space.size() {
            return None;
        }
        let knobs = &self.space.knobs;
        let mut configuration = self.space.random(rng);
        while self.tried.contains(&configuration) {
            for (value, knob) in configuration.iter_mut().zip(knobs) {
                *value = (*value + 1) % knob.values.len();
                if *value != 0 {
                    break;
                }
            }
        }
        Some(configuration)
    }

    fn proposal(&mut self, configuration: Configuration, parent: Option<&Record>) -> Proposal {
        let origin = parent.and_then(|parent| self.configuration_of(parent));
        let mut changes = Vec::new();
        for (index, knob) in self.space.knobs.iter().enumerate() {
            let value = &knob.values[configuration[index]].0;
            match origin.as_ref().map(|origin| &knob.values[origin[index]].0) {
                None => changes.push((&knob.name, format!("{}={value}", knob.name))),
                Some(before) if before != value => {
                    changes.push((&knob.name, format!("{} {before} → {value}", knob.name)))
                }
                Some(_) => {}
            }
        }

        let proposal = Proposal {
            parent: parent.map(|parent| parent.id),
            dimension: origin
                .and(changes.first())
                .filter(|_| changes.len() == 1)
                .map(|(name, _)| (*name).clone()),
            delta: changes.into_iter().map(|(_, change)| change).collect::<Vec<_>>().join(" "),
            facts: Map::from_iter([(
                KNOBS_KEY.to_owned(),
                self.space.to_json(&configuration).into(),
            )]),
            write: self.writer(&configuration),
        };
        self.tried.insert(configuration);
        proposal
    }
}

impl Generator for Tuner {
    fn starter(&mut self) -> Option<Proposal> {
        let proposal = self.proposal(self.space.starting(), None);
        Some(Proposal { delta: format!("starter: {}", proposal.delta), ..proposal })
    }

    /// The model ignores the offer. Otherwise, where the offered parent has no untried neighbour,
    /// the best one that has takes its place.
    fn propose(
        &mut self,
        offer: &Offer,
        memory: &Memory,
        rng: &mut StdRng,
    ) -> Result<Option<Proposal>> {
        if let Some(offered) = offer.parent.and_then(|id| memory.get(id).ok()) {
            let mut step =
                |parent| Some((self.neighbour(parent, offer.dimension.as_deref(), rng)?, parent));
            let choice = match self.strategy {
                Strategy::Ucb => {
                    step(offered).or_else(|| memory.ranked().into_iter().find_map(step))
                }
                Strategy::Bayes => self.most_promising(memory, rng),
            };
            if let Some((configuration, parent)) = choice {
                return Ok(Some(self.proposal(configuration, Some(parent))));
            }
        }
        Ok(self.any_untried(rng).map(|configuration| self.proposal(configuration, None)))
    }

    fn resume(&mut self, record: &Record, _: &Memory, _: &mut StdRng) -> Result<Writer> {
        let gone = || Writer {
            draft: Box::new(|_| {
                Ok(Draft::Unusable("the starter no longer has these knobs".to_owned()))
            }),
            repairs: 0,
        };
        Ok(self
            .configuration_of(record)
            .map_or_else(gone, |configuration| self.writer(&configuration)))
    }
}
