//! The published rule: one look at 30% of the budget, with a margin of 5%.

use super::axis::{Axis, SLACK, is_due, on_line};
use super::ruling::{DecidedBy, Decision, Ruling, diverged};
use crate::record::curve::{Curve, Kind, Point, Position};

pub(super) const MARGIN: f64 = 0.05;

/// How far a loss is above the baseline's, as a share of that.
pub(super) fn gap(loss: f64, baseline_loss: f64) -> Option<f64> {
    Some((loss - baseline_loss) / baseline_loss.abs()).filter(|gap| gap.is_finite())
}

/// The published comparison of two losses.
pub fn compare(loss: f64, baseline_loss: f64, at_fraction: Option<f64>) -> Ruling {
    compare_within(MARGIN, loss, baseline_loss, at_fraction)
}

fn compare_within(margin: f64, loss: f64, baseline_loss: f64, at_fraction: Option<f64>) -> Ruling {
    if !loss.is_finite() {
        return diverged("the loss is not finite".to_owned(), at_fraction);
    }
    let limit = baseline_loss + margin * baseline_loss.abs();
    let over = loss > limit + SLACK * limit.abs();
    let when = at_fraction
        .map(|share| format!(" at {:.1}% of the budget", 100.0 * share))
        .unwrap_or_default();
    let relation = if over { "over" } else { "within" };
    Ruling {
        verdict: if over { Decision::Abort } else { Decision::Continue },
        reason: format!(
            "the loss is {loss:.4}{when}, {relation} the limit of {limit:.4} (the baseline's {baseline_loss:.4} plus {}%)",
            (1000.0 * margin).round() / 10.0
        ),
        rule: DecidedBy::Published,
        gap: gap(loss, baseline_loss),
        at_fraction,
        loss: Some(loss),
        baseline_loss: Some(baseline_loss),
        is_last_look: true,
    }
}

/// The published rule looks once, at the first line at or past the checkpoint. It gives the index
/// of that line too, once there is one.
pub(super) fn at_checkpoint(
    run: &[Point],
    baseline: Option<&Curve>,
    axis: Axis,
    margin: f64,
) -> (Ruling, Option<usize>) {
    match first_due(run, baseline, axis) {
        Ok((index, share, baseline_loss)) => {
            (compare_within(margin, run[index].loss, baseline_loss, Some(share)), Some(index))
        }
        Err(waiting) => (waiting, None),
    }
}

/// The index and share of the point to compare, and the baseline's loss there; else why to wait.
fn first_due(
    run: &[Point],
    baseline: Option<&Curve>,
    axis: Axis,
) -> Result<(usize, f64, f64), Ruling> {
    let Some(baseline) = baseline.filter(|curve| !curve.is_empty()) else {
        return Err(Ruling::wait(
            "there is no baseline curve: log a kept run with --from-log, or give --baseline-log",
        ));
    };
    let training = axis.series(baseline, Kind::Training);
    let validation = axis.series(baseline, Kind::Validation);
    let Some(baseline_end) =
        training.iter().chain(&validation).map(|(share, _)| *share).reduce(f64::max)
    else {
        return Err(axis.missing_from("the baseline's log"));
    };
    if !is_due(baseline_end) {
        return Err(Ruling::wait(format!(
            "the baseline's curve ends at {:.1}% of the budget; set budget_seconds in duse.toml to a run's length",
            100.0 * baseline_end
        )));
    }
    let validates_in_time = axis.validates_in_time(baseline);
    let mut run_validates = false;
    let mut latest = None;
    for (index, point) in run.iter().enumerate() {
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
            return Ok((index, share, baseline_loss));
        }
    }
    Err(match latest {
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
    })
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
    let axis = Axis::Time { budget_seconds };
    at_checkpoint(&[Point { at, kind, loss }], same_kind.as_ref(), axis, MARGIN).0
}

fn too_early(share: f64, loss: f64) -> Ruling {
    let reason =
        format!("{:.1}% of the budget is spent, and the checkpoint is at 30%", 100.0 * share);
    Ruling { at_fraction: Some(share), loss: Some(loss), ..Ruling::wait(reason) }
}

/// A series' loss at a share of the budget, linear between neighbours. Past its end the last loss
/// holds, and before its start there is none.
pub fn interpolate(series: &[(f64, f64)], share: f64) -> Option<f64> {
    let Some(next) = series.iter().position(|(at, _)| *at >= share - SLACK) else {
        return series.last().filter(|(at, _)| is_due(*at)).map(|(_, loss)| *loss);
    };
    let (after, loss_after) = series[next];
    if after <= share + SLACK {
        return Some(loss_after);
    }
    Some(on_line(series[next.checked_sub(1)?], series[next], share))
}
