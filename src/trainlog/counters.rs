//! From a log's counters of steps, batches and epochs to one step, and the share of the run done.

use super::line::{Counter, Line};
use crate::record::curve::Counting;

/// The share by which a counter has to fall back to have started again, and not to have been
/// rolled back to a checkpoint.
const FALL_OF_RESTART: f64 = 0.25;

/// A step and a share of the run, as far as they are known.
pub type Count = (Option<f64>, Option<f64>);

#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub counting: Counting,
    /// The end of a counter that runs through the whole run.
    pub total_steps: Option<f64>,
    /// The run's length in steps and in epochs, as the log announced it.
    announced: [Option<f64>; 2],
    epochs: Epochs,
    heading: Option<Heading>,
    /// Whether the first heading came before any progress, so that each one opens its epoch.
    headings_lead: bool,
    longest_epoch: f64,
    /// The last count that no epoch was known for, and the steps before it last started again.
    plain: Option<Counter>,
    earlier_steps: f64,
    /// Whether a line has summed up an epoch since that count.
    is_epoch_summed_up: bool,
    /// The last bar on a line of its own, as Hugging Face's trainer draws one.
    bar: Option<Counter>,
    /// The length of the bar that turned out to be the training run's.
    training_bar: Option<f64>,
}

/// A line such as Keras's `Epoch 3/10`, within which the next lines count.
#[derive(Clone, Copy, Debug)]
struct Heading {
    epoch: Counter,
    has_values: bool,
    count: Option<Counter>,
    /// Whether another count has begun, after the first came to its end.
    is_past_end: bool,
}

/// The epochs in which the run has trained.
#[derive(Clone, Copy, Debug, Default)]
struct Epochs {
    first: Option<f64>,
    last: Option<Counter>,
    /// How far the last one was from the one before.
    stride: Option<f64>,
}

impl Epochs {
    fn note(&mut self, epoch: Counter) {
        self.first.get_or_insert(epoch.done);
        let moved = self.last.replace(epoch).map(|last| epoch.done - last.done);
        self.stride = moved.filter(|moved| *moved > 0.0).or(self.stride);
    }

    /// The number of the first epoch.
    fn base(self) -> f64 {
        f64::from(self.first != Some(0.0))
    }

    /// The epochs that had ended when this one began.
    fn before(self, epoch: Counter) -> f64 {
        (epoch.done - self.base()).max(0.0)
    }
}

impl Counters {
    pub fn note_length(&mut self, line: &Line) {
        let [steps, epochs] = self.announced;
        self.announced = [line.total_steps.or(steps), line.total_epochs.or(epochs)];
    }

    /// Takes in a line with no values if it is a heading. Gives the share of the run before it.
    pub fn note_heading(&mut self, line: &Line, has_begun: bool) -> Option<f64> {
        let epoch = line.epoch.filter(|_| line.counter().is_none())?;
        self.headings_lead |= !has_begun && line.starts_with_epoch;
        let is_first = self.heading.is_none() && self.headings_lead && line.starts_with_epoch;
        if epoch.total.is_none() && !is_first && !self.opens_epoch(line) {
            return None;
        }
        self.heading = Some(Heading { epoch, has_values: false, count: None, is_past_end: false });
        self.epochs.note(epoch);
        Some(self.epochs.before(epoch) / epoch.total?)
    }

    /// Whether a line with no values opens a later epoch than the current one.
    pub fn opens_epoch(&self, line: &Line) -> bool {
        let epochs = line.epoch.zip(self.heading.map(|heading| heading.epoch));
        self.headings_lead
            && line.starts_with_epoch
            && epochs.is_some_and(|(new, current)| new.done > current.done)
    }

    /// Takes in a line with no values if it is a bar, and gives its count if it is the run's.
    pub fn note_bar(&mut self, line: &Line) -> Option<Counter> {
        let bar = line.count.filter(|_| line.is_bar && line.epoch.is_none())?;
        if self.training_bar.is_none() || self.training_bar == bar.total {
            self.bar = Some(bar);
        }
        (self.training_bar == bar.total).then_some(bar)
    }

    /// Whether a line's count is of an evaluation's batches, and not of the run's steps.
    pub fn is_evaluation_pass(&mut self, line: &Line) -> bool {
        let Some(count) = line.count.filter(|_| line.step.is_none()) else {
            return false;
        };
        if line.count_is_held_out {
            let step = self.plain.map(|plain| plain.done);
            return count.total != self.total_steps && Some(count.done) != step;
        }
        let is_under_heading = line.epoch.is_none() && line.has_loss();
        let Some(heading) = self.heading.as_mut().filter(|_| is_under_heading) else {
            return false;
        };
        // Keras's `evaluate` looks like an epoch, but has no heading of its own.
        let ended = heading.count.replace(count).filter(|last| last.share() == Some(1.0));
        heading.is_past_end |= ended.is_some_and(|last| last != count);
        heading.is_past_end
    }

    /// Where a line with values stands. A run that `is_timed` may announce a length that it is never
    /// meant to reach.
    pub fn count(&mut self, line: &Line, is_timed: bool) -> Count {
        let is_bare = line.counter().is_none() && !line.has_time();
        let follows_bar = is_bare
            && line.epoch.is_some()
            && !line.epoch_leads
            && (self.training_bar.is_some() || line.training_loss.is_some());
        if let Some(bar) = self.bar.filter(|_| follows_bar) {
            self.training_bar = bar.total;
            return (Some(bar.done), bar.share());
        }
        let [steps, epochs] = self.announced.map(|total| total.filter(|_| !is_timed));
        let heading = self.heading.map(|heading| heading.epoch);
        // The first values under a heading are that epoch's, if they have no counter.
        let is_first =
            self.heading.as_mut().is_some_and(|own| !std::mem::replace(&mut own.has_values, true));
        let epoch = line.epoch.or(heading.filter(|_| is_first && is_bare && self.headings_lead));
        let epoch = epoch.map(|epoch| epoch.or_total(epochs));
        if let Some(epoch) = epoch.filter(|_| line.training_loss.is_some()) {
            self.epochs.note(epoch);
        }
        match (line.counter(), epoch.filter(|_| line.epoch_leads).or(heading), epoch) {
            (Some(Counter { done, total: Some(length) }), Some(outer), _)
                if outer.total.is_some() || line.step.is_none() =>
            {
                // A limit on steps can shorten the last epoch.
                self.longest_epoch = self.longest_epoch.max(length);
                let finished = self.epochs.before(outer);
                let step =
                    if line.step.is_some() { done } else { finished * self.longest_epoch + done };
                (Some(step), outer.total.map(|epochs| (finished + done / length) / epochs))
            }
            (Some(counter), ..) => self.count_plainly(counter.or_total(steps), line),
            (None, _, Some(epoch)) => self.count_epoch(epoch),
            (None, _, None) => (None, None),
        }
    }

    /// A counter that seems to run through the whole run, until it starts again.
    fn count_plainly(&mut self, counter: Counter, line: &Line) -> Count {
        if line.training_loss.is_some() {
            let last = self.plain.replace(counter).filter(|last| last.total == counter.total);
            let is_summed_up = std::mem::take(&mut self.is_epoch_summed_up);
            if let Some((before, now)) = last.and_then(Counter::share).zip(counter.share())
                && (before - now > FALL_OF_RESTART || is_summed_up && (now < before || now == 0.0))
            {
                self.counting = Counting::Batches;
                self.earlier_steps += counter.total.unwrap_or_default();
            }
        }
        if self.counting == Counting::Batches {
            self.total_steps = None;
            return (Some(self.earlier_steps + counter.done), None);
        }
        self.counting = Counting::Steps;
        self.total_steps = counter.total.or(self.total_steps);
        (Some(counter.done), counter.share())
    }

    /// A line with an epoch and no other counter, which sums up any steps before it.
    fn count_epoch(&mut self, epoch: Counter) -> Count {
        let Some(plain) = self.plain else {
            if self.longest_epoch > 0.0 {
                let finished = self.epochs.before(epoch) + 1.0;
                let share = epoch.total.map(|epochs| finished / epochs);
                return (Some(finished * self.longest_epoch), share);
            }
            self.counting = Counting::Epochs;
            self.total_steps = epoch.total.or(self.total_steps);
            return (Some(epoch.done), epoch.share());
        };
        self.is_epoch_summed_up = true;
        self.epochs.note(epoch);
        let share = epoch.share().into_iter().chain(plain.share()).reduce(f64::max);
        (
            Some(self.earlier_steps + plain.done),
            share.filter(|_| self.counting != Counting::Batches),
        )
    }

    /// Whether a run that is counted in epochs has ended its last, as far as they alone show it.
    pub fn has_ended_epochs(&self) -> Option<bool> {
        let Counter { done, total } = self.epochs.last?;
        let last = total? - 1.0 + self.epochs.base();
        if done + self.epochs.stride.unwrap_or(1.0) <= last {
            return Some(false);
        }
        (self.counting == Counting::Batches).then_some(self.is_epoch_summed_up)
    }
}
