//! A batch as a table, and as one page over all its tasks.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::records::framework_mark;
use super::{html, plots};
use crate::memory::Memory;
use crate::os::files::shown;
use crate::search::batch::{Batch, Entry, StoredBatch};
use crate::search::batch_plan::Progress;
use crate::search::summary::Implementation;
use crate::search::task_info::TaskInfo;
use crate::support::numbers::{self, ABSENT, counted};
use crate::support::table::table;
use crate::support::text::{excerpt, one_line, shell_word};

const TEMPLATE: &str = concat!(include_str!("head.html"), include_str!("batch.html"));

/// One task in a table.
#[derive(serde::Serialize)]
struct Row {
    name: String,
    state: String,
    correct: String,
    time: String,
    reference: String,
    speedup: String,
    interval: String,
    note: String,
}

impl Row {
    fn of(entry: &Entry) -> Self {
        let time = |time: Option<f64>| time.map_or(ABSENT.to_owned(), numbers::microseconds);
        let (result, best) = (entry.result.as_ref(), entry.best());
        let winner = best.filter(|_| entry.correct);
        let tally = result.map(|own| format!("{} of {}", own.total_success, own.total_submitted));
        let remark = match best {
            Some(best) if best.framework_only => "only calls PyTorch",
            Some(best) if best.busy => "timed on a busy machine",
            Some(best) if !best.measured_again => "not measured again",
            _ => "",
        };
        Self {
            name: one_line(&entry.member.op_name, 200),
            state: entry.member.state.to_string(),
            correct: tally.unwrap_or(ABSENT.to_owned()),
            time: time(winner.and_then(|best| best.gen_time)),
            reference: time(best.and_then(|best| Some(best.gen_time? * best.speedup?))),
            speedup: numbers::speedup(entry.speedup),
            interval: numbers::interval(winner.and_then(|best| best.speedup_interval)),
            note: entry.member.error.as_deref().unwrap_or(remark).to_owned(),
        }
    }
}

/// Each task's result, `fast_p` and the mean speedup.
pub fn text(batch: &Batch) -> String {
    let cells = |entry| {
        let Row { name, state, correct, time, speedup, note, .. } = Row::of(entry);
        [name, state, correct, time, speedup, one_line(&note, 80)]
    };
    let headings = ["task", "state", ">correct", ">time (us)", ">speedup", ""];
    let shares = batch.fast_p.iter().map(|(p, share)| [p.clone(), format!("{share:.3}")]);
    format!(
        "{}\n{}{}\n",
        table(headings, batch.tasks.iter().map(cells)),
        table([">p", ">fast_p"], shares),
        sentence(batch)
    )
}

pub fn sentence(batch: &Batch) -> String {
    let mut text = format!(
        "{}, {} with a correct kernel",
        counted(batch.tasks.len(), "task"),
        count(batch, |entry| entry.correct)
    );
    if batch.geometric_mean_speedup.is_some() {
        let mean = numbers::speedup(batch.geometric_mean_speedup);
        text += &format!("; the geometric mean of their speedups is {mean}");
    }
    text
}

fn count(batch: &Batch, is_wanted: impl Fn(&Entry) -> bool) -> usize {
    batch.tasks.iter().filter(|entry| is_wanted(entry)).count()
}

pub fn page(stored: &StoredBatch, title: &str) -> Result<String> {
    let StoredBatch { batch, memories, is_running } = stored;
    let infos = Vec::from_iter(memories.iter().map(|own| TaskInfo::of(own.as_ref()?)));
    let devices = infos.iter().filter_map(|info| info.as_ref()?.device());
    let devices = indexmap::IndexSet::<_>::from_iter(devices);
    let task = |((entry, memory), info): ((&Entry, &Option<Memory>), &Option<TaskInfo>)| {
        context! {
            row => Serde(Row::of(entry)),
            path => entry.member.task.as_deref(),
            device => info.as_ref().and_then(TaskInfo::device),
            details => memory.as_ref().map(|memory| details(entry, memory, info.as_ref())),
        }
    };
    let tasks = Vec::from_iter(batch.tasks.iter().zip(memories).zip(&infos).map(task));
    let has_ended = |entry: &Entry| matches!(entry.member.state, Progress::Done | Progress::Failed);
    let shares = batch.fast_p.iter().map(|(p, share)| (p.clone(), format!("{share:.3}")));
    let context = context! {
        title,
        is_running,
        devices => Serde(devices),
        left => count(batch, |entry| !has_ended(entry)),
        folder => shell_word(&shown(&batch.storage_dir)).into_owned(),
        tiles => tiles(batch),
        fast_p => Vec::from_iter(shares),
        speedups => Serde(plots::speedups(batch)),
        tasks,
    };
    html::render(TEMPLATE, context)
}

fn tiles(batch: &Batch) -> Vec<(String, String)> {
    let of_all = |part: usize| format!("{part} of {}", batch.tasks.len());
    let faster = count(batch, |entry| entry.speedup.is_some_and(|speedup| speedup > 1.0));
    let mean = format!(
        "geometric mean speedup, over {}",
        counted(count(batch, |entry| entry.speedup.is_some()), "task")
    );
    vec![
        (numbers::speedup(batch.geometric_mean_speedup), mean),
        (of_all(count(batch, |entry| entry.correct)), "tasks have a correct kernel".to_owned()),
        (of_all(faster), "tasks are faster than their reference".to_owned()),
    ]
}

/// What a task's row opens to.
fn details(entry: &Entry, memory: &Memory, info: Option<&TaskInfo>) -> Value {
    let leader = |best: &Implementation| {
        let record = memory.get(best.id).ok()?;
        Some(context! {
            id => best.id,
            time => memory.metric.format_value(best.gen_time),
            speedup => numbers::speedup(best.speedup),
            interval => numbers::interval(best.speedup_interval),
            mark => framework_mark(record),
            delta => one_line(&record.delta, 160),
        })
    };
    let leaders = entry.result.iter().flat_map(|result| &result.best_implementations);
    let best = entry.best().and_then(|best| memory.get(best.id).ok());
    let failure = memory.last_failure().filter(|_| best.is_none());
    context! {
        leaders => Vec::from_iter(leaders.filter_map(leader)),
        failure => failure.map(|(id, reason)| format!("#{id}: {}", excerpt(reason, 2000))),
        measured => html::measured(info, best),
        progress => Serde(plots::progress_without_links(memory)),
        folder => shell_word(&shown(&memory.folder)).into_owned(),
    }
}
