//! What one line of a log says.

use super::field::Field;
use super::quantity::MetricUnit;

/// The share of a run from which a last report counts as its end.
pub const NEARLY_DONE: f64 = 0.95;

/// The part of the data that a number is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Train,
    Validation,
    Test,
}

impl Split {
    pub fn named(word: &str) -> Option<Self> {
        match word {
            "train" => Some(Self::Train),
            "val" => Some(Self::Validation),
            "test" => Some(Self::Test),
            _ => None,
        }
    }

    pub fn is_held_out(self) -> bool {
        self != Self::Train
    }
}

/// The metric as one line gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Value {
    /// None if it cannot be read whole.
    pub number: Option<f64>,
    /// The significant digits that were printed, unless it is an integer.
    pub digits: Option<usize>,
    pub split: Option<Split>,
    /// It follows an unknown word, as in `top5 accuracy`.
    pub is_doubtful: bool,
    /// Its line starts with such a word, as in `quantized val_loss: 2.1 val_bpb: 1.2`.
    pub is_labelled: bool,
    /// It counts only if the log has no value under the name itself. Some trainers call their
    /// validation set the test set.
    pub is_stand_in: bool,
}

impl Value {
    pub fn of(field: &Field<'_>, unit: &MetricUnit) -> Self {
        Self { number: unit.read(field), digits: field.digits(), ..Self::default() }
    }

    pub fn is_held_out(self) -> bool {
        self.split.is_some_and(Split::is_held_out)
    }
}

/// A counter, such as `3/10` or just `3`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counter {
    pub done: f64,
    /// The counter's end, which is above 0.
    pub total: Option<f64>,
}

impl Counter {
    pub fn new(done: f64, total: Option<f64>) -> Self {
        Self { done, total: total.filter(|total| total.is_normal() && *total > 0.0) }
    }

    pub fn share(self) -> Option<f64> {
        Some(self.done / self.total?)
    }

    pub fn or_total(self, total: Option<f64>) -> Self {
        Self::new(self.done, self.total.or(total))
    }

    pub fn is_nearly_done(self) -> bool {
        self.is_done() || self.share() >= Some(NEARLY_DONE)
    }

    /// Whether it is at its end, which is one less for a counter that starts at 0.
    pub fn is_done(self) -> bool {
        self.total.is_none_or(|total| self.done + 1.0 >= total)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Line {
    pub step: Option<Counter>,
    /// A counter with no name, as in a progress bar.
    pub count: Option<Counter>,
    /// Whether `count` follows a word such as `Test`, and so may count an evaluation's batches.
    pub count_is_held_out: bool,
    pub is_bar: bool,
    /// The length of the run, as a trainer announces it.
    pub total_steps: Option<f64>,
    pub total_epochs: Option<f64>,
    pub epoch: Option<Counter>,
    /// Whether the epoch comes first, so that the other counters run within it.
    pub epoch_leads: bool,
    pub starts_with_epoch: bool,
    pub fraction: Option<f64>,
    pub seconds: Option<f64>,
    /// A bare `time`, which is the elapsed time in some trainers and a step's in others.
    pub time: Option<f64>,
    pub remaining: Option<f64>,
    pub budget: Option<f64>,
    pub training_loss: Option<f64>,
    pub validation_loss: Option<f64>,
    /// Whether `validation_loss` is the test set's.
    pub loss_is_of_test: bool,
    pub metric: Option<Value>,
    /// Whether its trainer never ends without saying so, as Hugging Face's does not.
    pub promises_closing: bool,
}

impl Line {
    pub fn has_loss(&self) -> bool {
        self.training_loss.or(self.validation_loss).is_some()
    }

    pub fn has_time(&self) -> bool {
        self.fraction.or(self.seconds).or(self.remaining).is_some()
    }

    pub fn counter(&self) -> Option<Counter> {
        self.step.or(self.count)
    }
}
