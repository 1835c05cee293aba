use std::time::{Duration, Instant};

use anyhow::Result;

use super::reporter::run_progress;
use super::{Answer, Context, values};
use crate::memory::View;
use crate::night::checkout::Workspace;
use crate::night::experiment::lease::{DeadEdit, RunLease, clear_dead};
use crate::record::State;
use crate::record::event::Event;
use crate::support::error::{Exit, problem};

const POLL: Duration = Duration::from_millis(100);

/// Wait for a detached experiment, and give its verdict; exit 5 if the time runs out first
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
    let store = cx.store()?;
    let workspace = Workspace::open(store.clone()).ok();
    let id = args
        .id
        .or_else(|| workspace.as_ref()?.latest())
        .or_else(|| Some(RunLease::all(&store).pop()?.id));
    let id = id.ok_or_else(|| {
        problem("no experiment was started here", "start one with `duse try --detach`")
    })?;
    let lease = RunLease::of(&store, id);
    let began = Instant::now();
    loop {
        if !lease.is_alive() {
            if lease.exists() {
                let lock = workspace.as_ref().and_then(|workspace| workspace.lock().ok());
                clear_dead(&store, workspace.as_ref().filter(|_| lock.is_some()), DeadEdit::Undo)?;
            }
            let memory = store.read()?;
            // A record that a driver opened has no supervisor, and ends with its `log --finish`.
            if memory.get(id)?.state() != State::Running {
                return cx.answer_experiment(&memory, id);
            }
        }
        if args.timeout.is_some_and(|seconds| began.elapsed().as_secs_f64() >= seconds) {
            let memory = store.read()?;
            let next =
                cx.next(&format!("wait {id} --timeout {}", args.timeout.unwrap_or_default()));
            let answer = cx.answer(&View(&memory, memory.get(id)?), || {
                format!("{}\n{next}", run_progress(lease.progress()))
            })?;
            return Ok(answer.exit_if(true, Exit::StillRunning));
        }
        cx.events.emit(Event::RunProgressed(lease.progress()));
        std::thread::sleep(POLL);
    }
}
