//! The user's own evaluator, for any language, framework or device.

mod copy;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use self::copy::Copier;
use super::devices::{Devices, gpu_variable, visible_in};
use super::evaluator::{Evaluator, Job, Resources};
use super::verdict::Failure;
use super::{Facts, Measured, Options, Profile, Rejection, RejectionKind};
use crate::files::read_source;
use crate::policy::timing::Timing;
use crate::process::limits::Limits;
use crate::process::sandbox::Policy;
use crate::process::{self, Finished, device, machine};

#[derive(Clone, Debug)]
pub struct CommandTask {
    pub evaluator: String,
    pub build: Option<String>,
    /// Files that a model is shown.
    pub context: Vec<PathBuf>,
    /// The entries of the task's folder that the commands write to, and not to a copy.
    pub writable: Vec<PathBuf>,
}

/// The evaluator's last line.
#[derive(Deserialize)]
struct Times {
    gen_time: f64,
    base_time: Option<f64>,
}

pub struct CommandEvaluator {
    task: CommandTask,
    folder: PathBuf,
    language: String,
    devices: Devices,
    first_device: String,
    /// Without `--devices`, the user's own `CUDA_VISIBLE_DEVICES` stays in force.
    sets_visible_devices: bool,
    copier: Copier,
    resources: Resources,
}

impl CommandEvaluator {
    pub fn new(
        folder: &Path,
        task: &CommandTask,
        options: &Options,
        resources: Resources,
    ) -> Result<Self> {
        let first_device = options.devices.first().cloned().unwrap_or("0".to_owned());
        let devices = if options.devices.is_empty() {
            let card = visible_in(gpu_variable()).and_then(|cards| cards.into_iter().next());
            Devices::aliased([(first_device.clone(), card.unwrap_or(first_device.clone()))])?
        } else {
            Devices::new(&options.devices)?
        };
        Ok(Self {
            task: task.clone(),
            folder: folder.to_owned(),
            language: options.dsl.clone().unwrap_or_default(),
            devices,
            first_device,
            sets_visible_devices: !options.devices.is_empty(),
            copier: Copier::new(folder, &task.writable, &resources.scratch)?,
            resources,
        })
    }

    fn run(&self, script: &str, job: &Job, copy: &Path, device: &str) -> Result<Finished> {
        let policy = Policy {
            readable: vec![self.folder.clone()],
            writable: self.copier.shared_paths().chain([copy.to_owned()]).collect(),
            accelerators: true,
            largest_file: machine::memory_bytes(),
        };
        let confinement = &self.resources.confinement;
        let mut command = confinement.command("sh", &job.scratch, policy)?;
        command
            .args(["-c", &format!("{} \"$@\"", script.trim_end()), "sh"])
            .arg(&job.candidate)
            .current_dir(copy);
        command.env("DUSE_DEVICE", device).env("DUSE_SCRATCH", &job.scratch);
        if self.sets_visible_devices {
            command.env("CUDA_VISIBLE_DEVICES", device).env(gpu_variable(), device);
        }
        // The user's own code may take all the memory that it did without duse.
        let memory = job.limits.memory.filter(|_| confinement.is_on);
        process::run(command, Limits { memory, ..job.limits })
    }
}

impl Evaluator for CommandEvaluator {
    fn judge(&self, job: &Job) -> Result<Measured, Failure> {
        let copy = self.copier.copy()?;
        let reject = |finished: &Finished, kind, what: &str| {
            let message =
                finished.account(what).replace(&format!("{}/", copy.path().display()), "");
            Failure::from(Rejection::of_ending(finished.ending, kind, message))
        };
        if let Some(script) = &self.task.build {
            let finished = self.run(script, job, copy.path(), &self.first_device)?;
            if !finished.succeeded() {
                return Err(reject(&finished, RejectionKind::Build, "the build"));
            }
        }
        let device = self.devices.acquire()?;
        let measure = || {
            let finished = self.run(&self.task.evaluator, job, copy.path(), device.name())?;
            if !finished.succeeded() {
                return Err(reject(&finished, RejectionKind::Evaluator, "the evaluator"));
            }
            let what = "the evaluator's last line is not {\"gen_time\": MICROSECONDS} with times above 0. It";
            read_times(finished.last_line())
                .ok_or_else(|| reject(&finished, RejectionKind::Evaluator, what))
        };
        job.measurement.until_steady(measure).map(Measured::from)
    }

    fn profile(&self) -> Result<Profile> {
        let shown =
            self.task.context.iter().map(|path| {
                Ok((path.display().to_string(), read_source(&self.folder.join(path))?))
            });
        let commands =
            [("build", self.task.build.as_ref()), ("evaluator", Some(&self.task.evaluator))];
        let commands =
            commands.into_iter().filter_map(|(name, command)| Some((name, command?.clone())));
        let facts = Facts {
            kind: "command".to_owned(),
            language: self.language.clone(),
            files: shown.collect::<Result<_>>()?,
            conditions: [("this machine's device", device::kind().to_owned())]
                .into_iter()
                .chain(commands)
                .map(|(name, value)| (name.to_owned(), value))
                .collect(),
            ..Facts::default()
        };
        Ok(self.resources.profile(facts, device::kind().to_owned()))
    }
}

fn read_times(line: &str) -> Option<Timing> {
    let Times { gen_time, base_time } = serde_json::from_str(line).ok()?;
    let timing = Timing { gen_time, base_time, ..Timing::default() };
    let is_time = |time: f64| time.is_normal() && time > 0.0;
    (is_time(gen_time) && timing.speedup().is_none_or(is_time)).then_some(timing)
}
