//! What begins next: a baseline, an edit that waits, a turn of the agent, or a trial of the tuner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::jobs::Turn;
use super::queue::Waiting;
use super::readiness::Readiness;
use super::slots::Running;
use super::{Base, Coordinator, Tuning};
use crate::llm::Usage;
use crate::memory::Memory;
use crate::night::activity::Stage;
use crate::night::checkout::merge::OnConflict;
use crate::night::experiment::Experiment;
use crate::night::experiment::plan::RunRequest;
use crate::night::experiment::refusal::Refusal;
use crate::night::proposal::{self, Assignment, InFlight, ProposedEdit};
use crate::night::{drop, proof};
use crate::record::TUNING;
use crate::record::event::Event;

/// How often a waiting loop looks at the worktree. It goes on after two looks that find it free.
const OBSTACLE_POLL: Duration = Duration::from_secs(2);
/// A free device waits for a turn that is due within this share of a run, or at least this time,
/// before the tuner gets it.
const PATIENCE: (f64, Duration) = (0.1, Duration::from_millis(250));

impl Coordinator<'_, '_> {
    /// Starts all that there is room and time for. The agent's edits come before the tuner's.
    pub(super) fn start_jobs(&mut self) -> Result<()> {
        let has_work = self.may_open_edit() || self.may_ask_agent() || self.may_tune();
        if !has_work || Instant::now() < self.not_before || self.slots.is_measuring() {
            return Ok(());
        }
        if !self.slots.is_edit_placed() {
            self.base = None;
            if let Err(obstacle) = self.look() {
                return self.wait_or_end(obstacle);
            }
        }
        let Some(base) = self.base.clone() else { return Ok(()) };
        if self.slots.need_checkouts {
            self.publish(Stage::Preparing);
            let devices = proof::prepare(self.cx, &self.cx.store.read()?, &self.options.devices);
            return if self.cx.cancel.is_cancelled() {
                Ok(())
            } else {
                devices.map(|devices| self.slots.set_devices(devices))
            };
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

    /// Finds the code that edits are made of, or starts the run that has to come first.
    fn look(&mut self) -> Result<()> {
        let look = || self.opener.look(!self.jobs.has_started, &self.running_ids());
        let (mut memory, mut found) = look()?;
        if drop::take_out_requested(self.cx, &memory, self.tally.night)? {
            (memory, found) = look()?;
        }
        if std::mem::take(&mut self.is_blocked) {
            // The user may be between two commands, as after `git stash`.
            self.not_before = Instant::now() + OBSTACLE_POLL;
            return Ok(());
        } else if self.obstacle.take().is_some() {
            self.cx.emit(Event::NightResumed);
        }
        match found {
            Readiness::Ready(baseline, head) => {
                self.clock.set_run_length(baseline.training.wall_seconds.unwrap_or_default());
                self.streaks.run_length = self.clock.run_length;
                self.turns.streaks.run_length = self.clock.run_length;
                self.look_for_knobs(&memory, &head)?;
                self.base = Some(Base { baseline: *baseline, head });
            }
            Readiness::Needs(request) if self.slots.all[0].run.is_none() => {
                let opened = self.opener.open(&memory, *request, &self.slots.home)?;
                self.start_run(0, opened.map_err(Refusal::into_error)?, None);
            }
            Readiness::Needs(_) => self.not_before = Instant::now() + OBSTACLE_POLL,
        }
        Ok(())
    }

    pub(super) fn running_ids(&self) -> Vec<u64> {
        self.slots.runs().map(|run| run.id).collect()
    }

    /// A knob that cannot be read ends only a night that has no agent.
    fn look_for_knobs(&mut self, memory: &Memory, head: &str) -> Result<()> {
        let found =
            self.options.tunes.then(|| self.tuner.has_knobs(self.cx.checkout, memory, head));
        match found.transpose() {
            Ok(Some(true)) if self.tuning == Tuning::Off => self.tuning = Tuning::Ready,
            Ok(Some(true)) => {}
            Ok(_) => self.tuning = Tuning::Off,
            Err(error) if self.agent.is_none() => return Err(error),
            Err(error) => {
                self.tuning = Tuning::Off;
                if !std::mem::replace(&mut self.has_warned_of_knobs, true) {
                    self.cx.emit(Event::KnobsUnreadable(&error));
                }
            }
        }
        Ok(())
    }

    /// Waits for the user to clear an obstacle, if the night has hours to wait in. Otherwise it fails.
    pub(super) fn wait_or_end(&mut self, obstacle: anyhow::Error) -> Result<()> {
        if !self.jobs.has_started || self.options.duration.is_none() {
            return Err(obstacle);
        }
        let message = Some(format!("{obstacle:#}"));
        if message != self.obstacle {
            self.cx.emit(Event::NightPaused(&obstacle));
        }
        (self.obstacle, self.is_blocked, self.base) = (message, true, None);
        self.not_before = Instant::now() + OBSTACLE_POLL;
        Ok(())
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
            && (waiting.rerun_of().is_none() || !self.clock.is_over())
    }

    fn has_free_device(&self) -> bool {
        self.slots.free().is_some() && (self.options.overlaps || self.turns.running.is_empty())
    }

    fn may_open_edit(&self) -> bool {
        self.has_free_device() && self.queue.iter().any(|own| self.may_run(own))
    }

    pub(super) fn has_time_for_turn(&self) -> bool {
        let waiting = self.queue.iter().count() + self.turns.running.len();
        let free = self.clock.next_free(self.slots.runs().map(|run| run.began), waiting);
        self.clock.has_time_for_run(free.max(Instant::now() + self.turns.usual_length()))
    }

    /// Each device has at most one edit ahead of its run. One whose check runs may yet go back.
    fn may_ask_agent(&self) -> bool {
        let checked = self.slots.runs().filter(|run| run.is_checking);
        let edits = self.queue.iter().chain(checked.filter_map(|run| run.waiting.as_ref()));
        let ahead = edits.filter(|own| own.turn.is_some()).count() + self.turns.running.len();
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
        let last_start = || {
            let began = self.slots.runs().map(|run| run.began);
            self.clock.next_free(began, self.queue.iter().count() + self.turns.running.len())
        };
        self.has_tuner()
            && self.has_free_device()
            && self.is_below_max()
            && !self.turns.is_one_due(patience)
            && self.clock.has_time_for_run(last_start())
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
        let is_allowed = memory.night(self.tally.night).is_none_or(|own| own.allows(TUNING));
        let trial = is_allowed.then(|| self.tuner.propose(checkout, &memory, baseline, head));
        let Some(trial) = trial.transpose()?.flatten() else {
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
        self.queue.push(Waiting { edit, turn: None, behind: None });
        Ok(())
    }

    fn open_edit(&mut self, base: &Base) -> Result<()> {
        let (memory, mut queue) = (self.cx.store.read()?, std::mem::take(&mut self.queue));
        let next = queue.take(|own| self.may_run(own));
        self.queue = queue;
        let Some((mut waiting, slot)) = next.zip(self.slots.free()) else { return Ok(()) };
        let dimension = waiting.edit.request.dimension.clone().unwrap_or_default();
        if memory.night(self.tally.night).is_some_and(|night| night.bans(&dimension)) {
            return self.refuse(waiting, Refusal::Excluded(dimension));
        }
        // A trial's values are worth another run if they gave more than the baseline's own.
        let leads = |id| {
            let values = memory.get(id).ok()?.value.zip(memory.value_to_beat(&base.baseline));
            values.map(|(value, to_beat)| memory.metric.improvement(value, to_beat) > 0.0)
        };
        let is_leading_trial =
            waiting.turn.is_none() && waiting.rerun_of().and_then(leads) == Some(true);
        let on_conflict = if is_leading_trial { OnConflict::TakeEdit } else { OnConflict::Fail };
        let device = Arc::clone(&self.slots.all[slot].device);
        match self.opener.open_edit(&memory, &base.head, &waiting.edit, on_conflict, &device) {
            Ok(Ok(experiment)) => {
                waiting.turn.iter_mut().for_each(|turn| turn.claim = None);
                self.start_run(slot, experiment, Some(waiting));
                Ok(())
            }
            Ok(Err(refusal)) => self.refuse(waiting, refusal),
            Err(obstacle) => {
                self.queue.push(waiting);
                self.wait_or_end(obstacle)
            }
        }
    }

    fn start_run(&mut self, slot: usize, experiment: Box<Experiment>, waiting: Option<Waiting>) {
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
            match &run.waiting {
                Some(own) if own.rerun_of().is_some() => {}
                Some(own) if own.turn.is_some() => self.turns.streaks.add_edit(),
                Some(_) => self.streaks.failed_checks = 0,
                None => {}
            }
        }
        self.cx.emit(experiment.announcement());
        self.jobs.run(slot, experiment);
    }
}
