//! What has gone wrong in a row during a night, and when that is enough to end it.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::record::State;
use crate::support::backoff::Backoff;
use crate::support::error::problem;

/// The crashes in a row that end a night. So many point to the machine, and not to the ideas.
const MOST_CRASHES: usize = 10;

pub struct Streaks {
    /// The turns that gave nothing to run, or whose run had no verdict.
    pub failed_turns: usize,
    pub passes: usize,
    crashes: usize,

    /// The longer of a run's length and a second.
    run_length: Duration,
    backoff: Backoff,
}

impl Streaks {
    pub fn new(run_length: Duration) -> Self {
        let run_length = run_length.max(Duration::from_secs(1));
        Self { failed_turns: 0, passes: 0, crashes: 0, run_length, backoff: backoff(run_length) }
    }

    /// Counts a run that has a verdict. Fails if too many in a row have crashed.
    pub fn add_verdict(&mut self, state: State) -> Result<()> {
        self.clear_failed_turns();
        (self.passes, self.crashes) = (0, if state == State::Crash { self.crashes + 1 } else { 0 });
        ensure!(
            self.crashes < MOST_CRASHES,
            problem(
                format!("{} experiments in a row crashed", self.crashes),
                "check the machine with `duse try --repeat`",
            )
        );
        Ok(())
    }

    pub fn add_pass(&mut self) {
        self.clear_failed_turns();
        self.passes += 1;
    }

    /// Counts a turn that led to no verdict, and gives the pause that an outage would call for.
    pub fn add_failed_turn(&mut self) -> Duration {
        self.failed_turns += 1;
        self.backoff.next_pause()
    }

    fn clear_failed_turns(&mut self) {
        (self.failed_turns, self.backoff) = (0, backoff(self.run_length));
    }
}

/// Pauses in step with a run's length: minutes for a real trainer, whose night can outlast an outage.
fn backoff(run_length: Duration) -> Backoff {
    Backoff::new(run_length / 4, run_length.saturating_mul(4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verdict_clears_the_crashes() {
        let mut streaks = Streaks::new(Duration::ZERO);
        for state in [State::Crash, State::Aborted].into_iter().chain([State::Crash; 9]) {
            streaks.add_verdict(state).unwrap();
            streaks.add_failed_turn();
        }
        let error = streaks.add_verdict(State::Crash).unwrap_err();
        assert_eq!(error.to_string(), "10 experiments in a row crashed");
    }

    #[test]
    fn the_pause_doubles_up_to_four_runs_and_starts_again_after_an_answer() {
        let mut streaks = Streaks::new(Duration::from_secs(400));
        let pauses = [(); 6].map(|()| streaks.add_failed_turn().as_secs());
        assert_eq!(pauses, [100, 200, 400, 800, 1600, 1600]);
        streaks.add_pass();
        assert_eq!((streaks.add_failed_turn().as_secs(), streaks.failed_turns), (100, 1));
    }
}
