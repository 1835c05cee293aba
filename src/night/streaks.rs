//! What has gone wrong in a row during a night, and when that is enough to end it.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::record::{Record, State};
use crate::support::backoff::Backoff;
use crate::support::error::problem;

/// The crashes in a row, or runs with no verdict, that end a night. So many point to the machine
/// and not to the ideas.
const MOST_FAILED_RUNS: usize = 10;

pub struct Streaks {
    /// The turns that gave nothing to run.
    pub failed_turns: usize,
    pub passes: usize,
    crashes: usize,
    unfinished: usize,
    /// The longer of a run's length and a second.
    run_length: Duration,
    backoff: Backoff,
}

impl Streaks {
    pub fn new(run_length: Duration) -> Self {
        let run_length = run_length.max(Duration::from_secs(1));
        Self {
            failed_turns: 0,
            passes: 0,
            crashes: 0,
            unfinished: 0,
            run_length,
            backoff: backoff(run_length),
        }
    }

    /// Counts a run that has ended. Fails if too many in a row gave no result.
    pub fn add_run(&mut self, record: &Record) -> Result<()> {
        self.clear_failed_turns();
        self.passes = 0;
        (self.crashes, self.unfinished) = match record.state() {
            State::Crash => (self.crashes + 1, 0),
            State::Unfinished => (self.crashes, self.unfinished + 1),
            _ => (0, 0),
        };
        ensure!(
            self.crashes < MOST_FAILED_RUNS,
            problem(
                format!("{} experiments in a row crashed", self.crashes),
                "check the machine with `duse try --repeat`",
            )
        );
        ensure!(
            self.unfinished < MOST_FAILED_RUNS,
            problem(
                format!("{} runs in a row ended with no verdict", self.unfinished),
                format!("`duse show {}` has the reason", record.id),
            )
        );
        Ok(())
    }

    pub fn add_pass(&mut self) {
        self.clear_failed_turns();
        self.passes += 1;
    }

    /// Counts a turn that gave nothing to run, and gives the pause that an outage would call for.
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
    use crate::memory::StoredForm;
    use crate::record::Metric;

    fn record(keys: &str) -> Record {
        StoredForm::of(&Metric::val_bpb())
            .parse(&format!(r#"[{{"id": 1, {keys}}}]"#))
            .unwrap()
            .remove(0)
    }

    #[test]
    fn a_run_with_no_verdict_neither_adds_to_the_crashes_nor_clears_them() {
        let crash = record(r#""status": "crash""#);
        let unfinished = record(r#""status": "crash", "cut_short": true"#);
        let mut streaks = Streaks::new(Duration::ZERO);
        for record in [&crash; 9].into_iter().chain([&unfinished; 9]) {
            streaks.add_run(record).unwrap();
        }
        assert_eq!(
            streaks.add_run(&crash).unwrap_err().to_string(),
            "10 experiments in a row crashed"
        );
        let mut streaks = Streaks::new(Duration::ZERO);
        assert_eq!((0..20).position(|_| streaks.add_run(&unfinished).is_err()), Some(9));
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
