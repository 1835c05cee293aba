//! Which winners stay in the whole model, and why each of the others is left out.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::model_file::Kernel;
use super::trial::{Trials, is_gain};
use crate::evaluate::verdict::Failure;
use crate::evaluate::{Rejection, RejectionKind};
use crate::policy::timing::Timing;
use crate::support::numbers;

/// What one search of a run came to.
#[derive(Debug)]
pub struct Winner {
    pub task: String,
    /// The text of its exported file, or why there is none.
    pub text: Result<String, String>,
}

/// What became of one winner.
#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub task: String,
    pub modules: Vec<String>,
    /// The whole model's speedup with this kernel alone.
    pub speedup: Option<f64>,
    pub speedup_interval: Option<[f64; 2]>,
    /// Why it is not in the model.
    pub left_out: Option<String>,
}

#[derive(Debug)]
pub struct Application {
    pub outcomes: Vec<Outcome>,
    /// The whole model's times with the kernels that stay, if any do.
    pub timing: Option<Timing>,
    /// The dated name of the file that was there before, if it had other kernels.
    pub earlier: Option<PathBuf>,
}

/// A kernel that is right in the whole model, with its number among the outcomes.
struct Tried {
    number: usize,
    kernel: Kernel,
    timing: Timing,
}

pub fn apply(trials: &Trials<'_>, winners: Vec<Winner>) -> Result<Application> {
    let (mut outcomes, mut tried) = (Vec::new(), Vec::new());
    for (number, winner) in winners.into_iter().enumerate() {
        let mut outcome = Outcome { task: winner.task.clone(), ..Outcome::default() };
        match or_reason(try_alone(trials, winner, &mut outcome))? {
            Ok((kernel, timing)) => tried.push(Tried { number, kernel, timing }),
            Err(reason) => outcome.left_out = Some(reason),
        }
        outcomes.push(outcome);
    }
    let mut chosen = choose(trials, tried, &mut outcomes)?;
    let timing = confirm(trials, &mut chosen, &mut outcomes)?;
    chosen.sort_by_key(|own| own.number);
    let earlier = trials.file.write(&kernels_of(&chosen), timing.as_ref(), &trials.conditions())?;
    Ok(Application { outcomes, timing, earlier })
}

fn try_alone(
    trials: &Trials<'_>,
    Winner { task, text }: Winner,
    outcome: &mut Outcome,
) -> Result<(Kernel, Timing), Failure> {
    let unusable = |reason| Rejection::new(RejectionKind::Unusable, reason);
    let text = text.map_err(unusable)?;
    let placement = trials.place(&text)?;
    outcome.modules = placement.modules.keys().cloned().collect();
    if outcome.modules.is_empty() {
        let reason = "no module of this model computes what its task does. If the model has changed, extract it again";
        return Err(unusable(reason.to_owned()).into());
    }
    let kernel = Kernel { task, text, placement };
    let timing = trials.measure(&[&kernel])?;
    (outcome.speedup, outcome.speedup_interval) = (timing.speedup(), timing.speedup_interval(None));
    Ok((kernel, timing))
}

/// The kernels that help, best first. Gains that are each too small to show may show together.
fn choose(
    trials: &Trials<'_>,
    mut tried: Vec<Tried>,
    outcomes: &mut [Outcome],
) -> Result<Vec<Tried>> {
    let speedup = |own: &Tried| own.timing.speedup().unwrap_or_default();
    tried.sort_by(|one, other| {
        let by_gain = is_gain(&other.timing).cmp(&is_gain(&one.timing));
        by_gain.then(speedup(other).total_cmp(&speedup(one)))
    });
    let mut apart: Vec<Tried> = Vec::new();
    for own in tried {
        let rival = apart.iter().find(|other| other.kernel.overlaps(&own.kernel));
        match rival
            .map(|rival| format!("{} covers the same modules, and is faster", rival.kernel.task))
        {
            _ if speedup(&own) <= 1.0 => outcomes[own.number].left_out = Some(no_gain(&own.timing)),
            Some(reason) => outcomes[own.number].left_out = Some(reason),
            None => apart.push(own),
        }
    }
    let (mut chosen, doubtful): (Vec<_>, Vec<_>) =
        apart.into_iter().partition(|own| is_gain(&own.timing));
    if doubtful.len() > 1
        && or_reason(trials.measure(&kernels_of(&doubtful)))?.is_ok_and(|timing| is_gain(&timing))
    {
        chosen.extend(doubtful);
    } else {
        for own in doubtful {
            outcomes[own.number].left_out = Some(no_gain(&own.timing));
        }
    }
    Ok(chosen)
}

/// Measures the choice afresh, since the figures that it was made by are flattered by it. While the
/// kernels fail together, the one that helps least is left out.
fn confirm(
    trials: &Trials<'_>,
    chosen: &mut Vec<Tried>,
    outcomes: &mut [Outcome],
) -> Result<Option<Timing>> {
    while let Some(weakest) = chosen.last() {
        let reason = match or_reason(trials.measure(&kernels_of(chosen)))? {
            Ok(timing) if is_gain(&timing) => return Ok(Some(timing)),
            Ok(timing) => no_gain(&timing),
            Err(reason) => reason,
        };
        let when = if chosen.len() > 1 { "together with the others" } else { "measured again" };
        outcomes[weakest.number].left_out = Some(format!("{when}, {reason}"));
        chosen.pop();
    }
    Ok(None)
}

fn kernels_of(tried: &[Tried]) -> Vec<&Kernel> {
    tried.iter().map(|own| &own.kernel).collect()
}

fn no_gain(timing: &Timing) -> String {
    let interval = timing.speedup_interval(None);
    let is_slower = interval.is_some_and(|[_, high]| high < 1.0);
    let finding =
        if is_slower { "it slows the model down" } else { "it does not help beyond chance" };
    let busy = if timing.is_busy { format!("; {}", numbers::BUSY) } else { String::new() };
    format!(
        "{finding}: {} ({}){busy}",
        numbers::speedup(timing.speedup()),
        numbers::interval(interval)
    )
}

/// Tells a kernel's fault, which is a reason to leave it out, from an error.
fn or_reason<T>(outcome: Result<T, Failure>) -> Result<Result<T, String>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Failure::Error(error)) => Err(error),
        Err(Failure::Rejected(Rejection { kind, message })) => Ok(Err(match kind {
            RejectionKind::Unusable => message,
            RejectionKind::Mismatch => format!("it is wrong in the whole model: {message}"),
            _ => format!("it fails in the whole model: {message}"),
        })),
    }
}
