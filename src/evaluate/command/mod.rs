//! The user's own evaluator, for any language, framework or device.

mod copy;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use self::copy::Copier;
use super::cutoff::Cutoff;
use super::devices::{Device, Devices, gpu_variable, visible_in};
use super::evaluator::{Evaluator, Job, Resources};
use super::verdict::Failure;
use super::{EvalOptions, Facts, Measured, Profile, Rejection, RejectionKind};
use crate::os::files::{read_bytes, read_source};
use crate::os::process::limits::Limits;
use crate::os::process::{self, Finished};
use crate::os::sandbox::Policy;
use crate::os::{device, machine};
use crate::policy::timing::Timing;
use crate::record::Diagnosis;
use crate::support::error::problem;
use crate::support::sync::lock;
use crate::support::text::{excerpt, printable};

const NO_TIME: &str =
    "the evaluator's last line is not {\"gen_time\": MICROSECONDS} with times above 0. It";
/// A text that is no program in any language.
const NONSENSE: &str = ") this is no kernel (\n";
/// The most bytes that are kept of an evaluator's own diagnosis.
const LONGEST_DIAGNOSIS: usize = 2000;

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
    /// The devices' names, of which there is at least one.
    names: Vec<String>,
    /// Whether each command is shown only its device. Without `--devices`, the user's own
    /// `CUDA_VISIBLE_DEVICES` stays in force.
    sets_visible_devices: bool,
    copier: Copier,
    is_copy_tested: Mutex<bool>,
    resources: Resources,
}

impl CommandEvaluator {
    pub fn new(
        folder: &Path,
        task: &CommandTask,
        options: &EvalOptions,
        resources: Resources,
    ) -> Result<Self> {
        let (names, devices) = if options.devices().is_empty() {
            let card = visible_in(gpu_variable()).and_then(|cards| cards.into_iter().next());
            let name = || "0".to_owned();
            (vec![name()], Devices::aliased([(name(), card.unwrap_or_else(name))], &resources)?)
        } else {
            (options.devices().to_vec(), Devices::new(options.devices(), &resources)?)
        };
        Ok(Self {
            task: task.clone(),
            folder: folder.to_owned(),
            language: options.dsl.clone().unwrap_or_default(),
            devices,
            names,
            sets_visible_devices: !options.devices().is_empty(),
            copier: Copier::new(folder, &task.writable, &resources.scratch)?,
            is_copy_tested: Mutex::new(false),
            resources,
        })
    }

    fn run(
        &self,
        script: &str,
        job: &Job,
        copy: &Path,
        device: &str,
        limits: Limits,
    ) -> Result<Finished> {
        let policy = Policy {
            readable: vec![self.folder.clone()],
            writable: self.copier.shared_paths().chain([copy.to_owned()]).collect(),
            accelerators: true,
            largest_file: machine::memory_bytes(),
            listable: Vec::new(),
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
        let memory = limits.memory.filter(|_| confinement.is_on);
        process::run(command, Limits { memory, ..limits }, &self.resources.cancel)
    }

    /// Runs the build, if there is one.
    fn build(&self, job: &Job, copy: &Path) -> Result<(), Failure> {
        let Some(script) = &self.task.build else { return Ok(()) };
        let finished = self.run(script, job, copy, &self.names[0], job.limits)?;
        if finished.succeeded() {
            Ok(())
        } else {
            Err(reject(&finished, RejectionKind::Build, "the build", copy))
        }
    }

    fn evaluate(&self, job: &Job, copy: &Path, device: &Device<'_>) -> Result<Measured, Failure> {
        job.measurement.until_steady(|| {
            let run = |limits| self.run(&self.task.evaluator, job, copy, device.name(), limits);
            let finished = job.cutoff.limit(job.limits, 0, run)?;
            let (timing, what) = match finished.succeeded() {
                true => (read_times(finished.last_line()), NO_TIME),
                false => (None, "the evaluator"),
            };
            let diagnosis = Box::new(read_diagnosis(finished.last_line()));
            timing
                .map(|timing| Measured { diagnosis, ..timing.into() })
                .ok_or_else(|| reject(&finished, RejectionKind::Evaluator, what, copy))
        })
    }

    /// Fails if a candidate that has failed on one device passes on another, and then fails there
    /// again. The successes on the others would otherwise hide a lost device.
    fn ensure_device_works(&self, job: &Job, copy: &Path, suspect: &str) -> Result<()> {
        let outcome_on = |is_suspect: bool| -> Result<_> {
            let device = self.devices.acquire_if(|name| (name == suspect) == is_suspect)?;
            Ok(self.evaluate(job, copy, &device))
        };
        if self.names.iter().any(|name| name != suspect)
            && outcome_on(false)?.is_ok()
            && let Err(Failure::Rejected(rejection)) = outcome_on(true)?
        {
            return Err(problem(
                format!(
                    "device {suspect} fails a kernel that passes on another: {}",
                    excerpt(&rejection.message, 600)
                ),
                "go on with --resume once it works, or with other --devices",
            ));
        }
        Ok(())
    }

    /// Fails if the commands put the candidate into the copy, and then judge another file. A build
    /// folder that holds the task's absolute path does that. It is tested once, with nonsense.
    fn ensure_copy_is_judged(&self, job: &Job, copy: &Path) -> Result<()> {
        let mut is_tested = lock(&self.is_copy_tested);
        if !*is_tested
            && let Some(file) = self.copier.file_filled_with(copy, &read_bytes(&job.candidate)?)
        {
            let (scratch, copy) = (self.resources.scratch.folder()?, self.copier.copy()?);
            let candidate = scratch.path().join(job.candidate.file_name().unwrap_or_default());
            std::fs::write(&candidate, NONSENSE)?;
            let cutoff = Cutoff::default();
            let job = Job { scratch: scratch.path().to_owned(), candidate, cutoff, ..*job };
            if self.build(&job, copy.path()).is_ok()
                && self.evaluate(&job, copy.path(), &self.devices.acquire()?).is_ok()
            {
                return Err(problem(
                    format!(
                        "the evaluator passes nonsense in {}, so it judges the task's own folder and not its copy",
                        file.display()
                    ),
                    "use relative paths and configure the build in the copy, or name the source and build folders in `writable` in task.toml",
                ));
            }
        }
        *is_tested = true;
        Ok(())
    }
}

fn reject(finished: &Finished, kind: RejectionKind, what: &str, copy: &Path) -> Failure {
    let message = finished.account(what).replace(&format!("{}/", copy.display()), "");
    Rejection::of_ending(finished.ending, kind, message).into()
}

impl Evaluator for CommandEvaluator {
    fn judge(&self, job: &Job) -> Result<Measured, Failure> {
        let copy = self.copier.copy()?;
        self.build(job, copy.path())?;
        let device = self.devices.acquire()?;
        let (outcome, name) = (self.evaluate(job, copy.path(), &device), device.name().to_owned());
        drop(device);
        match &outcome {
            Ok(_) => self.ensure_copy_is_judged(job, copy.path())?,
            // A trial that was cut short would only hold a second device as long.
            Err(Failure::Rejected(rejection)) if job.cutoff.explain(rejection).is_none() => {
                self.ensure_device_works(job, copy.path(), &name)?
            }
            Err(_) => {}
        }
        outcome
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
        let profile = self.resources.profile(facts, device::kind().to_owned());
        Ok(Profile { devices: self.names.len(), ..profile })
    }
}

fn read_times(line: &str) -> Option<Timing> {
    let Times { gen_time, base_time } = serde_json::from_str(line).ok()?;
    let timing = Timing { gen_time, base_time, ..Timing::default() };
    (is_time(gen_time) && timing.speedup().is_none_or(is_time)).then_some(timing)
}

fn is_time(time: f64) -> bool {
    time.is_normal() && time > 0.0
}

/// The optional keys of the last line. One of another type is left out, since an evaluator may have
/// its own use for the name.
fn read_diagnosis(line: &str) -> Diagnosis {
    let keys: Value = serde_json::from_str(line).unwrap_or_default();
    let text = keys["diagnosis"].as_str().map(|text| printable(text).trim().to_owned());
    let bounded = |text: String| {
        let end = (0..=LONGEST_DIAGNOSIS).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0);
        if end < text.len() { format!("{}…", &text[..end]) } else { text }
    };
    Diagnosis {
        evaluator: text.filter(|text| !text.is_empty()).map(bounded),
        least_time: keys["least_time"].as_f64().filter(|time| is_time(*time)),
        ..Diagnosis::default()
    }
}
