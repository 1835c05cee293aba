use std::time::Duration;

use anyhow::Result;

use super::flags::values;
use super::reporter::run_progress;
use super::{Answer, Context, brief};
use crate::memory::View;
use crate::night::experiment::wait::{self, Waited};
use crate::support::error::Exit;

/// Wait for a detached experiment, and give its verdict and the next brief; exit 5 if the time runs out first
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The record's id [default: this worktree's latest experiment]
    #[arg(value_parser = values::id)]
    id: Option<u64>,
    /// Give up after this long; the experiment goes on
    #[arg(long, value_name = "SECONDS", value_parser = values::not_negative)]
    timeout: Option<f64>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store_as_it_is()?;
    let waited = wait::wait(&store, args.id, args.timeout.map(Duration::from_secs_f64))?;
    match waited {
        Waited::Ended(id) => brief::after_verdict(cx, &store, id),
        Waited::StillRunning(progress) => {
            let memory = store.read()?;
            let (id, timeout) = (progress.id, args.timeout.unwrap_or_default());
            let next = cx.next(&format!("wait {id} --timeout {timeout}"));
            let text = || format!("{}\n{next}", run_progress(progress));
            Ok(cx.answer(&View(&memory, memory.get(id)?), text)?.exit_if(true, Exit::StillRunning))
        }
    }
}
