//! From how a trainer ended to what its record says. Nothing here touches a file or a process.

use super::trainer::{Run, TrainerEnd};
use crate::memory::Outcome;
use crate::os::process::Ending;
use crate::record::State;
use crate::record::curve::Curve;
use crate::support::numbers::number;

/// A win is flagged if it took this many times as long as its baseline, and a second more.
const MARKEDLY_LONGER: f64 = 1.2;
/// A loss is flagged if it made less than this share of its baseline's steps.
const MARKEDLY_FEWER: f64 = 0.8;
/// The share of a run's time that a suspension may take without effect.
const HARMLESS_SUSPENSION: f64 = 0.01;

/// The outcome of a run. One that measured something fairly gets no state, since the comparison
/// with its baseline decides.
pub fn of_run(run: &Run, is_repeat: bool, is_cancelled: bool) -> Outcome {
    let reading = &run.reading;
    let outcome = Outcome { curve: Some(reading.curve.clone()), ..Outcome::default() };
    let (value, failure) = match &run.end {
        TrainerEnd::Gate(ruling) => {
            let (stopped_at, reason) = (ruling.at_fraction, Some(ruling.reason.clone()));
            let (state, gate_gap) = (Some(State::Aborted), ruling.gap);
            return Outcome { state, stopped_at, gate_gap, reason, ..outcome };
        }
        TrainerEnd::Slurm(failure) => (None, Some(failure.describe().to_owned())),
        TrainerEnd::Machine(fault) => (None, Some(fault.to_string())),
        TrainerEnd::CodeChanged => (None, Some("the code changed during the run".to_owned())),
        TrainerEnd::Process(ending @ Ending::TimedOut(_)) => {
            let setting = "`timeout_seconds` in duse.toml sets it";
            (reading.metric, Some(format!("the trainer {}; {setting}", ending.describe())))
        }
        // After a clean exit, a result counts even if it came before the budget's end.
        TrainerEnd::Process(Ending::Exited(0)) => {
            (reading.last_metric, reading.failure.clone().filter(|_| reading.last_metric.is_none()))
        }
        TrainerEnd::Process(Ending::Exited(1)) if reading.ended && reading.failure.is_some() => {
            (reading.metric, reading.failure.clone())
        }
        TrainerEnd::Process(ending) => {
            let detail = reading.failure.as_ref().map(|failure| format!("; {failure}"));
            (
                reading.metric,
                Some(format!("the trainer {}{}", ending.describe(), detail.unwrap_or_default())),
            )
        }
    };
    // A shutdown can end the trainer a moment before duse hears of it.
    let is_blameless = failure.is_some() && (run.end.is_inconclusive() || is_cancelled);
    let state = match failure {
        Some(_) if is_blameless => Some(State::Unfinished),
        Some(_) => Some(State::Crash),
        None => is_repeat.then_some(State::Discard),
    };
    let numbers = value.map(|_| reading.numbers.clone()).unwrap_or_default();
    Outcome { value, state, reason: failure, numbers, ..outcome }
}

/// The outcome of a run that says nothing of its edit, whatever it printed.
pub fn without_verdict(outcome: Outcome, reason: String) -> Outcome {
    let (state, reason) = (Some(State::Unfinished), Some(reason));
    Outcome { state, reason, curve: outcome.curve, ..Outcome::default() }
}

/// Why a run that has not won had no fair chance. A trainer's own clock runs on in a suspension.
pub fn handicap(run: &Run) -> Option<String> {
    let seconds = run.suspended.as_secs_f64();
    (seconds > HARMLESS_SUSPENSION * run.wall_seconds)
        .then(|| format!("the run was suspended for {seconds:.0} s"))
}

/// Makes a marginal win the mean of two runs, and a discard unless the second wins too. Gives a remark.
pub fn add_second_run(
    first: &mut Outcome,
    second: Outcome,
    wins: impl Fn(f64) -> bool,
) -> Option<String> {
    let second_value = second.value.filter(|_| second.reason.is_none());
    if second_value.is_some_and(wins) {
        first.tolerance = Some(0.0);
    } else {
        let cause = second.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        first.state = Some(State::Discard);
        first.reason = Some(format!("the second run did not confirm the win{cause}"));
    }
    let (one, other) = first.value.zip(second_value)?;
    first.value = Some(one.midpoint(other));
    Some(format!(
        "a marginal win, so it ran twice: the mean of {} and {}",
        number(one),
        number(other)
    ))
}

/// A remark on a win that took markedly longer by the clock than its baseline.
pub fn overrun(seconds: f64, baseline_seconds: f64) -> Option<String> {
    (seconds > (MARKEDLY_LONGER * baseline_seconds).max(baseline_seconds + 1.0)).then(|| {
        format!(
            "took longer by the clock: {seconds:.1} s against the baseline's {baseline_seconds:.1} s. Check that it kept to the budget"
        )
    })
}

/// A remark on a run that made markedly fewer steps than its baseline. Under a time budget, a busy
/// or throttled machine looks just like a bad idea.
pub fn slowness(curve: &Curve, baseline: &Curve, budget_seconds: f64) -> Option<String> {
    let (steps, their_steps) = curve.steps_against(baseline, budget_seconds)?;
    (steps < MARKEDLY_FEWER * their_steps).then(|| {
        format!("it made {steps} steps where the baseline made {their_steps}. If the edit should not slow a step, the machine was busy")
    })
}
