//! The files by which other processes know of a supervised run. Its supervisor is alive while it
//! holds the lease's lock, whatever its process id.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::plan::RunPlan;
use crate::memory::{Memory, Private, Store};
use crate::night::checkout::{Checkout, StateFile, device};
use crate::os::files::{read_bytes, read_text, replace_file, shown};
use crate::os::lock::Lock;
use crate::os::machine;
use crate::os::process::keeper::Trace;
use crate::record::event::RunProgress;
use crate::support::error::problem;
use crate::support::text::one_line;

/// How long another host's supervisor may write no progress and still count as alive. It writes
/// every second, and the rest allows for caches and for clocks.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// How long to wait for a lock that another command may hold for a moment, to look or to recover.
const BRIEF_HOLD: Duration = Duration::from_secs(2);

/// A run's plan, lock and progress. They stay on disk until git matches its record.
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
    pub fn take(&self, memory: &mut Memory, plan: &RunPlan) -> Result<Lock> {
        fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot create {}", shown(&self.folder)))?;
        memory.attach(Private::Leases, &format!("{}.json", self.id), serde_json::to_vec(plan)?);
        Lock::try_acquire(&self.file("lock"))?
            .with_context(|| format!("another experiment still runs as #{}", self.id))
    }

    pub fn exists(&self) -> bool {
        self.file("json").exists()
    }

    /// Takes the lock of a lease whose supervisor is dead.
    pub fn claim(&self) -> Option<Lock> {
        let may_be_dead = self.exists() && self.plan_on_another_host().is_none();
        may_be_dead.then(|| Lock::try_acquire(&self.file("lock")).ok()?)?
    }

    /// The same for the holder of the lease's worktree, which no live supervisor can be in.
    pub fn claim_patiently(&self) -> Option<Lock> {
        Lock::acquire(&self.file("lock"), LONGEST_SILENCE).ok().filter(|_| self.exists())
    }

    /// Notes how to find the trainer's processes, should both duse and the keeper die.
    pub fn set_trainer(&self, trace: &Trace) {
        let _ = serde_json::to_vec(trace).map(|json| replace_file(&self.file("trainer"), &json));
    }

    /// Ends what is left of the trainer of a dead supervisor.
    pub fn end_trainer(&self) {
        let stored = fs::read(self.file("trainer")).unwrap_or_default();
        if let Ok(trace) = serde_json::from_slice::<Trace>(&stored) {
            trace.end_orphans();
        }
    }

    /// The plan, if its supervisor shows signs of life on another host, whose lock may not reach here.
    fn plan_on_another_host(&self) -> Option<RunPlan> {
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

    pub fn plan(&self) -> Option<RunPlan> {
        serde_json::from_slice(&read_bytes(&self.file("json")).ok()?).ok()
    }

    /// Lets other processes see the run's progress, which is also the supervisor's sign of life.
    pub fn set_progress(&self, progress: &RunProgress) {
        if let Ok(json) = serde_json::to_vec(progress) {
            let _ = fs::write(self.file("progress"), json);
        }
    }

    pub fn progress(&self) -> RunProgress {
        let stored = fs::read(self.file("progress")).unwrap_or_default();
        serde_json::from_slice(&stored)
            .unwrap_or(RunProgress { id: self.id, ..RunProgress::default() })
    }

    /// Leaves the supervisor's error for whichever command closes its record.
    pub fn note_failure(&self, error: &anyhow::Error) {
        let _ = fs::write(self.file("failure"), one_line(&format!("{error:#}"), 300));
    }

    pub fn failure(&self) -> Option<String> {
        read_text(&self.file("failure")).ok().filter(|text| !text.is_empty())
    }

    pub fn release(&self) {
        for extension in ["json", "progress", "failure", "trainer", "lock"] {
            let _ = fs::remove_file(self.file(extension));
        }
    }
}

/// Takes a worktree's files, which one experiment or loop at a time can own.
pub fn lock_worktree(store: &Store, checkout: &Checkout) -> Result<Lock> {
    let mut elsewhere =
        RunLease::all(store).into_iter().filter_map(|lease| lease.plan_on_another_host());
    let is_free = elsewhere.all(|plan| plan.worktree != checkout.root());
    let began = Instant::now();
    Lock::acquire_unless(&checkout.state.path(StateFile::Lock), || began.elapsed() > BRIEF_HOLD)?
        .filter(|_| is_free)
        .inspect(|_| {
            // No other duse can be using what a killed one has left.
            checkout.repository.clear_own_indexes();
            device::remove_leftovers(checkout);
        })
        .ok_or_else(|| {
            problem(
                "an experiment or a loop is already running in this worktree",
                "`duse status` shows it, and `duse wait` waits for a run; for another GPU, use `git worktree add`",
            )
        })
}
