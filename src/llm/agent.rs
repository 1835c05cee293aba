//! Asks a coding agent, or a command.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::meter::Meter;
use super::presets::{self, Role};
use super::retry::Attempts;
use super::{Reply, usage_limit};
use crate::os::process::{self, Ending, Finished, keeper};
use crate::support::cancel::Cancel;
use crate::support::error::problem;
use crate::support::text::{excerpt, one_line};

/// The most lines of an answer that is only a notice of a usage limit, given with exit code 0.
const MOST_NOTICE_LINES: usize = 3;

pub struct Agent {
    command: String,
    limit: Duration,
    has_answered: AtomicBool,
    is_failing: AtomicBool,
}

impl Agent {
    pub fn new(command: String, limit: Duration) -> Self {
        Self { command, limit, has_answered: false.into(), is_failing: false.into() }
    }

    /// Asks until there is a reply. One failure may be the prompt's. Two in a row are an outage or
    /// a usage limit, and cost no task. An agent that has answered before is waited for.
    pub fn ask(
        &self,
        prompt: &str,
        meter: &Meter,
        hide: impl Fn(&str) -> String,
    ) -> Result<Option<Reply>> {
        let (mut attempts, began) = (Attempts::new(), Instant::now());
        loop {
            let finished = self.run(prompt, &meter.cancel)?;
            let account = excerpt(&hide(&finished.account("the agent")), 600);
            match finished.ending {
                Ending::Interrupted => break,
                Ending::Exited(keeper::NOT_FOUND) => {
                    return Err(problem(account, "install the agent, or correct --agent"));
                }
                _ => {}
            }
            let is_limited =
                usage_limit::is_named_in(&finished) && !finished.stdout.contains("```");
            let is_notice =
                is_limited && finished.stdout.trim().lines().count() <= MOST_NOTICE_LINES;
            let has_failed = !finished.succeeded() || is_notice;
            let has_answered = self.has_answered.fetch_or(!has_failed, Relaxed);
            let was_failing = self.is_failing.swap(has_failed, Relaxed);
            if !has_failed || !was_failing && attempts.number == 1 && !is_limited {
                let flaw = has_failed.then_some(account);
                return Ok(Some(Reply { flaw, text: finished.stdout, ..Reply::default() }));
            }
            let may_wait =
                meter.caps.hours.is_some() || is_limited && began.elapsed() < usage_limit::LONGEST;
            if !(has_answered && may_wait) && attempts.are_used_up(has_answered) {
                meter.halt();
                let hint = "check the agent; `duse run --resume` goes on from here";
                return Err(problem(
                    format!("after {} attempts, {account}", attempts.number),
                    hint,
                ));
            }
            if !attempts.pause(&one_line(&account, 200), None, meter) {
                break;
            }
        }
        Ok(None)
    }

    /// Runs the agent once. A preset runs in an empty folder, and a command in the current one.
    fn run(&self, prompt: &str, cancel: &Cancel) -> Result<Finished> {
        let scratch = tempfile::tempdir().context("cannot create a scratch folder")?;
        let file = scratch.path().join("prompt.md");
        std::fs::write(&file, prompt)?;
        let here = std::env::current_dir()?;
        let folder = if presets::is_preset(&self.command) { scratch.path() } else { &here };
        process::run(
            presets::command(&self.command, Role::Answer, &file, folder)?,
            self.limit.into(),
            cancel,
        )
    }
}
