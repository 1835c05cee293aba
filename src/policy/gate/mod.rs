//! Whether to stop a run early, by comparing its loss with the baseline's at the same point.

mod axis;
mod exemptions;
pub mod learned;
mod looks;
pub mod obstacle;
mod published;
mod ruling;

use serde::Deserialize;
use strum::{Display, EnumMessage, IntoStaticStr, VariantArray};

pub use self::axis::{Align, Axis, CHECKPOINT};
use self::learned::History;
use self::published::{MARGIN, at_checkpoint};
pub use self::published::{compare, interpolate, judge_loss};
use self::ruling::diverged;
pub use self::ruling::{DecidedBy, Decision, Ruling};
use crate::record::curve::Curve;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Deserialize,
    Display,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Rule {
    /// A margin that the finished runs set; the published rule until there are three
    #[default]
    Learned,
    /// One look at 30% of the budget, with a margin of 5%
    Published,
}

/// Rules on a run, by the learned rule with a `history` and by the published one without. A
/// divergence aborts at any time.
pub fn judge(
    run: &Curve,
    baseline: Option<&Curve>,
    history: Option<&History>,
    align: Align,
    budget_seconds: f64,
) -> Ruling {
    let axis = Axis::new(align, budget_seconds, baseline);
    let by_losses = |count: usize| match history.zip(baseline) {
        Some((history, baseline)) => history.judge(run, count, baseline, axis),
        None => at_checkpoint(&run.points[..count], baseline, axis, MARGIN).0,
    };
    let Some(divergence) = run.divergence else {
        return by_losses(run.points.len());
    };
    match by_losses(divergence.after_points) {
        earlier if earlier.verdict == Decision::Abort => earlier,
        _ => diverged(divergence.describe(), axis.place(&divergence.at)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::curve::{Divergence, Kind, Point, Position};

    fn curve(steps: usize, kind: Kind, scale: impl Fn(f64) -> f64) -> Curve {
        let point = |step: usize| {
            let share = step as f64 / steps as f64;
            let at = Position { step: Some(step as f64), fraction: Some(share), seconds: None };
            Point { at, kind, loss: scale(share) * (3.0 + 4.0 * (-4.0 * share).exp()) }
        };
        Curve { points: (0..=steps).map(point).collect(), ..Curve::default() }
    }

    fn training(steps: usize, scale: f64) -> Curve {
        curve(steps, Kind::Training, |_| scale)
    }

    fn with_validation(mut curve: Curve, evaluations: usize, scale: f64) -> Curve {
        curve.points.splice(..0, self::curve(evaluations, Kind::Validation, |_| scale).points);
        curve.points.sort_by(|one, other| one.at.fraction.partial_cmp(&other.at.fraction).unwrap());
        curve
    }

    fn ruling(run: &Curve, baseline: &Curve) -> (Decision, Option<f64>) {
        let ruling = judge(run, Some(baseline), None, Align::Time, 300.0);
        (ruling.verdict, ruling.at_fraction)
    }

    #[test]
    fn five_percent_is_the_limit_on_either_side_of_zero() {
        assert_eq!(compare(3.15, 3.0, None).verdict, Decision::Continue);
        assert_eq!(compare(3.151, 3.0, None).verdict, Decision::Abort);
        assert_eq!(compare(-3.0, -3.0, None).verdict, Decision::Continue);
        assert_eq!(compare(-2.8, -3.0, None).verdict, Decision::Abort);
    }

    #[test]
    fn the_rule_looks_once() {
        let late_loser = curve(100, Kind::Training, |share| if share > 0.3 { 2.0 } else { 1.0 });
        assert_eq!(ruling(&late_loser, &training(100, 1.0)), (Decision::Continue, Some(0.3)));
        assert_eq!(ruling(&training(8, 1.1), &training(100, 1.0)), (Decision::Abort, Some(0.375)));
    }

    #[test]
    fn time_spares_a_smaller_batch_that_steps_would_stop() {
        let (run, baseline) = (training(200, 0.99), training(100, 1.0));
        assert_eq!(ruling(&run, &baseline).0, Decision::Continue);
        assert_eq!(judge(&run, Some(&baseline), None, Align::Step, 300.0).verdict, Decision::Abort);
    }

    #[test]
    fn validation_decides_where_both_runs_print_it_in_time() {
        let baseline = with_validation(training(100, 1.0), 4, 1.0);
        let regularised = with_validation(training(100, 1.2), 4, 1.0);
        assert_eq!(ruling(&regularised, &baseline), (Decision::Continue, Some(0.5)));
        assert_eq!(ruling(&training(100, 1.2), &baseline), (Decision::Abort, Some(0.3)));
        assert_eq!(
            ruling(&regularised, &with_validation(training(100, 1.0), 1, 1.0)).0,
            Decision::Abort
        );
        assert_eq!(
            ruling(&training(100, 2.0), &curve(4, Kind::Validation, |_| 1.0)).0,
            Decision::Wait
        );
    }

    #[test]
    fn the_first_cause_of_an_abort_is_reported() {
        let diverging = |scale, step: usize| {
            let mut run = training(100, scale);
            run.divergence = Some(Divergence { at: run.points[step].at, after_points: step });
            run
        };
        assert_eq!(ruling(&diverging(1.0, 60), &training(100, 1.0)), (Decision::Abort, Some(0.6)));
        assert_eq!(ruling(&diverging(1.1, 60), &training(100, 1.0)), (Decision::Abort, Some(0.3)));
        assert_eq!(
            judge(&diverging(1.0, 5), None, None, Align::Time, 300.0).reason,
            "diverged at step 5"
        );
    }
}
