//! Waiting for an experiment that another process runs.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::lease::{RunLease, lock_worktree};
use super::recovery::{DeadEdit, clear_dead};
use crate::memory::Store;
use crate::night::checkout::{Checkout, Note};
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
    let checkout = Checkout::open(&store.location).ok();
    let id = id
        .or_else(|| checkout.as_ref()?.notes.id(Note::Latest))
        .or_else(|| Some(RunLease::all(store).pop()?.id))
        .ok_or_else(|| {
            problem("no experiment was started here", "start one with `duse try --detach`")
        })?;
    let (lease, began) = (RunLease::of(store, id), Instant::now());
    loop {
        if !lease.is_alive() {
            if lease.exists() {
                let lock = checkout.as_ref().and_then(|own| lock_worktree(store, own).ok());
                clear_dead(store, checkout.as_ref().filter(|_| lock.is_some()), DeadEdit::Undo)?;
            }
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
