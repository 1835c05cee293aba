//! What begins next: an edit that waits, a turn of the agent, or a trial of the tuner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::jobs::Turn;
use super::opener::Opened;
use super::queue::Waiting;
use super::slots::Running;
use super::{Base, Coordinator, Tuning};
use crate::llm::Usage;
use crate::memory::Memory;
use crate::night::checkout::merge::OnConflict;
use crate::night::experiment::Experiment;
use crate::night::experiment::plan::RunRequest;
use crate::night::experiment::refusal::Refusal;
use crate::night::proposal::{self, Assignment, InFlight, ProposedEdit};
use crate::record::TUNING;

/// A free device waits for a turn that is due within this share of a run, or at least this time,
/// before the tuner gets it.
const PATIENCE: (f64, Duration) = (0.1, Duration::from_millis(250));
/// How often an edit may fail to open in a worktree that looks free, before it is taken for the cause.
const MOST_OPENINGS: usize = 3;

impl Coordinator<'_, '_> {
    /// Starts all that there is room and time for. The agent's edits come before the tuner's.
    pub(super) fn start_jobs(&mut self) -> Result<()> {
        if !self.has_work() || Instant::now() < self.not_before || self.slots.is_measuring() {
            return Ok(());
        }
        if !self.slots.is_edit_placed() {
            self.base = None;
            if let Err(obstacle) = self.look() {
                return self.wait_or_end(obstacle);
            }
        }
        let Some(base) = self.base.clone().filter(|_| self.has_work()) else { return Ok(()) };
        if self.slots.need_checkouts {
            return self.prove_devices(&base);
        } else if self.clock.check_length.is_none() {
            self.try_check(&base.baseline)?;
        }
        while Instant::now() >= self.not_before && !self.cx.cancel.is_cancelled() {
            if self.may_open_edit() {
                self.open_edit(&base)?;
            } else if self.may_ask_agent() {
                self.ask_agent(&base)?;
            } else if self.may_tune() {
                self.tune(&base)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    fn has_work(&self) -> bool {
        self.may_open_edit() || self.may_ask_agent() || self.may_tune()
    }

    pub(super) fn running_ids(&self) -> Vec<u64> {
        self.slots.runs().map(|run| run.id).collect()
    }

    /// Whether `--max` leaves room for another experiment beside all that have begun.
    pub(super) fn is_below_max(&self) -> bool {
        let edits = self.slots.edits().chain(self.queue.iter());
        let begun = edits.filter(|own| own.rerun_of().is_none()).count() + self.turns.running.len();
        self.options.max.is_none_or(|max| self.tally.experiments.len() + begun < max)
    }

    /// A turn that was paid for gets its run, however late it has come.
    pub(super) fn may_run(&self, waiting: &Waiting) -> bool {
        waiting.behind.is_none_or(|id| !self.slots.is_running(id))
            && (waiting.rerun_of().is_none() || self.clock.has_time_for_run(Instant::now()))
    }

    fn has_free_device(&self) -> bool {
        self.slots.free().is_some() && (self.options.overlaps || self.turns.running.is_empty())
    }

    fn may_open_edit(&self) -> bool {
        self.has_free_device() && self.queue.iter().any(|own| self.may_run(own))
    }

    /// When a device will be free for one more run, after those of all edits that have begun.
    fn next_free(&self) -> Instant {
        let waiting = self.queue.iter().count() + self.turns.running.len();
        self.clock.next_free(self.slots.runs().map(|run| run.began), waiting)
    }

    pub(super) fn has_time_for_turn(&self) -> bool {
        let answered = Instant::now() + self.turns.usual_length();
        self.clock.has_time_for_run(self.next_free().max(answered))
    }

    /// Each device has at most one edit ahead of its run. One whose check runs may yet go back.
    fn may_ask_agent(&self) -> bool {
        let checked = self.slots.runs().filter(|run| run.is_checking);
        let edits = self.queue.iter().chain(checked.filter_map(|run| run.waiting.as_ref()));
        let ahead = edits.filter(|own| !own.is_trial()).count() + self.turns.running.len();
        self.agent.is_some()
            && ahead < self.slots.all.len()
            && (self.options.overlaps || self.slots.runs().next().is_none())
            && self.turns.may_begin()
            && self.turns.ensure_cost_is_known().is_ok()
            && self.is_below_max()
            && self.has_time_for_turn()
    }

    /// Whether the tuner has something to try. It outlasts the agent only in a night with an end.
    pub(super) fn has_tuner(&self) -> bool {
        let has_end = self.options.max.is_some() || self.options.duration.is_some();
        self.tuning == Tuning::Ready
            && (has_end || self.turns.end().is_none())
            && self.turns.ensure_cost_is_known().is_ok()
    }

    /// A trial must leave time for the runs of the turns in flight.
    fn may_tune(&self) -> bool {
        let patience = self.clock.run_length.mul_f64(PATIENCE.0).max(PATIENCE.1);
        self.has_tuner()
            && self.has_free_device()
            && self.is_below_max()
            && !self.turns.is_one_due(patience)
            && self.clock.has_time_for_run(self.next_free())
    }

    fn ask_agent(&mut self, Base { baseline, head }: &Base) -> Result<()> {
        let Some(agent) = self.agent else { return Ok(()) };
        let (memory, choice, claim) = proposal::choose_dimension(self.cx.store, self.tally.night)?;
        let running = self.slots.edits().map(|own| InFlight::running(&own.edit));
        let waiting = self.queue.iter().map(|own| InFlight::waiting(&own.edit));
        let turns = self.turns.running.iter().map(|(_, own)| InFlight::turn(&own.dimension));
        let in_flight = Vec::from_iter(running.chain(waiting).chain(turns));
        let began = self.turns.begin(choice.selected());
        let assignment = Assignment {
            memory,
            choice,
            baseline: baseline.clone(),
            head: head.clone(),
            feedback: std::mem::take(&mut self.turns.feedback),
            in_flight,
        };
        self.jobs
            .propose(agent, Box::new(Turn { assignment, claim, began, usage: Usage::default() }));
        Ok(())
    }

    /// Puts the tuner's next trial in the queue, from which the free device takes it at once.
    fn tune(&mut self, Base { baseline, head }: &Base) -> Result<()> {
        let (memory, checkout) = (self.cx.store.read()?, self.cx.checkout);
        if memory.night(self.tally.night).is_some_and(|night| night.bans(TUNING)) {
            self.tuning = Tuning::Banned;
            return Ok(());
        }
        let Some(trial) = self.tuner.propose(checkout, &memory, baseline, head)? else {
            self.tuning = Tuning::Exhausted;
            return Ok(());
        };
        let request = RunRequest {
            dimension: Some(TUNING.to_owned()),
            delta: trial.delta,
            is_trial: true,
            again: true,
            ..RunRequest::default()
        };
        let edit = ProposedEdit::new(&checkout.repository, trial.edit, request)?;
        self.queue.push(Waiting::new(edit, None));
        Ok(())
    }

    fn open_edit(&mut self, base: &Base) -> Result<()> {
        let (memory, mut queue) = (self.cx.store.read()?, std::mem::take(&mut self.queue));
        let next = queue.take(|own| self.may_run(own));
        self.queue = queue;
        let Some((mut waiting, slot)) = next.zip(self.slots.free()) else { return Ok(()) };
        match self.open_waiting(&memory, base, &mut waiting, slot) {
            Ok(Ok(experiment)) => {
                waiting.turn.iter_mut().for_each(|turn| turn.claim = None);
                self.start_run(slot, experiment, Some(waiting));
                Ok(())
            }
            Ok(Err(refusal)) => self.refuse(waiting, refusal),
            // A win that an earlier loop has left must not keep this one from starting.
            Err(error)
                if waiting.failed_openings + 1 == MOST_OPENINGS
                    || !self.jobs.has_started && waiting.rerun_of().is_some() =>
            {
                self.refuse(waiting, Refusal::Unusable(format!("{error:#}")))
            }
            Err(obstacle) => {
                waiting.failed_openings += 1;
                self.queue.push(waiting);
                self.wait_or_end(obstacle)
            }
        }
    }

    /// Merges a waiting edit onto the baseline's code, and opens its record. An error is an obstacle.
    fn open_waiting(
        &mut self,
        memory: &Memory,
        Base { baseline, head }: &Base,
        waiting: &mut Waiting,
        slot: usize,
    ) -> Result<Opened> {
        let dimension = waiting.edit.request.dimension.clone().unwrap_or_default();
        if memory.night(self.tally.night).is_some_and(|night| night.bans(&dimension)) {
            return Ok(Err(Refusal::Excluded(dimension)));
        }
        // A trial's values replace a newer keep's if they gave more than the baseline's own.
        let won_trial = waiting.rerun_of().filter(|_| waiting.is_trial());
        let leads = |id| {
            let values = memory.get(id).ok()?.value.zip(memory.value_to_beat(baseline));
            values.map(|(value, to_beat)| memory.metric.improvement(value, to_beat) > 0.0)
        };
        let on_conflict = match won_trial.and_then(leads) {
            Some(true) => OnConflict::TakeEdit,
            _ => OnConflict::Fail,
        };
        let edit = match self.opener.merge(head, &waiting.edit, on_conflict)? {
            Ok(edit) => edit,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if won_trial.is_some() {
            match self.tuner.describe(self.cx.checkout, memory, baseline, &edit)? {
                Some(delta) => waiting.edit.request.delta = delta,
                None => return Ok(Err(Refusal::NoNewTrial)),
            }
        }
        let device = Arc::clone(&self.slots.all[slot].device);
        self.opener.open_edit(memory, edit, &waiting.edit.request, &device)
    }

    pub(super) fn start_run(
        &mut self,
        slot: usize,
        experiment: Box<Experiment>,
        waiting: Option<Waiting>,
    ) {
        let (id, is_checking) = (experiment.lease.id, experiment.has_check());
        self.slots.all[slot].run =
            Some(Running { id, began: Instant::now(), waiting, is_checking });
        if is_checking {
            self.jobs.check(slot, experiment);
        } else {
            self.start_trainer(slot, experiment);
        }
    }

    pub(super) fn start_trainer(&mut self, slot: usize, experiment: Box<Experiment>) {
        if let Some(run) = &mut self.slots.all[slot].run {
            run.is_checking = false;
            match &mut run.waiting {
                Some(own) if own.is_trial() => self.bad_trials.refused = 0,
                Some(own) if own.rerun_of().is_none() => {
                    own.remove_saved();
                    self.turns.add_edit();
                }
                _ => {}
            }
        }
        self.cx.emit(experiment.announcement());
        self.jobs.run(slot, experiment);
    }
}
