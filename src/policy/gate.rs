//! Whether to stop a run early, by comparing its loss with the baseline's at the same point.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::learned::History;
use crate::record::curve::{Curve, Kind, Point, Position};

/// The published checkpoint: 90 s of 300.
pub const CHECKPOINT: f64 = 0.3;
const MARGIN: f64 = 0.05;
/// A validation loss that comes later than this would leave nothing to save.
const LAST_USEFUL: f64 = 0.9;
/// Absorbs the rounding in shares such as 1 - 210/300, and in 1.05 times a loss.
const SLACK: f64 = 1e-9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Rule {
    /// A margin that the finished runs set; the published rule until there are three
    #[default]
    Learned,
    /// One look at 30% of the budget, with a margin of 5%
    Published,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Align {
    /// At the same training time
    #[default]
    Time,
    /// At the same step, as published; for budgets that are counted in steps
    Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Abort,
    Continue,
    Wait,
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::Continue => "continue",
            Self::Wait => "wait",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ruling {
    pub verdict: Decision,
    pub reason: String,
    pub at_fraction: Option<f64>,
    pub loss: Option<f64>,
    pub baseline_loss: Option<f64>,
    /// Whether only a divergence could still change the verdict.
    #[serde(skip)]
    pub is_last_look: bool,
}

impl Ruling {
    pub(super) fn wait(reason: impl Into<String>) -> Self {
        Self {
            verdict: Decision::Wait,
            reason: reason.into(),
            at_fraction: None,
            loss: None,
            baseline_loss: None,
            is_last_look: false,
        }
    }
}

/// Places a line of either log on the scale from 0 to 1.
#[derive(Clone, Copy)]
pub enum Axis {
    Time { budget_seconds: f64 },
    Step { last: Option<f64> },
}

impl Axis {
    pub fn new(align: Align, budget_seconds: f64, baseline: Option<&Curve>) -> Self {
        let steps =
            baseline.into_iter().flat_map(|curve| &curve.points).filter_map(|point| point.at.step);
        match align {
            Align::Time => Self::Time { budget_seconds },
            Align::Step => Self::Step { last: steps.reduce(f64::max).filter(|last| *last > 0.0) },
        }
    }

    pub(super) fn place(self, at: &Position) -> Option<f64> {
        match self {
            Self::Time { budget_seconds } => at.share_of(budget_seconds),
            Self::Step { last } => Some(at.step? / last?),
        }
    }

    pub(super) fn series(self, curve: &Curve, kind: Kind) -> Vec<(f64, f64)> {
        curve.of_kind(kind).filter_map(|point| Some((self.place(&point.at)?, point.loss))).collect()
    }

    pub(super) fn validates_in_time(self, curve: &Curve) -> bool {
        self.series(curve, Kind::Validation)
            .iter()
            .any(|&(share, _)| is_due(share) && share <= LAST_USEFUL)
    }

    fn missing_from(self, log: &str) -> Ruling {
        Ruling::wait(match self {
            Self::Time { .. } => format!("{log} says nothing of training time; try --align step"),
            Self::Step { .. } => format!("{log} gives no steps; try --align time"),
        })
    }
}

/// The published comparison of two losses.
pub fn compare(loss: f64, baseline_loss: f64, at_fraction: Option<f64>) -> Ruling {
    if !loss.is_finite() {
        return diverged("the loss is not finite".to_owned(), at_fraction);
    }
    let limit = baseline_loss + MARGIN * baseline_loss.abs();
    let over = loss > limit + SLACK * limit.abs();
    let when = at_fraction
        .map(|share| format!(" at {:.1}% of the budget", 100.0 * share))
        .unwrap_or_default();
    let relation = if over { "over" } else { "within" };
    Ruling {
        verdict: if over { Decision::Abort } else { Decision::Continue },
        reason: format!(
            "the loss is {loss:.4}{when}, {relation} the limit of {limit:.4} (the baseline's {baseline_loss:.4} plus 5%)"
        ),
        at_fraction,
        loss: Some(loss),
        baseline_loss: Some(baseline_loss),
        is_last_look: true,
    }
}

fn diverged(reason: String, at_fraction: Option<f64>) -> Ruling {
    Ruling { verdict: Decision::Abort, at_fraction, ..Ruling::wait(reason) }
}

/// By the learned rule if `history` is enough for it. A divergence aborts at any time.
pub fn judge(
    run: &Curve,
    baseline: Option<&Curve>,
    history: &History,
    align: Align,
    budget_seconds: f64,
) -> Ruling {
    let axis = Axis::new(align, budget_seconds, baseline);
    let by_losses = |points| {
        let learned = baseline.and_then(|baseline| history.judge(points, baseline, axis));
        learned.unwrap_or_else(|| at_checkpoint(points, baseline, axis))
    };
    let Some(divergence) = run.divergence else {
        return by_losses(&run.points);
    };
    match by_losses(&run.points[..divergence.after_points]) {
        earlier if earlier.verdict == Decision::Abort => earlier,
        _ => diverged(divergence.describe(), axis.place(&divergence.at)),
    }
}

/// The published rule looks once, at the first line at or past the checkpoint.
fn at_checkpoint(run: &[Point], baseline: Option<&Curve>, axis: Axis) -> Ruling {
    let Some(baseline) = baseline.filter(|curve| !curve.is_empty()) else {
        return Ruling::wait(
            "there is no baseline curve: log a kept run with --from-log, or give --baseline-log",
        );
    };
    let training = axis.series(baseline, Kind::Training);
    let validation = axis.series(baseline, Kind::Validation);
    let Some(baseline_end) =
        training.iter().chain(&validation).map(|(share, _)| *share).reduce(f64::max)
    else {
        return axis.missing_from("the baseline's log");
    };
    if !is_due(baseline_end) {
        return Ruling::wait(format!(
            "the baseline's curve ends at {:.1}% of the budget; set budget_seconds in duse.toml to a run's length",
            100.0 * baseline_end
        ));
    }
    let validates_in_time = axis.validates_in_time(baseline);
    let mut run_validates = false;
    let mut latest = None;
    for point in run {
        let Some(share) = axis.place(&point.at) else { continue };
        latest = Some((share, point.loss));
        run_validates |= point.kind == Kind::Validation;
        let by_validation = run_validates && (validates_in_time || training.is_empty());
        let series = match point.kind {
            Kind::Validation if by_validation => &validation,
            Kind::Training if !by_validation => &training,
            _ => continue,
        };
        if is_due(share)
            && let Some(baseline_loss) = interpolate(series, share)
        {
            return compare(point.loss, baseline_loss, Some(share));
        }
    }
    match latest {
        None if run.is_empty() => Ruling::wait("the log shows no loss yet"),
        None => axis.missing_from("the log"),
        Some((share, loss)) if is_due(share) => Ruling {
            at_fraction: Some(share),
            loss: Some(loss),
            ..Ruling::wait(
                "since the checkpoint, the log has shown no loss of a kind that the baseline's has too",
            )
        },
        Some((share, loss)) => too_early(share, loss),
    }
}

/// Judges a loss that the caller read, at a share of the budget.
pub fn judge_loss(
    loss: f64,
    share: f64,
    kind: Kind,
    baseline: Option<&Curve>,
    budget_seconds: f64,
) -> Ruling {
    if !loss.is_finite() {
        return compare(loss, 0.0, Some(share));
    }
    if !is_due(share) {
        return too_early(share, loss);
    }
    let at = Position { fraction: Some(share), ..Position::default() };
    let same_kind = baseline
        .map(|curve| Curve { points: curve.of_kind(kind).copied().collect(), ..Curve::default() });
    if baseline.is_some() && same_kind.as_ref().is_some_and(Curve::is_empty) {
        return Ruling::wait(format!(
            "the baseline's log has no {} loss; see --validation",
            kind.as_str()
        ));
    }
    at_checkpoint(&[Point { at, kind, loss }], same_kind.as_ref(), Axis::Time { budget_seconds })
}

fn too_early(share: f64, loss: f64) -> Ruling {
    let reason =
        format!("{:.1}% of the budget is spent, and the checkpoint is at 30%", 100.0 * share);
    Ruling { at_fraction: Some(share), loss: Some(loss), ..Ruling::wait(reason) }
}

fn is_due(share: f64) -> bool {
    share >= CHECKPOINT - SLACK
}

/// Linear between neighbours. Past the series' end its last loss holds; before its start, nothing.
pub(super) fn interpolate(series: &[(f64, f64)], share: f64) -> Option<f64> {
    let Some(next) = series.iter().position(|(at, _)| *at >= share - SLACK) else {
        return series.last().filter(|(at, _)| is_due(*at)).map(|(_, loss)| *loss);
    };
    let (after, loss_after) = series[next];
    if after <= share + SLACK {
        return Some(loss_after);
    }
    let (before, loss_before) = series[next.checked_sub(1)?];
    Some(loss_before + (loss_after - loss_before) * (share - before) / (after - before))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::curve::Divergence;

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
        let ruling = judge(run, Some(baseline), &History::default(), Align::Time, 300.0);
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
        assert_eq!(
            judge(&run, Some(&baseline), &History::default(), Align::Step, 300.0).verdict,
            Decision::Abort
        );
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
            judge(&diverging(1.0, 5), None, &History::default(), Align::Time, 300.0).reason,
            "diverged at step 5"
        );
    }
}
