//! What runs now. It only reads, so it disturbs no run.

mod losses;
mod wording;

use chrono::{DateTime, Utc};
use serde::Serialize;

pub use self::losses::{Losses, RunWatcher};
pub use self::wording::Panel;
use super::night::NightSummary;
use super::summary::MemorySummary;
use crate::memory::{Memory, Private, Store};
use crate::night::activity::Activity;
use crate::night::checkout::{Checkout, StateFile};
use crate::night::experiment::RunLease;
use crate::os::lock::Lock;
use crate::record::{Metric, Record, State};

#[derive(Serialize)]
pub struct Status {
    /// Whether a loop, a search, a run, or any other duse that has this worktree is alive.
    pub is_running: bool,
    pub is_searching: bool,
    #[serde(flatten)]
    pub metric: Metric,
    pub loops: Vec<LoopStatus>,
    /// The records that have no verdict yet.
    pub runs: Vec<RunStatus>,
    /// The nights that are being worked on, or else the last one.
    pub nights: Vec<NightSummary>,
    /// A memory that has no night, in one sentence.
    pub summary: Option<String>,
}

#[derive(Serialize)]
pub struct LoopStatus {
    #[serde(flatten)]
    pub activity: Activity,
    pub seconds_left: Option<f64>,
}

#[derive(Serialize)]
pub struct RunStatus {
    pub id: u64,
    pub phase: Phase,
    pub night: Option<u64>,
    pub device: Option<String>,
    pub dimension: Option<String>,
    pub delta: String,
    pub rerun_of: Option<u64>,
    pub compared_with: Option<u64>,
    pub seconds: Option<f64>,
    /// The share of the budget that is spent.
    pub share: Option<f64>,
    pub loss: Option<f64>,
    /// The baseline's loss at the same point.
    pub baseline_loss: Option<f64>,
    #[serde(skip)]
    pub losses: Option<Losses>,
}

/// What is happening to a record that has no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Training,
    /// Its job waits in Slurm's queue.
    Queued,
    /// A search is having its kernel written or judged.
    InSearch,
    /// A driver or a search has opened it, and no duse is known to work on it.
    Open,
    /// The duse that supervised it has died.
    Abandoned,
}

impl Status {
    pub fn of(store: &Store, memory: &Memory, watcher: &mut RunWatcher) -> Self {
        let is_searching = Lock::is_held(&store.path(Private::SearchLock));
        let running =
            Vec::from_iter(memory.records.iter().filter(|own| own.state() == State::Running));
        watcher.forget_all_but(&running);
        let status_of = |record| RunStatus::of(store, memory, record, is_searching, watcher);
        let runs = Vec::from_iter(running.iter().copied().map(status_of));
        let loops = Vec::from_iter(Activity::all(store).into_iter().map(|activity| LoopStatus {
            seconds_left:
                activity.ends.as_deref().and_then(seconds_since).map(|own| (-own).max(0.0)),
            activity,
        }));
        let is_alive = |run: &&RunStatus| !matches!(run.phase, Phase::Open | Phase::Abandoned);

        let of_loops = loops.iter().map(|own| own.activity.night);
        let of_runs = runs.iter().filter(is_alive).filter_map(|run| run.night);
        let mut ids = indexmap::IndexSet::<_>::from_iter(of_loops.chain(of_runs));
        if ids.is_empty() {
            ids.extend(memory.named_night(None).ok().filter(|id| memory.is_night(*id)));
        }
        let mut nights = Vec::from_iter(ids.iter().map(|id| NightSummary::of(memory, *id)));
        for LoopStatus { activity, .. } in &loops {
            // A loop knows of more than it has stored.
            nights[ids.get_index_of(&activity.night).unwrap_or_default()].spent = activity.spent;
        }
        let is_running = is_searching || !loops.is_empty() || runs.iter().any(|run| is_alive(&run));
        Self {
            is_running: is_running || is_worktree_taken(store),
            is_searching,
            metric: memory.metric.clone(),
            summary: nights.is_empty().then(|| MemorySummary::of(memory).sentence(memory)),
            loops,
            runs,
            nights,
        }
    }
}

impl RunStatus {
    fn of(
        store: &Store,
        memory: &Memory,
        record: &Record,
        is_searching: bool,
        watcher: &mut RunWatcher,
    ) -> Self {
        let lease = RunLease::of(store, record.id);
        let progress = lease.progress();
        let phase = match lease.exists() {
            // Its supervisor has finished since the memory was read.
            false if record.training.setup.is_some() => Phase::Training,
            false if is_searching => Phase::InSearch,
            false => Phase::Open,
            true if !lease.is_alive() => Phase::Abandoned,
            true if progress.is_queued => Phase::Queued,
            true => Phase::Training,
        };
        let losses = watcher.losses(memory, record, &progress);
        let newest = losses.as_ref().and_then(|losses| losses.own.last().copied());
        let is_by_time = losses.as_ref().is_some_and(|losses| losses.is_by_time);
        Self {
            id: record.id,
            phase,
            night: record.training.night,
            device: record.training.device_name.clone(),
            dimension: record.dimension.clone(),
            delta: record.delta.clone(),
            rerun_of: record.training.rerun_of,
            compared_with: record.compared_with,
            seconds: progress.seconds.or_else(|| seconds_since(record.timestamp.as_ref()?)),
            share: newest.filter(|_| is_by_time).map(|(share, _)| share).or(progress.share),
            loss: newest.map(|(_, loss)| loss).or(progress.loss),
            baseline_loss: losses.as_ref().and_then(Losses::baseline_now),
            losses,
        }
    }
}

/// Whether a command that keeps no running record, such as `verify`, has the worktree. One that asks
/// for the lock outwaits this look at it.
fn is_worktree_taken(store: &Store) -> bool {
    let checkout = Checkout::open(&store.location);
    checkout.is_ok_and(|checkout| Lock::is_held(&checkout.state.path(StateFile::Lock)))
}

/// How long ago a time in RFC 3339 was. It is negative for one that is to come.
fn seconds_since(time: &str) -> Option<f64> {
    Some((Utc::now() - DateTime::parse_from_rfc3339(time).ok()?.to_utc()).as_seconds_f64())
}
