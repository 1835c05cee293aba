//! A folder of tasks, searched one after another and scored as KernelBench does.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;

use super::context::SearchContext;
use super::outputs;
use super::session::Session;
use super::stop::StopReason;
use super::summary::Summary;
use crate::evaluate::Task;
use crate::memory::{Location, Store};
use crate::record::event::Event;
use crate::support::text::one_line;

const THRESHOLDS: [f64; 6] = [0.0, 0.5, 0.8, 1.0, 1.5, 2.0];

#[derive(Debug, Serialize)]
pub struct Entry {
    pub op_name: String,
    /// Whether a kernel that may win was correct.
    pub correct: bool,
    pub speedup: Option<f64>,
    /// Why the task was not searched.
    pub error: Option<String>,
    pub result: Option<Summary>,
}

#[derive(Debug, Serialize)]
pub struct Batch {
    pub tasks: Vec<Entry>,
    /// For each p, the share of all tasks whose kernel is correct and more than p times as fast.
    pub fast_p: IndexMap<String, f64>,
    pub storage_dir: PathBuf,
}

/// Searches each task, in a memory of its own inside the batch's folder. An error that ends the
/// batch comes with the result.
pub fn run(
    context: &SearchContext<'_>,
    tasks: &[PathBuf],
    batch_store: &Store,
) -> Result<(Batch, Option<anyhow::Error>)> {
    let folder = batch_store.folder();
    let (mut entries, mut fatal) = (Vec::new(), None);
    for path in tasks {
        let name = if path.is_dir() { path.file_name() } else { path.file_stem() }
            .unwrap_or_default()
            .to_string_lossy();
        let mut entry = Entry {
            op_name: name.to_string(),
            correct: false,
            speedup: None,
            error: None,
            result: None,
        };
        let store = Store::new(Location::at(&folder.join(&*name))?, context.events.clone());
        let is_over = fatal.is_some()
            || context.cancel.is_cancelled()
            || (context.meter.is_closed() && !store.exists());
        let search =
            || Task::load(path).and_then(|task| Session::prepare(context, &task)?.run(&store));
        match (!is_over).then(search) {
            None => {
                entry.error = Some(match context.meter.reached_cap() {
                    Some(cap) => format!("not reached within {cap}; --resume goes on"),
                    None => "not reached; --resume goes on".to_owned(),
                })
            }
            Some(Err(error)) => {
                context.events.emit(Event::TaskSkipped { name: &name, error: &error });
                entry.error = Some(one_line(&format!("{error:#}"), 300));
            }
            Some(Ok((summary, stop))) => {
                entry.result = Some(summary);
                fatal = if let StopReason::Error(error) = stop { Some(error) } else { None };
            }
        }
        let allow_framework = context.settings.allow_framework;
        // What an earlier start found still counts.
        let earlier = (is_over && store.exists()).then(|| store.read()).transpose()?;
        let earlier = earlier.map(|memory| Summary::of(&memory, &name, allow_framework, true));
        entry.result = entry.result.or(earlier);
        let best = entry.result.as_ref().and_then(|summary| summary.best_implementations.first());
        if let Some(best) = best.filter(|best| !best.framework_only || allow_framework) {
            (entry.correct, entry.speedup, entry.error) = (true, best.speedup, None);
        }
        entries.push(entry);
    }
    if let Some(cause) =
        entries[0].error.as_ref().filter(|_| entries.iter().all(|entry| entry.result.is_none()))
    {
        fatal = Some(anyhow::anyhow!("no task could be searched: {cause}"));
    }
    let share = |p: f64| {
        let is_fast = |entry: &&Entry| {
            entry.correct && (p == 0.0 || entry.speedup.is_some_and(|speedup| speedup > p))
        };
        (format!("{p:.1}"), entries.iter().filter(is_fast).count() as f64 / entries.len() as f64)
    };
    let batch = Batch {
        fast_p: THRESHOLDS.into_iter().map(share).collect(),
        tasks: entries,
        storage_dir: folder.to_owned(),
    };
    outputs::write(
        batch_store,
        &folder.join("result.json"),
        &(serde_json::to_string_pretty(&batch)? + "\n"),
    )?;
    Ok((batch, fatal))
}
