//! A run that is no experiment: it has no record and no gate, and leaves the user's files alone.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::outcome;
use super::trainer::Trainer;
use crate::memory::{Memory, Outcome};
use crate::night::NightContext;
use crate::night::checkout::device::Device;

/// One run of the code that a device's folder holds now.
pub struct Measurement<'a> {
    pub command: &'a str,
    pub device: &'a Device,
    /// What the trainer gets as `DUSE_ID`.
    pub name: &'a str,
    pub seed: u64,
    pub log: &'a Path,
    pub timeout: Duration,
}

impl Measurement<'_> {
    /// The outcome has a value and no state, unless the run failed.
    pub fn run(self, cx: NightContext<'_>, memory: &Memory) -> Result<Outcome> {
        let run = Trainer {
            command: self.command,
            device: self.device,
            name: self.name,
            seed: self.seed,
            log: self.log,
            reader: memory.log_reader(),
            timeout: self.timeout,
            cancel: cx.cancel,
            gate: None,
            on_progress: &mut |_, _| {},
            on_processes: &|_| {},
            has_code_changed: &mut || Ok(false),
        }
        .run()?;
        Ok(outcome::of_run(&run, false, cx.cancel.is_cancelled()))
    }
}
