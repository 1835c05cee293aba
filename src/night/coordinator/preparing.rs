//! What comes before any edit: a free worktree, its baseline and noise, and proven devices.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::readiness::Readiness;
use super::{Base, Coordinator, Tuning};
use crate::memory::Memory;
use crate::night::activity::Stage;
use crate::night::checkout::{Code, Edit};
use crate::night::experiment::check::{Check, FailedCheck};
use crate::night::experiment::plan::RunRequest;
use crate::night::experiment::refusal::Refusal;
use crate::night::{drop, proof};
use crate::record::Record;
use crate::record::event::Event;
use crate::support::error::problem;
use crate::support::numbers::some_of;

/// How often a waiting loop looks at the worktree. It goes on after two looks that find it free.
const OBSTACLE_POLL: Duration = Duration::from_secs(2);

impl Coordinator<'_, '_> {
    /// Finds the code that edits are made of, or starts the run that has to come first.
    pub(super) fn look(&mut self) -> Result<()> {
        let look = || self.opener.look(!self.jobs.has_started, &self.running_ids());
        let (mut memory, mut found) = look()?;
        if drop::take_out_requested(self.cx, &memory)? {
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
                self.clock.set_run_length(memory.usual_seconds(&baseline));
                self.turns.run_length = self.clock.run_length;
                let is_new = self.last_baseline.replace(baseline.id) != Some(baseline.id);
                if is_new && self.tuning == Tuning::Resting {
                    self.tuning = Tuning::Ready;
                }
                self.look_for_knobs(&memory, &head)?;
                self.base = Some(Base { baseline: *baseline, head });
            }
            Readiness::Needs(request) if self.slots.all[0].run.is_none() => {
                self.measure(&memory, *request)?;
            }
            Readiness::Needs(_) => self.not_before = Instant::now() + OBSTACLE_POLL,
        }
        Ok(())
    }

    /// Starts a baseline or a repeat in the user's folder.
    fn measure(&mut self, memory: &Memory, request: RunRequest) -> Result<()> {
        let opened = self.opener.open(memory, request, &self.slots.home)?;
        self.start_run(0, opened.map_err(Refusal::into_error)?, None);
        Ok(())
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
                    self.cx.emit(Event::TunerStaysOut(&error));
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

    /// Gives each device a proven checkout. If one beats the baseline with the baseline's own code,
    /// that may be out of date, so it is measured anew before the proof is made again.
    pub(super) fn prove_devices(&mut self, Base { baseline, head }: &Base) -> Result<()> {
        self.publish(Stage::Preparing);
        let memory = self.cx.store.read()?;
        let proven = proof::prepare(self.cx, &memory, &self.options.devices, baseline);
        if self.cx.cancel.is_cancelled() {
            return Ok(());
        }
        let (devices, results) = proven?;
        match results.ensure_comparable(self.cx, &devices, self.doubted_proof.as_ref()) {
            Err(doubt) if self.doubted_proof.is_none() => {
                self.cx.emit(Event::BaselineDoubted(&doubt));
                self.doubted_proof = Some(results);
                let proposed = Some(Edit::none(head));
                self.measure(&memory, RunRequest { proposed, ..RunRequest::baseline() })
            }
            comparable => comparable.map(|()| self.slots.set_devices(devices)),
        }
    }

    /// Runs the user's check on the baseline's code, and notes how long it takes. One that fails
    /// there would send back every edit that is paid for.
    pub(super) fn try_check(&mut self, baseline: &Record) -> Result<()> {
        self.clock.check_length = Some(Duration::ZERO);
        let Some(check) = Check::of(&self.cx.store.read()?.settings) else { return Ok(()) };
        let device = &self.slots.all[0].device;
        let checkout = device.checkout(self.cx.checkout);
        let (before, began) = (checkout.snapshot(&[])?, Instant::now());
        if let Some(FailedCheck(cause)) = check.run(device, self.cx.cancel)? {
            return Err(problem(
                format!("the code fails its check before any edit: {cause}"),
                "correct the code, or `check` in duse.toml",
            ));
        }
        self.clock.check_length = Some(began.elapsed());
        let (after, setup) = (checkout.snapshot(&[])?, &baseline.training.setup);
        let command = setup.as_ref().map_or("", |own| &own.command);
        let changed = Code { checkout, command }.differences(&before, &after)?;
        ensure!(
            changed.is_empty(),
            problem(
                format!("the check has changed {}", some_of(&changed)),
                "under `loop`, a check may only look: have a formatter check, and not write",
            )
        );
        Ok(())
    }
}
