//! Which way a file's metric improves.

use anyhow::Result;

use super::verdict::Verdict;
use crate::record::event::DirectionEvidence;
use crate::record::{Metric, MetricKind};
use crate::support::error::problem;
use crate::support::text::{is_among, words};

/// The share of the evidence that must point one way.
const MAJORITY: f64 = 0.75;
/// A change of this share of the value is no slight one, and counts twice.
const LARGE_CHANGE: f64 = 0.05;
/// How many changes show a direction, and how many show it plainly.
const ENOUGH: usize = 2;
const PLAIN: usize = 4;

/// A row with a verdict and a value.
pub struct Judged {
    pub segment: usize,
    pub verdict: Verdict,
    pub value: f64,
}

/// The direction that a file's verdicts follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trend {
    pub higher_is_better: bool,
    /// Whether there is too much of it for chance, and not only in discards.
    pub is_plain: bool,
    /// Whether any keep shows it. A better result may be discarded for other causes.
    has_keeps: bool,
}

/// One row's difference from the keep before it, signed so that positive speaks for higher.
struct Vote {
    change: f64,
    is_large: bool,
    is_keep: bool,
}

impl Trend {
    /// A keep speaks for the way that it moved, and a discard for the other. Changes below the usual
    /// size weigh less, because a slight regression may be kept and a slight gain discarded.
    pub fn of(rows: impl Iterator<Item = Judged>) -> Option<Self> {
        let votes = votes(rows);
        let mut sizes = Vec::from_iter(votes.iter().map(|vote| vote.change.abs()));
        sizes.sort_by(f64::total_cmp);
        let usual = sizes.get(sizes.len() / 2)?;
        let side = |higher: bool| votes.iter().filter(move |vote| (vote.change > 0.0) == higher);
        let [up, down] = [true, false].map(|higher| {
            side(higher).map(|vote| (vote.change.abs() / usual).min(1.0)).sum::<f64>()
        });
        let higher_is_better = up > down;
        let count: usize = side(higher_is_better).map(|own| 1 + usize::from(own.is_large)).sum();
        let [keeps, against] = [higher_is_better, !higher_is_better]
            .map(|higher| side(higher).filter(|vote| vote.is_keep).count());
        // Discards may have any cause, so they cannot outvote several keeps.
        let holds = up.max(down) >= MAJORITY * (up + down) && against <= keeps + 1;
        let is_plain = count >= PLAIN && keeps >= ENOUGH;
        let is_enough = count >= ENOUGH && (keeps > 0 || side(higher_is_better).count() >= ENOUGH);
        (holds && is_enough).then_some(Self { higher_is_better, is_plain, has_keeps: keeps > 0 })
    }
}

fn votes(rows: impl Iterator<Item = Judged>) -> Vec<Vote> {
    let mut votes = Vec::new();
    let mut last_keep: Option<Judged> = None;
    // People write 0 for a run that gave no result.
    for row in rows.filter(|row| row.value != 0.0) {
        let sign = match row.verdict {
            Verdict::Keep => 1.0,
            Verdict::Discard | Verdict::NotKept => -1.0,
            Verdict::Baseline => 0.0,
            Verdict::Crash | Verdict::Running => continue,
            // It may have been kept, so what the next rows were compared with is not known.
            Verdict::Ran => {
                last_keep = None;
                continue;
            }
        };
        if let Some(keep) = last_keep.as_ref().filter(|keep| keep.segment == row.segment) {
            let change = sign * (row.value - keep.value);
            let is_large = change.abs() >= LARGE_CHANGE * keep.value.abs();
            votes.extend((change != 0.0).then_some(Vote { change, is_large, is_keep: sign > 0.0 }));
        }
        if sign >= 0.0 {
            last_keep = Some(row);
        }
    }
    votes
}

/// The direction of a metric that nothing states, and what it goes by. Bits per byte and a
/// kernel's time fall by definition.
pub fn infer(
    metric: &Metric,
    by_name: Option<(bool, DirectionEvidence)>,
    trend: Option<Trend>,
) -> Result<(bool, Option<DirectionEvidence>)> {
    let ask = |cause: &str| {
        Err(problem(
            format!("cannot tell whether a higher or a lower {} is better: {cause}", metric.name),
            "give --higher-is-better or --lower-is-better",
        ))
    };
    if metric.kind() != MetricKind::Other {
        return Ok((false, None));
    }
    match (trend.filter(|trend| trend.has_keeps || by_name.is_none()), by_name) {
        (Some(trend), Some((named, _))) if !trend.is_plain && named != trend.higher_is_better => {
            ask("its name says one, and the file's few keeps the other")
        }
        (Some(trend), _) => Ok((trend.higher_is_better, Some(DirectionEvidence::Keeps))),
        (None, Some((named, evidence))) => Ok((named, Some(evidence))),
        (None, None) => ask("neither the file's verdicts nor the name show it"),
    }
}

/// Reads a direction as files state it, such as `higher`, `minimize` or `lower_is_better`.
pub fn stated(text: &str) -> Option<bool> {
    let word = words(text).next()?;
    let has = |list| is_among(list, &word);
    let is_higher = has("higher high max maximize maximise up increase");
    (is_higher || has("lower low min minimize minimise down decrease")).then_some(is_higher)
}
