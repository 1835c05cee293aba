//! The run stage: train an edit under the gate, and work out its verdict.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::lease::RunLease;
use super::outcome;
use super::plan::RunPlan;
use super::trainer::{Run, Trainer, TrainerEnd, last_lines};
use crate::decide::gate::{Gate, GateMode};
use crate::memory::{Memory, Outcome, Private};
use crate::night::NightContext;
use crate::night::checkout::protection;
use crate::os::process::Ending;
use crate::os::slurm::{self, JobClock, Retries};
use crate::policy::gate::{Align, Decision, Ruling};
use crate::record::curve::Curve;
use crate::record::event::{Event, RunProgress};
use crate::record::{Record, Setup, State};
use crate::support::numbers::some_of;

const ERROR_LINES: usize = 6;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// What a run has shown. None of it is recorded yet.
pub struct RunResult {
    pub outcome: Outcome,
    pub remarks: Vec<String>,
    pub wall_seconds: f64,
    /// The share of the budget at which the gate would have stopped a run that it let finish.
    pub would_stop_at: Option<f64>,
    /// It timed out under srun, which does not say when Slurm suspends its job.
    pub maybe_suspended: bool,
    /// The end of its log, which is kept if it failed.
    pub last_lines: Vec<String>,
    /// The baseline's curve, if the gate compared the run with it.
    pub gated_against: Option<Curve>,
}

struct Runner<'a> {
    cx: NightContext<'a>,
    plan: &'a RunPlan,
    lease: &'a RunLease,
    /// The memory as it was when the run began.
    memory: &'a Memory,
}

pub fn run(cx: NightContext<'_>, plan: &RunPlan, lease: &RunLease) -> Result<RunResult> {
    let memory = &cx.store.read()?;
    let runner = Runner { cx, plan, lease, memory };
    let baseline = plan.baseline.map(|id| memory.get(id)).transpose()?;
    let gated = baseline.filter(|_| !plan.request.no_gate && !plan.request.repeat);
    let baseline_curve = gated.map(|record| memory.curve_of(record)).transpose()?.flatten();
    let (dimension, rule) = (plan.request.dimension.clone(), memory.settings.gate_rule);
    let gate = Gate::new(memory, baseline_curve.as_ref(), dimension, rule, Align::Time);
    let mode = GateMode::when_supervised(memory);
    let in_force = |curve: &Curve| gate.decide(curve, mode);
    let run = runner.train("", gated.is_some().then_some(&in_force))?;

    let mut outcome = runner.outcome(&run);
    let (mut remarks, mut would_stop_at) = (plan.remarks.clone(), None);
    if let Some(why) = mode.reason().filter(|_| gated.is_some())
        && outcome.state != Some(State::Unfinished)
        && let Ruling { verdict: Decision::Abort, reason, at_fraction, loss: Some(_), .. } =
            gate.judge(&run.reading.curve)
    {
        remarks.push(format!("it was left to finish {why}, though {reason}"));
        would_stop_at = at_fraction;
    }

    if let (Some(baseline), Some(value), None) = (baseline, outcome.value, outcome.state) {
        remarks.extend(runner.allow_for_noise(baseline, value, &mut outcome)?);
    }
    let mut untracked = cx.checkout.new_untracked()?;
    untracked.retain(|path| !plan.edit.paths.contains(path));
    if !untracked.is_empty() && baseline.is_some() {
        let names = some_of(&untracked);
        remarks.push(format!("new untracked files, left alone and no part of the edit: {names}"));
    }
    if baseline.is_none()
        && outcome.value.is_none()
        && matches!(run.end, TrainerEnd::Process(Ending::Exited(0)))
    {
        remarks.push("if the trainer prints its result under another name, give that to `duse init --metric`".to_owned());
    }
    let has_timed_out = matches!(run.end, TrainerEnd::Process(Ending::TimedOut(_)));
    Ok(RunResult {
        outcome,
        remarks,
        wall_seconds: run.wall_seconds,
        would_stop_at,
        maybe_suspended: has_timed_out && slurm::is_job(&plan.setup.command),
        last_lines: last_lines(&runner.log(""), ERROR_LINES),
        gated_against: baseline_curve,
    })
}

impl Runner<'_> {
    /// Runs the trainer, and again whenever Slurm has lost its job.
    fn train(&self, log_suffix: &str, gate: Option<&dyn Fn(&Curve) -> Ruling>) -> Result<Run> {
        let Self { cx, plan, lease, memory } = *self;
        let mut last_told: Option<Instant> = None;
        let on_progress = &mut |job: &JobClock, curve: &Curve| {
            if last_told.is_none_or(|told| told.elapsed() >= PROGRESS_INTERVAL) {
                let progress = progress_of(lease.id, job, curve, plan.setup.budget_seconds);
                lease.set_progress(&progress);
                cx.emit(Event::RunProgressed(progress));
                last_told = Some(Instant::now());
            }
        };
        let is_in_place = &|| plan.edit.is_in_place(cx.checkout).unwrap_or(false);
        let mut retries = Retries::default();
        loop {
            let run = Trainer {
                command: &plan.setup.command,
                folder: &cx.checkout.work_folder,
                log: &self.log(log_suffix),
                reader: memory.log_reader(),
                timeout: Duration::from_secs_f64(plan.timeout_seconds),
                cancel: cx.cancel,
                gate,
                on_progress,
                is_in_place,
            }
            .run()?;
            let TrainerEnd::Slurm(failure) = run.end else { return Ok(run) };
            let pause = retries.pause_after(Some(failure)).filter(|_| run.end.is_inconclusive());
            let Some(pause) = pause else { return Ok(run) };
            cx.emit(Event::JobResubmitted { cause: failure.describe() });
            cx.cancel.sleep(pause);
            if cx.cancel.is_cancelled() || !is_in_place() {
                return Ok(run);
            }
        }
    }

    fn log(&self, suffix: &str) -> PathBuf {
        self.cx.store.path(Private::Logs).join(format!("{}{suffix}.log", self.lease.id))
    }

    fn outcome(&self, run: &Run) -> Outcome {
        let before = &self.plan.setup;
        let tampering = || {
            let entries = Vec::from_iter(before.protected.keys().cloned());
            let now =
                Setup { protected: protection::hash(self.cx.checkout, &entries), ..before.clone() };
            before.differences(&now).pop()
        };
        outcome::of_run(run, self.plan.request.repeat, self.cx.cancel.is_cancelled(), tampering)
    }

    /// Applies what the noise means for a close result, which may take a second run. Gives a remark.
    fn allow_for_noise(
        &self,
        baseline: &Record,
        value: f64,
        outcome: &mut Outcome,
    ) -> Result<Option<String>> {
        let Self { cx, plan, memory, .. } = *self;
        let record = memory.get(self.lease.id)?;
        let gain_of = |value| memory.metric.improvement(value, record.baseline.unwrap_or(value));
        let noise = memory.noise_around(baseline).map_or(0.0, |noise| noise.size);
        if plan.request.keep_if_equal {
            outcome.tolerance = Some(noise);
            return Ok(None);
        }
        let is_marginal = gain_of(value) > 0.0 && gain_of(value) <= noise;
        if !(is_marginal && memory.settings.rerun_marginal_wins) {
            return Ok(None);
        }
        if !plan.edit.is_in_place(cx.checkout)? {
            return Ok(Some(
                "the marginal win was not run again, because the files changed meanwhile"
                    .to_owned(),
            ));
        }
        let second = self.train("-again", None)?;
        let (wall_seconds, mut second) = (second.wall_seconds, self.outcome(&second));
        if second.state == Some(State::Unfinished) {
            return Ok(Some("the second run of this marginal win had no verdict".to_owned()));
        }
        let mut as_run = record.clone();
        (as_run.value, as_run.extra) = (second.value, second.numbers.clone());
        as_run.training.wall_seconds = Some(wall_seconds);
        second.reason = second.reason.or_else(|| memory.broken_limit(&as_run));
        Ok(outcome::add_second_run(outcome, second, |value| gain_of(value) > 0.0))
    }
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
