//! What keeps the gate from working with a baseline's curve.

use super::axis::{Axis, is_due, is_useful};
use crate::record::curve::Curve;

/// The most losses that cannot be meant as a curve.
const TOO_FEW: usize = 2;
/// The share of the budget from which a run has outlasted it by more than its start and its end
/// explain.
const FAR_OVER: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    NoLoss,
    /// No loss lies between the checkpoint and the last look.
    TooFewLosses,
    NoTime,
    /// The trainer stopped at this share of the length that it had planned.
    StopsShort(f64),
    /// The curve is timed by seconds, and ends after so many, long before the budget does.
    BudgetTooLong(f64),
    /// It ends after so many seconds, long after the budget, so the gate would look too early.
    BudgetTooShort(f64),
}

pub fn find(curve: &Curve, budget_seconds: f64) -> Option<Obstacle> {
    let Some(last) = curve.points.last() else {
        return Some(Obstacle::NoLoss);
    };
    let axis = Axis::Time { budget_seconds };
    let shares = || curve.points.iter().filter_map(|point| axis.place(&point.at));
    let seconds = last.at.seconds.filter(|_| last.at.fraction.is_none());
    let has_useful = shares().any(is_useful);
    match (shares().reduce(f64::max), seconds) {
        _ if !has_useful && curve.points.len() <= TOO_FEW => Some(Obstacle::TooFewLosses),
        (None, _) => Some(Obstacle::NoTime),
        (Some(end), Some(seconds)) if !is_due(end) => Some(Obstacle::BudgetTooLong(seconds)),
        (Some(end), Some(seconds)) if end > FAR_OVER => Some(Obstacle::BudgetTooShort(seconds)),
        (Some(end), None) if !is_due(end) => Some(Obstacle::StopsShort(end)),
        _ => (!has_useful).then_some(Obstacle::TooFewLosses),
    }
}
