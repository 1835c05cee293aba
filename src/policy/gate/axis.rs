//! Where two runs are compared: at the same training time, or at the same step.

use strum::{Display, EnumMessage, IntoStaticStr, VariantArray};

use super::Ruling;
use crate::record::curve::{Curve, Kind, Position};

/// The published checkpoint: 90 s of 300.
pub const CHECKPOINT: f64 = 0.3;
/// The last share of the budget at which a validation loss is of use. A later one would leave
/// nothing to save.
pub(super) const LAST_USEFUL: f64 = 0.9;
/// A margin for the rounding in shares such as 1 - 210/300, and in 1.05 times a loss.
pub(super) const SLACK: f64 = 1e-9;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Align {
    /// At the same training time
    #[default]
    Time,
    /// At the same step, as published; for budgets that are counted in steps
    Step,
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
        self.series(curve, Kind::Validation).iter().any(|&(share, _)| is_useful(share))
    }

    pub(super) fn missing_from(self, log: &str) -> Ruling {
        Ruling::wait(match self {
            Self::Time { .. } => format!("{log} says nothing of training time; try --align step"),
            Self::Step { .. } => format!("{log} gives no steps; try --align time"),
        })
    }
}

pub(super) fn is_due(share: f64) -> bool {
    share >= CHECKPOINT - SLACK
}

/// Whether a loss at this share is late enough to judge by, and early enough to save time.
pub(super) fn is_useful(share: f64) -> bool {
    is_due(share) && share <= LAST_USEFUL
}

/// The value at a share on the straight line through two points of a series.
pub(super) fn on_line((before, first): (f64, f64), (after, second): (f64, f64), share: f64) -> f64 {
    first + (second - first) * (share - before) / (after - before)
}
