//! The gate that learns: it stops a run that is further behind than any near-winner has been.

use super::axis::Axis;
use super::ruling::{Decision, Ruling};
use crate::record::curve::{Curve, Kind, Point};

/// A look every 5% of the budget, from 20% to 90%.
const LOOKS: std::ops::RangeInclusive<usize> = 4..=18;
const LOOKS_IN_A_RUN: f64 = 20.0;
const FEWEST_PAST_RUNS: usize = 3;
const FEWEST_POINTS: usize = 10;
const STANDARD_ERRORS: f64 = 3.0;
/// The least margin at a share t of the budget is `STEADY + EARLY * (1 - t) / t`.
const STEADY: f64 = 0.004;
const EARLY: f64 = 0.0005;
/// How many times the share that it lost by a loser's gap may be, and still count as explained.
const EXPLAINED: f64 = 4.0;
/// How far the margin lies beyond a comeback in the run's own dimension, and in another.
const BEYOND_OWN: f64 = 2.0;
const BEYOND_OTHER: f64 = 1.25;
/// The least unit of a gap, as a share of the baseline's fall. A loss near zero would make any gap
/// look large.
const LEAST_UNIT: f64 = 0.3;
/// The dimensions whose changes show their worth early. Any other kind, such as a larger batch or
/// model, can trail early and win late.
const SHOW_EARLY: [&str; 3] = ["optimizer", "attention", "normalization"];
/// The share of the budget from which a later cool-down falls behind. It catches up only at the
/// very end.
const COOL_DOWN: f64 = 0.5;
const LARGEST_COOL_DOWN: f64 = 0.05;

/// A run beside its baseline, at one look. Gaps are shares of the baseline's loss.
#[derive(Clone, Debug)]
struct Look {
    number: usize,
    share: f64,
    loss: f64,
    baseline_loss: f64,
    gap: f64,
    error: f64,
    /// How much of the gap will be gone by the end, if it goes on closing.
    closing: f64,
}

impl Look {
    fn least_gap(&self) -> f64 {
        self.gap - STANDARD_ERRORS * self.error
    }
}

/// A run that finished, and so shows what its gaps meant.
pub struct PastRun {
    id: u64,
    dimension: Option<String>,
    looks: Vec<Look>,
    /// By what share of the metric it lost; 0 for a winner.
    lost_by: f64,
}

impl PastRun {
    pub fn new(
        id: u64,
        dimension: Option<String>,
        lost_by: f64,
        run: &Curve,
        baseline: &Curve,
        axis: Axis,
    ) -> Option<Self> {
        let looks = looks(&run.points, baseline, axis).filter(|looks| !looks.is_empty())?;
        Some(Self { id, dimension, looks, lost_by: lost_by.max(0.0) })
    }
}

#[derive(Default)]
pub struct History {
    pub past_runs: Vec<PastRun>,
    /// The dimension of the run that is judged.
    pub dimension: Option<String>,
}

impl History {
    /// The learned rule's ruling, or none where there is too little to go by and the published rule
    /// decides.
    pub(super) fn judge(&self, run: &[Point], baseline: &Curve, axis: Axis) -> Option<Ruling> {
        if self.past_runs.len() < FEWEST_PAST_RUNS {
            return None;
        }
        let mut latest =
            Ruling::wait("the first look is at 20% of the budget, and needs three losses");
        let mut before_cool_down = 0.0;
        for look in looks(run, baseline, axis)? {
            if look.share < COOL_DOWN {
                before_cool_down = look.gap;
            }
            latest = self.rule_on(&look, look.gap - before_cool_down);
            if latest.verdict == Decision::Abort {
                break;
            }
        }
        Some(latest)
    }

    fn rule_on(&self, look: &Look, opened_late: f64) -> Ruling {
        let closing = match self.dimension.as_deref().map(str::to_lowercase).as_deref() {
            Some("schedule") | None => look.closing.max(opened_late.min(LARGEST_COOL_DOWN)),
            Some(name) if SHOW_EARLY.contains(&name) => 0.0,
            Some(_) => look.closing,
        };
        let ((margin, cause), least) = (self.margin(look), look.least_gap() - closing);
        let percent = |share: f64| format!("{:.2}%", 100.0 * share);
        Ruling {
            verdict: if least > margin { Decision::Abort } else { Decision::Continue },
            reason: format!(
                "the gap to the baseline is {} at {:.1}% of the budget; less {} for noise and {} for its trend, it is {} the margin of {}{}",
                percent(look.gap),
                100.0 * look.share,
                percent(STANDARD_ERRORS * look.error),
                percent(closing),
                if least > margin { "over" } else { "within" },
                percent(margin),
                cause.map(|id| format!(", widened by #{id}")).unwrap_or_default(),
            ),
            at_fraction: Some(look.share),
            loss: Some(look.loss),
            baseline_loss: Some(look.baseline_loss),
            is_last_look: look.number == *LOOKS.end(),
        }
    }

    /// How far a run may trail at one look. History can only widen it, so stopped runs cannot teach
    /// the gate to be stricter.
    fn margin(&self, look: &Look) -> (f64, Option<u64>) {
        let comeback = |past_run: &PastRun| {
            let then = past_run.looks.iter().find(|own| own.number == look.number)?;
            let is_own = past_run.dimension == self.dimension;
            let unexplained = then.least_gap() - EXPLAINED * past_run.lost_by;
            Some((unexplained * if is_own { BEYOND_OWN } else { BEYOND_OTHER }, Some(past_run.id)))
        };
        let least = (STEADY + EARLY * (1.0 - look.share) / look.share, None);
        let wider = |one: (f64, _), other: (f64, _)| if other.0 > one.0 { other } else { one };
        self.past_runs.iter().filter_map(comeback).fold(least, wider)
    }
}

/// A run's looks, each from only the lines up to its own. There are none if the two logs have too
/// little in common.
fn looks(run: &[Point], baseline: &Curve, axis: Axis) -> Option<Vec<Look>> {
    let kind = if axis.validates_in_time(baseline) { Kind::Validation } else { Kind::Training };
    let mut series = axis.series(baseline, kind);
    series.sort_by(|one, other| one.0.total_cmp(&other.0));
    // A log that rounds its time gives many losses for one moment.
    let series: Vec<(f64, f64)> = series
        .chunk_by(|one, other| one.0 == other.0)
        .map(|same| (same[0].0, centre(same).1))
        .collect();
    let own = || {
        run.iter()
            .filter(|point| point.kind == kind)
            .filter_map(|point| Some((axis.place(&point.at)?, point.loss)))
    };
    if series.len() < FEWEST_POINTS || series[series.len() - 1].0 < 0.5 || own().next().is_none() {
        return None;
    }
    let (mut gaps, mut looks) = (Vec::new(), Vec::<Look>::new());
    for (share, loss) in own().filter(|(share, _)| *share > 0.0) {
        let next = series.partition_point(|(at, _)| *at <= share);
        let (Some(&(before, first)), Some(&(after, second))) =
            (series.get(next.wrapping_sub(1)), series.get(next))
        else {
            continue;
        };
        let baseline_loss = first + (second - first) * (share - before) / (after - before);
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
            looks.push(Look { number, share, loss, baseline_loss, gap, error, closing });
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

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::record::curve::Position;

    const AXIS: Axis = Axis::Time { budget_seconds: 300.0 };

    fn curve(mut loss: impl FnMut(f64) -> f64) -> Curve {
        let point = |step: i32| {
            let share = f64::from(step) / 200.0;
            Point {
                at: Position { fraction: Some(share), ..Position::default() },
                kind: Kind::Training,
                loss: loss(share),
            }
        };
        Curve { points: (0..=200).map(point).collect(), ..Curve::default() }
    }

    fn behind(mut gap: impl FnMut(f64) -> f64) -> Curve {
        curve(|share| (3.0 + 4.0 * (-4.0 * share).exp()) * (1.0 + gap(share)))
    }

    /// After three schedule changes that trailed by `gap` and lost by `lost_by`.
    fn history(dimension: &str, gap: f64, lost_by: f64) -> History {
        let past_run = |id| {
            PastRun::new(
                id,
                Some("schedule".into()),
                lost_by,
                &behind(|_| gap),
                &behind(|_| 0.0),
                AXIS,
            )
        };
        History {
            past_runs: (1..=3).filter_map(past_run).collect(),
            dimension: Some(dimension.into()),
        }
    }

    fn stop(history: &History, run: &Curve) -> Option<f64> {
        let ruling = history.judge(&run.points, &behind(|_| 0.0), AXIS).unwrap();
        ruling.at_fraction.filter(|_| ruling.verdict == Decision::Abort)
    }

    #[test]
    fn a_steady_loser_stops_at_the_first_look_unless_runs_came_back_from_there() {
        let run = behind(|_| 0.015);
        assert_eq!(stop(&history("optimizer", 0.01, 0.01), &run), Some(0.2));
        assert_eq!(stop(&history("optimizer", 0.01, 0.0), &run), Some(0.2));
        assert_eq!(stop(&history("schedule", 0.01, 0.0), &run), None);
        assert_eq!(stop(&history("optimizer", 0.02, 0.0), &run), None);
    }

    #[test]
    fn a_closing_gap_spares_a_change_that_can_win_late() {
        let run = behind(|share| 0.03 - 0.04 * share);
        assert_eq!(stop(&history("batching", 0.0, 0.0), &run), None);
        assert_eq!(stop(&history("attention", 0.0, 0.0), &run), Some(0.2));
    }

    #[test]
    fn a_later_cool_down_may_fall_behind_in_the_second_half() {
        let run = behind(|share| 0.05 * (share - 0.5).max(0.0));
        assert_eq!(stop(&history("schedule", 0.0, 0.0), &run), None);
        assert!(stop(&history("optimizer", 0.0, 0.0), &run).is_some());
    }

    #[test]
    fn times_that_are_rounded_put_no_run_behind() {
        let [run, baseline] = [-0.002, 0.0].map(|gap| {
            let mut curve = behind(|_| gap);
            for point in &mut curve.points {
                point.at.fraction = point.at.fraction.map(|share| (share * 20.0).floor() / 20.0);
            }
            curve
        });
        let ruling = history("optimizer", 0.0, 0.0).judge(&run.points, &baseline, AXIS);
        assert_eq!(ruling.unwrap().verdict, Decision::Continue);
    }

    #[test]
    fn noise_alone_stops_nothing_and_a_replay_agrees_with_the_live_run() {
        let (mut rng, history) = (StdRng::seed_from_u64(1), history("optimizer", 0.0, 0.0));
        for _ in 0..20 {
            assert_eq!(stop(&history, &behind(|_| rng.random_range(-0.02..0.02))), None);
            let mut loser = behind(|share| 0.03 * share + rng.random_range(-0.02..0.02));
            let end = stop(&history, &loser);
            loser.points.retain(|point| point.at.fraction <= end);
            assert!(end.is_some() && stop(&history, &loser) == end);
        }
    }

    #[test]
    fn a_loss_near_zero_is_not_judged_by_its_ratio() {
        let falling = |scale: f64| curve(|share| 2.0 * (-60.0 * share).exp() + 0.01 * scale);
        let ruling =
            history("optimizer", 0.0, 0.0).judge(&falling(1.1).points, &falling(1.0), AXIS);
        assert_eq!(ruling.unwrap().verdict, Decision::Continue);
    }
}
