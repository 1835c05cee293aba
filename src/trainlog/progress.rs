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
    pub total_steps: Option<f64>,
    /// The run's length in steps and in epochs, as the log announced it.
    announced: [Option<f64>; 2],
    /// The epoch of the first training line, and of the last, and how far that one moved it.
    first_epoch: Option<f64>,
    last_epoch: Option<Counter>,
    epoch_stride: Option<f64>,
    /// How far the last training line moved the share of the run.
    stride: f64,
    /// The last count under the current heading.
    count_in_epoch: Option<Counter>,
    /// Whether another count has begun under that heading, after the first came to its end.
    is_past_epoch: bool,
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
        if !self.at.is_known() {
            self.note_length(line);
        }
        if let Some(epoch @ Counter { total: Some(total), .. }) =
            line.epoch.filter(|_| line.count.is_none() && line.step.is_none())
        {
            (self.epoch, self.count_in_epoch, self.is_past_epoch) = (Some(epoch), None, false);
            self.note_epoch(epoch);
            if self.at.seconds.is_none() {
                self.at.fraction = Some(self.epochs_before(epoch) / total)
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

    fn note_length(&mut self, line: &Line) {
        let [steps, epochs] = self.announced;
        self.announced = [line.total_steps.or(steps), line.total_epochs.or(epochs)];
    }

    fn note_epoch(&mut self, epoch: Counter) {
        self.first_epoch.get_or_insert(epoch.done);
        let moved = self.last_epoch.replace(epoch).map(|last| epoch.done - last.done);
        self.epoch_stride = moved.filter(|moved| *moved > 0.0).or(self.epoch_stride);
    }

    fn counts_from_zero(&self) -> bool {
        self.first_epoch == Some(0.0)
    }

    /// The epochs that had ended when this one began.
    fn epochs_before(&self, epoch: Counter) -> f64 {
        let counts_from_one = epoch.total.is_some() && !self.counts_from_zero();
        (epoch.done - f64::from(counts_from_one)).max(0.0)
    }

    /// Whether a line's count is of an evaluation's batches, and not of the run's steps.
    pub fn is_evaluation_pass(&mut self, line: &Line) -> bool {
        let Some(count) = line.count.filter(|_| line.step.is_none()) else {
            return false;
        };
        if line.count_is_held_out {
            return count.total != self.total_steps && Some(count.done) != self.at.step;
        }
        if self.epoch.is_none() || line.epoch.is_some() || !line.has_loss() {
            return false;
        }
        // Keras's `evaluate` looks like an epoch, but has no heading of its own.
        let ended = self.count_in_epoch.replace(count).filter(|last| last.share() == Some(1.0));
        self.is_past_epoch |= ended.is_some_and(|last| last != count);
        self.is_past_epoch
    }

    /// Moves on to the position of a line with a loss or the metric, and says whether it has one.
    pub fn advance(&mut self, line: &Line, configured_budget: Option<f64>) -> bool {
        self.note_length(line);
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

    /// The step, and the share of the run that the line's counters stand for.
    fn count(&mut self, line: &Line) -> (Option<f64>, Option<f64>) {
        let is_untimed = line.fraction.or(line.seconds).or(line.remaining).is_none();
        let unplaced = line.counter().is_none() && is_untimed;
        let follows_bar = unplaced
            && line.epoch.is_some()
            && (self.training_bar.is_some() || line.training_loss.is_some());
        if let Some(bar) = self.bar.filter(|_| follows_bar) {
            self.training_bar = bar.total;
            return (Some(bar.done), bar.share());
        }
        // A run with a clock of its own may announce a length that it is never meant to reach.
        let [steps, epochs] =
            self.announced.map(|total| total.filter(|_| is_untimed && self.at.seconds.is_none()));
        let with_total = |own: Counter, total| Counter::new(own.done, own.total.or(total));
        let epoch = line.epoch.map(|epoch| with_total(epoch, epochs));
        if let Some(epoch) = epoch.filter(|_| line.training_loss.is_some()) {
            self.note_epoch(epoch);
        }
        match (line.counter(), epoch.filter(|_| line.epoch_leads).or(self.epoch)) {
            (Some(Counter { done, total: Some(length) }), Some(epoch))
                if epoch.total.is_some() || line.step.is_none() =>
            {
                let finished = self.epochs_before(epoch);
                let step = if line.step.is_some() { done } else { finished * length + done };
                (Some(step), epoch.total.map(|epochs| (finished + done / length) / epochs))
            }
            (inner, _) => {
                let counter = inner.map(|own| with_total(own, steps)).or(epoch);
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

    /// Whether a run that is counted in epochs would have printed another.
    fn has_epochs_left(&self) -> bool {
        let Some(Counter { done, total: Some(total) }) = self.last_epoch else {
            return false;
        };
        let last = total - f64::from(self.counts_from_zero());
        self.at.seconds.is_none() && done + self.epoch_stride.unwrap_or(1.0) <= last
    }

    /// Whether the run would have ended before its next training line.
    pub fn is_at_last_line(&self) -> bool {
        self.at.fraction.is_some_and(|share| share + self.stride >= 0.999)
    }

    /// Whether the run has reached its end, or none where the log gives no way to tell. `strictly`
    /// allows nothing for rounding.
    pub fn is_complete(&self, configured_budget: Option<f64>, strictly: bool) -> Option<bool> {
        if self.has_epochs_left() {
            return Some(false);
        }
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
