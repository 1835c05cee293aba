//! The gate that learns: it stops a run that is further behind than any near-winner has been.

use super::axis::{Axis, is_due};
use super::exemptions::{self, Standing, Standings};
use super::looks::{LOOKS, Look, STANDARD_ERRORS, looks, validates_rarely};
use super::published::{self, interpolate};
use super::ruling::{DecidedBy, Decision, Ruling};
use crate::record::curve::{Curve, Kind, Point};

const FEWEST_PAST_RUNS: usize = 3;
/// The least margin at a share t of the budget is `STEADY + EARLY * (1 - t) / t`.
const STEADY: f64 = 0.004;
const EARLY: f64 = 0.0005;
/// How many times the share that it lost by a loser's gap may be, and still count as explained.
const EXPLAINED: f64 = 4.0;
/// How far the margin lies beyond a comeback in the run's own dimension, and in another.
const BEYOND_OWN: f64 = 2.0;
const BEYOND_OTHER: f64 = 1.25;
/// The dimensions whose changes show their worth early. Any other kind, such as a larger batch or
/// model, can trail early and win late.
const SHOW_EARLY: [&str; 3] = ["optimizer", "attention", "normalization"];
/// The share of the budget from which a later cool-down falls behind. It catches up only at the
/// very end.
const COOL_DOWN: f64 = 0.5;
const LARGEST_COOL_DOWN: f64 = 0.05;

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
        let is_comparable = exemptions::other_scale(&run.points, baseline, axis).is_none();
        is_comparable.then_some(Self { id, dimension, looks, lost_by: lost_by.max(0.0) })
    }
}

/// A second run of a baseline's code, which shows how far apart chance alone puts two curves.
pub struct Repeat {
    id: u64,
    looks: Vec<Look>,
    /// The largest gap of a single loss from the checkpoint on, ahead or behind.
    widest_gap: f64,
}

impl Repeat {
    pub fn new(id: u64, run: &Curve, baseline: &Curve, axis: Axis) -> Self {
        let gaps = [Kind::Training, Kind::Validation].into_iter().flat_map(|kind| {
            let theirs = axis.series(baseline, kind);
            let due = axis.series(run, kind).into_iter().filter(|(share, _)| is_due(*share));
            due.filter_map(move |(share, loss)| published::gap(loss, interpolate(&theirs, share)?))
        });
        let widest_gap = gaps.map(f64::abs).fold(0.0, f64::max);
        Self { id, looks: looks(&run.points, baseline, axis).unwrap_or_default(), widest_gap }
    }
}

/// What the learned rule knows beside the two curves.
#[derive(Default)]
pub struct History {
    pub past_runs: Vec<PastRun>,
    pub repeats: Vec<Repeat>,
    /// The dimension of the run that is judged.
    pub dimension: Option<String>,
    /// By what share of the metric the run may lose, and still be kept.
    pub tolerance: f64,
    pub higher_is_better: bool,
}

impl History {
    /// Rules on the first `count` points of a run.
    pub(super) fn judge(&self, run: &Curve, count: usize, baseline: &Curve, axis: Axis) -> Ruling {
        let points = &run.points[..count];
        if let Some(ruling) = exemptions::other_scale(points, baseline, axis) {
            return ruling;
        }
        let standings = Standings::new(run, baseline, axis, self.higher_is_better, self.tolerance);
        self.at_each_look(points, baseline, axis, &standings)
            .unwrap_or_else(|| self.at_checkpoint(points, baseline, axis, &standings))
    }

    /// The learned rule's own ruling, or none where there is too little to go by.
    fn at_each_look(
        &self,
        run: &[Point],
        baseline: &Curve,
        axis: Axis,
        standings: &Standings,
    ) -> Option<Ruling> {
        if self.past_runs.len() < FEWEST_PAST_RUNS {
            return None;
        }
        let first = Ruling::wait("the first look is at 20% of the budget, and needs three losses");
        let mut latest = Ruling { rule: DecidedBy::Learned, ..first };
        let mut before_cool_down = 0.0;
        for look in looks(run, baseline, axis)? {
            if look.share < COOL_DOWN {
                before_cool_down = look.gap;
            }
            let ruling = self.rule_on(&look, look.gap - before_cool_down);
            latest = standings.at(look.point, look.share).apply(ruling);
            if latest.verdict == Decision::Abort {
                break;
            }
        }
        Some(latest)
    }

    /// The published rule's one look, with the learned rule's choice of loss and its exemptions.
    fn at_checkpoint(
        &self,
        run: &[Point],
        baseline: &Curve,
        axis: Axis,
        standings: &Standings,
    ) -> Ruling {
        let standing = |index: usize| Some(standings.at(index, axis.place(&run[index].at)?));
        let by_training = validates_rarely(baseline, axis)
            && run.iter().any(|point| point.kind == Kind::Training);
        let is_awaited = |index: usize| {
            axis.place(&run[index].at).is_some_and(is_due)
                && matches!(standing(index), Some(Standing::Awaited))
        };
        let usable = (0..run.len()).filter(|index| {
            (!by_training || run[*index].kind == Kind::Training) && !is_awaited(*index)
        });
        let usable = Vec::from_iter(usable);
        let chance = self.repeats.iter().map(|own| BEYOND_OTHER * own.widest_gap);
        let margin = chance.fold(published::MARGIN, f64::max) + self.tolerance;
        let points = Vec::from_iter(usable.iter().map(|index| run[*index]));
        match published::at_checkpoint(&points, Some(baseline), axis, margin) {
            (ruling, Some(index)) => standing(usable[index]).unwrap_or_default().apply(ruling),
            (ruling, None) => ruling,
        }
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
            rule: DecidedBy::Learned,
            gap: Some(look.gap),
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
        // A repeat could as well have been the baseline, so its lead counts like a gap.
        let chance = |repeat: &Repeat| {
            let then = repeat.looks.iter().find(|own| own.number == look.number)?;
            Some((BEYOND_OWN * (then.gap.abs() - then.error), Some(repeat.id)))
        };
        let least = (STEADY + EARLY * (1.0 - look.share) / look.share, None);
        let wider = |one: (f64, _), other: (f64, _)| if other.0 > one.0 { other } else { one };
        let comebacks = self.past_runs.iter().filter_map(comeback);
        let (margin, cause) =
            comebacks.chain(self.repeats.iter().filter_map(chance)).fold(least, wider);
        (margin + self.tolerance, cause)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::record::curve::{Evaluation, Position};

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

    /// A run that starts from the baseline's loss.
    fn behind(mut gap: impl FnMut(f64) -> f64) -> Curve {
        let usual = |share: f64| 3.0 + 4.0 * (-4.0 * share).exp();
        curve(|share| usual(share) * if share > 0.0 { 1.0 + gap(share) } else { 1.0 })
    }

    fn ruling(history: &History, run: &Curve, baseline: &Curve) -> Ruling {
        history.judge(run, run.points.len(), baseline, AXIS)
    }

    /// The curve with a value of the metric at each quarter.
    fn evaluated(mut curve: Curve, scale: f64) -> Curve {
        let evaluation = |index: usize| {
            let Point { at, .. } = curve.points[index];
            let value = scale * behind(|_| 0.0).points[index].loss / 3.0;
            Evaluation { at, value, after_points: index + 1 }
        };
        curve.evaluations = [0, 50, 100, 150, 200].map(evaluation).into();
        curve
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
            ..History::default()
        }
    }

    fn stop(history: &History, run: &Curve) -> Option<f64> {
        let ruling = ruling(history, run, &behind(|_| 0.0));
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
        let ruling = ruling(&history("optimizer", 0.0, 0.0), &run, &baseline);
        assert_eq!(ruling.verdict, Decision::Continue);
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
        let ruling = ruling(&history("optimizer", 0.0, 0.0), &falling(1.1), &falling(1.0));
        assert_eq!(ruling.verdict, Decision::Continue);
    }

    /// The learned rule with three finished runs, and before there are any.
    fn both_stages() -> [History; 2] {
        [history("optimizer", 0.0, 0.0), History::default()]
    }

    #[test]
    fn a_run_that_leads_in_the_metric_is_not_stopped() {
        let baseline = evaluated(behind(|_| 0.0), 1.0);
        for mut history in both_stages() {
            let decided = |history: &History, scale| {
                let ruling = ruling(history, &evaluated(behind(|_| 0.2), scale), &baseline);
                (ruling.verdict, ruling.rule == DecidedBy::Lead)
            };
            assert_eq!(decided(&history, 0.99), (Decision::Continue, true));
            assert_eq!(decided(&history, 1.0), (Decision::Abort, false));
            assert_eq!(decided(&history, 1.01), (Decision::Abort, false));
            history.higher_is_better = true;
            assert_eq!(decided(&history, 1.01), (Decision::Continue, true));
        }
    }

    #[test]
    fn an_evaluation_before_the_baselines_first_is_not_held_against_a_run() {
        let mut baseline = evaluated(behind(|_| 0.0), 1.0);
        baseline.evaluations.remove(1);
        let run = evaluated(behind(|_| 0.2), 0.97);
        assert_eq!(ruling(&History::default(), &run, &baseline).verdict, Decision::Continue);
    }

    #[test]
    fn a_larger_vocabulary_is_neither_stopped_nor_learned_from() {
        let larger = curve(|share| 1.08 * (3.0 + 4.0 * (-4.0 * share).exp()));
        for history in both_stages() {
            let ruling = ruling(&history, &larger, &behind(|_| 0.0));
            assert_eq!((ruling.verdict, ruling.rule), (Decision::Continue, DecidedBy::Scale));
        }
        assert!(PastRun::new(1, None, 0.0, &larger, &behind(|_| 0.0), AXIS).is_none());
    }

    #[test]
    fn a_repeat_and_a_tolerance_each_widen_the_margin() {
        for mut history in both_stages() {
            assert!(stop(&history, &behind(|_| 0.06)).is_some());
            history.tolerance = 0.06;
            assert_eq!(stop(&history, &behind(|_| 0.06)), None);
            history.tolerance = 0.0;
            history.repeats.push(Repeat::new(9, &behind(|_| -0.06), &behind(|_| 0.0), AXIS));
            assert_eq!(stop(&history, &behind(|_| 0.06)), None);
            assert!(stop(&history, &behind(|_| 0.2)).is_some());
        }
    }

    #[test]
    fn a_few_validation_losses_leave_the_training_loss_in_charge() {
        let validated = |gap: f64| {
            let mut curve = behind(|_| gap);
            for index in [200, 140, 0] {
                let point = Point { kind: Kind::Validation, ..curve.points[index] };
                curve.points.insert(index + 1, point);
            }
            curve
        };
        for (history, share) in both_stages().iter().zip([0.2, 0.3]) {
            let ruling = ruling(history, &validated(0.1), &validated(0.0));
            assert_eq!((ruling.verdict, ruling.at_fraction), (Decision::Abort, Some(share)));
        }
    }
}
