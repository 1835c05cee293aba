//! What has gone wrong in a row during a night, and when that is enough to end it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::night::experiment::check::FailedCheck;
use crate::record::State;
use crate::support::backoff::Backoff;
use crate::support::error::problem;

/// The crashes in a row that end a night. So many point to the machine, and not to the ideas.
const MOST_CRASHES: usize = 10;
/// The bounds of the longest pause, which is otherwise four times a run's length.
const LONGEST_PAUSE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(300));

#[derive(Default)]
pub struct Streaks {
    /// The turns that gave nothing to run, or the runs that had no verdict.
    pub failed_turns: usize,
    pub passes: usize,
    crashes: usize,
    pub failed_checks: usize,
    /// How long the baseline ran.
    pub run_length: Duration,
    /// When the first of the failures came, and the pauses after them.
    failing: Option<(Instant, Backoff)>,
}

impl Streaks {
    /// Counts a run that has a verdict. Fails if too many in a row have crashed.
    pub fn add_verdict(&mut self, state: State) -> Result<()> {
        self.clear_failed_turns();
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

    /// Counts an edit that gets its run.
    pub fn add_edit(&mut self) {
        self.clear_failed_turns();
        (self.passes, self.failed_checks) = (0, 0);
    }

    /// Counts an edit that the check has refused. Fails if that was the `most` in a row.
    pub fn add_failed_check(&mut self, most: usize, FailedCheck(last): &FailedCheck) -> Result<()> {
        self.failed_checks += 1;
        ensure!(
            self.failed_checks < most,
            problem(
                format!("{most} edits in a row failed the check. The last time, {last}"),
                "see that `check` in duse.toml passes on the code as it is",
            )
        );
        Ok(())
    }

    pub fn add_pass(&mut self) {
        self.clear_failed_turns();
        self.passes += 1;
    }

    /// The pause after another failure.
    pub fn next_pause(&mut self) -> Duration {
        self.failing
            .get_or_insert_with(|| (Instant::now(), backoff(self.run_length)))
            .1
            .next_pause()
    }

    /// How long the failures have gone on.
    pub fn failing_for(&self) -> Duration {
        self.failing.as_ref().map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }

    pub fn clear_failed_turns(&mut self) {
        (self.failed_turns, self.failing) = (0, None);
    }
}

/// Pauses in step with a run's length.
fn backoff(run_length: Duration) -> Backoff {
    let longest = run_length.saturating_mul(4).clamp(LONGEST_PAUSE.0, LONGEST_PAUSE.1);
    Backoff::new((run_length.max(Duration::from_secs(1)) / 4).min(longest), longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verdict_clears_the_crashes() {
        let mut streaks = Streaks::default();
        for state in [State::Crash, State::Aborted].into_iter().chain([State::Crash; 9]) {
            streaks.add_verdict(state).unwrap();
            streaks.add_pass();
        }
        let error = streaks.add_verdict(State::Crash).unwrap_err();
        assert_eq!(error.to_string(), "10 experiments in a row crashed");
    }

    #[test]
    fn the_pause_doubles_up_to_five_minutes_and_starts_again_after_an_answer() {
        let mut streaks = Streaks { run_length: Duration::from_secs(400), ..Streaks::default() };
        let pauses = [(); 4].map(|()| streaks.next_pause().as_secs());
        assert_eq!(pauses, [100, 200, 300, 300]);
        streaks.add_pass();
        assert_eq!(streaks.next_pause().as_secs(), 100);
    }
}
