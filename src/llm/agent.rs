//! Asks a coding agent, or a command.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::agent_output::AgentOutput;
use super::failure::blames_prompt;
use super::meter::Meter;
use super::presets::{self, Role};
use super::retry::Attempts;
use super::{Reply, starts_fence, usage_limit};
use crate::os::process::{self, Ending, keeper};
use crate::support::cancel::Cancel;
use crate::support::error::{misuse, problem};
use crate::support::text::{excerpt, one_line};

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
        logs: &Path,
        hide: impl Fn(&str) -> String,
    ) -> Result<Option<Reply>> {
        let (mut attempts, began) = (Attempts::new(), Instant::now());
        loop {
            let output = self.run(prompt, &meter.cancel)?;
            let is_limited =
                usage_limit::has_stopped(&output, output.text().lines().any(starts_fence));
            let usage = output.usage(prompt, is_limited);
            meter.record(logs, usage)?;
            let account = excerpt(&hide(&output.account()), 600);
            match output.finished.ending {
                Ending::Interrupted => break,
                Ending::Exited(keeper::NOT_FOUND) => {
                    return Err(problem(account, "install the agent, or correct --agent"));
                }
                _ => {}
            }
            let has_failed = !output.succeeded() || is_limited;
            if has_failed && !is_limited && output.last_lines(1).any(blames_prompt) {
                return Ok(Some(Reply::refusal(account)));
            }
            if !has_failed && !meter.caps.can_apply_to(usage) {
                meter.halt();
                return Err(misuse(
                    "--max-cost needs your prices, since the agent reports no cost",
                    "add --input-price and --output-price",
                ));
            }
            let has_answered = self.has_answered.fetch_or(!has_failed, Relaxed);
            let was_failing = self.is_failing.swap(has_failed, Relaxed);
            if !has_failed || !was_failing && attempts.number == 1 && !is_limited {
                let flaw = has_failed.then_some(account);
                return Ok(Some(Reply { flaw, text: output.finished.stdout, is_refusal: false }));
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
    fn run(&self, prompt: &str, cancel: &Cancel) -> Result<AgentOutput> {
        let scratch = tempfile::tempdir().context("cannot create a scratch folder")?;
        let file = scratch.path().join("prompt.md");
        std::fs::write(&file, prompt)?;
        let here = std::env::current_dir()?;
        let folder = if presets::is_preset(&self.command) { scratch.path() } else { &here };
        let command = presets::command(&self.command, Role::Answer, &file, folder, cancel)?;
        process::run(command, self.limit.into(), cancel).map(AgentOutput::read)
    }
}
