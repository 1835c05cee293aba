//! The report: one page with no script, whose template escapes every value.

use std::fs::File;
use std::io::Read;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Value, context};

use super::plots;
use super::records::{case_cells, framework_mark};
use super::summary::{MemorySummary, UnenforcedStops};
use crate::memory::describe::{dimension, suspect_gains, use_summary};
use crate::memory::{Memory, View};
use crate::os::files::decode_lossy;
use crate::os::secrets::may_be_secret;
use crate::record::{Record, State};
use crate::search::task_info::TaskInfo;
use crate::support::numbers::{self, number};
use crate::support::text::{excerpt, line_diff, one_line};

const TEMPLATE: &str = concat!(include_str!("parts.html"), include_str!("page.html"));
const LONGEST_DIFF: usize = 32 << 10;
/// The most bytes of diffs on a page. Keeps come first, and the rest is left to `duse show`.
const ALL_DIFFS: usize = 12 << 20;
/// The most records whose diffs get colours, which cost an element a line.
const MOST_COLOURED: usize = 1000;

pub fn page(memory: &Memory, title: &str, summary: &MemorySummary<'_>) -> Result<String> {
    let metric = &memory.metric;
    let widest = |size: &dyn Fn(&super::breakdown::Totals) -> f64| {
        summary.dimensions.iter().map(size).fold(f64::MIN_POSITIVE, f64::max)
    };
    let (most_tries, most_gain) =
        (widest(&|totals| totals.tries as f64), widest(&|totals| totals.gain));
    let dimensions = summary.dimensions.iter().map(|totals| {
        context! {
            name => totals.dimension.as_deref().unwrap_or("(none)"),
            tries => totals.tries,
            kept => totals.kept,
            gain => metric.format_gain(Some(totals.gain).filter(|gain| *gain != 0.0)),
            tries_width => format!("{:.1}", 100.0 * totals.tries as f64 / most_tries),
            kept_width => format!("{:.1}", 100.0 * totals.kept as f64 / totals.tries as f64),
            gain_width => format!("{:.1}", 100.0 * totals.gain.max(0.0) / most_gain),
        }
    });
    let uses = memory.rescue_uses();
    let rescue = memory
        .rescue
        .iter()
        .map(|entry| context! { entry => Serde(entry), uses => use_summary(&uses, entry) });
    let (task, best) = (summary.task.as_ref(), summary.best.as_ref().map(|View(_, best)| *best));
    let context = context! {
        title,
        device => task.and_then(TaskInfo::device),
        measured => measured(task, best),
        metric => metric.describe(),
        is_kernel => metric.is_kernel_time(),
        suspect => suspect_gains(&summary.suspect),
        tiles => tiles(memory, summary),
        progress => Serde(plots::progress(memory)),
        curves => Serde(plots::curves(memory)),
        most_curves => plots::MOST_CURVES,
        lineage => Serde(best.and_then(|best| plots::lineage(memory, best))),
        dimensions => dimensions.collect::<Vec<_>>(),
        rescue => rescue.collect::<Vec<_>>(),
        records => records(memory),
    };
    render(TEMPLATE, context)
}

pub(super) fn render(template: &str, context: Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    // The name's ending turns escaping on.
    Ok(environment.render_named_str("page.html", template, context)?)
}

/// The conditions of a search, and its cases with the best kernel's times if it has any.
pub(super) fn measured(task: Option<&TaskInfo>, best: Option<&Record>) -> Value {
    let timed = best.and_then(|best| best.kernel.cases.as_ref());
    let untimed = task.map(|task| &task.cases).filter(|cases| cases.len() > 1);
    context! {
        best => best.map(|best| best.id),
        cases => Serde(Vec::from_iter(timed.into_iter().flatten().map(case_cells))),
        inputs => Serde(untimed),
        conditions => Serde(task.map(|task| Vec::from_iter(&task.conditions))),
    }
}

fn tiles(memory: &Memory, summary: &MemorySummary<'_>) -> Vec<(String, String)> {
    let value = |value| plots::with_unit(memory, value);
    let MemorySummary { total, kept, discarded, aborted, crashed, unfinished, repeats, .. } =
        summary;
    let (total, discarded) = (total - unfinished - repeats, discarded - repeats);
    let unfinished =
        if *unfinished > 0 { format!("; {unfinished} more unfinished") } else { String::new() };
    let noun = if memory.metric.is_kernel_time() { "candidates" } else { "experiments" };
    let trials =
        match memory.records.iter().filter(|own| own.is_trial() && own.state().is_try()).count() {
            0 => String::new(),
            count => format!(", {count} of them the tuner's trials"),
        };
    let mut tiles = vec![(
        total.to_string(),
        format!(
            "{noun}{trials}: {kept} kept, {discarded} discarded, {crashed} crashed{unfinished}"
        ),
    )];
    if let Some(View(_, best)) = &summary.best {
        tiles.insert(
            0,
            (
                value(best.value),
                format!(
                    "best, in #{}{}; the first was {}",
                    best.id,
                    summary.caveat(),
                    value(summary.first)
                ),
            ),
        );
        tiles.splice(1..1, speedup_tile(memory, best));
    }
    if !memory.metric.is_kernel_time() {
        let spent = if summary.hours_spent > 0.0 {
            format!("; {} spent", duration(summary.hours_spent))
        } else {
            String::new()
        };
        tiles.push((
            duration(summary.hours_saved),
            format!("saved by the gate, which stopped {aborted}{spent}"),
        ));
    }
    let UnenforcedStops { runs, kept, .. } = summary.spared;
    tiles.extend(summary.spared.sentence().map(|sentence| (format!("{kept} of {runs}"), sentence)));
    tiles.extend(summary.noise.map(|noise| {
        (number(noise.size), format!("noise, from {}", numbers::counted(noise.repeats, "repeat")))
    }));
    tiles
}

fn speedup_tile(memory: &Memory, best: &Record) -> Option<(String, String)> {
    let mut label = "as fast as the reference".to_owned();
    let reference = best.kernel.base_time.map(|time| plots::with_unit(memory, Some(time)));
    label.extend(reference.map(|time| format!(", which takes {time}")));
    let interval = best.speedup_interval().map(|own| numbers::interval(Some(own)));
    label.extend(interval.map(|interval| format!("; 95% interval {interval}")));
    if best.kernel.busy == Some(true) {
        label += "; timed on a busy machine";
    }
    Some((numbers::speedup(Some(best.kernel.speedup?)), label))
}

fn duration(hours: f64) -> String {
    match hours * 3600.0 {
        0.0 | 1800.0.. => format!("{hours:.1} hours"),
        seconds @ 90.0.. => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{seconds:.0} s"),
    }
}

/// The rows of the table of records, newest first.
fn records(memory: &Memory) -> Vec<Value> {
    let mut by_claim: Vec<usize> = (0..memory.records.len()).rev().collect();
    by_claim.sort_by_key(|&index| memory.records[index].state() != State::Keep);
    let mut diffs = vec![None; memory.records.len()];
    let mut room = ALL_DIFFS;
    for index in by_claim {
        diffs[index] = (room > 0).then(|| diff(memory, &memory.records[index])).flatten();
        room = room.saturating_sub(diffs[index].as_ref().map_or(0, String::len));
    }
    let row = |(record, diff): (&Record, Option<String>)| {
        let notes = record
            .reason
            .iter()
            .chain(record.training.remarks.iter().flatten())
            .chain(record.training.last_lines.iter().flatten());
        let mut notes: Vec<String> = notes.map(|note| excerpt(note, 2000)).collect();
        if record.delta.chars().count() > 70 || record.delta.contains('\n') {
            notes.insert(0, excerpt(&record.delta, 2000));
        }
        if diff.is_none() && record.training.patch.is_some() {
            notes.push(format!("`duse show {}` has the diff", record.id));
        }
        let lines = diff.map(|diff| match memory.records.len() > MOST_COLOURED {
            true => vec![("", diff)],
            false => {
                diff.split_inclusive('\n').map(|line| (line_class(line), line.to_owned())).collect()
            }
        });
        context! {
            id => record.id,
            verdict => record.label(),
            value => memory.metric.format_value(record.value),
            gain => memory.metric.format_gain(record.improvement),
            within_noise => record.is_marginal(),
            suspect => record.is_suspect(),
            dimension => dimension(record),
            mark => framework_mark(record),
            delta => one_line(&record.delta, 160),
            notes => notes.join("\n"),
            lines,
        }
    };
    memory.records.iter().zip(diffs).rev().map(row).collect()
}

fn line_class(line: &str) -> &'static str {
    match line.as_bytes() {
        [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] | [b'@', ..] | [b'd' | b'i', ..] => "meta",
        [b'+', ..] => "added",
        [b'-', ..] => "removed",
        _ => "",
    }
}

/// An experiment's stored patch, or how a kernel's source differs from its parent's.
fn diff(memory: &Memory, record: &Record) -> Option<String> {
    let read = |stored: &Option<String>, most: usize| {
        let mut bytes = Vec::new();
        File::open(memory.stored_file(stored.as_ref()?)?)
            .ok()?
            .take(most as u64)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(decode_lossy(&bytes).0.into_owned())
    };
    let patch = read(&record.training.patch, 4 * LONGEST_DIFF);
    let diff = patch.map(|patch| without_secret_files(&patch)).or_else(|| {
        let (before, after) = (
            read(&memory.get(record.parent?).ok()?.kernel.source, 1 << 18)?,
            read(&record.kernel.source, 1 << 18)?,
        );
        Some(line_diff(&before, &after))
    })?;
    Some(excerpt(&diff, LONGEST_DIFF))
}

/// A git patch without the lines of any file that is named like a secret.
fn without_secret_files(patch: &str) -> String {
    let (mut shown, mut is_secret) = (String::new(), false);
    for line in patch.split_inclusive('\n') {
        if let Some(paths) = line.strip_prefix("diff --git ") {
            is_secret = paths.replace('"', "").trim_end().split(" b/").any(may_be_secret);
            shown += line;
            shown += if is_secret { "(left out: the file is named like a secret)\n" } else { "" };
        } else if !is_secret {
            shown += line;
        }
    }
    shown
}
