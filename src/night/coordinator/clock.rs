//! What a night still has time for.

use std::time::{Duration, Instant};

/// What duse adds to a run, with its git commands.
const OVERHEAD: Duration = Duration::from_millis(200);
/// The largest share of a night that is kept for verifying.
const VERIFY_SHARE: f64 = 0.25;

pub struct Clock {
    /// When the night is to be over. Without that, there is time for everything.
    pub deadline: Option<Instant>,
    duration: Duration,
    devices: usize,
    most_pairs: usize,
    /// How long a run takes that is not stopped. It is zero until a baseline has been seen.
    pub run_length: Duration,
    /// How long the user's check last took, once it has been tried.
    pub check_length: Option<Duration>,
    /// Whether the night has a gain to verify, for which time is then kept.
    pub has_gain: bool,
}

impl Clock {
    pub fn start(duration: Option<Duration>, devices: usize, most_pairs: usize) -> Self {
        Self {
            deadline: duration.and_then(|duration| Instant::now().checked_add(duration)),
            duration: duration.unwrap_or_default(),
            devices,
            most_pairs,
            run_length: Duration::ZERO,
            check_length: None,
            has_gain: false,
        }
    }

    pub fn set_run_length(&mut self, baseline_seconds: f64) {
        let length = Duration::try_from_secs_f64(baseline_seconds).unwrap_or_default();
        self.run_length = length.min(Duration::from_secs(u32::MAX.into())) + OVERHEAD;
    }

    /// The pairs of runs that verify the night. One alone would give no interval.
    pub fn verify_pairs(&self) -> usize {
        let rounds = self.duration.mul_f64(VERIFY_SHARE).div_duration_f64(2 * self.run_length);
        let pairs = (rounds as usize).saturating_mul(self.devices).min(self.most_pairs);
        if self.has_gain && pairs >= 2 { pairs } else { 0 }
    }

    /// Whether a run that begins at this moment ends before the time that is kept for verifying.
    pub fn has_time_for_run(&self, start: Instant) -> bool {
        let verifying = 2 * self.verify_pairs().div_ceil(self.devices);
        let needed = self.experiment_length() + self.run_length.mul_f64(verifying as f64);
        self.deadline.is_none_or(|end| start + needed <= end)
    }

    fn experiment_length(&self) -> Duration {
        self.run_length + self.check_length.unwrap_or_default()
    }

    /// When a device will be free for one more run, if these runs and `waiting` others come first.
    pub fn next_free(&self, began: impl Iterator<Item = Instant>, waiting: usize) -> Instant {
        let (now, length) = (Instant::now(), self.experiment_length());
        let mut free = Vec::from_iter(began.map(|began| now.max(began + length)));
        free.resize(self.devices, now);
        free.sort();
        free[waiting % self.devices] + length.mul_f64((waiting / self.devices) as f64)
    }

    pub fn is_over(&self) -> bool {
        self.deadline.is_some_and(|end| Instant::now() >= end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn clock(minutes: u32, devices: usize) -> Clock {
        let clock = Clock::start(Some(minutes * MINUTE), devices, 5);
        Clock { run_length: 5 * MINUTE, has_gain: true, ..clock }
    }

    #[test]
    fn verifying_gets_at_most_a_quarter_of_the_night_and_only_for_a_gain() {
        let pairs = [(480, 1), (120, 1), (79, 1), (45, 4)].map(|(m, n)| clock(m, n).verify_pairs());
        assert_eq!(pairs, [5, 3, 0, 4]);
        assert_eq!(Clock { has_gain: false, ..clock(480, 1) }.verify_pairs(), 0);
    }

    #[test]
    fn the_last_run_ends_before_the_verifying_begins() {
        for (devices, last_start) in [(1, 425), (4, 455)] {
            let (now, clock) = (Instant::now(), clock(480, devices));
            assert!(clock.has_time_for_run(now + last_start * MINUTE));
            assert!(!clock.has_time_for_run(now + (last_start + 1) * MINUTE));
            let checked = Clock { check_length: Some(MINUTE), ..clock };
            assert!(!checked.has_time_for_run(now + last_start * MINUTE));
        }
    }

    #[test]
    fn an_edit_waits_for_those_before_it() {
        let (clock, now) = (clock(480, 2), Instant::now());
        let minutes = |waiting| (clock.next_free([now].into_iter(), waiting) - now).as_secs() / 60;
        assert_eq!([0, 1, 2, 3].map(minutes), [0, 5, 5, 10]);
    }
}
