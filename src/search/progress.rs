//! Live progress on stderr: a bar at a terminal, and a line now and then in a pipe.

use indicatif::{ProgressBar, ProgressStyle};

use crate::memory::Memory;
use crate::record::Record;
use crate::support::error::notice;
use crate::support::text::one_line;

pub struct Progress {
    bar: ProgressBar,
    budget: usize,
    done: usize,
    failed: usize,
    best: Option<Record>,
}

impl Progress {
    /// `memory` holds what an earlier start of the run has finished.
    pub fn new(budget: usize, memory: &Memory, has_starter: bool) -> Self {
        let redoes_starter = has_starter && memory.has_one_unmeasured_record();
        let finished = || {
            memory
                .records
                .iter()
                .skip(redoes_starter.into())
                .filter(|record| record.state().has_verdict())
        };
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed}  {wide_msg}")
            .expect("a valid template");
        Self {
            bar: ProgressBar::new(budget as u64)
                .with_style(style)
                .with_position(finished().count() as u64),
            budget,
            done: finished().count(),
            failed: finished().filter(|record| record.failed()).count(),
            best: memory.ranked().first().copied().cloned(),
        }
    }

    pub fn add(&mut self, record: &Record) {
        if !record.state().has_verdict() {
            return;
        }
        self.done += 1;
        self.failed += usize::from(record.failed());
        let count = format!("[{}/{}]", self.done, self.budget);
        let best_time = self.best.as_ref().and_then(Record::measured);
        let is_best =
            record.measured().is_some_and(|time| best_time.is_none_or(|best| time < best));
        if is_best {
            let line = format!(
                "{count} best: #{} {}  {}",
                record.id,
                record.time_and_speedup(),
                one_line(&record.delta, 70)
            );
            self.bar.suspend(|| notice(line));
            self.best = Some(record.clone());
        }
        let best = self.best.as_ref().map_or("none".to_owned(), Record::time_and_speedup);
        let state = format!("{} failed, best {best}", self.failed);
        if self.bar.is_hidden() && !is_best && self.done.is_multiple_of(self.budget.div_ceil(5)) {
            notice(format_args!("{count} {state}"));
        }
        self.bar.set_message(state);
        self.bar.inc(1);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
