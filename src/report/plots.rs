//! The reports' charts.

use super::chart::{Chart, FULL, HALF, Link, Scale};
use super::status::Losses;
use crate::memory::Memory;
use crate::record::curve::Kind;
use crate::record::{Record, State};
use crate::search::batch::Batch;
use crate::support::numbers;
use crate::support::text::one_line;

/// The most dots that get links. More are drawn as one path.
const MOST_LINKED: usize = 1000;
pub const MOST_CURVES: usize = 150;
const POINTS_PER_CURVE: usize = 80;

/// A value, with its unit if it is a kernel's time.
pub fn with_unit(memory: &Memory, value: Option<f64>) -> String {
    let unit = if memory.metric.is_kernel_time() && value.is_some() { " µs" } else { "" };
    memory.metric.format_value(value) + unit
}

fn link(memory: &Memory, record: &Record) -> Option<Link> {
    let value = record.measured().map(|value| format!(" {}", with_unit(memory, Some(value))));
    let title = format!(
        "#{} {}{}: {}",
        record.id,
        record.label(),
        value.unwrap_or_default(),
        one_line(&record.delta, 120)
    );
    Some(Link { id: record.id, title })
}

fn dots(
    chart: &mut Chart,
    memory: &Memory,
    class: &'static str,
    points: Vec<(&Record, (f64, f64))>,
    most_linked: usize,
) {
    if points.len() > most_linked {
        return chart.draw(class, points.into_iter().map(|(_, point)| vec![point]), None);
    }
    for (record, point) in points {
        chart.draw(class, [vec![point]], link(memory, record));
    }
}

fn value_label(memory: &Memory) -> String {
    if memory.metric.is_kernel_time() { "time (µs)".to_owned() } else { memory.metric.describe() }
}

/// Every result in order, under the line of the best so far. `first` is what a night began with.
pub fn progress(memory: &Memory, records: &[&Record], first: Option<f64>) -> Option<Chart> {
    draw_progress(memory, records, first, MOST_LINKED)
}

/// The same for a page that does not list the records.
pub fn progress_without_links(memory: &Memory) -> Option<Chart> {
    draw_progress(memory, &Vec::from_iter(&memory.records), None, 0)
}

fn draw_progress(
    memory: &Memory,
    records: &[&Record],
    first: Option<f64>,
    most_linked: usize,
) -> Option<Chart> {
    let metric = &memory.metric;
    let ranked = memory.ranked_among(records);
    let worst = ranked.last()?.value?;
    let y = if metric.is_kernel_time() {
        Scale::logarithmic(ranked.iter().filter_map(|record| record.value))
    } else {
        // One disaster would flatten the rest, so the worst fifth of the discards may fall outside.
        let shown = ranked.iter().enumerate().filter(|(rank, record)| {
            record.state() == State::Keep || *rank <= ranked.len() * 4 / 5
        });
        Scale::linear(shown.filter_map(|(_, record)| record.value).chain(first))
    };
    let ids = records.iter().map(|record| record.id as f64);
    let x_label = if metric.is_kernel_time() { "candidate" } else { "experiment" };
    let mut chart = Chart::new(Scale::counting(ids), x_label, y, &value_label(memory));

    let ends = [records.first()?.id as f64, records.last()?.id as f64];
    chart.draw("level", first.map(|value| ends.map(|x| (x, value)).into()), None);

    let mut lines: Vec<Vec<(f64, f64)>> = Vec::new();
    for record in records {
        let (x, kept) =
            (record.id as f64, record.valid_value().filter(|_| record.state() == State::Keep));
        let starts_anew = record.baseline.is_none() && !metric.is_kernel_time();
        match (lines.last_mut(), kept) {
            (None, Some(value)) => lines.push(vec![(x, value); 2]),
            (Some(_), Some(value)) if starts_anew => lines.push(vec![(x, value); 2]),
            (Some(line), _) => {
                let best = line.pop().map_or(worst, |(_, best)| best);
                line.push((x, best));
                line.extend(
                    kept.filter(|value| metric.cost(*value) < metric.cost(best))
                        .map(|value| [(x, value); 2])
                        .into_iter()
                        .flatten(),
                );
            }
            (None, None) => {}
        }
    }
    chart.draw("best", lines, None);

    let edge = if metric.higher_is_better { f64::MIN } else { f64::MAX };
    let class_of = |record: &Record| match (record.state(), record.measured()) {
        (State::Running | State::Unfinished, _) => "",
        (State::Crash, _) => "dot crash",
        (_, None) => "dot aborted",
        (State::Keep, _) if record.valid_value().is_some() => "dot keep",
        _ if record.is_overtaken() => "dot overtaken",
        (_, Some(value)) if chart.shows(value) => "dot discard",
        _ => "dot beyond",
    };
    let classes: Vec<&str> = records.iter().copied().map(class_of).collect();
    for class in
        ["dot beyond", "dot discard", "dot aborted", "dot crash", "dot overtaken", "dot keep"]
    {
        let members = records.iter().copied().zip(&classes).filter(|(_, own)| **own == class);
        let points = members
            .map(|(record, _)| (record, (record.id as f64, record.measured().unwrap_or(edge))));
        dots(&mut chart, memory, class, points.collect(), most_linked);
    }
    Some(chart)
}

/// The newest loss curves, each ending in a dot if the gate stopped it.
pub fn curves(memory: &Memory, records: &[&Record]) -> Option<Chart> {
    let load = |record| Some((record, memory.curve_of(record).ok()??));
    let curves: Vec<(&Record, _)> = records
        .iter()
        .copied()
        .rev()
        .filter(|own| own.state().is_try())
        .filter_map(load)
        .take(MOST_CURVES)
        .collect();
    let kind = [Kind::Training, Kind::Validation]
        .into_iter()
        .find(|kind| curves.iter().any(|(_, curve)| curve.of_kind(*kind).next().is_some()))?;
    let by_time = curves.iter().any(|(_, curve)| !curve.over_time(kind, 1.0).is_empty());
    let mut series = Vec::new();
    for (record, curve) in curves.iter().rev() {
        let points = match by_time {
            true => curve.over_time(kind, memory.settings.budget()),
            false => curve.over_steps(kind),
        };
        let thinned = thinned(&points, by_time);
        series.extend((!thinned.is_empty()).then_some((*record, thinned)));
    }
    let points = Vec::from_iter(series.iter().flat_map(|(_, points)| points.iter().copied()));
    let mut chart = loss_chart(FULL, &points, &[], kind, by_time)?;
    series.sort_by_key(|(record, _)| {
        (record.state() == State::Keep, record.state() == State::Aborted)
    });
    for (record, points) in series {
        let stop = points.last().copied().filter(|_| record.state() == State::Aborted);
        let class = match record.state() {
            State::Keep => "curve keep",
            State::Aborted => "curve aborted",
            State::Crash => "curve crash",
            _ => "curve discard",
        };
        chart.draw(class, [points], link(memory, record));
        chart.draw("dot aborted", stop.map(|point| vec![point]), link(memory, record));
    }
    Some(chart)
}

/// A running experiment's losses so far, over its baseline's.
pub fn live_curve(losses: &Losses) -> Option<Chart> {
    let Losses { kind, is_by_time, .. } = *losses;
    let [own, baseline] = [&losses.own, &losses.baseline].map(|all| thinned(all, is_by_time));
    let newest = Vec::from_iter(own.last().copied());
    let mut chart = loss_chart(HALF, &[&own[..], &baseline].concat(), &newest, kind, is_by_time)?;
    chart.draw("curve discard", [baseline], None);
    chart.draw("curve live", [own], None);
    chart.draw("dot live", [newest], None);
    Some(chart)
}

/// Some of a curve's points with its last, and with a share of the budget as a percentage.
fn thinned(points: &[(f64, f64)], by_time: bool) -> Vec<(f64, f64)> {
    let stride = points.len().div_ceil(POINTS_PER_CURVE).max(1);
    let factor = if by_time { 100.0 } else { 1.0 };
    points.iter().step_by(stride).chain(points.last()).map(|(x, y)| (factor * x, *y)).collect()
}

/// Empty axes for losses. They hold most of the `points`, and all that are `in_sight`.
fn loss_chart(
    size: (f64, f64),
    points: &[(f64, f64)],
    in_sight: &[(f64, f64)],
    kind: Kind,
    by_time: bool,
) -> Option<Chart> {
    let end = points.iter().map(|(x, _)| *x).reduce(f64::max)?;
    // The steep start, and a run that blew up, would hide the differences that matter.
    let mut losses: Vec<f64> =
        points.iter().filter(|(x, _)| *x >= 0.1 * end).map(|(_, loss)| *loss).collect();
    losses.sort_by(f64::total_cmp);
    losses.truncate(losses.len() - losses.len() / 100);
    losses.extend(in_sight.iter().map(|(_, loss)| *loss));
    let x_label = if by_time { "% of the budget" } else { "step" };
    let y_label = format!("{} loss", kind.as_str());
    Some(Chart::of_size(size, Scale::linear([0.0, end]), x_label, Scale::linear(losses), &y_label))
}

/// A kernel search's family tree, with the best kernel's ancestry drawn through it.
pub fn lineage(memory: &Memory, best: &Record) -> Option<Chart> {
    let ranked = memory.metric.is_kernel_time().then(|| memory.ranked())?;
    let place = |record: &Record| Some((record.generation.unwrap_or(0) as f64, record.measured()?));
    let parent = |record: &Record| memory.get(record.parent?).ok();
    let places = || ranked.iter().filter_map(|record| place(record));
    let mut chart = Chart::new(
        Scale::counting(places().map(|(x, _)| x)),
        "generation",
        Scale::logarithmic(places().map(|(_, y)| y)),
        &value_label(memory),
    );
    chart.draw(
        "edge",
        ranked.iter().filter_map(|record| Some(vec![place(parent(record)?)?, place(record)?])),
        None,
    );
    let ancestry = std::iter::successors(Some(best), |record| parent(record)).take(ranked.len());
    chart.draw("best", [ancestry.filter_map(place).collect()], None);
    for (class, state) in [("dot discard", State::Discard), ("dot keep", State::Keep)] {
        let members = ranked.iter().filter(|record| record.state() == state);
        dots(
            &mut chart,
            memory,
            class,
            members.filter_map(|record| Some((*record, place(record)?))).collect(),
            MOST_LINKED,
        );
    }
    Some(chart)
}

/// The speedup of each task of a batch, the largest first, beside the line of the reference.
pub fn speedups(batch: &Batch) -> Option<Chart> {
    let numbered = (1..).zip(&batch.tasks);
    let mut tasks = Vec::from_iter(numbered.filter_map(|(id, own)| Some((id, own, own.speedup?))));
    if tasks.is_empty() {
        return None;
    }
    tasks.sort_by(|one, other| other.2.total_cmp(&one.2));
    let ends = [0.5, tasks.len() as f64 + 0.5];
    let mut chart = Chart::new(
        Scale::counting(ends),
        "tasks, by speedup",
        Scale::logarithmic(tasks.iter().map(|(_, _, speedup)| *speedup).chain([0.9, 1.1])),
        "speedup over the reference",
    );
    chart.draw("level", [ends.map(|x| (x, 1.0)).into()], None);
    for (rank, (id, entry, speedup)) in (1..).zip(tasks) {
        let x = f64::from(rank);
        let interval = entry.best().and_then(|best| best.speedup_interval);
        chart.draw("edge", interval.map(|ends| ends.map(|y| (x, y)).into()), None);
        let title = format!("{}: {}", entry.member.op_name, numbers::speedup(Some(speedup)));
        let class = if speedup > 1.0 { "dot keep" } else { "dot discard" };
        chart.draw(class, [vec![(x, speedup)]], Some(Link { id, title }));
    }
    Some(chart)
}
