//! One supervised experiment: open the record, run the trainer, judge, then commit or undo.

pub mod lease;
pub mod plan;
mod settle;
mod trainer;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::lease::RunLease;
use self::plan::Plan;
use self::trainer::{Run, Trainer, TrainerEnd, last_lines};
use super::checkout::Workspace;
use super::checkout::edit::patch_id;
use crate::decide::gate::{Gate, GateMode};
use crate::decide::rescue;
use crate::memory::describe::headline;
use crate::memory::{Baseline, Change, Memory, Outcome, Private, Refunds};
use crate::os::lock::Lock;
use crate::os::process::Ending;
use crate::os::slurm::{self, JobClock, Retries};
use crate::policy::gate::{Align, Decision, Ruling};
use crate::record::curve::{Curve, Point};
use crate::record::event::{Event, RunProgress};
use crate::record::{Record, State};
use crate::support::cancel::Cancel;
use crate::support::numbers::{number, some_of};
use crate::support::text::one_line;

/// A win is flagged if it took this many times as long as its baseline, and a second more.
const MARKEDLY_LONGER: f64 = 1.2;
const MARKEDLY_FEWER: f64 = 0.8;
const ERROR_LINES: usize = 6;

pub struct Experiment<'a> {
    workspace: &'a Workspace,
    cancel: &'a Cancel,
    plan: Plan,
    pub lease: RunLease,
    _lock: Lock,
}

impl<'a> Experiment<'a> {
    /// The edit is saved along with the running record, before anything can undo it.
    pub fn open(workspace: &'a Workspace, plan: Plan, cancel: &'a Cancel) -> Result<Self> {
        let request = &plan.request;
        let commit = workspace.commit_of(&plan.edit, &plan.head, &plan.head, &request.delta)?;
        workspace.store.create()?;
        let (lease, lock) = workspace.store.update(|memory| {
            let id = memory.open(Change {
                dimension: request.dimension.clone(),
                delta: request.delta.clone(),
                parent: plan.baseline,
                baseline: if plan.baseline.is_some() {
                    Baseline::Inherited
                } else {
                    Baseline::Nothing
                },
                recombines: request.recombines,
            })?;
            let patch = (!plan.patch.is_empty()).then(|| {
                memory.attach(Private::Patches, &format!("{id}.patch"), plan.patch.clone())
            });
            let record = memory.get_mut(id)?;
            record.training.commit = Some(commit.clone());
            record.training.setup = Some(Box::new(plan.setup.clone()));
            record.training.patch = patch;
            record.training.patch_id = request.dimension.as_ref().map(|_| patch_id(&plan.patch));
            record.training.repeat_of = plan.baseline.filter(|_| request.repeat);
            record.training.log = Some(Private::Logs.file(&format!("{id}.log")));
            let lease = RunLease::of(&workspace.store, id);
            lease.take(memory, &plan).map(|lock| (lease, lock))
        })?;
        workspace.note_started(lease.id)?;
        Ok(Self { workspace, cancel, plan, lease, _lock: lock })
    }

    pub fn run(self) -> Result<u64> {
        let (id, workspace) = (self.lease.id, self.workspace);
        let memory = workspace.store.read()?;
        let baseline = self.plan.baseline.map(|id| memory.get(id)).transpose()?;
        let baseline_curve = baseline
            .filter(|_| !self.plan.request.no_gate)
            .map(|record| memory.curve_of(record))
            .transpose()?
            .flatten();
        let (dimension, rule) = (memory.get(id)?.dimension.clone(), memory.settings.gate_rule);
        let gate = Gate::new(&memory, baseline_curve.as_ref(), dimension, rule, Align::Time);
        let mode = GateMode::when_supervised(&memory);
        let is_gated =
            baseline.is_some() && !self.plan.request.no_gate && !self.plan.request.repeat;

        let in_force = |curve: &Curve| gate.decide(curve, mode);
        let run = self.train(&memory, "", is_gated.then_some(&in_force))?;
        let mut remarks = self.plan.remarks.clone();
        let mut would_stop_at = None;
        if let Some(why) = mode.reason().filter(|_| is_gated)
            && let Ruling { verdict: Decision::Abort, reason, at_fraction, loss: Some(_), .. } =
                gate.judge(&run.reading.curve)
        {
            remarks.push(format!("it was left to finish {why}, though {reason}"));
            would_stop_at = at_fraction;
        }
        let mut outcome = self.outcome(&run)?;
        if let (Some(baseline), Some(value), None) = (baseline, outcome.value, outcome.state) {
            self.weigh(&memory, baseline, value, &mut outcome, &mut remarks)?;
        }
        let untracked = workspace.new_untracked()?;
        let untracked: Vec<String> =
            untracked.into_iter().filter(|path| !self.plan.edit.paths.contains(path)).collect();
        if !untracked.is_empty() && baseline.is_some() {
            remarks.push(format!(
                "new untracked files, left alone and no part of the edit: {}",
                some_of(&untracked)
            ));
        }

        if baseline.is_none()
            && outcome.value.is_none()
            && matches!(run.end, TrainerEnd::Process(Ending::Exited(0)))
        {
            remarks.push("if the trainer prints its result under another name, give that to `duse init --metric`".to_owned());
        }
        // srun does not say when Slurm suspends its job.
        let may_have_been_suspended = matches!(run.end, TrainerEnd::Process(Ending::TimedOut(_)))
            && slurm::is_job(&self.plan.setup.command);
        let record = workspace
            .store
            .update_with_retries(self.cancel, |memory| {
                // Another host takes a supervisor that was suspended for dead.
                if memory.get(id)?.state() == State::Unfinished {
                    memory.reopen(id)?;
                }
                let record = memory.get_mut(id)?;
                (record.training.wall_seconds, record.training.would_stop_at) =
                    (Some(run.wall_seconds), would_stop_at);
                record.training.remarks =
                    Some(remarks.clone()).filter(|remarks| !remarks.is_empty());
                record.training.maybe_suspended = may_have_been_suspended.then_some(true);
                memory.close(id, outcome.clone(), Refunds::Always)?;
                if let Some(baseline_curve) = baseline_curve.as_ref().filter(|_| is_gated) {
                    let record = memory.get_mut(id)?;
                    if let Some(remark) =
                        slowness(&run.reading.curve, baseline_curve, self.plan.setup.budget_seconds)
                            .filter(|_| matches!(record.state(), State::Discard | State::Aborted))
                    {
                        record.training.remarks.get_or_insert_default().push(remark);
                    }
                    rescue::add_if_it_led(memory, id, &run.reading.curve)?;
                }
                self.finish_record(memory, baseline)
            })
            .with_context(|| {
                let value = outcome.value.map(|value| format!(", {value},")).unwrap_or_default();
                format!("the result of #{id}{value} is not recorded")
            })?;
        workspace.settle(&self.plan, &record).with_context(|| {
            format!(
                "#{id} is recorded as a {}, but git did not follow; `duse wait {id}` tries again",
                record.label()
            )
        })?;
        self.lease.release();
        Ok(id)
    }

    fn train(
        &self,
        memory: &Memory,
        suffix: &str,
        gate: Option<&dyn Fn(&Curve) -> Ruling>,
    ) -> Result<Run> {
        let (id, budget) = (self.lease.id, self.plan.setup.budget_seconds);
        let (began, mut last_written) = (Instant::now(), f64::MIN);
        let on_progress = &mut |job: &JobClock, curve: &Curve| {
            let seconds = began.elapsed().as_secs_f64();
            if seconds - last_written < 1.0 {
                return;
            }
            let progress = progress_of(id, job, curve, budget);
            self.lease.set_progress(&progress);
            self.workspace.store.events.emit(Event::RunProgressed(progress));
            last_written = seconds;
        };
        let is_in_place = &|| self.workspace.is_in_place(&self.plan.edit).unwrap_or(false);
        let mut retries = Retries::default();
        loop {
            let run = Trainer {
                command: &self.plan.setup.command,
                folder: self.workspace.work_folder(),
                log: &self.log(suffix),
                reader: memory.log_reader(),
                timeout: Duration::from_secs_f64(self.plan.timeout_seconds),
                cancel: self.cancel,
                gate,
                on_progress,
                is_in_place,
            }
            .run()?;
            let TrainerEnd::Slurm(failure) = run.end else { return Ok(run) };
            let Some(pause) =
                retries.pause_after(Some(failure)).filter(|_| run.end.is_inconclusive())
            else {
                return Ok(run);
            };
            self.workspace.store.events.emit(Event::JobResubmitted { cause: failure.describe() });
            self.cancel.sleep(pause);
            if self.cancel.is_cancelled() || !is_in_place() {
                return Ok(run);
            }
        }
    }

    fn log(&self, suffix: &str) -> std::path::PathBuf {
        self.workspace.store.path(Private::Logs).join(format!("{}{suffix}.log", self.lease.id))
    }

    /// Leaves the status open for a run that measured something fairly.
    fn outcome(&self, run: &Run) -> Result<Outcome> {
        let reading = &run.reading;
        let mut outcome = Outcome {
            curve: Some(reading.curve.clone()),
            value: reading.metric,
            ..Outcome::default()
        };
        let failure = match &run.end {
            TrainerEnd::Gate(ruling) => {
                let reason = Some(ruling.reason.clone());
                return Ok(Outcome {
                    state: Some(State::Aborted),
                    stopped_at: ruling.at_fraction,
                    reason,
                    value: None,
                    ..outcome
                });
            }
            TrainerEnd::Slurm(failure) => {
                outcome.value = None;
                Some(failure.describe().to_owned())
            }
            TrainerEnd::ChangedInQueue => {
                outcome.value = None;
                Some("the files changed while the job was in the queue".to_owned())
            }
            // A clean exit vouches for a result that came before the budget's end.
            TrainerEnd::Process(Ending::Exited(0)) => {
                outcome.value = reading.last_metric;
                reading.failure.clone().filter(|_| outcome.value.is_none())
            }
            TrainerEnd::Process(Ending::Exited(1))
                if reading.ended && reading.failure.is_some() =>
            {
                reading.failure.clone()
            }
            TrainerEnd::Process(ending) => {
                let detail = reading.failure.as_ref().map(|failure| format!("; {failure}"));
                Some(format!("the trainer {}{}", ending.describe(), detail.unwrap_or_default()))
            }
        };
        let mut setup_now = self.plan.setup.clone();
        setup_now.protected =
            self.workspace.hash_protected(&Vec::from_iter(setup_now.protected.keys().cloned()));
        let tampering = self
            .plan
            .setup
            .differences(&setup_now)
            .pop()
            .map(|change| format!("during the run, {change}"));
        outcome.reason = failure.or(tampering);
        if outcome.reason.is_some() {
            // A shutdown can end the trainer a moment before duse hears of it.
            let is_blameless = run.end.is_inconclusive() || self.cancel.is_cancelled();
            outcome.state = Some(if is_blameless { State::Unfinished } else { State::Crash });
        } else if self.plan.request.repeat {
            outcome.state = Some(State::Discard);
        }
        if outcome.value.is_some() {
            outcome.numbers = reading.numbers.clone();
        }
        Ok(outcome)
    }

    /// Applies what the noise means for a close result.
    fn weigh(
        &self,
        memory: &Memory,
        baseline: &Record,
        value: f64,
        outcome: &mut Outcome,
        remarks: &mut Vec<String>,
    ) -> Result<()> {
        let gain_of = |value| memory.metric.improvement(value, baseline.value.unwrap_or(value));
        let noise = memory.noise(Some(&self.plan.setup)).map_or(0.0, |noise| noise.size);
        let gain = gain_of(value);
        if self.plan.request.keep_if_equal {
            outcome.tolerance = Some(noise);
        } else if memory.settings.rerun_marginal_wins && gain > 0.0 && gain <= noise {
            if !self.workspace.is_in_place(&self.plan.edit)? {
                remarks.push(
                    "the marginal win was not run again, because the files changed meanwhile"
                        .to_owned(),
                );
                return Ok(());
            }
            let second = self.train(memory, "-again", None)?;
            if second.end.is_inconclusive() {
                remarks.push(
                    "the marginal win's second run was cut short, so the first stands".to_owned(),
                );
                return Ok(());
            }
            let second = self.outcome(&second)?;
            let second_value = second.value.filter(|_| second.state.is_none());
            if let Some(other) = second_value {
                outcome.value = Some(value.midpoint(other));
                remarks.push(format!(
                    "a marginal win, so it ran twice: the mean of {} and {}",
                    number(value),
                    number(other)
                ));
            }
            if second_value.is_none_or(|other| gain_of(other) <= 0.0) {
                outcome.state = Some(State::Discard);
                let cause = second.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                outcome.reason = Some(format!("the second run did not confirm the win{cause}"));
            }
        }
        Ok(())
    }

    /// Adds what depends on the verdict: a keep's commit and its flag, a crash's last lines.
    fn finish_record(&self, memory: &mut Memory, baseline: Option<&Record>) -> Result<Record> {
        let mut record = memory.get(self.lease.id)?.clone();
        if record.state() == State::Crash {
            record.training.last_lines =
                Some(last_lines(&self.log(""), ERROR_LINES)).filter(|lines| !lines.is_empty());
        }
        if record.state() == State::Keep {
            let subject = one_line(&record.delta, 72);
            let message =
                format!("{subject}\n\nduse #{} {}\n", record.id, headline(&memory.metric, &record));
            let parent = if self.workspace.has_left(&self.plan) {
                self.plan.head.clone()
            } else {
                self.workspace.repository.head()?
            };
            record.training.commit = Some(self.workspace.commit_of(
                &self.plan.edit,
                &self.plan.head,
                &parent,
                &message,
            )?);
            if parent != self.plan.head {
                record.training.remarks.get_or_insert_default().push(
                    "commits made during the run lie under this one, and were not measured"
                        .to_owned(),
                );
            }
            if let Some((own, theirs)) = record
                .training
                .wall_seconds
                .zip(baseline.and_then(|baseline| baseline.training.wall_seconds))
                && own > (MARKEDLY_LONGER * theirs).max(theirs + 1.0)
            {
                record.training.took_longer = Some(true);
                record.training.remarks.get_or_insert_default().push(format!(
                    "took longer by the clock: {own:.1} s against the baseline's {theirs:.1} s. Check that it kept to the budget"
                ));
            }
        }
        *memory.get_mut(record.id)? = record.clone();
        Ok(record)
    }
}

/// Under a time budget, a busy or throttled machine looks just like a bad idea.
fn slowness(curve: &Curve, baseline: &Curve, budget_seconds: f64) -> Option<String> {
    let place = |point: &Point| Some((point.at.share_of(budget_seconds)?, point.at.step?));
    let (share, steps) = curve.points.iter().rev().find_map(place)?;
    let (_, their_steps) =
        baseline.points.iter().filter_map(place).take_while(|(own, _)| *own <= share).last()?;
    (steps < MARKEDLY_FEWER * their_steps).then(|| {
        format!("it made {steps} steps where the baseline made {their_steps}. If the edit should not slow a step, the machine was busy")
    })
}

fn progress_of(id: u64, job: &JobClock, curve: &Curve, budget_seconds: f64) -> RunProgress {
    let point = curve.points.last();
    RunProgress {
        id,
        is_queued: job.is_queued(),
        seconds: Some(job.elapsed().as_secs_f64()),
        share: point.and_then(|point| point.at.share_of(budget_seconds)),
        loss: point.map(|point| point.loss),
    }
}

impl Workspace {
    fn note_started(&self, id: u64) -> Result<()> {
        let _ = std::fs::remove_file(self.state_file("restored"));
        std::fs::write(self.state_file("latest"), id.to_string())
            .context("cannot write in the .git folder")
    }

    /// The experiment that was last started in this worktree.
    pub fn latest(&self) -> Option<u64> {
        std::fs::read_to_string(self.state_file("latest")).ok()?.parse().ok()
    }
}
