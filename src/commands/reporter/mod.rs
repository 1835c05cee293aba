//! The one place that writes to stderr: it renders the library's events, and the commands' warnings.

mod search;
mod wording;

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use self::search::SearchProgress;
pub use self::wording::run_progress;
use crate::record::event::Event;
use crate::support::sync::lock;
use crate::support::text::printable;

/// How often a training run's progress is printed.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(20);

/// The state of what is shown on stderr.
#[derive(Default)]
pub struct Reporter {
    search: Mutex<Option<SearchProgress>>,
    /// When each run's progress was last printed, or first heard of.
    runs: Mutex<HashMap<u64, Instant>>,
}

impl Reporter {
    pub fn render(&self, event: Event<'_>) {
        let line = match event {
            Event::RunProgressed(progress) if !self.is_due(progress.id) => None,
            Event::SearchStarted { budget, finished, .. } => {
                *lock(&self.search) = Some(SearchProgress::new(budget, finished));
                wording::of(event)
            }
            Event::TaskEnded(record) => lock(&self.search).as_mut().and_then(|own| own.add(record)),
            Event::SearchEnded => {
                *lock(&self.search) = None;
                None
            }
            _ => wording::of(event),
        };
        if let Some(line) = line {
            self.print(line);
        }
    }

    /// Prints a line above any progress bar. Unlike `eprintln!`, it survives a closed or full stderr.
    pub fn print(&self, message: impl Display) {
        let line = printable(&message.to_string()) + "\n";
        let write = || _ = std::io::stderr().write_all(line.as_bytes());
        match &*lock(&self.search) {
            Some(progress) => progress.suspend(write),
            None => write(),
        }
    }

    pub fn warn(&self, message: impl Display) {
        self.print(format_args!("warning: {message}"));
    }

    fn is_due(&self, id: u64) -> bool {
        let mut runs = lock(&self.runs);
        let last = runs.entry(id).or_insert_with(Instant::now);
        let is_due = last.elapsed() >= PROGRESS_INTERVAL;
        if is_due {
            *last = Instant::now();
        }
        is_due
    }
}
