//! The run stage: train an edit under the gate, and work out its verdict.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::lease::RunLease;
use super::measure::foreign_code_error;
use super::plan::RunPlan;
use super::trainer::{Run, Trainer, TrainerEnd, last_lines};
use super::{artifacts, outcome, seed};
use crate::decide::gate::{Gate, GateMode, GateOptions};
use crate::memory::{Memory, Outcome, Private};
use crate::night::NightContext;
use crate::night::checkout::device::{Device, DeviceCheckout};
use crate::night::checkout::watch::{Changes, Watch};
use crate::night::checkout::{hidden, protection};
use crate::os::process::Ending;
use crate::os::slurm::{self, JobClock, Retries};
use crate::policy::gate::{Align, Decision, Ruling};
use crate::record::State;
use crate::record::curve::Curve;
use crate::record::event::{Event, RunProgress};
use crate::support::numbers::some_of;
use crate::trainlog::LogReader;

const ERROR_LINES: usize = 6;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// What a run has shown. None of it is recorded yet.
pub struct RunResult {
    pub outcome: Outcome,
    /// Whether it came out ahead of its baseline, by however little.
    pub has_gained: bool,
    pub remarks: Vec<String>,
    pub wall_seconds: f64,
    /// The significant digits that the result was printed with, unless it is exact.
    pub digits: Option<usize>,
    pub was_buffered: bool,
    /// The share of the budget at which the gate would have stopped a run that it let finish.
    pub would_stop_at: Option<f64>,
    /// It timed out under srun, which does not say when Slurm suspends its job.
    pub maybe_suspended: bool,
    /// The end of its log, which is kept if it failed.
    pub last_lines: Vec<String>,
    /// The baseline's curve, if the gate compared the run with it.
    pub gated_against: Option<Curve>,
    pub changes: Changes,
}

struct Runner<'a> {
    cx: NightContext<'a>,
    plan: &'a RunPlan,
    lease: &'a RunLease,
    device: &'a Device,
    /// The memory as it was when the run began.
    memory: &'a Memory,
    reader: LogReader,
    watch: &'a mut Watch,
}

pub fn run(
    cx: NightContext<'_>,
    plan: &RunPlan,
    lease: &RunLease,
    device: &Device,
    watch: &mut Watch,
) -> Result<RunResult> {
    let memory = &cx.store.read()?;
    let baseline = plan.baseline.map(|id| memory.get(id)).transpose()?;
    let gated = baseline.filter(|_| !plan.request.no_gate && !plan.request.repeat);
    let baseline_curve = gated.map(|record| memory.curve_of(record)).transpose()?.flatten();
    let reader = memory.log_reader().beside(baseline_curve.as_ref());
    let mut runner = Runner { cx, plan, lease, device, memory, reader, watch };
    let options = GateOptions {
        keep: baseline,
        dimension: plan.request.dimension.clone(),
        rule: memory.settings.gate_rule,
        align: Align::Time,
        keep_if_equal: plan.request.keep_if_equal,
    };
    let gate = Gate::new(memory, baseline_curve.as_ref(), options);
    let mode = GateMode::when_supervised(memory);
    let in_force = |curve: &Curve| gate.decide(curve, mode);
    let run = runner.train("", plan.seed, gated.is_some().then_some(&in_force))?;

    let mut outcome = outcome::of_run(&run, plan.request.repeat, cx.cancel.is_cancelled());
    let (mut remarks, mut would_stop_at) = (plan.remarks.clone(), None);
    let gain =
        outcome.value.filter(|_| outcome.state.is_none()).and_then(|value| runner.gain_of(value));
    let noise = baseline.and_then(|own| memory.noise_around(own)).map_or(0.0, |noise| noise.size);
    let has_won = gain.is_some_and(|gain| gain > noise);
    if let Some(reason) = outcome::handicap(&run).filter(|_| !has_won) {
        outcome = outcome::without_verdict(outcome, reason);
    } else if plan.request.keep_if_equal {
        outcome.tolerance = Some(noise);
    } else if memory.settings.rerun_marginal_wins && !has_won && gain.is_some_and(|gain| gain > 0.0)
    {
        remarks.extend(runner.run_again(&mut outcome)?);
    }
    let has_finished = outcome.value.is_some();
    let changes =
        cx.store.retry_write(|| runner.changes(has_finished), || !cx.cancel.is_cancelled())?;
    if let Some(reason) = changes.reason_for_no_verdict(baseline.is_none()) {
        outcome = outcome::without_verdict(outcome, reason);
    }
    let foreign = device.own.as_ref().map(DeviceCheckout::foreign_code).unwrap_or_default();
    if !foreign.is_empty() {
        outcome = outcome::without_verdict(outcome, foreign_code_error(&foreign).to_string());
    }
    remarks.extend(file_remarks(cx, plan, &changes)?);
    if let Some(why) = mode.reason().filter(|_| gated.is_some())
        && outcome.state != Some(State::Unfinished)
        && let Ruling { verdict: Decision::Abort, reason, at_fraction, loss: Some(_), .. } =
            gate.judge(&run.reading.curve)
    {
        remarks.push(format!("it was left to finish {why}, though {reason}"));
        would_stop_at = at_fraction;
    }
    if baseline.is_none()
        && outcome.state == Some(State::Crash)
        && outcome.value.is_none()
        && matches!(run.end, TrainerEnd::Process(Ending::Exited(0)))
    {
        let hint = "if the trainer prints its result under another name, give that to \
                    `duse init --metric`";
        remarks.push(hint.to_owned());
    }
    let has_timed_out = matches!(run.end, TrainerEnd::Process(Ending::TimedOut(_)));
    Ok(RunResult {
        has_gained: gain.is_some_and(|gain| gain > 0.0),
        outcome,
        remarks,
        wall_seconds: run.wall_seconds,
        digits: run.reading.digits,
        was_buffered: run.was_buffered,
        would_stop_at,
        maybe_suspended: has_timed_out && slurm::is_job(&plan.setup.command),
        last_lines: if changes.code.is_empty() {
            last_lines(&runner.log(""), ERROR_LINES)
        } else {
            Vec::new()
        },
        gated_against: baseline_curve,
        changes,
    })
}

impl Runner<'_> {
    /// Runs the trainer, and again whenever Slurm has lost its job.
    fn train(
        &mut self,
        log_suffix: &str,
        seed: u64,
        gate: Option<&dyn Fn(&Curve) -> Ruling>,
    ) -> Result<Run> {
        let Self { cx, plan, lease, device, .. } = *self;
        let log = &self.log(log_suffix);
        // A second run must not overwrite the checkpoint of the first.
        let second = (!log_suffix.is_empty()).then(|| artifacts::Temporary::new(cx.store));
        let (second, first) = (second.transpose()?, artifacts::folder(cx.store, lease.id));
        let mut last_told: Option<Instant> = None;
        let on_progress = &mut |job: &JobClock, curve: &Curve| {
            if last_told.is_none_or(|told| told.elapsed() >= PROGRESS_INTERVAL) {
                let progress = progress_of(lease.id, job, curve, plan.setup.budget_seconds);
                lease.set_progress(&progress);
                cx.emit(Event::RunProgressed(progress));
                last_told = Some(Instant::now());
            }
        };
        let code = device.checkout(cx.checkout).code(&plan.setup);
        let has_code_changed = &mut || self.watch.has_code_changed(code);
        let mut retries = Retries::default();
        loop {
            let run = Trainer {
                command: &plan.setup.command,
                device,
                name: &lease.id.to_string(),
                seed,
                log,
                artifacts: second.as_ref().map_or(&first, |own| &own.folder),
                reader: self.reader.clone(),
                timeout: Duration::from_secs_f64(plan.timeout_seconds),
                cancel: cx.cancel,
                gate,
                on_progress,
                on_processes: &|trace| lease.set_trainer(trace),
                has_code_changed,
            }
            .run()?;
            let TrainerEnd::Slurm(failure) = run.end else { return Ok(run) };
            let pause = retries.pause_after(Some(failure)).filter(|_| run.end.is_inconclusive());
            let Some(pause) = pause else { return Ok(run) };
            cx.emit(Event::JobResubmitted { cause: failure.describe() });
            cx.cancel.sleep(pause);
            if cx.cancel.is_cancelled() || has_code_changed()? {
                return Ok(run);
            }
        }
    }

    fn log(&self, suffix: &str) -> PathBuf {
        self.cx.store.path(Private::Logs).join(format!("{}{suffix}.log", self.lease.id))
    }

    /// What was written during the run. The protected files are hashed again, since one may be new.
    fn changes(&mut self, has_finished: bool) -> Result<Changes> {
        let (checkout, setup) = (self.cx.checkout, &self.plan.setup);
        let mut changes =
            self.watch.changes(self.device.checkout(checkout).code(setup), has_finished)?;
        if self.plan.runs_apart() {
            // A device's checkout has only links to the code that no commit holds.
            let baseline = self.plan.baseline.map(|id| self.memory.get(id)).transpose()?;
            changes
                .code
                .extend(baseline.into_iter().flat_map(|own| hidden::changed_since(checkout, own)));
            changes.hidden = hidden::beside(checkout.code(setup), &self.plan.edit)?;
        }
        let now = protection::hash(checkout, &Vec::from_iter(setup.protected.keys().cloned()));
        for (entry, _) in now.iter().filter(|(entry, hash)| setup.protected[*entry] != **hash) {
            changes.code.remove(entry);
            changes.code.insert(format!("the protected {entry}"));
        }
        Ok(changes)
    }

    fn gain_of(&self, value: f64) -> Option<f64> {
        let to_beat = self.memory.get(self.lease.id).ok()?.baseline?;
        Some(self.memory.metric.improvement(value, to_beat))
    }

    /// Runs a win within the noise a second time, which decides it. Gives a remark.
    fn run_again(&mut self, first: &mut Outcome) -> Result<Option<String>> {
        let run = self.train("-again", seed::fresh(self.lease.id), None)?;
        let mut second = outcome::of_run(&run, false, self.cx.cancel.is_cancelled());
        if second.state == Some(State::Unfinished) || outcome::handicap(&run).is_some() {
            return Ok(Some("the second run of this marginal win had no verdict".to_owned()));
        }
        let mut as_run = self.memory.get(self.lease.id)?.clone();
        (as_run.value, as_run.extra) = (second.value, second.numbers.clone());
        as_run.training.wall_seconds = Some(run.wall_seconds);
        second.reason = second.reason.or_else(|| self.memory.broken_limit(&as_run));
        let wins = |value| self.gain_of(value).is_some_and(|gain| gain > 0.0);
        Ok(outcome::add_second_run(first, second, wins))
    }
}

/// Remarks on the files that were written or have appeared during a run.
fn file_remarks(cx: NightContext<'_>, plan: &RunPlan, changes: &Changes) -> Result<Vec<String>> {
    let mut remarks = Vec::new();
    if !changes.code.is_empty() && plan.baseline.is_none() {
        let hint = "if the trainer itself writes that, commit it, or take it out of git with \
                    `git rm --cached`";
        remarks.push(hint.to_owned());
    } else if !changes.code.is_empty() && !plan.is_placed {
        remarks.push("the files stay as they are now".to_owned());
    }
    let with_size = |path: &String| {
        let size = cx.checkout.root().join(path).metadata().map_or(0, |file| file.len() >> 20);
        if size == 0 { path.clone() } else { format!("{path} ({size} MiB)") }
    };
    if !changes.new_outputs.is_empty() {
        remarks.push(format!(
            "the trainer rewrites the tracked {}, which duse neither commits nor undoes; \
             `git rm --cached` takes it out of git",
            some_of(&Vec::from_iter(changes.new_outputs.iter().map(with_size)))
        ));
    }
    if plan.baseline.is_some() && !plan.is_placed {
        let mut untracked = cx.checkout.new_untracked()?;
        untracked.retain(|path| !plan.edit.paths.contains(path));
        let names = Some(some_of(&untracked)).filter(|_| !untracked.is_empty());
        let remark =
            |names| format!("new untracked files, left alone and no part of the edit: {names}");
        remarks.extend(names.map(remark));
    }
    Ok(remarks)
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
