//! Evaluation on this machine.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::evaluate::c::CEvaluator;
use crate::evaluate::command::CommandEvaluator;
use crate::evaluate::confinement::Confinement;
use crate::evaluate::cutoff::{Costs, Cutoff};
use crate::evaluate::evaluator::{Evaluator, Job, Proof, Resources};
use crate::evaluate::torch::TorchEvaluator;
use crate::evaluate::verdict::Failure;
use crate::evaluate::{
    Candidate, EvalContext, Measurement, Origin, Precision, Profile, Rejection, Survey, Task,
    TaskKind, Verdict,
};
use crate::os::process::limits::Limits;
use crate::os::scratch::Scratch;
use crate::support::cancel::Cancel;
use crate::support::error::misuse;

pub struct LocalExecutor {
    evaluator: Box<dyn Evaluator>,
    limits: Limits,
    scratch: Arc<Scratch>,
    cancel: Cancel,
}

impl LocalExecutor {
    pub fn prepare(task: &Task, context: &EvalContext, is_proved: bool) -> Result<(Self, Profile)> {
        let EvalContext { options, origin, scratch, events, cancel, .. } = context;
        let is_torch = matches!(task.kind, TaskKind::Torch(_));
        let wants_torch =
            options.precision != Precision::Fp32 || options.backward || options.torch_compile;
        if wants_torch && !is_torch {
            return Err(misuse(
                "--precision, --backward and --torch-compile are for PyTorch tasks",
                "leave them out",
            ));
        }
        let mut confinement =
            Confinement::new(task.wants_sandbox(origin) && !options.no_sandbox, origin)?;
        confinement.readable = [&task.readable[..], &options.readable].concat();
        confinement.variables.clone_from(&task.variables);
        let limits = options.limits(is_torch);
        let resources = Resources {
            confinement,
            limits,
            scratch: Arc::clone(scratch),
            events: events.clone(),
            cancel: cancel.clone(),
        };
        let is_lenient =
            options.allow_trivial || task.allow_trivial || (is_torch && *origin == Origin::Unknown);
        let proof = match (is_proved, is_lenient) {
            (true, _) => Proof::Given,
            (false, true) => Proof::Lenient,
            (false, false) => Proof::Needed,
        };
        let prepare = || -> Result<Box<dyn Evaluator>> {
            Ok(match &task.kind {
                TaskKind::C(_) if !options.devices().is_empty() => {
                    return Err(misuse(
                        "a C task runs on this machine's CPU",
                        "leave out --devices",
                    ));
                }
                TaskKind::C(spec) => {
                    Box::new(CEvaluator::new(&task.folder, spec, resources, proof)?)
                }
                TaskKind::Torch(spec) => {
                    Box::new(TorchEvaluator::new(spec, context, resources, proof)?)
                }
                TaskKind::Command(spec) => {
                    Box::new(CommandEvaluator::new(&task.folder, spec, options, resources)?)
                }
            })
        };
        let evaluator = prepare().or_else(|error| scratch.ensure_room().and(Err(error)))?;
        let profile = evaluator.profile()?;
        Ok((
            Self { evaluator, limits, scratch: Arc::clone(scratch), cancel: cancel.clone() },
            profile,
        ))
    }

    pub fn survey(&self) -> Result<Survey> {
        self.evaluator.survey()
    }

    pub fn measure(
        &self,
        candidate: &Candidate,
        measurement: Measurement,
        costs: &Costs,
    ) -> Result<Verdict> {
        let folder = self.scratch.folder()?;
        let scratch = folder.path().to_owned();
        let limits = Limits { time: self.limits.time * measurement.effort.factor(), ..self.limits };
        let (file, cutoff) = (scratch.join(&candidate.file_name), Cutoff::new(costs, &measurement));
        let job = Job { candidate: file, scratch, limits, measurement, cutoff };
        let outcome = std::fs::write(&job.candidate, &candidate.code)
            .with_context(|| format!("cannot write {}", job.candidate.display()))
            .map_err(Failure::Error)
            .and_then(|()| self.evaluator.judge(&job));
        // A disk that only the candidate filled is its own fault.
        drop(folder);
        match outcome {
            Ok(measured) => {
                job.cutoff.finish(measured.timing.gen_time);
                Ok(Verdict::Correct(measured))
            }
            Err(_) if self.cancel.is_cancelled() => Ok(Verdict::Rejected(Rejection::interrupted())),
            Err(Failure::Error(error)) => self.scratch.ensure_room().and(Err(error)),
            Err(Failure::Rejected(rejection)) => {
                self.scratch.ensure_room()?;
                let Rejection { kind, message } =
                    job.cutoff.explain(&rejection).unwrap_or(rejection);
                // The scratch folder's name means nothing to a reader, and makes equal failures differ.
                let message = message.replace(&format!("{}/", job.scratch.display()), "");
                Ok(Verdict::Rejected(Rejection { kind, message }))
            }
        }
    }
}
