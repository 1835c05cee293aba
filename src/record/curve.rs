//! A run's losses over its course.

use serde::{Deserialize, Serialize};

/// How far a run had come, in whichever terms its log gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<f64>,
    /// The share of the budget that is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fraction: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
}

impl Position {
    pub fn share_of(&self, budget_seconds: f64) -> Option<f64> {
        self.fraction.or(self.seconds.map(|seconds| seconds / budget_seconds))
    }

    pub fn is_known(&self) -> bool {
        *self != Self::default()
    }

    /// Whether it is later than another, by the first measure that both have.
    pub fn is_beyond(&self, other: &Self) -> bool {
        let both = self.step.zip(other.step).or(self.fraction.zip(other.fraction));
        both.or(self.seconds.zip(other.seconds)).is_some_and(|(own, other)| own > other)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Training,
    Validation,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Training => "training",
            Self::Validation => "validation",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    #[serde(flatten)]
    pub at: Position,
    pub kind: Kind,
    pub loss: f64,
}

/// A value of the metric itself, printed during the run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    #[serde(flatten)]
    pub at: Position,
    pub value: f64,
    /// How many points came before it.
    pub after_points: usize,
}

/// The first loss that was not finite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    pub at: Position,
    /// How many points came before it.
    pub after_points: usize,
}

impl Divergence {
    pub fn describe(&self) -> String {
        self.at.step.map_or("diverged".to_owned(), |step| format!("diverged at step {step}"))
    }
}

/// What a log's steps come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Counting {
    #[default]
    Steps,
    Epochs,
    /// A counter that starts again with each epoch, and so is no share of the run.
    Batches,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    /// Finite losses, in the order printed.
    pub points: Vec<Point>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evaluations: Vec<Evaluation>,
    #[serde(default)]
    pub counting: Counting,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Divergence>,
    /// The training time that the log says it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_seconds: Option<f64>,
}

impl Curve {
    pub fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    /// Each loss of a kind, after its share of the budget.
    pub fn over_time(&self, kind: Kind, budget_seconds: f64) -> Vec<(f64, f64)> {
        self.of_kind(kind)
            .filter_map(|point| Some((point.at.share_of(budget_seconds)?, point.loss)))
            .collect()
    }

    /// Each loss of a kind, after its step.
    pub fn over_steps(&self, kind: Kind) -> Vec<(f64, f64)> {
        self.of_kind(kind).filter_map(|point| Some((point.at.step?, point.loss))).collect()
    }

    /// Its last step, and the one that another run had reached by then.
    pub fn steps_against(&self, other: &Self, budget_seconds: f64) -> Option<(f64, f64)> {
        let place = |point: &Point| Some((point.at.share_of(budget_seconds)?, point.at.step?));
        let (share, steps) = self.points.iter().rev().find_map(place)?;
        let so_far = other.points.iter().filter_map(place).take_while(|(own, _)| *own <= share);
        Some((steps, so_far.last()?.1))
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Point> {
        self.points.iter().filter(move |point| point.kind == kind)
    }
}
