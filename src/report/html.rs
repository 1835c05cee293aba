//! The report as a page, whose templates escape every value. Only the served one has a script.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Value, context};

use super::night::NightSummary;
use super::records::{case_cells, framework_mark};
use super::status::Status;
use super::summary::{MemorySummary, UnenforcedStops};
use super::wording::{duration, part_in_gain, turn_cost};
use super::{diff, plots};
use crate::memory::describe::{dimension, suspect_gains, use_summary};
use crate::memory::{Memory, Pass, View};
use crate::record::{Record, RescueEntry, Spending, State};
use crate::search::task_info::TaskInfo;
use crate::support::numbers::{self, counted, number};
use crate::support::text::{excerpt, one_line};

const MACROS: &str = include_str!("parts.html");
const TEMPLATE: &str = concat!(include_str!("head.html"), include_str!("page.html"));
pub(super) const STYLE: &str = include_str!("style.css");
/// Where a served page gets its status. No text of a user's can spell it, since that is escaped.
pub(super) const STATUS_PLACE: &str = "<!-- status -->";
/// The most bytes of diffs on a page. Keeps come first, and the rest is left to `duse show`.
const ALL_DIFFS: usize = 12 << 20;
/// The most records whose diffs get colours, which cost an element a line.
const MOST_COLOURED: usize = 1000;

pub fn page(memory: &Memory, title: &str, summary: &MemorySummary<'_>) -> Result<String> {
    fill_page(memory, title, summary, false)
}

/// The page for the server, with `STATUS_PLACE` at its top.
pub(super) fn live_page(memory: &Memory, summary: &MemorySummary<'_>) -> Result<String> {
    fill_page(memory, &summary.title(memory), summary, true)
}

/// The top of the served page. `version` tells the page when the rest has changed.
pub(super) fn status(status: &Status, version: u64) -> Result<String> {
    let charts = status.runs.iter().filter_map(|run| {
        Some((run.id.to_string(), Value::from(Serde(plots::live_curve(run.losses.as_ref()?)?))))
    });
    let context = context! {
        version => version.to_string(),
        is_running => status.is_running,
        panels => Serde(status.panels()),
        charts => BTreeMap::from_iter(charts),
    };
    render(include_str!("status.html"), context)
}

fn fill_page(
    memory: &Memory,
    title: &str,
    summary: &MemorySummary<'_>,
    is_live: bool,
) -> Result<String> {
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
    let shown = HashSet::<u64>::from_iter(summary.records.iter().map(|record| record.id));
    let is_shown = |entry: &&RescueEntry| {
        shown.len() == memory.records.len() || shown.contains(&entry.from_experiment)
    };
    let rescue = memory
        .rescue
        .iter()
        .filter(is_shown)
        .map(|entry| context! { entry => Serde(entry), uses => use_summary(&uses, entry) });
    let (task, best) = (summary.task.as_ref(), summary.best.as_ref().map(|View(_, best)| *best));
    let first = summary.night.as_ref().and_then(|night| Some(night.first?.value));
    let context = context! {
        title,
        is_live,
        status_place => STATUS_PLACE,
        night => summary.night.as_ref().map(|night| night_parts(memory, night)),
        nights => nights(memory, summary.night.as_ref()),
        has_overtaken => summary.records.iter().any(|record| record.is_overtaken()),
        device => task.and_then(TaskInfo::device),
        measured => measured(task, best),
        metric => metric.describe(),
        is_kernel => metric.is_kernel_time(),
        suspect => suspect_gains(&summary.suspect),
        tiles => tiles(memory, summary),
        progress => Serde(plots::progress(memory, &summary.records, first)),
        curves => Serde(plots::curves(memory, &summary.records)),
        most_curves => plots::MOST_CURVES,
        lineage => Serde(best.and_then(|best| plots::lineage(memory, best))),
        dimensions => dimensions.collect::<Vec<_>>(),
        rescue => rescue.collect::<Vec<_>>(),
        records => records(memory, &summary.records),
    };
    render(TEMPLATE, context)
}

pub(super) fn render(template: &str, context: Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.add_global("style", STYLE);
    // The name's ending turns escaping on.
    Ok(environment.render_named_str("page.html", &format!("{MACROS}{template}"), context)?)
}

/// What only the page of one night has.
fn night_parts(memory: &Memory, night: &NightSummary) -> Value {
    let (metric, verification) = (&memory.metric, night.verification.as_ref());
    let keep = |keep: &Record| {
        let each = verification.and_then(|own| part_in_gain(metric, own, keep.id));
        let words = agents_words(keep).chain(each.map(|each| ("Fresh runs", each)));
        context! {
            id => keep.id,
            dimension => dimension(keep),
            delta => one_line(&keep.delta, 300),
            gain => metric.format_gain(keep.improvement),
            words => Vec::from_iter(words),
        }
    };
    let pass = |pass: &Pass| {
        context! {
            after => pass.after,
            dimension => one_line(&pass.dimension, 30),
            why => one_line(pass.why.as_deref().unwrap_or("none given"), 600),
        }
    };
    let diff = diff::of_night(memory, night);
    context! {
        name => night.name(),
        branch => night.branch.as_deref(),
        date => night.date(),
        answer => night.answer(memory),
        is_confirmed => verification.is_some_and(|own| own.total.confirmed),
        remarks => Serde(verification.map(|own| own.remarks.clone()).unwrap_or_default()),
        keeps => Vec::from_iter(night.keeps.iter().filter_map(|id| memory.get(*id).ok()).map(keep)),
        is_from_patches => diff.as_ref().is_some_and(|diff| diff.is_from_patches),
        diff => diff.map(|diff| coloured(&diff.text)),
        passes => Vec::from_iter(night.passes.iter().map(pass)),
    }
}

fn agents_words(record: &Record) -> impl Iterator<Item = (&'static str, String)> {
    let words = [("Hypothesis", &record.training.hypothesis), ("Lesson", &record.lesson)];
    words.into_iter().filter_map(|(label, text)| Some((label, one_line(text.as_ref()?, 600))))
}

/// The rows of the list of nights. A gain is that of fresh runs where there are any.
fn nights(memory: &Memory, shown: Option<&NightSummary>) -> Vec<Value> {
    let row = |night: NightSummary| {
        let (gain, standing) = match night.verification.as_ref().map(|own| &own.total) {
            Some(total) if total.confirmed => (Some(total.gain), "confirmed"),
            Some(total) if total.low.is_some() => (Some(total.gain), "not confirmed"),
            _ => (night.gain, night.gain.map_or("", |_| "unconfirmed")),
        };
        context! {
            id => night.id,
            is_shown => shown.is_some_and(|shown| shown.id == night.id),
            name => night.name(),
            branch => night.branch.as_deref().unwrap_or_default(),
            date => night.date().unwrap_or_default(),
            kept => night.counts.kept,
            experiments => night.counts.experiments,
            gain => memory.metric.format_gain(gain),
            standing,
        }
    };
    NightSummary::all(memory).into_iter().map(row).collect()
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
    let night = summary.night.as_ref();
    let (total, verdicts) = match night {
        Some(night) => (night.counts.experiments, night.counts.verdicts()),
        None => (total, format!("{kept} kept, {discarded} discarded, {crashed} crashed")),
    };
    let mut tiles = vec![(total.to_string(), format!("{noun}{trials}: {verdicts}{unfinished}"))];
    let (first, caveat) = match night {
        Some(NightSummary { gain: None, .. }) => (None, ""),
        Some(night) => (night.first.map(|first| first.value), ", by the night's own runs"),
        None => (summary.first, summary.caveat()),
    };
    let first = first.map(|first| format!("; the first was {}", value(Some(first))));
    if let Some(View(_, best)) = &summary.best {
        tiles.insert(
            0,
            (
                value(night.map_or(best.value, |night| night.best.map(|best| best.value))),
                format!("best, in #{}{caveat}{}", best.id, first.unwrap_or_default()),
            ),
        );
        tiles.splice(1..1, speedup_tile(memory, best));
    }
    if !memory.metric.is_kernel_time() {
        let spent = if summary.hours_spent > 0.0 {
            format!("; {} spent", duration(3600.0 * summary.hours_spent))
        } else {
            String::new()
        };
        tiles.push((
            duration(3600.0 * summary.hours_saved),
            format!("saved by the gate, which stopped {aborted}{spent}"),
        ));
    }
    let UnenforcedStops { runs, kept, .. } = summary.spared;
    tiles.extend(summary.spared.sentence().map(|sentence| (format!("{kept} of {runs}"), sentence)));
    tiles.extend(summary.noise.map(|noise| {
        (number(noise.size), format!("noise, from {}", counted(noise.repeats, "repeat")))
    }));
    tiles.extend(night.into_iter().flat_map(spending_tiles));
    tiles
}

fn spending_tiles(night: &NightSummary) -> impl Iterator<Item = (String, String)> {
    let Spending { turns, agent, device_seconds, idle_seconds } = night.spent;
    let agent = (turns > 0)
        .then(|| (counted(turns, "turn"), format!("of the agent: {}", turn_cost(&agent))));
    let devices = night.idle_share().map(|share| {
        let (idle, all) = (duration(idle_seconds), duration(device_seconds));
        (format!("{:.0}% idle", 100.0 * share), format!("{idle} of the devices' {all}"))
    });
    agent.into_iter().chain(devices)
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

/// The rows of the table of records, newest first.
fn records(memory: &Memory, records: &[&Record]) -> Vec<Value> {
    let mut by_claim: Vec<usize> = (0..records.len()).rev().collect();
    by_claim.sort_by_key(|&index| records[index].state() != State::Keep);
    let mut diffs = vec![None; records.len()];
    let mut room = ALL_DIFFS;
    for index in by_claim {
        diffs[index] = (room > 0).then(|| diff::of_record(memory, records[index])).flatten();
        room = room.saturating_sub(diffs[index].as_ref().map_or(0, String::len));
    }
    let reruns = memory.records.iter().filter_map(|own| Some((own.training.rerun_of?, own)));
    let reruns = HashMap::<_, _>::from_iter(reruns);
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
        notes.extend(agents_words(record).map(|(label, text)| format!("{label}: {text}")));
        let training = &record.training;
        notes.extend(
            training.agent_turn.map(|own| format!("The agent's turn: {}", turn_cost(&own))),
        );
        notes.extend(
            training.device_name.iter().map(|own| format!("Device: {}", one_line(own, 60))),
        );
        let dropped = training.holds_dropped.iter().flatten().filter(|id| **id != record.id);
        notes.extend(
            dropped.map(|id| format!("Its value was measured with #{id}, which was dropped")),
        );
        let mark = match (reruns.get(&record.id), training.rerun_of) {
            (Some(rerun), _) => Some(format!("won, and was run again as #{}", rerun.id)),
            (None, Some(id)) => Some(format!("#{id} again")),
            (None, None) => framework_mark(record),
        };
        if diff.is_none() && record.training.patch.is_some() {
            notes.push(format!("`duse show {}` has the diff", record.id));
        }
        let lines = diff.map(|diff| match records.len() > MOST_COLOURED {
            true => vec![("", diff)],
            false => coloured(&diff),
        });
        context! {
            id => record.id,
            verdict => record.label(),
            value => memory.metric.format_value(record.value),
            gain => memory.metric.format_gain(record.improvement),
            within_noise => record.is_marginal(),
            suspect => record.is_suspect(),
            dimension => dimension(record),
            mark,
            delta => one_line(&record.delta, 160),
            notes => notes.join("\n"),
            lines,
        }
    };
    records.iter().copied().zip(diffs).rev().map(row).collect()
}

fn coloured(diff: &str) -> Vec<(&'static str, String)> {
    diff.split_inclusive('\n').map(|line| (line_class(line), line.to_owned())).collect()
}

fn line_class(line: &str) -> &'static str {
    match line.as_bytes() {
        [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] | [b'@', ..] | [b'd' | b'i', ..] => "meta",
        [b'+', ..] => "added",
        [b'-', ..] => "removed",
        _ => "",
    }
}
