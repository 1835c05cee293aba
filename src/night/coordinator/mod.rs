//! The loop's coordinator: it starts the slow stages on threads, and hears of them on one channel.
//!
//! Every decision is made on the coordinator's own thread, and so is each verdict's write and commit.
//! `preparing` sees to what an edit needs first, `starting` decides what begins, `results` acts on what
//! has ended, and `publishing` tells others.

mod clock;
mod jobs;
mod opener;
mod options;
mod preparing;
mod publishing;
mod queue;
mod readiness;
mod results;
mod slots;
mod starting;
mod streaks;
mod turns;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};

use self::clock::Clock;
use self::jobs::Jobs;
use self::opener::RunOpener;
pub use self::options::{NightEnd, NightOptions, Tally};
use self::publishing::Publisher;
use self::queue::Queue;
use self::slots::Slots;
use self::streaks::{BadEdits, Failures};
use self::turns::Turns;
use super::activity::Stage;
use super::checkout::device;
use super::experiment::lock_worktree;
use super::proof::Results;
use super::proposal::agent::AgentProposer;
use super::proposal::tuner::KnobTuner;
use super::verify::{self, VerifyOptions};
use super::{NightContext, drop};
use crate::record::Record;
use crate::record::event::Event;
use crate::support::error::misuse;

/// The code that edits are made of.
#[derive(Clone)]
struct Base {
    baseline: Record,
    head: String,
}

/// Whether the tuner has anything to offer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tuning {
    /// It is switched off, or the code has no knobs.
    Off,
    Ready,
    /// It had nothing to try, and is asked again after the next result.
    Exhausted,
    /// The user has banned it, which is looked up again after the next result.
    Banned,
    /// Its trials gave no results, so it waits for another baseline.
    Resting,
}

struct Coordinator<'scope, 'env> {
    cx: NightContext<'env>,
    options: &'env NightOptions,
    agent: Option<&'env AgentProposer>,
    jobs: Jobs<'scope, 'env>,
    opener: RunOpener<'env>,
    turns: Turns<'env>,
    tuner: KnobTuner,
    tuning: Tuning,
    /// Whether the user was told of a knob that cannot be read.
    has_warned_of_knobs: bool,
    slots: Slots,
    queue: Queue,
    clock: Clock,
    publisher: Publisher,
    /// What the last look at the worktree found, if that was ready.
    base: Option<Base>,
    /// The id of the last baseline that a look has found.
    last_baseline: Option<u64>,
    /// The message of what the loop is waiting for the user to clear.
    obstacle: Option<String>,
    /// Whether the last look at the worktree found that obstacle.
    is_blocked: bool,
    /// When the worktree may be looked at again.
    not_before: Instant,
    /// A first proof of the devices, whose results were better than the baseline's.
    doubted_proof: Option<Results>,
    failed_runs: Failures,
    bad_trials: BadEdits,
    tally: Tally,
}

/// Runs a night. The inner error is one that came after the night had started.
pub fn run(
    cx: NightContext<'_>,
    agent: Option<&AgentProposer>,
    options: &NightOptions,
) -> Result<(Tally, Result<NightEnd>)> {
    let _worktree = lock_worktree(cx.store, cx.checkout)?;
    std::thread::scope(|scope| {
        let mut coordinator = Coordinator::new(cx, agent, options, Jobs::new(cx, scope))?;
        let end = coordinator.coordinate();
        let end = coordinator.finish(end);
        let (tally, usage) = (coordinator.tally, coordinator.turns.usage);
        match end {
            Err(error) if !coordinator.jobs.has_started => Err(error),
            end => Ok((Tally { usage, ..tally }, end)),
        }
    })
}

impl<'scope, 'env> Coordinator<'scope, 'env> {
    fn new(
        cx: NightContext<'env>,
        agent: Option<&'env AgentProposer>,
        options: &'env NightOptions,
        jobs: Jobs<'scope, 'env>,
    ) -> Result<Self> {
        let slots = Slots::new(cx.checkout, &options.devices);
        let mut clock = Clock::start(options.duration, slots.all.len(), options.verify_runs);
        let (mut opener, mut tuner) = (RunOpener::new(cx)?, KnobTuner::new(rand::random()));
        device::use_cards(cx.store, &options.devices)?;
        let (memory, _) = opener.look(true, &[])?;
        ensure!(
            agent.is_some()
                || tuner.has_knobs(cx.checkout, &memory, &cx.checkout.snapshot(&[])?)?,
            misuse(
                "there is no --agent, and the tracked code has no knob for the tuner",
                "give --agent, or mark a number in the trainer: `LR = 0.01  # tune: 0.003 0.01 0.03`",
            )
        );
        let branch = cx.checkout.repository.branch_name();
        let night = cx.store.update(|memory| {
            let open = memory.open_night(branch.as_deref()).filter(|own| own.last_active.is_some());
            if let Some(id) = open.map(|night| night.id).filter(|_| options.new_night) {
                memory.night_mut(id).is_closed = true;
            }
            let id = memory.join_night(branch.as_deref());
            memory.steer(id, &options.pinned, &options.banned)?;
            clock.has_gain = memory.records_of_night(id).any(Record::is_kept_change);
            Ok(memory.night_mut(id).clone())
        })?;
        opener.night = night.id;
        Ok(Self {
            cx,
            options,
            agent,
            jobs,
            opener,
            turns: Turns::new(cx, options),
            tuner,
            tuning: if agent.is_none() { Tuning::Ready } else { Tuning::Off },
            has_warned_of_knobs: false,
            slots,
            queue: Queue::of_night(&cx.checkout.repository, &memory, night.id, options.tunes),
            publisher: Publisher::new(cx, options, &night, agent.is_some())?,
            clock,
            base: None,
            last_baseline: None,
            obstacle: None,
            is_blocked: false,
            not_before: Instant::now(),
            doubted_proof: None,
            failed_runs: Failures::default(),
            bad_trials: BadEdits::default(),
            tally: Tally { night: night.id, ..Tally::default() },
        })
    }

    /// Starts jobs and acts on their results. After an error it starts none, and waits for the rest.
    fn coordinate(&mut self) -> Result<NightEnd> {
        let mut failure = None;
        loop {
            if failure.is_none() && !self.cx.cancel.is_cancelled() {
                failure = self.start_jobs().err();
            }
            self.publish(Stage::Experiments);
            if self.jobs.in_flight == 0
                && let Some(outcome) = failure.take().map(Err).or_else(|| self.reason_to_end())
            {
                return outcome;
            }
            if let Some(result) = self.jobs.next_result()
                && let Err(error) = self.handle(result)
            {
                failure.get_or_insert(error);
            }
        }
    }

    /// Why nothing more will begin, now that no job is in flight.
    fn reason_to_end(&self) -> Option<Result<NightEnd>> {
        let is_stuck = self.obstacle.is_some() && self.clock.is_over();
        let agents_end = match (self.agent, self.tuning) {
            (Some(_), _) => self.turns.end(),
            (None, Tuning::Banned) => Some(NightEnd::TunerBanned),
            (None, _) => Some(NightEnd::NothingToTune),
        };
        Some(Ok(if self.cx.cancel.is_cancelled() {
            NightEnd::Interrupted
        } else if self.queue.iter().any(|own| self.may_run(own)) && !is_stuck {
            return None;
        } else if let Err(error) = self.turns.ensure_cost_is_known() {
            return Some(Err(error));
        } else if !self.is_below_max() {
            NightEnd::CountReached
        } else if self.has_tuner() && self.clock.has_time_for_run(Instant::now()) {
            return None;
        } else if let Some(end) = agents_end.filter(|_| !self.has_tuner()) {
            end
        } else if agents_end.is_some() || !self.has_time_for_turn() {
            NightEnd::TimeUp
        } else {
            return None;
        }))
    }

    /// Saves what got no run. A night with hours is then verified and closed, unless it was cut short.
    fn finish(&mut self, end: Result<NightEnd>) -> Result<NightEnd> {
        self.slots
            .all
            .iter_mut()
            .for_each(|slot| slot.count_time(0.0, &mut self.publisher.unsaved));
        self.publish(Stage::Experiments);
        while let Some(waiting) = self.queue.take(|_| true) {
            waiting.set_aside(self.cx)?;
        }
        self.drop_requested()?;
        if self.options.duration.is_some()
            && end.as_ref().is_ok_and(|end| *end != NightEnd::Interrupted)
        {
            if let Err(error) = self.verify() {
                self.cx.emit(Event::NightNotVerified(&error));
            }
            self.drop_requested()?;
            self.cx.store.update(|memory| {
                memory.night_mut(self.tally.night).is_closed = true;
                Ok(())
            })?;
        }
        end
    }

    /// Takes out the keeps that are still to go, unless the user has left the loop's branch.
    fn drop_requested(&self) -> Result<()> {
        let memory = self.cx.store.read()?;
        match self.opener.origin.ensure_here(&self.cx.checkout.repository) {
            Ok(()) => _ = drop::take_out_requested(self.cx, &memory)?,
            Err(error) => {
                for request in memory.night(self.tally.night).iter().flat_map(|own| &own.to_drop) {
                    self.cx.emit(Event::KeepDropped { id: request.id, commit: Err(&error) });
                }
            }
        }
        Ok(())
    }

    fn verify(&mut self) -> Result<()> {
        let runs = self.clock.verify_pairs();
        if runs == 0 {
            return Ok(());
        }
        self.publish(Stage::Verifying);
        let slots = std::mem::take(&mut self.slots.all).into_iter();
        let proven = slots.filter_map(|slot| Arc::into_inner(slot.device));
        let devices = Vec::from_iter(proven.filter(|device| device.own.is_some()));
        let (night, deadline) = (Some(self.tally.night), self.clock.deadline);
        let options = &VerifyOptions { night, runs, each: false, deadline };
        if devices.is_empty() {
            verify::run_on_own_devices(self.cx, &self.options.devices, options)?;
        } else {
            verify::run(self.cx, &devices, options)?;
        }
        Ok(())
    }
}
