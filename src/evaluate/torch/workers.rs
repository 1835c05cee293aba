//! Starting a task's Python processes: a judge with its reference, and a runner for a candidate.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::definition::Definition;
use super::messages::{Build, Fault, Request, Role, Setting, Start, TaskFacts};
use super::model_cache;
use super::python::Python;
use crate::evaluate::evaluator::Resources;
use crate::evaluate::plan::Plan;
use crate::evaluate::tolerance::StatedTolerance;
use crate::evaluate::{Baseline, Precision, Rejection, RejectionKind};
use crate::os::process::fork_server::{Fork, NoReply, WorkerExit};
use crate::os::process::limits::{Limits, Watch};
use crate::os::process::tree::Process;
use crate::os::process::{Ending, describe_exit};
use crate::os::sandbox::{Policy, scratch_environment};
use crate::os::toolchain::holds_users_files;
use crate::os::{hugging_face, machine};
use crate::support::cancel::Cancel;
use crate::support::sync::lock;

/// Why a step of judging did not succeed.
#[derive(Debug)]
pub enum StepFailure {
    /// The harness names a cause.
    Fault(Fault),
    /// A limit was reached, or duse was interrupted.
    Stopped(Ending),
    JudgeLost,
    Error(anyhow::Error),
}

impl From<anyhow::Error> for StepFailure {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

impl StepFailure {
    fn of_task(message: String) -> Self {
        Self::Fault(Fault::Task { message })
    }
}

/// Says how a runner's process ended, with what it printed.
pub fn crash(who: &str, exit: &WorkerExit) -> Rejection {
    let message = format!("{who} {}", describe_exit(exit.code));
    Rejection::new(RejectionKind::Crash, message).with_output(&exit.output)
}

/// A judge and its reference, which stay on one device for as long as they work.
pub struct ResidentJudge {
    judge: Fork,
    reference: Fork,
    _scratch: TempDir,
    pub facts: TaskFacts,
    pub baseline: Baseline,
    cancel: Cancel,
}

impl ResidentJudge {
    /// Holds the judge, the reference and any runner to the limits together.
    pub fn watch(&self, runner: Option<&Fork>, limits: Limits) -> Watch {
        let forks = [&self.judge, &self.reference].into_iter().chain(runner);
        Watch::new(&Vec::from_iter(forks.map(|fork| fork.supervisor)), limits, &self.cancel)
    }

    pub fn ask<T: DeserializeOwned>(
        &self,
        request: &Request<'_>,
        watch: &mut Watch,
    ) -> Result<T, StepFailure> {
        ask(&self.judge, request, None, watch)
    }

    /// Hands a runner to the judge, as its candidate.
    pub fn attach(&self, runner: &Fork, watch: &mut Watch) -> Result<(), StepFailure> {
        ask(&self.judge, &Request::Attach { pid: runner.worker }, Some(runner), watch)
    }

    /// The judge once it has freed its candidate, or none if it fails to.
    pub fn detached(self, limits: Limits) -> Option<Self> {
        self.ask::<()>(&Request::Detach, &mut self.watch(None, limits)).ok().map(|()| self)
    }

    /// Ends both processes, and gives a lost one's ending and output as the task's fault.
    pub fn explain(self, failure: StepFailure) -> StepFailure {
        explain(failure, self.judge, Some(self.reference))
    }
}

fn ask<T: DeserializeOwned>(
    judge: &Fork,
    request: &Request<'_>,
    runner: Option<&Fork>,
    watch: &mut Watch,
) -> Result<T, StepFailure> {
    match judge.channel.ask(request, runner.map(|runner| runner.channel.as_fd()), watch) {
        Ok(answer) => Result::map_err(answer, StepFailure::Fault),
        Err(NoReply::Stopped(ending)) => Err(StepFailure::Stopped(ending)),
        Err(NoReply::Closed) => Err(StepFailure::JudgeLost),
    }
}

fn explain(failure: StepFailure, judge: Fork, reference: Option<Fork>) -> StepFailure {
    match (failure, reference) {
        (StepFailure::JudgeLost, _) => {
            StepFailure::of_task(crash("the judge", &judge.end()).message)
        }
        (StepFailure::Fault(Fault::ReferenceLost { .. }), Some(reference)) => {
            StepFailure::of_task(crash("the reference", &reference.end()).message)
        }
        (StepFailure::Fault(Fault::Task { message }), reference) => {
            let printed = reference.unwrap_or(judge).end().output;
            StepFailure::of_task(format!("{}\n{printed}", message.trim()).trim().to_owned())
        }
        (other, _) => other,
    }
}

/// What a runner loads.
#[derive(Clone, Copy)]
pub enum Model<'a> {
    Reference(Baseline),
    Candidate(&'a Path),
}

/// All that it takes to start the processes of one task.
pub struct Workers {
    pub python: Arc<Python>,
    /// The Python file of the reference.
    pub task: PathBuf,
    pub source: String,
    pub definition: Option<Arc<Definition>>,
    pub tolerance: Option<StatedTolerance>,
    pub setting: Setting,
    pub plan: Mutex<Plan>,
    pub _folder: TempDir,
    pub resources: Resources,
}

impl Workers {
    /// Starts a judge with its reference. The caller holds the device.
    pub fn start_judge(
        &self,
        device: &str,
        baseline: Baseline,
    ) -> Result<ResidentJudge, StepFailure> {
        let (limits, setting) = (self.resources.limits, &self.setting_for(baseline));
        loop {
            let plan = lock(&self.plan).clone();
            let judge = self.python.fork(Role::Judge, device, model_cache::judge_environment())?;
            let start = Start {
                setting,
                task: &self.task,
                definition: self.definition.as_deref(),
                tolerance: self.tolerance.map(Into::into),
                keeps_tolerances: baseline != Baseline::Tf32,
                plan: &plan,
            };
            let mut watch = self.resources.watch(&[judge.supervisor], limits);
            let cases = match ask(&judge, &Request::Start { start }, None, &mut watch) {
                Ok(count) => count,
                Err(failure) => return Err(explain(failure, judge, None)),
            };
            let scratch = self.resources.scratch.folder()?;
            let model = Model::Reference(baseline);
            let reference = self.start_runner(model, scratch.path(), device, limits)?;
            let both = [judge.supervisor, reference.supervisor];
            let mut watch = self.resources.watch(&both, self.limits_for(cases));
            let learn = Request::Learn { pid: reference.worker };
            match ask(&judge, &learn, Some(&reference), &mut watch) {
                Ok(facts) => {
                    return Ok(ResidentJudge {
                        judge,
                        reference,
                        _scratch: scratch,
                        facts,
                        baseline,
                        cancel: self.resources.cancel.clone(),
                    });
                }
                Err(StepFailure::Fault(Fault::ReferenceLost { pattern: Some(name) })) => {
                    self.give_up_pattern(&name, reference)?;
                }
                Err(failure) => return Err(explain(failure, judge, Some(reference))),
            }
        }
    }

    /// The resident judge if it has this baseline, or else a new one.
    pub fn keep_or_start_judge(
        &self,
        resident: Option<ResidentJudge>,
        device: &str,
        baseline: Baseline,
    ) -> Result<ResidentJudge, StepFailure> {
        let kept = resident.filter(|judge| judge.baseline == baseline);
        kept.map_or_else(|| self.start_judge(device, baseline), Ok)
    }

    /// The limits for a request that goes through so many cases.
    pub fn limits_for(&self, cases: usize) -> Limits {
        let limits = self.resources.limits;
        Limits { time: limits.time.saturating_mul(cases as u32), ..limits }
    }

    fn setting_for(&self, baseline: Baseline) -> Setting {
        let own = self.setting.precision;
        let precision = if baseline == Baseline::Tf32 { Precision::Tf32 } else { own };
        Setting { precision, ..self.setting.clone() }
    }

    /// Leaves out odd inputs that the reference did not survive, unless memory ran out.
    fn give_up_pattern(&self, name: &str, reference: Fork) -> Result<(), StepFailure> {
        let has_died = Process::find(reference.worker).is_none();
        let exit = reference.end();
        if has_died && exit.code == 128 + libc::SIGKILL {
            return Err(StepFailure::of_task(crash("the reference", &exit).message));
        }
        lock(&self.plan).remove_pattern(name);
        Ok(())
    }

    /// Starts a runner, and returns once its model is built and its kernels are compiled. That
    /// needs no turn on the device.
    pub fn start_runner(
        &self,
        model: Model<'_>,
        scratch: &Path,
        device: &str,
        limits: Limits,
    ) -> Result<Fork, StepFailure> {
        let (path, is_reference, baseline) = match model {
            Model::Reference(baseline) => (&*self.task, true, baseline),
            Model::Candidate(path) => (path, false, Baseline::Plain),
        };
        let (setting, is_compiled) = (&self.setting_for(baseline), baseline == Baseline::Compiled);
        let mut environment = model_cache::runner_environment(scratch)?;
        let caches = scratch_environment(scratch).into_iter();
        environment
            .extend(caches.map(|(name, path)| (name.to_owned(), path.display().to_string())));
        let rules = self.resources.confinement.rules(self.policy(is_reference, scratch))?;
        let build = Build { setting, path, is_reference, is_compiled, scratch, rules };
        let runner = self.python.fork(Role::Runner, device, environment)?;
        let who = if is_reference { "the reference" } else { "the candidate" };
        let rejection = match runner.channel.ask(
            &build,
            None,
            &mut self.resources.watch(&[runner.supervisor], limits),
        ) {
            Ok(Ok(())) => return Ok(runner),
            Ok(Err(Fault::Rejected(Rejection { message, .. }))) => {
                Rejection::new(RejectionKind::Build, format!("{who} does not load:\n{message}"))
                    .with_output(&runner.end().output)
            }
            Ok(Err(fault @ (Fault::Device { .. } | Fault::Sharing { .. }))) => {
                return Err(StepFailure::Fault(fault));
            }
            Err(NoReply::Stopped(ending)) => return Err(StepFailure::Stopped(ending)),
            Ok(Err(_)) | Err(NoReply::Closed) => crash(who, &runner.end()),
        };
        Err(match is_reference {
            true => StepFailure::of_task(rejection.message),
            false => StepFailure::Fault(Fault::Rejected(rejection)),
        })
    }

    /// What a runner's sandbox opens. Only the reference may read the task's folder, and the whole
    /// of the model cache.
    pub fn policy(&self, is_reference: bool, scratch: &Path) -> Policy {
        let packages = self.python.machine.paths.iter().filter(|path| !holds_users_files(path));
        let mut readable = Vec::from_iter(packages.cloned());
        readable.extend([self.python.folder().to_owned(), self.setting.folder.clone()]);
        if is_reference {
            readable.extend(self.task.parent().map(Path::to_owned));
            readable.extend(hugging_face::model_cache());
        } else {
            readable.extend(model_cache::models_named_in(&self.source));
        }
        Policy {
            readable,
            writable: vec![scratch.to_owned()],
            accelerators: true,
            largest_file: machine::memory_bytes(),
            listable: Vec::new(),
        }
    }
}
