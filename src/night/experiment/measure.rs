//! A run that is no experiment: it has no record and no gate, and leaves the user's files alone.

use std::path::Path;
use std::sync::RwLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::trainer::Trainer;
use super::user_reads::UserReads;
use super::{artifacts, outcome};
use crate::memory::{Memory, Outcome};
use crate::night::NightContext;
use crate::night::checkout::device::Device;
use crate::support::error::problem;
use crate::support::numbers::some_of;

/// Every run holds it. The search for who reads the user's code holds it alone.
static RUNS: RwLock<()> = RwLock::new(());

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
    /// The outcome has a value and no state, unless the run failed. It is an error if a checkout's
    /// run reads the user's code in place of its own.
    pub fn run(self, cx: NightContext<'_>, memory: &Memory) -> Result<Outcome> {
        let Some(own) = &self.device.own else { return self.run_until(cx, memory, &mut || false) };
        let is_first = !own.was_watched.swap(true, Ordering::Relaxed);
        let (outcome, mut reads) = {
            let _among_others = RUNS.read();
            let watched = if is_first { own.users_code() } else { Vec::new() };
            let mut reads = UserReads::watch(cx.checkout.root(), watched);
            let outcome = self.run_until(cx, memory, &mut || {
                reads.poll();
                false
            })?;
            (outcome, reads)
        };
        let mut foreign = own.foreign_code();
        if foreign.is_empty() && reads.poll() && !cx.cancel.is_cancelled() {
            let (_alone, log) = (RUNS.write(), own.scratch_log());
            let again = Measurement { log: &log, ..self };
            foreign =
                reads.by_trainer(cx.cancel, |stop| again.run_until(cx, memory, stop).map(drop))?;
        }
        ensure!(foreign.is_empty(), foreign_code_error(&foreign));
        Ok(outcome)
    }

    /// The bare run, which is stopped once `stop` holds.
    pub fn run_until(
        &self,
        cx: NightContext<'_>,
        memory: &Memory,
        stop: &mut dyn FnMut() -> bool,
    ) -> Result<Outcome> {
        let run = Trainer {
            command: self.command,
            device: self.device,
            name: self.name,
            seed: self.seed,
            log: self.log,
            artifacts: &artifacts::Temporary::new(cx.store)?.folder,
            reader: memory.log_reader(),
            timeout: self.timeout,
            cancel: cx.cancel,
            gate: None,
            on_progress: &mut |_, _| {},
            on_processes: &|_| {},
            has_code_changed: &mut || Ok(stop()),
        }
        .run()?;
        let outcome = outcome::of_run(&run, false, cx.cancel.is_cancelled());
        Ok(outcome::handicap(&run).into_iter().fold(outcome, outcome::without_verdict))
    }
}

/// The error for a run in a checkout that has read these files from the user's folder.
pub fn foreign_code_error(files: &[String]) -> anyhow::Error {
    problem(
        format!(
            "a checkout does not run its own code: its trainer read {} from your folder",
            some_of(files)
        ),
        "have the trainer find its code by relative paths, not through an install, a link or a \
         setting that names your folder; if it sets PYTHONPATH, end that with `:$PYTHONPATH`",
    )
}
