//! The files by which other processes know of a supervised experiment, and what they do when its
//! supervisor has died. A supervisor is alive while it holds its lock, whatever its process id.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::plan::Plan;
use crate::memory::{Memory, Outcome, Private, Refunds, Store};
use crate::night::checkout::Workspace;
use crate::os::files::{read_bytes, read_text, shown};
use crate::os::lock::Lock;
use crate::os::machine;
use crate::record::State;
use crate::record::event::{Event, RunProgress};
use crate::support::text::one_line;

const ABANDONED: &str = "duse ended before the run did";
/// A supervisor writes its progress every second. The rest allows for caches and for clocks.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub struct RunLease {
    pub id: u64,
    folder: PathBuf,
}

impl RunLease {
    pub fn of(store: &Store, id: u64) -> Self {
        Self { id, folder: store.path(Private::Leases) }
    }

    /// The experiments that are running, or that were left unfinished.
    pub fn all(store: &Store) -> Vec<Self> {
        let names = fs::read_dir(store.path(Private::Leases))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let mut ids: Vec<u64> =
            names.filter_map(|name| name.to_str()?.strip_suffix(".json")?.parse().ok()).collect();
        ids.sort_unstable();
        ids.into_iter().map(|id| Self::of(store, id)).collect()
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.id))
    }

    /// Takes the lock, and has the plan written along with the running record.
    pub fn take(&self, memory: &mut Memory, plan: &Plan) -> Result<Lock> {
        fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot create {}", shown(&self.folder)))?;
        memory.attach(Private::Leases, &format!("{}.json", self.id), serde_json::to_vec(plan)?);
        Lock::try_acquire(&self.file("lock"))?
            .with_context(|| format!("another experiment still runs as #{}", self.id))
    }

    pub fn exists(&self) -> bool {
        self.file("json").exists()
    }

    /// Holds the lock if no supervisor does.
    fn claim(&self) -> Option<Lock> {
        let may_be_dead = self.exists() && self.plan_on_another_host().is_none();
        may_be_dead.then(|| Lock::try_acquire(&self.file("lock")).ok()?)?
    }

    /// Of a supervisor that shows signs of life there. Its lock may not reach this host.
    pub fn plan_on_another_host(&self) -> Option<Plan> {
        let is_fresh = |extension| {
            let written =
                fs::File::open(self.file(extension)).and_then(|file| file.metadata()?.modified());
            written.is_ok_and(|time| time.elapsed().unwrap_or_default() < LONGEST_SILENCE)
        };
        self.plan().filter(|plan| {
            plan.host != machine::name() && (is_fresh("json") || is_fresh("progress"))
        })
    }

    pub fn is_alive(&self) -> bool {
        self.exists() && self.claim().is_none()
    }

    pub fn plan(&self) -> Option<Plan> {
        serde_json::from_slice(&read_bytes(&self.file("json")).ok()?).ok()
    }

    /// Where a detached supervisor's stderr goes.
    pub fn errors(&self) -> PathBuf {
        self.file("errors")
    }

    /// Lets other processes see the run's progress, which is also the supervisor's sign of life.
    pub fn set_progress(&self, progress: &RunProgress) {
        let _ = serde_json::to_vec(progress).map(|json| fs::write(self.file("progress"), json));
    }

    pub fn progress(&self) -> RunProgress {
        let stored = fs::read(self.file("progress")).unwrap_or_default();
        serde_json::from_slice(&stored)
            .unwrap_or(RunProgress { id: self.id, ..RunProgress::default() })
    }

    pub fn release(&self) {
        for extension in ["json", "progress", "errors", "lock"] {
            let _ = fs::remove_file(self.file(extension));
        }
    }

    fn close_as_unfinished(&self, store: &Store) -> Result<()> {
        let errors = read_text(&self.errors()).unwrap_or_default();
        let cause = errors
            .lines()
            .find(|line| line.starts_with("error: "))
            .map(|line| format!(" ({})", one_line(line, 300)));
        store.update(|memory| {
            let Ok(record) = memory.get(self.id).cloned() else {
                return Ok(());
            };
            let reader = memory.log_reader();
            let reading =
                record.training.log.and_then(|log| reader.read_file(&memory.folder.join(log)).ok());
            let outcome = Outcome {
                state: Some(State::Unfinished),
                reason: Some(format!("{ABANDONED}{}", cause.clone().unwrap_or_default())),
                curve: reading.map(|reading| reading.curve),
                ..Outcome::default()
            };
            memory.close(self.id, outcome, Refunds::Always)
        })
    }
}

/// What to do with the edit of an experiment that died, if it is still as it ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeadEdit {
    /// The caller is about to run the files as they are.
    Leave,
    Undo,
}

/// Closes the records of dead supervisors. With a workspace, whose lock the caller holds, it also
/// makes the commit or the undo that one of them left undone there.
pub fn clear_dead(store: &Store, workspace: Option<&Workspace>, dead_edit: DeadEdit) -> Result<()> {
    for lease in RunLease::all(store) {
        let (Some(_lock), plan) = (lease.claim(), lease.plan()) else {
            continue;
        };
        if store.read()?.get(lease.id).is_ok_and(|record| record.state() == State::Running) {
            lease.close_as_unfinished(store)?;
            let is_edit_left = dead_edit == DeadEdit::Leave;
            store.events.emit(Event::RunAbandoned { id: lease.id, is_edit_left });
        }
        let memory = store.read()?;
        match (plan, workspace, memory.get(lease.id)) {
            (Some(plan), Some(workspace), Ok(record)) if plan.worktree == workspace.root() => {
                let may_undo = dead_edit == DeadEdit::Undo
                    && workspace.is_in_place(&plan.edit).unwrap_or(false);
                if record.state() == State::Keep || may_undo {
                    workspace.settle(&plan, record)?;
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
