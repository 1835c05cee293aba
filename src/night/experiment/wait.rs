//! Waiting for an experiment that another process runs.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::lease::RunLease;
use super::{recovery, starting};
use crate::memory::Store;
use crate::night::checkout::{Checkout, StateFile};
use crate::record::State;
use crate::record::event::{Event, RunProgress};
use crate::support::error::problem;

const POLL: Duration = Duration::from_millis(100);

pub enum Waited {
    Ended(u64),
    StillRunning(RunProgress),
}

/// Waits for a record to end, and closes it if its supervisor dies. Without an id, it is the
/// worktree's latest experiment.
pub fn wait(store: &Store, id: Option<u64>, timeout: Option<Duration>) -> Result<Waited> {
    let id = id.map_or_else(|| latest(store), Ok)?;
    let (lease, began) = (RunLease::of(store, id), Instant::now());
    loop {
        if !lease.is_alive() {
            recovery::recover(store)?;
            // A record that a driver opened has no supervisor, and ends with its `log --finish`.
            if store.read()?.get(id)?.state() != State::Running {
                return Ok(Waited::Ended(id));
            }
        }
        if timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            return Ok(Waited::StillRunning(lease.progress()));
        }
        store.events.emit(Event::RunProgressed(lease.progress()));
        std::thread::sleep(POLL);
    }
}

/// The id of the experiment that was last started here.
fn latest(store: &Store) -> Result<u64> {
    let has_failed = starting::has_failed(store);
    let here =
        Checkout::open(&store.location).ok().and_then(|own| own.state.read(StateFile::Latest));
    let latest = here.or_else(|| Some(RunLease::all(store).pop()?.id));
    let memory = store.read()?;
    match latest.filter(|id| memory.get(*id).is_ok()) {
        Some(id) if has_failed && !RunLease::of(store, id).is_alive() => Err(problem(
            "the last `duse try` started no experiment: it was refused or killed",
            format!("run it again; `duse wait {id}` gives the verdict of the one before"),
        )),
        Some(id) => Ok(id),
        None => {
            Err(problem("no experiment was started here", "start one with `duse try --detach`"))
        }
    }
}
