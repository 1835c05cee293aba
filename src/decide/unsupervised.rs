//! The gate for a run that duse did not start.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::gate::{Gate, GateMode, GateOptions};
use crate::memory::Memory;
use crate::os::files::shown;
use crate::os::process::tree::Process;
use crate::policy::gate::{self, Align, CHECKPOINT, Decision, Rule, Ruling};
use crate::record::curve::{Curve, Kind};
use crate::support::error::problem;
use crate::trainlog::{Follower, LogReader};

const POLL: Duration = Duration::from_millis(200);

/// What is known of the run.
pub enum Evidence {
    /// Its log, as it stands.
    Log(PathBuf),
    /// Its log, which is watched as it grows. An abort ends the process `pid`.
    GrowingLog { log: PathBuf, pid: Option<u32> },
    /// One loss, and the baseline's at the same point.
    TwoLosses { loss: f64, baseline_loss: f64 },
    /// One loss after some seconds of training, else at the checkpoint.
    Loss { loss: f64, kind: Kind, seconds: Option<f64> },
}

pub struct GateQuery {
    pub evidence: Evidence,
    /// The log to compare with, in place of the last keep's curve.
    pub baseline_log: Option<PathBuf>,
    pub dimension: Option<String>,
    /// The rule, in place of the one in the settings.
    pub rule: Option<Rule>,
    pub align: Align,
}

pub struct GateAnswer {
    pub ruling: Ruling,
    /// Whether a log that was read once already holds the run's result.
    pub has_result: bool,
}

pub fn ask(memory: &Memory, query: &GateQuery) -> Result<GateAnswer> {
    let baseline = match (&query.baseline_log, memory.last_keep()) {
        (Some(log), _) => Some(memory.log_reader().read_file(log)?.curve),
        (None, Some(keep)) => memory.curve_of(keep)?,
        (None, None) => None,
    };
    let (baseline, settings, mode) = (baseline.as_ref(), &memory.settings, GateMode::of(memory));
    let options = GateOptions {
        keep: memory.last_keep().filter(|_| query.baseline_log.is_none()),
        dimension: query.dimension.clone(),
        rule: query.rule.unwrap_or(settings.gate_rule),
        align: query.align,
        keep_if_equal: false,
    };
    // It reads the finished runs' curves, which a single loss has no use for.
    let gate = LazyCell::new(|| Gate::new(memory, baseline, options));
    let judge = |run: &Curve| gate.decide(run, mode);
    let (reader, mut has_result) = (memory.log_reader().beside(baseline), false);
    let ruling = match query.evidence {
        Evidence::GrowingLog { ref log, pid } => follow(log, reader, memory, pid, judge)?,
        Evidence::Log(ref log) => {
            let reading = reader.read_file(log)?;
            has_result = reading.metric.is_some();
            judge(&reading.curve)
        }
        Evidence::TwoLosses { loss, baseline_loss } => {
            mode.apply(gate::compare(loss, baseline_loss, None))
        }
        Evidence::Loss { loss, kind, seconds } => {
            let stated = settings.budget_seconds.or(baseline.and_then(|own| own.budget_seconds));
            let share = seconds.map_or(CHECKPOINT, |own| own / stated.unwrap_or(settings.budget()));
            mode.apply(gate::judge_loss(loss, share, kind, baseline, settings.budget()))
        }
    };
    Ok(GateAnswer { ruling, has_result })
}

/// Watches a log until there is a verdict, or until the trainer with the id `pid` has ended.
fn follow(
    log: &Path,
    reader: LogReader,
    memory: &Memory,
    pid: Option<u32>,
    judge: impl Fn(&Curve) -> Ruling,
) -> Result<Ruling> {
    let trainer = pid.and_then(Process::find);
    if let Some(pid) = pid.filter(|_| trainer.is_some_and(|trainer| !trainer.is_ours_to_end())) {
        return Err(problem(
            format!("process {pid} is not yours to end"),
            "give the trainer's process id, such as $!",
        ));
    }
    let settings = &memory.settings;
    let timeout = settings.timeout_seconds.unwrap_or(2.0 * settings.budget());
    let mut follower = Follower::new(log, None, reader);
    let mut last_growth = Instant::now();
    loop {
        // Sleeping first gives the trainer's shell time to empty the previous run's log.
        std::thread::sleep(POLL);
        let trainer_is_gone = pid.is_some() && !trainer.is_some_and(Process::is_alive);
        if follower.poll()? || follower.job.is_queued() {
            last_growth = Instant::now();
        }
        let reading = if trainer_is_gone { follower.finish() } else { follower.reading() };
        let ruling = judge(&reading.curve);
        let fell_silent = last_growth.elapsed().as_secs_f64() > timeout;
        let is_over = if pid.is_some() {
            trainer_is_gone
        } else {
            reading.ended || ruling.verdict == Decision::Continue && ruling.is_last_look
        };
        if ruling.verdict == Decision::Abort {
            ensure!(
                trainer.is_none_or(Process::end_tree),
                "the run is to be aborted, but its process would not end"
            );
        } else if fell_silent && !is_over {
            return Err(problem(
                format!("{} has not grown for {timeout} s", shown(log)),
                "if the run hangs, end it and log it as a crash",
            ));
        } else if !is_over {
            continue;
        }
        ensure!(log.exists(), "{} never appeared", shown(log));
        return Ok(ruling);
    }
}
