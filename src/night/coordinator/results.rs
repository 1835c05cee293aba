//! Acting on a turn, a check or a run that has ended.

use std::time::Instant;

use anyhow::Result;

use super::jobs::{JobResult, Turn};
use super::queue::{FromTurn, Waiting};
use super::readiness::Readiness;
use super::streaks::BadEdits;
use super::{Coordinator, Tuning};
use crate::memory::Memory;
use crate::memory::describe::headline;
use crate::night::experiment::check::FailedCheck;
use crate::night::experiment::recovery::clear_dead_beside;
use crate::night::experiment::refusal::Refusal;
use crate::night::experiment::{Experiment, RunResult};
use crate::night::proposal::{self, Proposal};
use crate::night::{drop, notification};
use crate::record::event::Event;
use crate::record::{Record, State};
use crate::support::error::problem;
use crate::support::numbers::counted;
use crate::support::text::one_line;

/// The agent's edits in a row that may fail the check.
const MOST_FAILED_CHECKS: usize = 10;
/// The trials in a row that may get no run. They cost nothing, and the tuner does not read why.
const MOST_REFUSED_TRIALS: usize = 50;

impl Coordinator<'_, '_> {
    pub(super) fn handle(&mut self, result: JobResult) -> Result<()> {
        if matches!(self.tuning, Tuning::Exhausted | Tuning::Banned) {
            self.tuning = Tuning::Ready;
        }
        match result {
            JobResult::Proposed(turn, proposal) => self.end_turn(*turn, proposal),
            JobResult::Checked(slot, experiment, Ok(None)) if self.cx.cancel.is_cancelled() => {
                self.withdraw(slot, *experiment).map(|_| ())
            }
            JobResult::Checked(slot, experiment, Ok(None)) => {
                let began = self.slots.all[slot].run.as_ref().map(|run| run.began);
                self.clock.check_length = began.map(|began| began.elapsed());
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
                // A full disk leaves the edit its chance of a run.
                let saved = proposal::set_aside(self.cx.store, &edit.patch).ok().flatten();
                let turn = FromTurn { began, first_unknown, claim: Some(claim), saved };
                self.queue.push(Waiting::new(*edit, Some(turn)));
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
        waiting.give_up_rerun(self.cx)?;
        let Some(FromTurn { began, first_unknown, .. }) = waiting.turn else {
            return self.refuse_trial(&waiting, &refusal);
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
        match (waiting.rerun_of(), &refusal) {
            (Some(_), Refusal::AlreadyMade | Refusal::Dropped { .. }) => return Ok(()),
            (Some(_), _) => waiting.set_aside(self.cx)?,
            (None, _) => {}
        }
        let cause = proposal::feedback(refusal.describe(), waiting.saved().map(|own| &**own));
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

    /// The tuner tries other values. A win of its own that the night has passed by needs no rescue.
    fn refuse_trial(&mut self, waiting: &Waiting, refusal: &Refusal) -> Result<()> {
        let cause = refusal.describe();
        self.cx.emit(Event::EditSentBack { delta: &waiting.edit.request.delta, cause: &cause });
        if waiting.rerun_of().is_some() {
            return Ok(());
        }
        self.tuner.refuse(&waiting.edit.made);
        self.count_trial(|trials| trials.add_refusal(MOST_REFUSED_TRIALS, &cause))
    }

    /// Too many bad trials end a night of the tuner alone. Beside an agent, it rests.
    fn count_trial(&mut self, add: impl FnOnce(&mut BadEdits) -> Result<()>) -> Result<()> {
        match add(&mut self.bad_trials) {
            Err(error) if self.agent.is_some() => {
                self.cx.emit(Event::TunerStaysOut(&error));
                (self.tuning, self.bad_trials) = (Tuning::Resting, BadEdits::default());
                Ok(())
            }
            counted => counted,
        }
    }

    /// Undoes an edit whose check has not passed, and frees its device.
    fn withdraw(&mut self, slot: usize, experiment: Experiment) -> Result<Option<Waiting>> {
        let waiting = self.slots.all[slot].run.take().and_then(|run| run.waiting);
        if experiment.withdraw(self.cx).is_err() {
            self.recover()?;
        }
        waiting.iter().try_for_each(|own| own.set_aside(self.cx))?;
        Ok(waiting)
    }

    fn fail_check(
        &mut self,
        slot: usize,
        experiment: Experiment,
        failure @ FailedCheck(cause): &FailedCheck,
    ) -> Result<()> {
        let Some(waiting) = self.withdraw(slot, experiment)? else { return Ok(()) };
        waiting.give_up_rerun(self.cx)?;
        self.tally.failed_checks += 1;
        self.cx.emit(Event::EditSentBack { delta: &waiting.edit.request.delta, cause });
        if waiting.is_trial() {
            self.tuner.refuse(&waiting.edit.made);
            return self.count_trial(|trials| trials.add_refusal(MOST_REFUSED_TRIALS, cause));
        }
        self.turns.feedback.push(waiting.edit.to_make_again(&failure.for_agent()));
        self.turns.bad_edits.add_refusal(MOST_FAILED_CHECKS, cause)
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
        let (is_edit, is_trial) =
            (waiting.is_some(), waiting.as_ref().is_some_and(Waiting::is_trial));
        if let Some(waiting) = waiting {
            self.count_edit(waiting, record);
        }
        if is_edit
            && record.state() == State::Keep
            && let Some(command) = &self.options.on_keep
        {
            let (verdict, delta) = (headline(&memory.metric, record), one_line(&record.delta, 200));
            let message = format!("#{id} {verdict}: {delta}");
            let keep = record.clone();
            self.jobs.on_the_side(move |cx| notification::send(cx, command, &message, Some(&keep)));
        }
        let hint = format!("`duse show {id}` has the reason and the log");
        let state = record.state();
        if !state.has_verdict() {
            return self.retry_run(id, hint);
        }
        self.failed_runs.clear();
        if is_trial {
            // A trial that runs shows that the machine works.
            self.turns.bad_edits.crashes *= usize::from(state == State::Crash);
            self.count_trial(|trials| trials.add_verdict(state))
        } else if is_edit {
            self.turns.bad_edits.add_verdict(state)
        } else if state == State::Keep || record.training.repeat_of.is_some() {
            Ok(())
        } else {
            Err(problem("the baseline run failed", hint))
        }
    }

    /// Whether a run's baseline is still that of the user's branch, and its edit can go into the
    /// files there. One that ran in those files has been watched all along. A drop that waits is
    /// about to replace the baseline.
    fn is_on_baseline(&self, experiment: &Experiment) -> bool {
        let (plan, checkout) = (experiment.plan(), self.cx.checkout);
        let is_current = || match self.opener.look(false, &self.running_ids()) {
            Ok((_, Readiness::Ready(baseline, _))) => Some(baseline.id) == plan.baseline,
            _ => false,
        };
        let is_free = || plan.edit.obstacles(checkout).is_ok_and(|paths| paths.is_empty());
        let awaits_drop = |memory: Memory| !drop::requested(checkout, &memory).is_empty();
        (plan.baseline.is_none() || !self.cx.store.read().is_ok_and(awaits_drop))
            && (!plan.runs_apart() || !self.slots.is_measuring() && is_current() && is_free())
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
            (self.clock.has_gain, self.turns.passes) = (true, 0);
        }
        let request = &mut waiting.edit.request;
        if record.training.overtaken == Some(true) {
            (request.rerun_of, request.again, request.agent_turn) = (Some(id), true, None);
            self.queue.push(waiting);
        } else if !state.has_verdict() && request.rerun_of.is_some() {
            self.queue.push(waiting);
        } else if !waiting.is_trial() {
            self.turns.feedback.extend(proposal::feedback_on(record));
        }
    }

    /// Allows another run after one that had no verdict, once a pause has passed.
    fn retry_run(&mut self, id: u64, hint: String) -> Result<()> {
        // Runs that one fault has ended side by side count once.
        if self.cx.cancel.is_cancelled() || Instant::now() < self.not_before {
            return Ok(());
        }
        self.failed_runs.count += 1;
        if self.failed_runs.count > self.options.retries {
            let attempts = counted(self.failed_runs.count, "attempt");
            return Err(problem(format!("no run had a verdict in {attempts}"), hint));
        }
        let pause = self.failed_runs.next_pause(self.clock.run_length);
        self.cx.emit(Event::TurnFailed { cause: &format!("#{id} has no verdict"), pause });
        self.not_before = Instant::now() + pause;
        Ok(())
    }
}
