//! How far the run has come, gathered from whichever of its lines say so.

use super::counters::Counters;
use super::line::{Counter, Line, NEARLY_DONE};
use crate::record::curve::{Counting, Position};

/// The most of a run that may lie after its last progress line.
const LONGEST_STRIDE: f64 = 0.2;
/// The least `time` that is a date: seconds since 1970, or past a thousand times this,
/// milliseconds.
const DATE: f64 = 1e8;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub at: Position,
    /// The training time that the log says it has.
    pub budget: Option<f64>,
    /// Whether a bare `time` has fallen, which the elapsed time never does.
    pub time_is_per_step: bool,
    pub counters: Counters,
    /// How far the last line moved the share of the run.
    stride: f64,
    first_remaining: Option<f64>,
    first_date: Option<f64>,
    last_time: Option<f64>,
}

impl Progress {
    /// Takes in a line that has neither a loss nor the metric.
    pub fn note(&mut self, line: &Line) {
        if !self.at.is_known() {
            self.counters.note_length(line);
        }
        if let Some(share) = self.counters.note_heading(line, self.at.is_known())
            && self.at.seconds.is_none()
        {
            self.at.fraction = Some(self.at.fraction.map_or(share, |own| own.max(share)));
        }
        if let Some(bar) = self.counters.note_bar(line) {
            (self.at.step, self.at.fraction) = (Some(bar.done), bar.share());
        }
    }

    /// Moves on to the position of a line with a loss or the metric, and says whether it has one.
    pub fn advance(&mut self, line: &Line, configured_budget: Option<f64>) -> bool {
        self.counters.note_length(line);
        let (step, counted) =
            self.counters.count(line, line.has_time() || self.at.seconds.is_some());
        let mut stated = line.fraction;
        if self.counts_batches() {
            // A percentage beside such a counter is of the epoch too.
            stated.take_if(|_| line.counter().and_then(Counter::share).is_some());
            self.at.fraction = None;
        }
        let seconds = line.seconds.or_else(|| {
            self.elapsed_from(line.time.filter(|time| counted.is_none() || *time >= DATE)?)
        });
        let by_remaining = line.remaining.filter(|_| seconds.is_none()).and_then(|remaining| {
            let first = *self.first_remaining.get_or_insert(remaining);
            let budget = self.budget.or(configured_budget).unwrap_or(first);
            (budget > 0.0).then(|| 1.0 - remaining / budget)
        });
        let by_seconds = seconds.zip(self.budget).map(|(seconds, budget)| seconds / budget);
        let by_count = counted.filter(|_| seconds.or(self.at.seconds).is_none());
        let fraction = stated.or(by_seconds).or(by_remaining).or(by_count);
        let [step, fraction, seconds] =
            [step, fraction, seconds].map(|number| number.filter(|number| number.is_finite()));
        if !(Position { step, fraction, seconds }).is_known() {
            return false;
        }
        if fraction.or(seconds).is_some() {
            let moved = fraction.zip(self.at.fraction).map(|(now, before)| now - before);
            self.stride = moved.filter(|moved| *moved > 0.0).unwrap_or(self.stride);
            (self.at.fraction, self.at.seconds) = (fraction, seconds);
        } else if let Some(ratio) = step.zip(self.at.step).map(|(now, before)| now / before)
            && (1.0..2.0).contains(&ratio)
        {
            // A line with a step alone has come at the pace of those before it.
            self.at.fraction = self.at.fraction.map(|share| share * ratio);
            self.at.seconds = self.at.seconds.map(|seconds| seconds * ratio);
        }
        self.at.step = step.or(self.at.step);
        true
    }

    /// Whether the shares that were counted were only of an epoch, and the log gives no time.
    pub fn counts_batches(&self) -> bool {
        self.counters.counting == Counting::Batches && self.at.seconds.is_none()
    }

    fn elapsed_from(&mut self, time: f64) -> Option<f64> {
        if time >= DATE {
            let date = if time >= 1e3 * DATE { time / 1e3 } else { time };
            return Some(date - *self.first_date.get_or_insert(date));
        }
        if !self.time_is_per_step && self.last_time.replace(time).is_some_and(|last| time < last) {
            self.time_is_per_step = true;
            self.at.seconds = None;
        }
        (!self.time_is_per_step).then_some(time)
    }

    /// Whether the run would have ended before its next training line.
    pub fn is_at_last_line(&self) -> bool {
        self.at.fraction.is_some_and(|share| share + self.stride.min(LONGEST_STRIDE) >= 0.999)
    }

    /// Whether the run has reached its end, or none where the log gives no way to tell. `strictly`
    /// allows nothing for rounding.
    pub fn is_complete(&self, configured_budget: Option<f64>, strictly: bool) -> Option<bool> {
        if let Some(has_ended) =
            self.counters.has_ended_epochs().filter(|_| self.at.seconds.is_none())
        {
            return Some(has_ended);
        }
        let (spare_steps, enough) = if strictly { (0.0, 0.999) } else { (1.0, NEARLY_DONE) };
        let by_steps = self
            .at
            .step
            .zip(self.counters.total_steps)
            .map(|(step, total)| step + spare_steps >= total);
        let share = self.at.fraction.or_else(|| Some(self.at.seconds? / configured_budget?));
        by_steps
            .into_iter()
            .chain(share.map(|share| share >= enough))
            .reduce(|one, other| one || other)
    }
}
