//! A Python process with the whole model, which is stopped except while it is being asked.

use std::path::Path;

use anyhow::anyhow;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::messages::{Open, Request};
use super::needs::Needs;
use crate::evaluate::torch::messages::{Fault, Role};
use crate::evaluate::torch::model_cache;
use crate::evaluate::torch::workers::{StepFailure, Workers, crash};
use crate::evaluate::verdict::Failure;
use crate::evaluate::{Rejection, RejectionKind};
use crate::os::files::shown;
use crate::os::hugging_face;
use crate::os::process::Ending;
use crate::os::process::fork_server::{Fork, NoReply};
use crate::os::sandbox::scratch_environment;
use crate::support::cancel::INTERRUPTED;
use crate::support::error::problem;
use crate::support::sync::lock;
use crate::support::text::excerpt;

enum Rights<'a> {
    Trusted,
    Watched,
    Confined(&'a Needs),
}

/// A failure of a trusted worker is an error, and that of a confined one a rejection.
pub struct Worker<'a> {
    /// It is gone once the process has died.
    fork: Option<Fork>,
    scratch: TempDir,
    workers: &'a Workers,
    is_trusted: bool,
}

impl<'a> Worker<'a> {
    /// Starts a worker that runs only the user's own code, with the user's rights.
    pub fn trusted(workers: &'a Workers, device: &str) -> Result<Self, Failure> {
        Self::start(workers, device, Rights::Trusted)
    }

    /// Starts a trusted worker that notes the files that it reads, and so is too slow to be timed.
    pub fn watched(workers: &'a Workers, device: &str) -> Result<Self, Failure> {
        Self::start(workers, device, Rights::Watched)
    }

    /// Starts a worker for kernels. Beyond what a candidate may, it reads what the model needs.
    pub fn confined(workers: &'a Workers, device: &str, needs: &Needs) -> Result<Self, Failure> {
        Self::start(workers, device, Rights::Confined(needs))
    }

    fn start(workers: &'a Workers, device: &str, rights: Rights<'_>) -> Result<Self, Failure> {
        let scratch = workers.resources.scratch.folder()?;
        let path = scratch.path().to_owned();
        let (mut environment, mut rules) = (model_cache::judge_environment(), None);
        let needs = if let Rights::Confined(needs) = rights { Some(needs) } else { None };
        if let Some(needs) = needs {
            environment = model_cache::runner_environment(&path)?;
            let caches = scratch_environment(&path).into_iter();
            environment
                .extend(caches.map(|(name, path)| (name.into(), path.display().to_string())));
            let (mut policy, cache) = (workers.policy(false, &path), hugging_face::model_cache());
            policy.readable.extend(needs.paths(&workers.task, cache.as_deref(), &policy.readable));
            policy.listable.clone_from(&needs.folders);
            rules = workers.resources.confinement.rules(policy)?;
        }
        let fork = Some(workers.python.fork(Role::WholeModel, device, environment)?);
        let mut worker = Self { fork, scratch, workers, is_trusted: needs.is_none() };
        let open = Open {
            setting: &workers.setting,
            model: &workers.task,
            user_folder: &std::env::current_dir().map_err(anyhow::Error::new)?,
            scratch: &path,
            rules,
            plan: &lock(&workers.plan),
            watches_files: matches!(rights, Rights::Watched),
            imports: needs.map(|needs| &needs.imports),
        };
        worker.ask::<()>(&Request::Open { open })?;
        Ok(worker)
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Each request has the whole time limit.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request<'_>) -> Result<T, Failure> {
        let fork = self.fork.take().ok_or_else(|| anyhow!("the model's process has ended"))?;
        let resources = &self.workers.resources;
        let mut watch = resources.watch(&[fork.supervisor], resources.limits);
        signal(&fork, Signal::CONT);
        let (kind, message) = match fork.channel.ask::<Result<T, Fault>>(request, None, &mut watch)
        {
            Ok(Ok(answer)) => {
                // Its threads would otherwise spin while the other side is timed.
                signal(&fork, Signal::STOP);
                self.fork = Some(fork);
                return Ok(answer);
            }
            Err(NoReply::Stopped(Ending::Interrupted)) => return Err(anyhow!(INTERRUPTED).into()),
            Err(NoReply::Stopped(ending)) => {
                (RejectionKind::Limit, format!("the model {}", ending.describe()))
            }
            Err(NoReply::Closed) => (RejectionKind::Crash, crash("the model", &fork.end()).message),
            Ok(Err(fault)) => (RejectionKind::Crash, StepFailure::Fault(fault).describe()),
        };
        let message = excerpt(message.trim(), 2000);
        Err(match kind {
            _ if !self.is_trusted => Rejection::new(kind, message).into(),
            RejectionKind::Limit => problem(message, "raise --timeout or --memory-limit").into(),
            _ => problem(message, format!("see {}", shown(&self.workers.task))).into(),
        })
    }
}

/// A process that has just died is noticed by the next request.
fn signal(fork: &Fork, signal: Signal) {
    if let Some(group) = Pid::from_raw(fork.worker as i32) {
        let _ = kill_process_group(group, signal);
    }
}

pub fn into_error(failure: Failure) -> anyhow::Error {
    match failure {
        Failure::Error(error) => error,
        Failure::Rejected(rejection) => anyhow!(rejection.message),
    }
}
