//! A search's progress: a bar at a terminal, and a line now and then in a pipe.

use indicatif::{ProgressBar, ProgressStyle};

use crate::record::Record;
use crate::support::numbers::counted;
use crate::support::text::one_line;

pub struct SearchProgress {
    bar: ProgressBar,
    budget: usize,
    done: usize,
    failed: usize,
    trials: usize,
    /// The best time, and the same as it is shown.
    best: Option<(f64, String)>,
}

impl SearchProgress {
    /// Starts the bar. `finished` holds what an earlier start of the search has a verdict on.
    pub fn new(budget: usize, finished: &[&Record]) -> Self {
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed}  {wide_msg}")
            .expect("a valid template");
        let bar = ProgressBar::new(budget as u64).with_style(style);
        let mut progress = Self { bar, budget, done: 0, failed: 0, trials: 0, best: None };
        for record in finished {
            progress.count(record);
        }
        progress.bar.set_position(progress.done as u64);
        progress
    }

    /// Counts a task that has ended, and gives any line to print for it.
    pub fn add(&mut self, record: &Record) -> Option<String> {
        if !record.state().has_verdict() {
            return None;
        }
        let is_best = self.count(record);
        let best = self.best.as_ref().map_or("none", |(_, shown)| shown);
        let trials = match self.trials {
            0 => String::new(),
            count => format!("{}, ", counted(count, "trial")),
        };
        let (count, state) = (
            format!("[{}/{}]", self.done, self.budget),
            format!("{} failed, {trials}best {best}", self.failed),
        );
        self.bar.set_message(state.clone());
        self.bar.set_position(self.done as u64);
        if is_best {
            return Some(format!(
                "{count} best: #{} {best}  {}",
                record.id,
                one_line(&record.delta, 70)
            ));
        }
        let is_milestone = !record.is_trial() && self.done.is_multiple_of(self.budget.div_ceil(5));
        (self.bar.is_hidden() && is_milestone).then(|| format!("{count} {state}"))
    }

    /// Hides the bar while `print` runs.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    /// Says whether the record is the best so far.
    fn count(&mut self, record: &Record) -> bool {
        if record.is_trial() {
            self.trials += 1;
        } else {
            self.done += 1;
            self.failed += usize::from(record.failed());
        }
        let beats_best = |time: &f64| self.best.as_ref().is_none_or(|(best, _)| time < best);
        let Some(time) = record.measured().filter(beats_best) else { return false };
        self.best = Some((time, record.time_and_speedup()));
        true
    }
}

impl Drop for SearchProgress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
