//! AIKG's main loop: a pool of running tasks, a queue, and a refill on each completion. The tuner's
//! trials run beside the pool.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use rand::rngs::StdRng;

use super::closing::{Closing, REASON_WIDTH};
use super::ending::Ending;
use super::generate::{Generator, Writer};
use super::judge::Judge;
use super::parameters::Parameters;
use super::refill::{Refill, Refiller};
use super::slot::{self, SeenCode, TaskEnd, TaskResult};
use super::stop::{SAME_FAILURES, StopReason};
use super::trials::{CountingJudge, Trials};
use crate::evaluate::{Rejection, RejectionKind};
use crate::llm::meter::Cap;
use crate::memory::{Memory, Store};
use crate::record::event::Event;
use crate::record::{Record, State};
use crate::support::cancel::Cancel;
use crate::support::text::excerpt;

/// What the controller works with.
pub struct Search<'a> {
    pub store: &'a Store,
    pub cancel: &'a Cancel,
    pub parameters: &'a Parameters,
    pub ending: Ending<'a>,
    pub generator: &'a mut dyn Generator,
    /// None unless the tuner refines a model's kernels.
    pub trials: Option<Trials<'a>>,
    pub judge: &'a dyn Judge,
    /// Says which cap on tokens, money or time is reached.
    pub reached_cap: &'a dyn Fn() -> Option<Cap>,
}

struct Controller<'a> {
    search: Search<'a>,
    rng: StdRng,
    queue: VecDeque<(u64, Writer)>,
    /// The tasks in the pool, which trials are not.
    running: usize,
    /// How many of them have a candidate with the judge.
    candidates: Arc<AtomicUsize>,
    /// Whether the search has stopped for a reason that holds for trials too.
    has_stopped_tuning: bool,
    unsaved: Vec<(u64, Closing)>,
    /// How often each failure has come, until a task succeeds.
    failures: Option<HashMap<String, usize>>,
    /// The tasks that have failed with nothing passing afterwards, and when. The machine may be to blame.
    unconfirmed_failures: Vec<(u64, Instant)>,
    /// Whether the machine is known to be broken, after which no failure is a verdict.
    is_broken: bool,
    submitted: usize,
    /// The starter's id, until it has ended. Nothing else is spent before it proves the set-up.
    awaited_starter: Option<u64>,
    stop: Option<StopReason>,
}

/// What one write has done.
struct Written {
    closed: Vec<Record>,
    /// The trials that it opened, which start at once.
    trials: Vec<(u64, Writer)>,
}

impl Search<'_> {
    /// Runs the search, and returns once every submitted task has its record.
    pub fn run(self) -> Result<StopReason> {
        let (store, judge) = (self.store, self.judge);
        let rng = self.parameters.parent.rng();
        let candidates = &Arc::new(AtomicUsize::new(0));
        let mut controller = Controller {
            search: self,
            rng,
            queue: VecDeque::new(),
            running: 0,
            candidates: Arc::clone(candidates),
            has_stopped_tuning: false,
            unsaved: Vec::new(),
            failures: None,
            unconfirmed_failures: Vec::new(),
            is_broken: false,
            submitted: 0,
            awaited_starter: None,
            stop: None,
        };

        // A message with no result says that a device has become free.
        let (sender, receiver) = mpsc::channel::<Option<TaskResult>>();
        let (sender, tunes) = (&sender, controller.search.trials.is_some());
        let on_rejection = &|| _ = tunes && sender.send(None).is_ok();
        let counting: &dyn Judge = &CountingJudge { judge, candidates, on_rejection };
        store.create()?;
        let seen = &store
            .update(|memory| controller.take_up(memory).map(|()| SeenCode::in_memory(memory)))?;
        std::thread::scope(|scope| {
            loop {
                let Written { closed, trials } = controller.write().inspect_err(|_| {
                    controller
                        .collect(receiver.iter().flatten().take(controller.threads()).collect());
                    controller.report_unsaved();
                })?;
                let tasks =
                    std::iter::from_fn(|| controller.next_to_start()).map(|own| (own, counting));
                for ((id, write), judge) in tasks.chain(trials.into_iter().map(|own| (own, judge)))
                {
                    scope.spawn(move || _ = sender.send(Some(slot::work(id, write, judge, seen))));
                }
                closed.iter().for_each(|record| store.events.emit(Event::TaskEnded(record)));
                if controller.threads() == 0 {
                    controller.check_last_failures()?;
                    return Ok(controller.stop.take().unwrap_or(StopReason::Budget));
                }
                let messages = receiver.recv().into_iter().chain(receiver.try_iter());
                controller.collect(messages.flatten().collect());
            }
        })
    }
}

impl Controller<'_> {
    /// Queues the tasks that an earlier start of the run left without a verdict, under their own ids
    /// and as far as the budget goes.
    fn take_up(&mut self, memory: &mut Memory) -> Result<()> {
        let is_left = |record: &&Record| record.is_trial() && record.state() == State::Running;
        for id in Vec::from_iter(memory.records.iter().filter(is_left).map(|record| record.id)) {
            memory.leave_unfinished(id, self.lack_of_verdict())?;
        }
        self.submitted = memory.tasks().count();
        self.failures = memory.ranked().is_empty().then(HashMap::new);
        // A starter that failed gets another chance, since the user may have repaired the set-up.
        let starter =
            memory.has_one_unmeasured_record().then(|| self.search.generator.starter()).flatten();
        let is_unfinished = |record: &&Record| !record.state().has_verdict() || starter.is_some();
        let unfinished: Vec<u64> =
            memory.tasks().filter(is_unfinished).map(|record| record.id).collect();
        self.awaited_starter = starter.as_ref().and(unfinished.first().copied());
        let mut starter = starter.map(|proposal| proposal.write);
        let spent = self.submitted - unfinished.len();
        let room = self.search.parameters.max_total_tasks.saturating_sub(spent);
        for &id in unfinished.iter().skip(room) {
            memory.leave_unfinished(id, "no verdict: max_total_tasks reached".to_owned())?;
        }
        for id in unfinished.into_iter().take(room) {
            memory.reopen(id)?;
            let write = starter.take().map_or_else(
                || self.search.generator.resume(memory.get(id)?, memory, &mut self.rng),
                Ok,
            )?;
            self.queue.push_back((id, write));
        }
        if let Some(trials) = &mut self.search.trials {
            trials.take_up(memory)?;
        }
        self.collect(Vec::new());
        Ok(())
    }

    /// How many tasks and trials have a result still to send.
    fn threads(&self) -> usize {
        self.running + self.search.trials.as_ref().map_or(0, Trials::running)
    }

    fn collect(&mut self, done: Vec<TaskResult>) {
        if self.search.cancel.is_cancelled() {
            self.halt(StopReason::Interrupted);
        } else if let Some(cap) = (self.search.reached_cap)() {
            self.halt(StopReason::Cap(cap));
        }

        for done in done {
            if !self.search.trials.as_mut().is_some_and(|trials| trials.end(done.id)) {
                self.running -= 1;
            }
            self.end_task(done);
        }
        while self.stop.as_ref().is_some_and(|stop| !stop.drains())
            && let Some((id, _)) = self.queue.pop_front()
        {
            self.end_task(TaskResult::cut_short(id));
        }
    }

    fn halt(&mut self, stop: StopReason) {
        self.has_stopped_tuning |= !stop.spares_the_tuner();
        let is_first_error = matches!(stop, StopReason::Error(_))
            && !matches!(self.stop, Some(StopReason::Error(_)));
        if is_first_error || self.stop.as_ref().is_none_or(StopReason::drains) {
            self.stop = Some(stop);
        }
    }

    fn end_task(&mut self, TaskResult { id, candidate, delta, lesson, end }: TaskResult) {
        let mut result = Closing { candidate, delta, lesson, ..Closing::default() };
        let was_starter = self.awaited_starter.take_if(|starter| *starter == id).is_some();
        match end {
            TaskEnd::Correct(measured, began) => {
                (result.measured, self.failures) = (Some(measured), None);
                self.unconfirmed_failures.retain(|(_, failed)| *failed > began);
            }
            TaskEnd::Failed(rejection) if rejection.kind == RejectionKind::TooSlow => {
                (result.reason, result.state) = (Some(rejection.message), Some(State::Aborted));
            }
            TaskEnd::Failed(rejection) if !self.is_broken => {
                if was_starter {
                    self.halt(StopReason::StarterFailed);
                } else if self.count_failure(&rejection) == SAME_FAILURES {
                    self.halt(StopReason::SameFailure);
                }
                self.unconfirmed_failures.push((id, Instant::now()));
                result.reason = Some(rejection.message);
            }
            unfinished => {
                self.is_broken |= matches!(unfinished, TaskEnd::Broken(_));
                if let TaskEnd::Error(error) | TaskEnd::Broken(error) = unfinished {
                    self.halt(StopReason::Error(error));
                }
                result.reason = Some(self.lack_of_verdict());
                result.state = Some(State::Unfinished);
            }
        }
        self.unsaved.push((id, result));
    }

    fn lack_of_verdict(&self) -> String {
        let cause = self.stop.as_ref().map_or("the run stopped".to_owned(), StopReason::describe);
        excerpt(&format!("no verdict: {cause}"), REASON_WIDTH)
    }

    /// Checks that the failures at a search's end are the kernels' own, and not the machine's.
    fn check_last_failures(&mut self) -> Result<()> {
        let is_stopped = matches!(self.stop, Some(StopReason::Interrupted));
        if !is_stopped
            && !self.unconfirmed_failures.is_empty()
            && let Err(error) = self.search.judge.check_machine()
        {
            self.is_broken = true;
            self.halt(StopReason::Error(error));
            self.write()?;
        }
        Ok(())
    }

    /// Counts a failure among those that differ from it only in their numbers, and gives the count.
    /// Wrong values are not counted, since they show that the set-up works.
    fn count_failure(&mut self, Rejection { kind, message: reason }: &Rejection) -> usize {
        let is_mismatch = *kind == RejectionKind::Mismatch;
        let Some(failures) = self.failures.as_mut().filter(|_| !is_mismatch) else { return 0 };
        let count = failures.entry(reason.replace(|c: char| c.is_ascii_digit(), "")).or_default();
        *count += 1;
        *count
    }

    fn report_unsaved(&self) {
        for (id, closing) in &self.unsaved {
            let time = closing.measured.as_ref().map(|measured| measured.timing.gen_time);
            self.search.store.events.emit(Event::ResultLost { id: *id, time });
        }
    }

    /// Records the results and opens their replacements in one write, and then takes those on. So a
    /// write that fails changes nothing here.
    fn write(&mut self) -> Result<Written> {
        let Search { store, cancel, .. } = self.search;
        let has_results_to_come = !self.unsaved.is_empty() || self.threads() > 0;
        let change = |memory: &mut Memory| {
            self.close_records(memory)?;
            let refill = self.plan_refill(memory)?;
            let trials = self.plan_trials(memory, &refill)?;
            let copy = |id| memory.get(id).cloned();
            let closed =
                self.unsaved.iter().map(|(id, _)| copy(*id)).collect::<Result<Vec<_>>>()?;
            let opened =
                refill.tasks.iter().map(|(id, _)| copy(*id)).collect::<Result<Vec<_>>>()?;
            Ok((Written { closed, trials }, opened, refill))
        };
        let (written, opened, Refill { tasks, starter, stop }) = match has_results_to_come {
            true => store.update_with_retries(cancel, change)?,
            false => store.update(change)?,
        };
        self.unsaved.clear();
        self.submitted += tasks.len();
        self.queue.extend(tasks);
        self.awaited_starter = self.awaited_starter.or(starter);
        if let Some(trials) = &mut self.search.trials {
            written.trials.iter().for_each(|(id, _)| trials.start(*id));
        }
        if let Some(stop) = stop {
            self.halt(stop);
        }
        written.closed.iter().chain(&opened).for_each(|own| self.search.generator.observe(own));
        Ok(written)
    }

    fn close_records(&self, memory: &mut Memory) -> Result<()> {
        for (id, closing) in &self.unsaved {
            closing.apply(memory, *id)?;
            if let Some(trials) = &self.search.trials {
                trials.note_verdict(memory, *id)?;
            }
        }
        for (id, _) in self.unconfirmed_failures.iter().filter(|_| self.is_broken) {
            memory.leave_unfinished(*id, self.lack_of_verdict())?;
        }
        memory.share_reference_time(|_| true);
        Ok(())
    }

    fn plan_trials(&mut self, memory: &mut Memory, refill: &Refill) -> Result<Vec<(u64, Writer)>> {
        let may_tune = !self.has_stopped_tuning
            && refill.stop.as_ref().is_none_or(StopReason::spares_the_tuner);
        let Some(trials) = self.search.trials.as_mut().filter(|_| may_tune) else {
            return Ok(Vec::new());
        };
        let is_last_round = self.running + self.queue.len() + refill.tasks.len() == 0;
        trials.open(memory, self.candidates.load(SeqCst), is_last_round)
    }

    fn plan_refill(&mut self, memory: &mut Memory) -> Result<Refill> {
        if self.stop.is_some() || self.awaited_starter.is_some() {
            return Ok(Refill::default());
        }
        let refiller = Refiller {
            parameters: self.search.parameters,
            ending: &self.search.ending,
            trials: self.search.trials.as_ref(),
            generator: self.search.generator,
            rng: &mut self.rng,
            submitted: self.submitted,
            in_flight: self.running + self.queue.len(),
        };
        refiller.plan(memory)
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
