//! A PyTorch task and its judge prove themselves before any candidate.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::messages::{DeviceKind, Fault, Request, Sharing};
use super::trial::Trial;
use super::workers::{Model, ResidentJudge, StepFailure, Workers, crash};
use crate::evaluate::confinement::blame_sandbox;
use crate::evaluate::evaluator::Proof;
use crate::evaluate::{Baseline, Measurement};
use crate::os::files::shown;
use crate::os::process::Ending;
use crate::policy::timing::Effort;
use crate::support::cancel::INTERRUPTED;
use crate::support::error::problem;

/// The range that the interval of the reference's speedup over itself must reach into.
const LEVEL: [f64; 2] = [0.85, 1.18];

/// Gives the first judge of the task in `file`, and adds what the user should know to `warnings`.
pub fn prove(
    workers: &mut Workers,
    file: &Path,
    device: &str,
    proof: Proof,
    warnings: &mut Vec<String>,
) -> Result<ResidentJudge> {
    let mut outcome = examine(workers, device, proof);
    if let Err(StepFailure::Fault(Fault::Sharing { message })) = &outcome {
        warnings
            .push(format!("tensors pass through host memory, which is slower, because {message}"));
        workers.setting.sharing = Sharing::Host;
        outcome = examine(workers, device, proof);
    }
    let (judge, trivial) = outcome.map_err(|failure| blame(failure, workers, file, device))?;
    if let Some(answer) = trivial.first() {
        let finding = format!("the task would accept {answer} as the answer");
        if proof == Proof::Needed {
            let hint = "change the task, or add --allow-trivial if a kernel may use that";
            return Err(problem(finding, hint));
        }
        warnings.push(finding);
    }
    Ok(judge)
}

/// Starts a judge and tries the task on it. Also gives the trivial answers that pass.
fn examine(
    workers: &Workers,
    device: &str,
    proof: Proof,
) -> Result<(ResidentJudge, Vec<String>), StepFailure> {
    let judge = workers.start_judge(device, Baseline::Plain)?;
    if proof == Proof::Given {
        return Ok((judge, Vec::new()));
    }
    let mut watch = judge.watch(None, workers.limits_for(judge.facts.cases.len()));
    let trivial = judge_the_reference(workers, &judge, device)
        .and_then(|()| judge.ask(&Request::FindTrivial, &mut watch));
    match trivial {
        Ok(trivial) => Ok((judge, trivial)),
        Err(failure) => Err(judge.explain(failure)),
    }
}

/// Checks that the reference passes as its own candidate and, on an accelerator, is as fast as
/// itself.
fn judge_the_reference(
    workers: &Workers,
    judge: &ResidentJudge,
    device: &str,
) -> Result<(), StepFailure> {
    let (scratch, limits) = (workers.resources.scratch.folder()?, workers.resources.limits);
    let model = Model::Reference(Baseline::Plain);
    let runner = workers.start_runner(model, scratch.path(), device, limits)?;
    let mut trial = Trial::new(judge, &runner, limits);
    let timing = trial.attach().and_then(|()| match workers.setting.kind {
        DeviceKind::Cpu => trial.time_briefly(1).map(|_| None),
        _ => trial.time(&Measurement::new(Effort::Quick)).map(|own| Some(own.timing)),
    });
    let place = trial.place();
    let exit = runner.end();
    let message = match timing {
        Ok(timing) => {
            if let Some([low, high]) = timing.and_then(|timing| timing.speedup_interval(None))
                && (high < LEVEL[0] || low > LEVEL[1])
            {
                return Err(StepFailure::Error(problem(
                    format!(
                        "the device's clock cannot be trusted: the reference is {low:.2} to {high:.2} times as fast as itself"
                    ),
                    "stop what else runs on the device; `duse doctor` tests the clock",
                )));
            }
            return judge.ask(&Request::Detach, &mut judge.watch(None, limits));
        }
        Err(StepFailure::Fault(Fault::Rejected(rejection))) => rejection.message,
        Err(StepFailure::Fault(Fault::CandidateLost)) => crash("the candidate", &exit).message,
        Err(other) => return Err(other),
    };
    let message = format!("the reference does not pass as its own candidate: {place}{message}");
    Err(StepFailure::Fault(Fault::Task { message }))
}

fn blame(failure: StepFailure, workers: &mut Workers, file: &Path, device: &str) -> anyhow::Error {
    let reason = match failure {
        _ if workers.resources.cancel.is_cancelled() => return anyhow!(INTERRUPTED),
        StepFailure::Error(error) => return error,
        StepFailure::Stopped(ending @ Ending::OutOfMemory(_)) => {
            return problem(
                format!("with the reference, the evaluation {}", ending.describe()),
                "raise --memory-limit, or make the task's tensors smaller",
            );
        }
        StepFailure::Fault(Fault::Device { message }) => {
            return problem(message, "`duse doctor` tests each part");
        }
        other => other.describe(),
    };
    let was_confined = std::mem::take(&mut workers.resources.confinement.is_on);
    if was_confined && examine(workers, device, Proof::Lenient).is_ok() {
        return blame_sandbox(&reason);
    }
    problem(format!("the task is at fault: {reason}"), format!("see {}", shown(file)))
}
