//! Finishing what a supervisor left undone when it died.

use anyhow::Result;

use super::artifacts;
use super::lease::{RunLease, lock_worktree};
use super::plan::RunPlan;
use super::settle::{self, Occasion};
use crate::memory::{Outcome, Refunds, Store};
use crate::night::checkout::file_kind::may_hold_an_edit;
use crate::night::checkout::{Checkout, Edit, StateFile, outputs};
use crate::record::event::Event;
use crate::record::{Record, State};

/// What to do with the user's edit of an experiment that died, if the files are still as it ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeadEdit {
    /// The caller is about to run the files as they are.
    Leave,
    Undo,
}

/// Brings git and the memory into agreement, for a command that does not own the worktree.
pub fn recover(store: &Store) -> Result<()> {
    artifacts::remove_abandoned(store);
    if RunLease::all(store).iter().all(RunLease::is_alive) {
        return Ok(());
    }
    let checkout = Checkout::open(&store.location).ok();
    let lock = checkout.as_ref().and_then(|own| lock_worktree(store, own).ok());
    clear_dead(store, checkout.as_ref().filter(|_| lock.is_some()), DeadEdit::Undo)
}

/// Ends the trainers of dead supervisors, and closes their records. With a checkout, whose lock the
/// caller holds, it also makes the commit or the undo that one of them left undone there.
pub fn clear_dead(store: &Store, checkout: Option<&Checkout>, dead_edit: DeadEdit) -> Result<()> {
    clear(store, RunLease::all(store), checkout, dead_edit)
}

/// The same for a loop, whose own runs are `running`.
pub fn clear_dead_beside(store: &Store, checkout: &Checkout, running: &[u64]) -> Result<()> {
    let mut leases = RunLease::all(store);
    leases.retain(|lease| !running.contains(&lease.id));
    clear(store, leases, Some(checkout), DeadEdit::Undo)
}

fn clear(
    store: &Store,
    leases: Vec<RunLease>,
    checkout: Option<&Checkout>,
    dead_edit: DeadEdit,
) -> Result<()> {
    artifacts::remove_abandoned(store);
    for lease in leases {
        let plan = lease.plan();
        let is_in = |own: &&Checkout| plan.as_ref().is_some_and(|plan| plan.worktree == own.root());
        // The project may have been moved or copied since.
        let has_begun = |own: &&Checkout| own.state.read(StateFile::Latest) == Some(lease.id);
        let here = checkout.filter(|own| is_in(own) || has_begun(own));
        let claimed =
            if here.as_ref().is_some_and(is_in) { lease.claim_patiently() } else { lease.claim() };
        let Some(_lock) = claimed else { continue };
        lease.end_trainer();
        if store.read()?.get(lease.id).is_ok_and(|record| record.state() == State::Running) {
            close_as_unfinished(store, &lease)?;
            store.events.emit(Event::RunAbandoned { id: lease.id });
        }
        let memory = store.read()?;
        memory.get(lease.id).iter().for_each(|own| artifacts::remove_unless_kept(store, own));
        match (plan, here, memory.get(lease.id)) {
            (Some(plan), Some(checkout), Ok(record)) => {
                finish_in_git(store, checkout, &plan, record, dead_edit)?;
                plan.pins(checkout).release();
                lease.release();
            }
            // Its own worktree finishes the rest.
            (Some(plan), _, Ok(_)) if plan.worktree.exists() => {}
            _ => lease.release(),
        }
    }
    Ok(())
}

fn finish_in_git(
    store: &Store,
    checkout: &Checkout,
    plan: &RunPlan,
    record: &Record,
    dead_edit: DeadEdit,
) -> Result<()> {
    // The trainer may have written these. One that may hold later work is left to be an edit.
    let mut written = outputs::known(checkout);
    written.retain(|path, _| !may_hold_an_edit(path));
    outputs::remember(checkout, &written)?;
    let is_as_it_ran = || {
        let now = Edit::capture(checkout, &plan.edit.base, &plan.edit.paths)?;
        checkout.code(&plan.setup).differences(&plan.edit.tree, &now.tree).map(|own| own.is_empty())
    };
    // The user's own edit has had no verdict, and later work may build on it.
    let stays = record.state() == State::Unfinished
        && !plan.is_placed
        && (dead_edit == DeadEdit::Leave || !is_as_it_ran().unwrap_or(false));
    if !stays {
        let remarks = &settle::settle(store, checkout, plan, record, Occasion::Recovery)?;
        let is_undone =
            record.state() != State::Keep && plan.baseline.is_some() && !plan.edit.is_empty();
        store.events.emit(Event::RunSettled { record, is_undone, remarks });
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
