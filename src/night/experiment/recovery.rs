//! Finishing what a supervisor left undone when it died.

use anyhow::Result;

use super::lease::RunLease;
use super::settle::settle;
use crate::memory::{Outcome, Refunds, Store};
use crate::night::checkout::Checkout;
use crate::record::State;
use crate::record::event::Event;

/// What to do with the edit of an experiment that died, if it is still as it ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeadEdit {
    /// The caller is about to run the files as they are.
    Leave,
    Undo,
}

/// Closes the records of dead supervisors. With a checkout, whose lock the caller holds, it also
/// makes the commit or the undo that one of them left undone there.
pub fn clear_dead(store: &Store, checkout: Option<&Checkout>, dead_edit: DeadEdit) -> Result<()> {
    for lease in RunLease::all(store) {
        let (Some(_lock), plan) = (lease.claim(), lease.plan()) else { continue };
        if store.read()?.get(lease.id).is_ok_and(|record| record.state() == State::Running) {
            close_as_unfinished(store, &lease)?;
            let is_edit_left = dead_edit == DeadEdit::Leave;
            store.events.emit(Event::RunAbandoned { id: lease.id, is_edit_left });
        }
        let memory = store.read()?;
        match (plan, checkout, memory.get(lease.id)) {
            (Some(plan), Some(checkout), Ok(record)) if plan.worktree == checkout.root() => {
                let may_undo =
                    dead_edit == DeadEdit::Undo && plan.edit.is_in_place(checkout).unwrap_or(false);
                if record.state() == State::Keep || may_undo {
                    settle(store, checkout, &plan, record)?;
                }
                lease.release();
            }
            // Its own worktree finishes the rest.
            (Some(plan), _, Ok(_)) if plan.worktree.exists() => {}
            _ => lease.release(),
        }
    }
    Ok(())
}

fn close_as_unfinished(store: &Store, lease: &RunLease) -> Result<()> {
    let cause = lease.failure().map(|error| format!(" (error: {error})")).unwrap_or_default();
    store.update(|memory| {
        let Ok(record) = memory.get(lease.id) else { return Ok(()) };
        let log = record.training.log.as_ref().map(|log| memory.folder.join(log));
        let outcome = Outcome {
            state: Some(State::Unfinished),
            reason: Some(format!("duse ended before the run did{cause}")),
            curve: log.and_then(|log| Some(memory.log_reader().read_file(&log).ok()?.curve)),
            ..Outcome::default()
        };
        memory.close(lease.id, outcome, Refunds::Always)
    })
}
