//! The user's own evaluator, for any language, framework or device.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Evaluator, Job, Timing, Verdict};
use crate::process::{self, Finished, keeper};

const MODEL_KEYS: [&str; 2] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"];

#[derive(Clone, Debug)]
pub struct CommandTask {
    pub evaluator: String,
    pub build: Option<String>,
}

pub struct CommandEvaluator {
    task: CommandTask,
    folder: PathBuf,
    devices: Vec<String>,
    /// Without `--devices`, the user's own `CUDA_VISIBLE_DEVICES` stays in force.
    sets_visible_devices: bool,
}

impl CommandEvaluator {
    pub fn new(folder: &Path, task: &CommandTask, devices: &[String]) -> Self {
        Self {
            task: task.clone(),
            folder: folder.to_owned(),
            devices: if devices.is_empty() { vec!["0".to_owned()] } else { devices.to_vec() },
            sets_visible_devices: !devices.is_empty(),
        }
    }

    pub fn devices(&self) -> &[String] {
        &self.devices
    }

    fn run(&self, script: &str, job: &Job, device: &str) -> Result<Finished> {
        let mut command = keeper::shell(&format!("{} \"$@\"", script.trim_end()), None);
        command.arg(&job.candidate).current_dir(&self.folder);
        command.env("DUSE_DEVICE", device).env("DUSE_SCRATCH", &job.scratch);
        if self.sets_visible_devices {
            command.env("CUDA_VISIBLE_DEVICES", device);
        }
        for key in MODEL_KEYS {
            command.env_remove(key);
        }
        process::run(command, job.limit)
    }
}

impl Evaluator for CommandEvaluator {
    fn build(&self, job: &Job) -> Result<Option<String>> {
        let Some(script) = &self.task.build else {
            return Ok(None);
        };
        let finished = self.run(script, job, &self.devices[0])?;
        Ok((!finished.succeeded()).then(|| finished.account("the build")))
    }

    fn measure(&self, job: &Job, device: &str) -> Result<Verdict> {
        let finished = self.run(&self.task.evaluator, job, device)?;
        if !finished.succeeded() {
            return Ok(Verdict::Rejected(finished.account("the evaluator")));
        }
        let is_time = |time: f64| time.is_normal() && time > 0.0;
        Ok(match serde_json::from_str::<Timing>(finished.last_line()) {
            Ok(timing) if is_time(timing.gen_time) && timing.speedup().is_none_or(is_time) => Verdict::Correct(timing),
            _ => Verdict::Rejected(finished.account(
                "the evaluator's last line is not {\"gen_time\": MICROSECONDS} with times above 0. It",
            )),
        })
    }
}
