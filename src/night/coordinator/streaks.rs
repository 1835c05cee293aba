//! What has gone wrong in a row during a night, and when that is too much.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::record::State;
use crate::support::backoff::Backoff;
use crate::support::error::problem;

/// The crashes in a row that are too many. So many point to the machine, and not to the ideas.
const MOST_CRASHES: usize = 10;
/// The bounds of the longest pause, which is otherwise four times a run's length.
const LONGEST_PAUSE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(300));

/// The edits in a row from one source, the agent or the tuner, that gave no result.
#[derive(Default)]
pub struct BadEdits {
    pub crashes: usize,
    /// Those that got no run.
    pub refused: usize,
}

impl BadEdits {
    /// Counts a run that has a verdict. Fails if too many in a row have crashed.
    pub fn add_verdict(&mut self, state: State) -> Result<()> {
        self.crashes = if state == State::Crash { self.crashes + 1 } else { 0 };
        ensure!(
            self.crashes < MOST_CRASHES,
            problem(
                format!("{} experiments in a row crashed", self.crashes),
                "check the machine with `duse try --repeat`",
            )
        );
        Ok(())
    }

    /// Counts an edit that gets no run. Fails if that was the `most` in a row.
    pub fn add_refusal(&mut self, most: usize, cause: &str) -> Result<()> {
        self.refused += 1;
        ensure!(
            self.refused < most,
            problem(
                format!("{most} edits in a row got no run. The last time, {cause}"),
                "see that an edit can pass `check` in duse.toml, and can be committed",
            )
        );
        Ok(())
    }
}

/// The turns in a row that gave nothing to run, or the runs that had no verdict.
#[derive(Default)]
pub struct Failures {
    pub count: usize,
    /// When the first of them came, and the pauses after them.
    since: Option<(Instant, Backoff)>,
}

impl Failures {
    /// The pause after another one, in step with a run's length.
    pub fn next_pause(&mut self, run_length: Duration) -> Duration {
        let longest = run_length.saturating_mul(4).clamp(LONGEST_PAUSE.0, LONGEST_PAUSE.1);
        let first = (run_length.max(Duration::from_secs(1)) / 4).min(longest);
        let begin = || (Instant::now(), Backoff::new(first, longest));
        self.since.get_or_insert_with(begin).1.next_pause()
    }

    /// How long they have gone on.
    pub fn duration(&self) -> Duration {
        self.since.as_ref().map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_result_or_a_stop_clears_the_crashes() {
        let mut edits = BadEdits::default();
        for state in [State::Crash, State::Aborted].into_iter().chain([State::Crash; 9]) {
            edits.add_verdict(state).unwrap();
        }
        let error = edits.add_verdict(State::Crash).unwrap_err();
        assert_eq!(error.to_string(), "10 experiments in a row crashed");
    }

    #[test]
    fn the_pause_doubles_up_to_five_minutes_and_starts_again_after_an_answer() {
        let (mut failures, run) = (Failures::default(), Duration::from_secs(400));
        assert_eq!([(); 4].map(|()| failures.next_pause(run).as_secs()), [100, 200, 300, 300]);
        failures.clear();
        assert_eq!(failures.next_pause(run).as_secs(), 100);
    }
}
