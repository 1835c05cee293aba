//! The built-in generator: it varies a starter's knobs, and never tries a configuration twice.

use std::collections::HashSet;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::Map;

use super::knobs::{Configuration, Space};
use super::{Draft, Generator, Offer, Proposal, Writer};
use crate::evaluate::Candidate;
use crate::memory::{Memory, Record};

const KNOBS_KEY: &str = "knobs";

pub struct Tuner {
    space: Space,
    file_name: String,
    /// Includes the configurations in flight.
    tried: HashSet<Configuration>,
}

impl Tuner {
    /// `memory` holds what an earlier start of the run has tried.
    pub fn new(space: Space, file_name: String, memory: &Memory) -> Self {
        let mut tuner = Self { space, file_name, tried: HashSet::new() };
        tuner.tried =
            memory.records.iter().filter_map(|record| tuner.configuration_of(record)).collect();
        tuner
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

    /// An untried configuration that differs from the parent's in one knob, the wanted one if it can.
    fn neighbour(
        &self,
        parent: &Record,
        wanted: Option<&str>,
        rng: &mut StdRng,
    ) -> Option<Configuration> {
        let origin = self.configuration_of(parent)?;
        let along = |knob: usize| {
            let turned = (0..self.space.knobs[knob].values.len()).map(|value| {
                let mut turned = origin.clone();
                turned[knob] = value;
                turned
            });
            turned.filter(|turned| !self.tried.contains(turned)).collect::<Vec<_>>()
        };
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
        let mut configuration: Configuration =
            knobs.iter().map(|knob| rng.random_range(0..knob.values.len())).collect();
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
            dimension: origin.and(changes.first()).map(|(name, _)| (*name).clone()),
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

    /// Where the offered parent has no untried neighbour, the best one that has takes its place.
    fn propose(
        &mut self,
        offer: &Offer,
        memory: &Memory,
        rng: &mut StdRng,
    ) -> Result<Option<Proposal>> {
        if let Some(offered) = offer.parent.and_then(|id| memory.get(id).ok()) {
            let mut step =
                |parent| Some((self.neighbour(parent, offer.dimension.as_deref(), rng)?, parent));
            if let Some((configuration, parent)) =
                step(offered).or_else(|| memory.ranked().into_iter().find_map(step))
            {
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
