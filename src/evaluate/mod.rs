//! Judging one candidate: build it, then check and time it on a device.

pub mod c;
mod command;
mod devices;
mod task;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use self::c::CEvaluator;
use self::command::CommandEvaluator;
use self::devices::Devices;
pub use self::task::{Task, TaskKind};
use crate::error::misuse;

pub const INTERRUPTED: &str = "interrupted";

/// In microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub gen_time: f64,
    pub base_time: Option<f64>,
}

impl Timing {
    pub fn speedup(&self) -> Option<f64> {
        self.base_time.map(|base_time| base_time / self.gen_time)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Correct(Timing),
    Rejected(String),
}

/// An `Err` is never the candidate's fault: the task or the machine is broken.
pub trait Judge: Sync {
    fn judge(&self, source: &[u8]) -> Result<Verdict>;
}

/// One candidate's files.
struct Job {
    scratch: PathBuf,
    candidate: PathBuf,
    limit: Duration,
}

trait Evaluator: Sync {
    /// Runs without a device. Gives the reason if the candidate does not build.
    fn build(&self, job: &Job) -> Result<Option<String>>;

    fn measure(&self, job: &Job, device: &str) -> Result<Verdict>;
}

#[derive(Clone, Debug, Serialize, clap::Args)]
pub struct Options {
    /// Devices for the task's own evaluator, such as 0,1; each runs one candidate at a time
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = devices::parse_name)]
    pub devices: Vec<String>,
    /// Time limit for building a candidate, and again for checking and timing it
    #[arg(long, value_name = "SECONDS", default_value_t = 60.0, value_parser = crate::commands::values::seconds)]
    pub timeout: f64,
}

/// A task's evaluator together with the devices that it may use.
pub struct Bench {
    evaluator: Box<dyn Evaluator>,
    devices: Devices,
    file_name: String,
    limit: Duration,
}

impl Bench {
    /// A C task has proved itself by the time this returns.
    pub fn prepare(task: &Task, file_name: &str, options: &Options) -> Result<Self> {
        let limit = Duration::from_secs_f64(options.timeout);
        let (evaluator, devices): (Box<dyn Evaluator>, _) = match &task.kind {
            TaskKind::C(_) if !options.devices.is_empty() => {
                return Err(misuse("a C task runs on this machine's CPU", "leave out --devices"));
            }
            TaskKind::C(spec) => {
                let devices = Devices::new(&["cpu".to_owned()])?;
                (Box::new(CEvaluator::prepare(&task.folder, spec, &devices, limit)?), devices)
            }
            TaskKind::Command(spec) => {
                let evaluator = CommandEvaluator::new(&task.folder, spec, &options.devices);
                let devices = Devices::new(evaluator.devices())?;
                (Box::new(evaluator), devices)
            }
        };
        Ok(Self { evaluator, devices, file_name: file_name.to_owned(), limit })
    }
}

impl Judge for Bench {
    fn judge(&self, source: &[u8]) -> Result<Verdict> {
        let scratch = scratch_folder()?;
        let candidate = scratch.path().join(&self.file_name);
        std::fs::write(&candidate, source)
            .with_context(|| format!("cannot write {}", candidate.display()))?;
        let job = Job { scratch: scratch.path().to_owned(), candidate, limit: self.limit };
        if let Some(reason) = self.evaluator.build(&job)? {
            return Ok(Verdict::Rejected(reason));
        }
        match self.devices.acquire()? {
            Some(device) => self.evaluator.measure(&job, device.name()),
            None => Ok(Verdict::Rejected(INTERRUPTED.to_owned())),
        }
    }
}

fn scratch_folder() -> Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("duse-scratch-")
        .tempdir()
        .context("cannot create a scratch folder")
}
