//! Acting on a turn, a check or a run that has ended.

use std::time::Instant;

use anyhow::Result;

use super::jobs::{JobResult, Turn};
use super::queue::{FromTurn, Waiting};
use super::readiness::Readiness;
use super::{Coordinator, Tuning};
use crate::memory::describe::headline;
use crate::night::experiment::check::FailedCheck;
use crate::night::experiment::recovery::clear_dead_beside;
use crate::night::experiment::refusal::Refusal;
use crate::night::experiment::{Experiment, RunResult};
use crate::night::notification;
use crate::night::proposal::{self, Proposal};
use crate::record::event::Event;
use crate::record::{Record, State};
use crate::support::error::problem;
use crate::support::numbers::counted;
use crate::support::text::one_line;

/// The edits in a row that may fail the check. The tuner's cost nothing, and it does not read why.
const MOST_FAILED_CHECKS: usize = 10;
const MOST_FAILED_TRIALS: usize = 50;

impl Coordinator<'_, '_> {
    pub(super) fn handle(&mut self, result: JobResult) -> Result<()> {
        if self.tuning == Tuning::Exhausted {
            self.tuning = Tuning::Ready;
        }
        match result {
            JobResult::Proposed(turn, proposal) => self.end_turn(*turn, proposal),
            JobResult::Checked(slot, experiment, Ok(None)) => {
                self.start_trainer(slot, experiment);
                Ok(())
            }
            JobResult::Checked(slot, experiment, Ok(Some(failure))) => {
                self.fail_check(slot, *experiment, &failure)
            }
            JobResult::Checked(slot, experiment, Err(error)) => {
                self.end_run(slot, *experiment, Err(error))
            }
            JobResult::Ran(slot, experiment, result) => self.end_run(slot, *experiment, result),
        }
    }

    fn end_turn(&mut self, turn: Turn, proposal: Result<Proposal>) -> Result<()> {
        let Turn { assignment, claim, began, usage } = turn;
        let has_answered = !matches!(proposal, Err(_) | Ok(Proposal::Failed(..)));
        let cost = self.turns.finish(began, usage, has_answered);
        self.publisher.unsaved.turns += 1;
        self.publisher.unsaved.agent += cost;
        match proposal? {
            Proposal::Edit(mut edit) => {
                edit.request.agent_turn = Some(cost);
                let first_unknown = assignment.memory.next_id();
                let turn = Some(FromTurn { began, first_unknown, claim: Some(claim) });
                self.queue.push(Waiting { edit: *edit, turn, behind: None });
            }
            Proposal::Pass { why, lesson, saved } => {
                let dimension = assignment.choice.selected();
                let (reason, saved) = (why.as_deref(), saved.as_deref());
                self.cx.emit(Event::AgentPassed { dimension, why: reason, saved });
                self.cx.store.update(|memory| {
                    memory.pass(Some(self.tally.night), dimension, why.clone(), lesson.clone())
                })?;
                self.tally.passes += 1;
                self.turns.add_pass(assignment.choice.allowed().count());
            }
            Proposal::Refused(cause) => self.turns.fail(began, &cause, false)?,
            Proposal::Failed(failure, cause) => {
                // An agent that failed may not have read what it was told.
                let mut unread = assignment.feedback;
                unread.retain(|text| !text.ends_with(&cause));
                self.turns.feedback.splice(..0, unread);
                if self.turns.outlasts(failure, self.tuning != Tuning::Off) {
                    self.turns.ask_again(began, &cause, true);
                } else {
                    self.turns.fail(began, &cause, true)?;
                }
            }
        }
        Ok(())
    }

    /// Sends back an edit that gets no run. What the agent could not have known is not its failure.
    pub(super) fn refuse(&mut self, waiting: Waiting, refusal: Refusal) -> Result<()> {
        let Some(FromTurn { began, first_unknown, .. }) = waiting.turn else {
            self.tuner.refuse(&waiting.edit.made);
            return Ok(());
        };
        let is_outdated = match refusal {
            Refusal::Repeats { earlier, .. } if earlier >= first_unknown => true,
            Refusal::Repeats { earlier, .. } if self.slots.is_running(earlier) => {
                self.queue.push(Waiting { behind: Some(earlier), ..waiting });
                return Ok(());
            }
            Refusal::Conflicts(_) | Refusal::AlreadyMade | Refusal::Excluded(_) => true,
            _ => waiting.rerun_of().is_some(),
        };
        let saved = match waiting.rerun_of() {
            Some(_) if matches!(refusal, Refusal::AlreadyMade) => return Ok(()),
            Some(_) => waiting.set_aside(self.cx).map(|()| None)?,
            None => proposal::set_aside(self.cx.store, &waiting.edit.patch)?,
        };
        let cause = proposal::feedback(refusal.describe(), saved.as_deref());
        if !is_outdated {
            return self.turns.fail(began, &cause, false);
        }
        self.cx.emit(Event::EditSentBack { delta: &waiting.edit.request.delta, cause: &cause });
        match refusal {
            Refusal::Conflicts(_) => self.turns.feedback.push(waiting.edit.to_make_again(&cause)),
            _ => self.turns.send_back(&cause),
        }
        Ok(())
    }

    fn fail_check(
        &mut self,
        slot: usize,
        experiment: Experiment,
        failure: &FailedCheck,
    ) -> Result<()> {
        let run = self.slots.all[slot].run.take();
        if experiment.withdraw(self.cx).is_err() {
            self.recover()?;
        }
        let Some(waiting) = run.and_then(|run| run.waiting) else { return Ok(()) };
        self.tally.failed_checks += 1;
        self.cx.emit(Event::EditSentBack { delta: &waiting.edit.request.delta, cause: &failure.0 });
        waiting.set_aside(self.cx)?;
        if waiting.turn.is_none() {
            self.tuner.refuse(&waiting.edit.made);
            return self.streaks.add_failed_check(MOST_FAILED_TRIALS, failure);
        }
        self.turns.feedback.push(waiting.edit.to_make_again(&failure.for_agent()));
        self.turns.streaks.add_failed_check(MOST_FAILED_CHECKS, failure)
    }

    fn end_run(
        &mut self,
        slot: usize,
        experiment: Experiment,
        result: Result<Box<RunResult>>,
    ) -> Result<()> {
        let id = experiment.lease.id;
        let integrated = result.and_then(|result| {
            let is_overtaken = result.has_gained && !self.is_on_baseline(&experiment);
            experiment.integrate(self.cx, &result, is_overtaken)
        });
        let run = self.slots.all[slot].run.take();
        self.base = None;
        if integrated.is_err() {
            self.recover()?;
        }
        let memory = self.cx.store.read()?;
        let record = memory.get(id)?;
        self.cx.emit(Event::RunEnded(&memory.report_of(record)));
        let seconds = record.training.wall_seconds.unwrap_or_default();
        self.slots.all[slot].count_time(seconds, &mut self.publisher.unsaved);
        let waiting = run.and_then(|run| run.waiting);
        let is_edit = waiting.is_some();
        if let Some(waiting) = waiting {
            self.count_edit(waiting, record);
        }
        if is_edit
            && record.state() == State::Keep
            && let Some(command) = &self.options.on_keep
        {
            let (verdict, delta) = (headline(&memory.metric, record), one_line(&record.delta, 200));
            let message = format!("#{id} {verdict}: {delta}");
            self.jobs.on_the_side(move |cx| notification::send(cx, command, &message, Some(id)));
        }
        let hint = format!("`duse show {id}` has the reason and the log");
        match record.state() {
            state if !state.has_verdict() => self.retry_run(id, hint),
            state if is_edit => self.streaks.add_verdict(state),
            state if state == State::Keep || record.training.repeat_of.is_some() => {
                self.streaks.clear_failed_turns();
                Ok(())
            }
            _ => Err(problem("the baseline run failed", hint)),
        }
    }

    /// Whether a run's baseline is still that of the user's branch, and its edit can go into the
    /// files there. One that ran in those files has been watched all along.
    fn is_on_baseline(&self, experiment: &Experiment) -> bool {
        let (plan, checkout) = (experiment.plan(), self.cx.checkout);
        let is_current = || match self.opener.look(false, &self.running_ids()) {
            Ok((_, Readiness::Ready(baseline, _))) => Some(baseline.id) == plan.baseline,
            _ => false,
        };
        let is_free = || plan.edit.obstacles(checkout).is_ok_and(|paths| paths.is_empty());
        !plan.runs_apart() || !self.slots.is_measuring() && is_current() && is_free()
    }

    /// After an error, a run is finished as that of a dead supervisor would be.
    fn recover(&mut self) -> Result<()> {
        let cleared = clear_dead_beside(self.cx.store, self.cx.checkout, &self.running_ids());
        cleared.or_else(|obstacle| self.wait_or_end(obstacle))
    }

    /// Tallies the run of an edit, and queues it again if it is a win that still has to be kept.
    fn count_edit(&mut self, mut waiting: Waiting, record: &Record) {
        let (id, state) = (record.id, record.state());
        match state {
            State::Running | State::Unfinished => self.tally.unfinished.push(id),
            _ => self.tally.experiments.extend(record.is_experiment().then_some(id)),
        }
        if state == State::Keep {
            self.tally.kept.push(id);
            (self.clock.has_gain, self.turns.streaks.passes) = (true, 0);
        }
        let request = &mut waiting.edit.request;
        if record.training.overtaken == Some(true) {
            (request.rerun_of, request.again) = (Some(id), true);
            (request.agent_turn, request.lesson) = (None, None);
            self.queue.push(waiting);
        } else if !state.has_verdict() && request.rerun_of.is_some() {
            self.queue.push(waiting);
        } else if waiting.turn.is_some() {
            self.turns.feedback.extend(proposal::feedback_on(record));
        }
    }

    /// Allows another run after one that had no verdict, once a pause has passed.
    fn retry_run(&mut self, id: u64, hint: String) -> Result<()> {
        // Runs that one fault has ended side by side count once.
        if self.cx.cancel.is_cancelled() || Instant::now() < self.not_before {
            return Ok(());
        }
        self.streaks.failed_turns += 1;
        if self.streaks.failed_turns > self.options.retries {
            let attempts = counted(self.streaks.failed_turns, "attempt");
            return Err(problem(format!("no run had a verdict in {attempts}"), hint));
        }
        let pause = self.streaks.next_pause();
        self.cx.emit(Event::TurnFailed { cause: &format!("#{id} has no verdict"), pause });
        self.not_before = Instant::now() + pause;
        Ok(())
    }
}
