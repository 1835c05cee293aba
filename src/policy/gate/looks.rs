//! A run's gap to its baseline, at each 5% of the budget.

use super::axis::{Axis, on_line};
use crate::record::curve::{Curve, Kind, Point};

/// A look every 5% of the budget, from 20% to 90%.
pub const LOOKS: std::ops::RangeInclusive<usize> = 4..=18;
const LOOKS_IN_A_RUN: f64 = 20.0;
const FEWEST_POINTS: usize = 10;
pub const STANDARD_ERRORS: f64 = 3.0;
/// The least unit of a gap, as a share of the baseline's fall. A loss near zero would make any gap
/// look large.
const LEAST_UNIT: f64 = 0.3;

/// A run beside its baseline, at one look. Gaps are shares of the baseline's loss.
#[derive(Clone, Debug)]
pub struct Look {
    pub number: usize,
    /// The index of the run's point at which it is made.
    pub point: usize,
    pub share: f64,
    pub loss: f64,
    pub baseline_loss: f64,
    pub gap: f64,
    pub error: f64,
    /// How much of the gap will be gone by the end, if it goes on closing.
    pub closing: f64,
}

impl Look {
    pub fn least_gap(&self) -> f64 {
        self.gap - STANDARD_ERRORS * self.error
    }
}

/// Whether a curve has so few validation losses that its training loss says more.
pub fn validates_rarely(curve: &Curve, axis: Axis) -> bool {
    let is_dense = |kind| axis.series(curve, kind).len() >= FEWEST_POINTS;
    !is_dense(Kind::Validation) && is_dense(Kind::Training)
}

/// A run's looks, each from only the lines up to its own. There are none if the two logs have too
/// little in common.
pub fn looks(run: &[Point], baseline: &Curve, axis: Axis) -> Option<Vec<Look>> {
    let by_validation = axis.validates_in_time(baseline) && !validates_rarely(baseline, axis);
    let kind = if by_validation { Kind::Validation } else { Kind::Training };
    let mut series = axis.series(baseline, kind);
    series.sort_by(|one, other| one.0.total_cmp(&other.0));
    // A log that rounds its time gives many losses for one moment.
    let series: Vec<(f64, f64)> = series
        .chunk_by(|one, other| one.0 == other.0)
        .map(|same| (same[0].0, centre(same).1))
        .collect();
    let own = || {
        run.iter()
            .enumerate()
            .filter(|(_, point)| point.kind == kind)
            .filter_map(|(index, point)| Some((index, axis.place(&point.at)?, point.loss)))
    };
    if series.len() < FEWEST_POINTS || series[series.len() - 1].0 < 0.5 || own().next().is_none() {
        return None;
    }
    let (mut gaps, mut looks) = (Vec::new(), Vec::<Look>::new());
    for (point, share, loss) in own().filter(|(_, share, _)| *share > 0.0) {
        let next = series.partition_point(|(at, _)| *at <= share);
        let (Some(&before), Some(&after)) = (series.get(next.wrapping_sub(1)), series.get(next))
        else {
            continue;
        };
        let baseline_loss = on_line(before, after, share);
        let unit =
            baseline_loss.abs().max(LEAST_UNIT * (series[0].1 - baseline_loss)).max(f64::EPSILON);
        gaps.push((share, (loss - baseline_loss) / unit));
        let number = (share * LOOKS_IN_A_RUN + 1e-9) as usize;
        if LOOKS.contains(&number)
            && gaps.len() >= 3
            && looks.last().is_none_or(|last| last.number < number)
        {
            let (gap, error, slope) = recent(&gaps);
            let closing = (-slope * (1.0 - share)).max(0.0);
            looks.push(Look { number, point, share, loss, baseline_loss, gap, error, closing });
        }
    }
    Some(looks)
}

/// The mean gap over the last 30% of the time so far, its standard error, and its slope since the 30%
/// before, taken one standard error upwards.
fn recent(gaps: &[(f64, f64)]) -> (f64, f64, f64) {
    let now = gaps[gaps.len() - 1].0;
    let start = |share: f64, fewest: usize| {
        gaps.partition_point(|(at, _)| *at < share * now).min(gaps.len().saturating_sub(fewest))
    };
    let both = &gaps[start(0.4, 6)..];
    let (earlier, later) = both.split_at(start(0.7, 3).saturating_sub(start(0.4, 6)));
    // Successive differences leave out the trend (von Neumann, 1941).
    let squares = both.windows(2).map(|pair| (pair[1].1 - pair[0].1).powi(2));
    let variance = squares.sum::<f64>() / (2 * (both.len() - 1)) as f64;

    let ((then, before), (at, gap)) = (centre(earlier), centre(later));
    let error = |count: usize| (variance / count as f64).sqrt();
    let rise = gap - before + error(earlier.len()).hypot(error(later.len()));
    (
        gap,
        error(later.len()),
        if earlier.is_empty() || at <= then { 0.0 } else { rise / (at - then) },
    )
}

fn centre(points: &[(f64, f64)]) -> (f64, f64) {
    let count = points.len() as f64;
    points.iter().fold((0.0, 0.0), |sum, (x, y)| (sum.0 + x / count, sum.1 + y / count))
}
