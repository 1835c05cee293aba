//! The user's `check`, which an edit has to pass before it gets a run.

use std::time::Duration;

use anyhow::Result;

use crate::memory::settings::Settings;
use crate::night::checkout::device::Device;
use crate::os::process::{self, Ending};
use crate::support::cancel::Cancel;
use crate::support::error::problem;
use crate::support::text::{as_data, excerpt, without_colours};

/// The time limit in seconds, unless `timeout_seconds` is set.
const USUAL_TIMEOUT: f64 = 600.0;
/// About the most characters of its output that are passed on.
const OUTPUT_WIDTH: usize = 3000;

#[derive(Clone, Debug)]
pub struct Check {
    command: String,
    timeout: Duration,
}

/// How a check ended, and what it printed.
pub struct FailedCheck(pub String);

impl Check {
    pub fn of(settings: &Settings) -> Option<Self> {
        let timeout = Duration::from_secs_f64(settings.timeout_seconds.unwrap_or(USUAL_TIMEOUT));
        settings.check.clone().map(|command| Self { command, timeout })
    }

    /// Checks the code that the device's folder holds. A check that is cancelled has not failed.
    pub fn run(&self, device: &Device, cancel: &Cancel) -> Result<Option<FailedCheck>> {
        let finished = process::run(device.shell(&self.command), self.timeout.into(), cancel)?;
        if finished.succeeded() || finished.ending == Ending::Interrupted || cancel.is_cancelled() {
            return Ok(None);
        }
        let account = finished.account(&format!("the check `{}`", self.command));
        Ok(Some(FailedCheck(excerpt(&without_colours(&account), OUTPUT_WIDTH))))
    }
}

impl FailedCheck {
    pub fn for_agent(&self) -> String {
        format!("it failed the project's check:\n\n{}", as_data(&self.0))
    }

    pub fn into_error(self) -> anyhow::Error {
        problem(
            self.0,
            "nothing ran, and the edit is still in the files: correct it, and try again",
        )
    }
}
