//! Works out the tasks that fill a search's free slots, and opens their records.

use anyhow::Result;
use rand::rngs::StdRng;

use super::ending::Ending;
use super::generate::{Generator, Offer, TaskProposal, Writer};
use super::parameters::Parameters;
use super::stop::StopReason;
use super::trials::Trials;
use crate::decide;
use crate::decide::parent::Siblings;
use crate::memory::{Change, Memory};

/// What the controller takes on, once the write that opened these tasks has succeeded.
#[derive(Default)]
pub struct Refill {
    pub tasks: Vec<(u64, Writer)>,
    /// The starter's id, if it is among them.
    pub starter: Option<u64>,
    /// Why no more tasks can follow.
    pub stop: Option<StopReason>,
}

/// A search as a refill finds it.
pub struct Refiller<'a> {
    pub parameters: &'a Parameters,
    pub ending: &'a Ending<'a>,
    /// Where there are trials, every second task on a plateau asks for a new structure.
    pub trials: Option<&'a Trials<'a>>,
    pub generator: &'a dyn Generator,
    pub rng: &'a mut StdRng,
    /// The tasks that were ever submitted.
    pub submitted: usize,
    /// The tasks that run, or wait in the queue.
    pub in_flight: usize,
}

impl Refiller<'_> {
    pub fn plan(mut self, memory: &mut Memory) -> Result<Refill> {
        let Parameters { max_concurrent, initial_task_count, .. } = *self.parameters;
        let mut refill = Refill::default();
        // Nothing else is spent before the starter has proved the set-up.
        if let Some(starter) = (self.submitted == 0).then(|| self.generator.starter()).flatten() {
            refill.starter =
                Some(self.submit(memory, starter, &mut Siblings::default(), &mut refill)?);
            return Ok(refill);
        }
        if self.may_submit(&refill) {
            refill.stop = self.ending.reason(memory, self.trials);
        }
        while self.may_submit(&refill) && self.submitted < initial_task_count {
            self.ask(memory, &Offer::default(), &mut Siblings::default(), &mut refill)?;
        }
        while self.may_submit(&refill) && self.in_flight < max_concurrent {
            self.evolve(memory, &mut refill)?;
        }
        Ok(refill)
    }

    /// Selects a parent and submits its children, or one initial task while nothing has succeeded.
    fn evolve(&mut self, memory: &mut Memory, refill: &mut Refill) -> Result<()> {
        let Parameters { parent: options, tasks_per_parent, .. } = self.parameters;
        let choice = decide::parent::choose(memory, options.rule, options.inspirations, self.rng);
        let children = if choice.parent.is_some() { *tasks_per_parent } else { 1 };
        let mut siblings = Siblings::default();
        for _ in 0..children {
            if self.may_submit(refill) {
                let (parent, inspirations) = (choice.parent, choice.inspirations.clone());
                let wants_new_structure = self.trials.is_some()
                    && parent.is_some()
                    && self.submitted.is_multiple_of(2)
                    && self.ending.is_on_plateau(memory, self.trials);
                let dimension = choice.next_dimension(memory);
                let offer = Offer { parent, inspirations, dimension, wants_new_structure };
                self.ask(memory, &offer, &mut siblings, refill)?;
            }
        }
        Ok(())
    }

    fn may_submit(&self, refill: &Refill) -> bool {
        refill.stop.is_none() && self.submitted < self.parameters.max_total_tasks
    }

    fn ask(
        &mut self,
        memory: &mut Memory,
        offer: &Offer,
        siblings: &mut Siblings,
        refill: &mut Refill,
    ) -> Result<()> {
        match self.generator.propose(offer, memory, self.rng) {
            Ok(Some(proposal)) => _ = self.submit(memory, proposal, siblings, refill)?,
            Ok(None) => refill.stop = Some(StopReason::SpaceUsedUp),
            Err(error) => refill.stop = Some(StopReason::Error(error)),
        }
        Ok(())
    }

    fn submit(
        &mut self,
        memory: &mut Memory,
        proposal: TaskProposal,
        siblings: &mut Siblings,
        refill: &mut Refill,
    ) -> Result<u64> {
        let TaskProposal { parent, dimension, delta, facts, write } = proposal;
        let id = siblings.open(memory, Change { parent, dimension, delta, ..Change::default() })?;
        memory.get_mut(id)?.extra.extend(facts);
        refill.tasks.push((id, write));
        self.submitted += 1;
        self.in_flight += 1;
        Ok(id)
    }
}
