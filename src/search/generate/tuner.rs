//! The generator that has the tuner vary a starter's knobs.

use anyhow::Result;
use rand::rngs::StdRng;

use super::reply::Notes;
use super::{Draft, Generator, Offer, TaskProposal, Writer};
use crate::evaluate::Candidate;
use crate::memory::Memory;
use crate::record::Record;
use crate::tune::tuner::{Trial, Tuner};

pub struct TunerGenerator {
    pub tuner: Tuner,
    /// The starter's file name, which each candidate gets.
    pub file_name: String,
}

impl TunerGenerator {
    fn writer(&self, code: String, memory: Option<&Memory>) -> Writer {
        let best_time = memory.and_then(|memory| memory.best(1).first()?.measured());
        Writer { best_time, ..Writer::of(Candidate { file_name: self.file_name.clone(), code }) }
    }

    fn proposal(&self, trial: Trial, memory: Option<&Memory>) -> TaskProposal {
        let Trial { parent, dimension, delta, facts, code } = trial;
        TaskProposal { parent, dimension, delta, facts, write: self.writer(code, memory) }
    }
}

impl Generator for TunerGenerator {
    fn starter(&self) -> Option<TaskProposal> {
        let trial = self.tuner.first_trial();
        Some(self.proposal(Trial { delta: format!("starter: {}", trial.delta), ..trial }, None))
    }

    fn propose(
        &self,
        offer: &Offer,
        memory: &Memory,
        rng: &mut StdRng,
    ) -> Result<Option<TaskProposal>> {
        let trial = self.tuner.next_trial(memory, offer.parent, offer.dimension.as_deref(), rng);
        Ok(trial.map(|trial| self.proposal(trial, Some(memory))))
    }

    fn resume(&self, record: &Record, memory: &Memory, _: &mut StdRng) -> Result<Writer> {
        let gone = || Writer {
            draft: Box::new(|_| {
                Ok(Draft::Unusable(
                    "the starter no longer has these knobs".to_owned(),
                    Notes::default(),
                ))
            }),
            repairs: 0,
            best_time: None,
        };
        Ok(self
            .tuner
            .space()
            .code_of(record)
            .map_or_else(gone, |code| self.writer(code, Some(memory))))
    }

    fn observe(&mut self, record: &Record) {
        self.tuner.observe(record);
    }
}
