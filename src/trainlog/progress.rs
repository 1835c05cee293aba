//! How far the run has come, gathered from whichever of its lines say so.

use super::line::{Counter, Line};
use crate::record::curve::Position;

/// The share of the budget from which a last report counts as the run's end.
const NEARLY_DONE: f64 = 0.95;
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
    total_steps: Option<f64>,
    /// The epoch of a heading such as Keras's `Epoch 3/10`, within which the next lines count.
    epoch: Option<Counter>,
    /// The last bar on a line of its own, as Hugging Face's trainer draws one.
    bar: Option<Counter>,
    /// The length of the bar that turned out to be the training run's.
    training_bar: Option<f64>,
    first_remaining: Option<f64>,
    first_date: Option<f64>,
    last_time: Option<f64>,
}

impl Progress {
    /// Takes in a line that has neither a loss nor the metric.
    pub fn note(&mut self, line: &Line) {
        if let Some(epoch @ Counter { total: Some(total), .. }) =
            line.epoch.filter(|_| line.count.is_none() && line.step.is_none())
        {
            self.epoch = Some(epoch);
            if self.at.seconds.is_none() {
                self.at.fraction = Some((epoch.done - 1.0).max(0.0) / total)
                    .into_iter()
                    .chain(self.at.fraction)
                    .reduce(f64::max);
            }
        } else if let Some(bar) = line.count.filter(|_| line.is_bar && line.epoch.is_none()) {
            if self.training_bar.is_none() {
                self.bar = Some(bar);
            } else if self.training_bar == bar.total {
                self.bar = Some(bar);
                (self.at.step, self.at.fraction) = (Some(bar.done), bar.share());
            }
        }
    }

    /// Moves on to the position of a line with a loss or the metric, and says whether it has one.
    pub fn advance(&mut self, line: &Line, configured_budget: Option<f64>) -> bool {
        let (step, counted) = self.count(line);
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
        let fraction = line.fraction.or(by_seconds).or(by_remaining).or(by_count);
        let [step, fraction, seconds] =
            [step, fraction, seconds].map(|number| number.filter(|number| number.is_finite()));
        if !(Position { step, fraction, seconds }).is_known() {
            return false;
        }
        if fraction.or(seconds).is_some() {
            (self.at.fraction, self.at.seconds) = (fraction, seconds);
        }
        self.at.step = step.or(self.at.step);
        true
    }

    /// The step, and the share of the run that the line's counters stand for.
    fn count(&mut self, line: &Line) -> (Option<f64>, Option<f64>) {
        let unplaced = line.step.or(line.count).is_none()
            && line.fraction.or(line.seconds).or(line.remaining).is_none();
        let follows_bar = unplaced
            && line.epoch.is_some()
            && (self.training_bar.is_some() || line.training_loss.is_some());
        if let Some(bar) = self.bar.filter(|_| follows_bar) {
            self.training_bar = bar.total;
            return (Some(bar.done), bar.share());
        }
        let outer = line.epoch.filter(|_| line.epoch_leads).or(self.epoch);
        match (line.step.or(line.count), outer) {
            (Some(Counter { done, total: Some(length) }), Some(epoch))
                if epoch.total.is_some() || line.step.is_none() =>
            {
                let finished =
                    if epoch.total.is_some() { (epoch.done - 1.0).max(0.0) } else { epoch.done };
                let step = if line.step.is_some() { done } else { finished * length + done };
                (Some(step), epoch.total.map(|epochs| (finished + done / length) / epochs))
            }
            (inner, _) => {
                let counter = inner.or(line.epoch);
                self.total_steps = counter.and_then(|counter| counter.total).or(self.total_steps);
                (counter.map(|counter| counter.done), counter.and_then(Counter::share))
            }
        }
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

    /// Whether the run has reached its end, or none where the log gives no way to tell. `strictly`
    /// allows nothing for rounding.
    pub fn is_complete(&self, configured_budget: Option<f64>, strictly: bool) -> Option<bool> {
        let (spare_steps, enough) = if strictly { (0.0, 0.999) } else { (1.0, NEARLY_DONE) };
        let by_steps =
            self.at.step.zip(self.total_steps).map(|(step, total)| step + spare_steps >= total);
        let share = self.at.fraction.or_else(|| Some(self.at.seconds? / configured_budget?));
        by_steps
            .into_iter()
            .chain(share.map(|share| share >= enough))
            .reduce(|one, other| one || other)
    }
}
