//! AIKG's main loop: a pool of running tasks, a queue, and a refill on each completion.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::rngs::StdRng;

use super::generate::{Generator, Offer, Proposal, Writer};
use super::parameters::Parameters;
use super::slot::{self, Done, Seen};
use crate::choose::{self, Siblings};
use crate::error::notice;
use crate::evaluate::{Judge, Verdict};
use crate::memory::{Change, Memory, Outcome, Record, Refunds, Source, Store};
use crate::policy::dimension;
use crate::text::excerpt;

/// Without a bound, a parent that only breeds failures would be chosen for ever.
const REFUNDS: Refunds = Refunds::InARow(3);
const REASON_WIDTH: usize = 2000;
const WRITE_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub enum Stop {
    Budget,
    SpaceUsedUp,
    StarterFailed,
    Interrupted,
    Error(anyhow::Error),
}

impl Stop {
    pub fn describe(&self) -> String {
        match self {
            Self::Budget => "max_total_tasks reached".to_owned(),
            Self::SpaceUsedUp => {
                "the search space is used up: every configuration was tried".to_owned()
            }
            Self::StarterFailed => "the starter failed".to_owned(),
            Self::Interrupted => "interrupted".to_owned(),
            Self::Error(error) => format!("error: {error:#}"),
        }
    }

    /// Whether tasks that are already queued still run.
    fn drains(&self) -> bool {
        matches!(self, Self::Budget | Self::SpaceUsedUp)
    }
}

/// What the controller works with.
pub struct Search<'a> {
    pub store: &'a Store,
    pub parameters: &'a Parameters,
    pub generator: &'a mut dyn Generator,
    pub judge: &'a dyn Judge,
    pub file_name: &'a str,
    pub interrupted: &'a dyn Fn() -> bool,
    /// Sees each finished record once it is on disk.
    pub on_result: &'a mut dyn FnMut(&Record),
}

struct Controller<'a> {
    search: Search<'a>,
    rng: StdRng,
    queue: VecDeque<(u64, Writer)>,
    running: usize,
    unsaved: Vec<(u64, Outcome)>,
    submitted: usize,
    /// The starter's id, until it has ended. Nothing else is spent before it proves the set-up.
    awaited_starter: Option<u64>,
    stop: Option<Stop>,
}

impl Search<'_> {
    /// Returns once every submitted task has its record.
    pub fn run(self) -> Result<Stop> {
        let (store, judge) = (self.store, self.judge);
        let rng = self.parameters.parent.rng();
        let mut controller = Controller {
            search: self,
            rng,
            queue: VecDeque::new(),
            running: 0,
            unsaved: Vec::new(),
            submitted: 0,
            awaited_starter: None,
            stop: None,
        };
        let seen = &Seen::default();
        let (sender, receiver) = mpsc::channel();
        store.create()?;
        std::thread::scope(|scope| {
            loop {
                let finished = controller.write_patiently().inspect_err(|_| {
                    controller.collect(receiver.iter().take(controller.running).collect());
                    controller.print_unsaved();
                })?;
                while let Some((id, write)) = controller.next_to_start() {
                    let sender = sender.clone();
                    scope.spawn(move || sender.send(slot::work(id, write, judge, seen)));
                }
                finished.iter().for_each(&mut controller.search.on_result);
                if controller.running == 0 {
                    return Ok(controller.stop.take().unwrap_or(Stop::Budget));
                }
                controller
                    .collect(receiver.recv().into_iter().chain(receiver.try_iter()).collect());
            }
        })
    }
}

impl Controller<'_> {
    fn collect(&mut self, done: Vec<Done>) {
        if (self.search.interrupted)() {
            self.halt(Stop::Interrupted);
        }
        for done in done {
            self.running -= 1;
            self.end_task(done);
        }
        while let Some(stop) = self.stop.as_ref().filter(|stop| !stop.drains())
            && let Some((id, _)) = self.queue.pop_front()
        {
            let verdict = Ok(Verdict::Rejected(format!("not started: {}", stop.describe())));
            self.end_task(Done { id, source: None, verdict });
        }
    }

    fn halt(&mut self, stop: Stop) {
        if self.stop.as_ref().is_none_or(Stop::drains) {
            self.stop = Some(stop);
        }
    }

    fn end_task(&mut self, done: Done) {
        let file_name = self.search.file_name.to_owned();
        let source = done.source.map(|code| Source { file_name, bytes: code.into_bytes() });
        let mut outcome = Outcome { source, ..Outcome::default() };
        match done.verdict {
            Ok(Verdict::Correct(timing)) => {
                (outcome.value, outcome.base_time) = (Some(timing.gen_time), timing.base_time)
            }
            Ok(Verdict::Rejected(reason)) => outcome.reason = Some(excerpt(&reason, REASON_WIDTH)),
            Err(error) => {
                outcome.reason = Some(excerpt(&format!("{error:#}"), REASON_WIDTH));
                self.halt(Stop::Error(error));
            }
        }
        if self.awaited_starter.take_if(|id| *id == done.id).is_some() && outcome.value.is_none() {
            self.halt(Stop::StarterFailed);
        }
        self.unsaved.push((done.id, outcome));
    }

    /// A full disk or a half-saved hand edit may pass, and the results wait until it has.
    fn write_patiently(&mut self) -> Result<Vec<Record>> {
        let began = Instant::now();
        let mut has_warned = false;
        loop {
            let before = (self.queue.len(), self.submitted, self.awaited_starter);
            let error = match self.search.store.update(|memory| self.close_and_refill(memory)) {
                Ok(closed) => {
                    self.unsaved.clear();
                    return Ok(closed);
                }
                Err(error) => error,
            };
            self.queue.truncate(before.0);
            (_, self.submitted, self.awaited_starter) = before;
            if began.elapsed() > WRITE_PATIENCE || (self.search.interrupted)() {
                return Err(error);
            }
            if !std::mem::replace(&mut has_warned, true) {
                notice(format_args!(
                    "warning: {error:#}; trying again for {} s",
                    WRITE_PATIENCE.as_secs()
                ));
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    fn print_unsaved(&self) {
        for (id, outcome) in &self.unsaved {
            notice(format_args!(
                "not saved: #{id} {}",
                outcome.value.map_or("failed".to_owned(), |time| format!("took {time} us"))
            ));
        }
    }

    /// Records the results and opens their replacements, in one write. Gives the records it closed.
    fn close_and_refill(&mut self, memory: &mut Memory) -> Result<Vec<Record>> {
        let mut closed = Vec::new();
        for (id, outcome) in &self.unsaved {
            memory.close(*id, outcome.clone(), REFUNDS)?;
            closed.push(memory.get(*id)?.clone());
        }
        self.refill(memory)?;
        Ok(closed)
    }

    fn refill(&mut self, memory: &mut Memory) -> Result<()> {
        let Parameters { max_concurrent, initial_task_count, .. } = *self.search.parameters;
        if self.submitted == 0
            && self.may_submit()
            && let Some(starter) = self.search.generator.starter()
        {
            self.awaited_starter = Some(self.submit(memory, starter, &mut Siblings::default())?);
        }
        while self.may_submit() && self.submitted < initial_task_count {
            self.ask_generator(memory, &Offer::default(), &mut Siblings::default())?;
        }
        while self.may_submit() && self.running + self.queue.len() < max_concurrent {
            self.evolve(memory)?;
        }
        Ok(())
    }

    /// Selects a parent and submits its children, or one initial task while nothing has succeeded.
    fn evolve(&mut self, memory: &mut Memory) -> Result<()> {
        let Parameters { parent: flags, tasks_per_parent, .. } = self.search.parameters;
        let choice = choose::parent(memory, flags.rule(), flags.inspirations, &mut self.rng);
        let mut siblings = Siblings::default();
        if choice.parent.is_none() {
            return self.ask_generator(memory, &Offer::default(), &mut siblings);
        }
        let mut offer =
            Offer { parent: choice.parent, inspirations: choice.inspirations, dimension: None };
        for _ in 0..*tasks_per_parent {
            if self.may_submit() {
                offer.dimension = Some(
                    choose::dimension(memory, dimension::Rule::default()).selected().to_owned(),
                );
                self.ask_generator(memory, &offer, &mut siblings)?;
            }
        }
        Ok(())
    }

    fn may_submit(&self) -> bool {
        self.stop.is_none()
            && self.awaited_starter.is_none()
            && self.submitted < self.search.parameters.max_total_tasks
    }

    fn ask_generator(
        &mut self,
        memory: &mut Memory,
        offer: &Offer,
        siblings: &mut Siblings,
    ) -> Result<()> {
        match self.search.generator.propose(offer, memory, &mut self.rng) {
            Some(proposal) => self.submit(memory, proposal, siblings).map(drop),
            None => {
                self.halt(Stop::SpaceUsedUp);
                Ok(())
            }
        }
    }

    fn submit(
        &mut self,
        memory: &mut Memory,
        proposal: Proposal,
        siblings: &mut Siblings,
    ) -> Result<u64> {
        let Proposal { parent, dimension, delta, facts, write } = proposal;
        let id = siblings.open(memory, Change { parent, dimension, delta, ..Change::default() })?;
        memory.get_mut(id)?.extra.extend(facts);
        self.queue.push_back((id, write));
        self.submitted += 1;
        Ok(id)
    }

    fn next_to_start(&mut self) -> Option<(u64, Writer)> {
        if self.running == self.search.parameters.max_concurrent {
            return None;
        }
        let task = self.queue.pop_front()?;
        self.running += 1;
        Some(task)
    }
}

#[cfg(test)]
#[path = "controller_tests.rs"]
mod tests;
