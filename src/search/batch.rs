//! A folder of tasks, searched one after another and scored as KernelBench does.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;

use super::batch_plan::{Member, Plan, Progress};
use super::context::SearchContext;
use super::folder::{self, RESULT};
use super::outputs;
use super::session::Session;
use super::stop::StopReason;
use super::summary::{Implementation, Summary};
use super::task_info::TaskInfo;
use crate::evaluate::Task;
use crate::memory::{Location, Memory, Private, Store};
use crate::os::lock::Lock;
use crate::policy::timing::geometric_mean;
use crate::record::event::Event;
use crate::support::text::one_line;

const THRESHOLDS: [f64; 6] = [0.0, 0.5, 0.8, 1.0, 1.5, 2.0];

#[derive(Debug, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub member: Member,
    /// Whether a kernel that may win was correct.
    pub correct: bool,
    pub speedup: Option<f64>,
    pub result: Option<Summary>,
}

impl Entry {
    fn new(member: Member, result: Option<Summary>, allow_framework: bool) -> Self {
        let best = result.as_ref().and_then(|summary| summary.best_implementations.first());
        let winner = best.filter(|best| !best.framework_only || allow_framework);
        let (correct, speedup) = (winner.is_some(), winner.and_then(|best| best.speedup));
        Self { member, correct, speedup, result }
    }

    /// The best kernel, even if it may not win.
    pub fn best(&self) -> Option<&Implementation> {
        self.result.as_ref()?.best_implementations.first()
    }
}

#[derive(Debug, Serialize)]
pub struct Batch {
    pub tasks: Vec<Entry>,
    /// For each p, the share of all tasks whose kernel is correct and more than p times as fast.
    pub fast_p: IndexMap<String, f64>,
    /// Over the tasks that have a speedup.
    pub geometric_mean_speedup: Option<f64>,
    pub storage_dir: PathBuf,
}

impl Batch {
    fn score(tasks: Vec<Entry>, folder: &Path) -> Self {
        let share = |p: f64| {
            let is_fast = |entry: &&Entry| {
                entry.correct && (p == 0.0 || entry.speedup.is_some_and(|speedup| speedup > p))
            };
            let fast = tasks.iter().filter(is_fast).count();
            (format!("{p:.1}"), fast as f64 / tasks.len().max(1) as f64)
        };
        let speedups = tasks.iter().map(|own| own.speedup).filter(Option::is_some);
        Self {
            fast_p: THRESHOLDS.into_iter().map(share).collect(),
            geometric_mean_speedup: geometric_mean(speedups),
            tasks,
            storage_dir: folder.to_owned(),
        }
    }
}

/// A batch as its folder has it now, whether it has ended, is running or was killed.
pub struct StoredBatch {
    pub batch: Batch,
    /// The memory of each task that has begun, in the tasks' order.
    pub memories: Vec<Option<Memory>>,
    pub is_running: bool,
}

impl StoredBatch {
    /// Reads the batch in a folder, if it holds one. A damaged memory is its own task's error.
    pub fn read(batch_store: &Store) -> Result<Option<Self>> {
        let Some(plan) = Plan::of(batch_store) else { return Ok(None) };
        let is_running = Lock::is_held(&batch_store.path(Private::SearchLock));
        let (mut entries, mut memories) = (Vec::new(), Vec::new());
        for mut member in plan.tasks {
            let store = store_of(batch_store, &member)?;
            let memory = store.exists().then(|| store.read()).transpose().unwrap_or_else(|error| {
                (member.state, member.error) = (Progress::Failed, Some(describe(&error)));
                None
            });
            member.state = match member.state {
                Progress::Running if !is_running => Progress::Stopped,
                Progress::Done if member.error.is_some() && memory.is_none() => Progress::Failed,
                state => state,
            };
            let info = memory.as_ref().and_then(TaskInfo::of);
            let may_win = info.is_some_and(|info| info.rules.allow_framework);
            let is_final = member.state == Progress::Done;
            let summary = |memory| Summary::of(memory, &member.op_name, may_win, is_final);
            let result = memory.as_ref().map(summary);
            entries.push(Entry::new(member, result, may_win));
            memories.push(memory);
        }
        Ok(Some(Self { batch: Batch::score(entries, batch_store.folder()), memories, is_running }))
    }
}

fn store_of(batch_store: &Store, member: &Member) -> Result<Store> {
    let location = Location::at(&batch_store.folder().join(&member.op_name))?;
    Ok(Store::new(location, batch_store.events.clone()))
}

fn describe(error: &anyhow::Error) -> String {
    one_line(&format!("{error:#}"), 300)
}

/// Searches each of the tasks under `root`, in a memory of its own inside the batch's folder. An error
/// that ends the batch comes with the result.
pub fn run(
    context: &SearchContext<'_>,
    root: &Path,
    tasks: &[PathBuf],
    batch_store: &Store,
) -> Result<(Batch, Option<anyhow::Error>)> {
    let mut plan = Plan::new(root, tasks, Plan::of(batch_store));
    let allow_framework = context.settings.allow_framework;
    let (mut entries, mut fatal) = (Vec::new(), None);
    for (index, path) in tasks.iter().enumerate() {
        let mut member = Member { error: None, ..plan.tasks[index].clone() };
        let store = store_of(batch_store, &member)?;
        let is_over = fatal.is_some()
            || context.cancel.is_cancelled()
            || (context.meter.is_closed() && !store.exists());
        let mut result = None;
        if is_over {
            // What an earlier start found still counts.
            let earlier = store.exists().then(|| store.read()).transpose()?;
            result = earlier.map(|own| Summary::of(&own, &member.op_name, allow_framework, true));
        } else {
            plan.tasks[index] = Member { state: Progress::Running, ..member.clone() };
            plan.save(batch_store)?;
            match search(context, path, &store) {
                Ok((summary, stop)) => {
                    (member.state, result) = (progress_after(&stop), Some(summary));
                    fatal = if let StopReason::Error(error) = stop { Some(error) } else { None };
                    member.error = fatal.as_ref().map(describe);
                }
                Err(error) if context.cancel.is_cancelled() => {
                    (member.state, member.error) = (Progress::Stopped, Some(describe(&error)));
                }
                Err(error) => {
                    let name = &member.op_name;
                    context.events.emit(Event::TaskSkipped { name, error: &error });
                    (member.state, member.error) = (Progress::Failed, Some(describe(&error)));
                }
            }
            plan.tasks[index] = member.clone();
        }
        let mut entry = Entry::new(member, result, allow_framework);
        if is_over && !entry.correct {
            let cap = context.meter.reached_cap().map(|cap| format!(" within {cap}"));
            let error = format!("not reached{}; --resume goes on", cap.unwrap_or_default());
            entry.member.error = Some(error);
        }
        entries.push(entry);
    }
    plan.save(batch_store)?;
    let has_no_result = entries.iter().all(|entry| entry.result.is_none());
    if let Some(cause) = entries[0].member.error.as_ref().filter(|_| has_no_result) {
        fatal = Some(anyhow::anyhow!("no task could be searched: {cause}"));
    }
    let batch = Batch::score(entries, batch_store.folder());
    let text = serde_json::to_string_pretty(&batch)? + "\n";
    outputs::write(batch_store, &batch.storage_dir.join(RESULT), &text)?;
    Ok((batch, fatal))
}

fn search(
    context: &SearchContext<'_>,
    path: &Path,
    store: &Store,
) -> Result<(Summary, StopReason)> {
    let task = Task::load(path)?;
    let session = Session::prepare(context, &task)?;
    let _lock = folder::claim(store, false)?;
    session.run(store)
}

fn progress_after(stop: &StopReason) -> Progress {
    match stop {
        StopReason::Cap(_) | StopReason::Interrupted | StopReason::Error(_) => Progress::Stopped,
        _ => Progress::Done,
    }
}
