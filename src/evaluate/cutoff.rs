//! The limit on how long a trial of the tuner may hold a device.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::measurement::MOST_ATTEMPTS;
use super::{Baseline, Measurement, Rejection, RejectionKind};
use crate::os::process::limits::Limits;
use crate::policy::timing::{self, Cost, Effort};
use crate::support::numbers::microseconds;
use crate::support::sync::lock;

/// What each of a task's correct kernels has cost so far.
pub type Costs = Arc<Mutex<Vec<Cost>>>;

/// Times one candidate's steps on the device, and limits them if it is a trial.
#[derive(Default)]
pub struct Cutoff {
    costs: Costs,
    best_time: Option<f64>,
    /// Whether the candidate is measured as a trial is, so that its cost says what theirs should be.
    is_usual: bool,
    steps: Mutex<Steps>,
}

#[derive(Default)]
struct Steps {
    longest: Duration,
    /// The limit that the last step reached, if that was shorter than the ordinary one.
    reached: Option<Duration>,
}

impl Cutoff {
    pub fn new(costs: &Costs, measurement: &Measurement) -> Self {
        let Measurement { effort, baseline, is_export, best_time, .. } = *measurement;
        let is_usual = effort == Effort::Quick && baseline == Baseline::Plain && !is_export;
        let best_time = best_time.filter(|_| is_usual);
        Self { costs: Arc::clone(costs), best_time, is_usual, steps: Mutex::default() }
    }

    /// Gives a step the limits that it must keep to. The caller already holds the device, and the
    /// step builds nothing that could be built before. Where duse itself times some `cases` in the
    /// step, noise may cost time that no earlier kernel needed.
    pub fn limit<T>(&self, ordinary: Limits, cases: usize, step: impl FnOnce(Limits) -> T) -> T {
        let seconds = self.best_time.and_then(|best| timing::trial_limit(&lock(&self.costs), best));
        let for_noise = MOST_ATTEMPTS as f64 * timing::longest_wait_for_certainty(cases);
        let shorter = seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds + for_noise).ok())
            .filter(|limit| *limit < ordinary.time);
        let began = Instant::now();
        let outcome = step(Limits { time: shorter.unwrap_or(ordinary.time), ..ordinary });
        let (spent, mut steps) = (began.elapsed(), lock(&self.steps));
        steps.longest = steps.longest.max(spent);
        steps.reached = shorter.filter(|limit| spent >= *limit);
        outcome
    }

    /// Notes that the candidate was correct, and had this time.
    pub fn finish(&self, gen_time: f64) {
        let seconds = lock(&self.steps).longest.as_secs_f64();
        lock(&self.costs).extend(self.is_usual.then_some(Cost { seconds, gen_time }));
    }

    /// What a rejection comes to, if it is due to this limit.
    pub fn explain(&self, rejection: &Rejection) -> Option<Rejection> {
        let limit = lock(&self.steps).reached.filter(|_| rejection.kind == RejectionKind::Limit)?;
        let message = format!(
            "the trial was ended after {:.1} s on the device, which is ample for any kernel within {} times the best time of {} us",
            limit.as_secs_f64(),
            timing::FAR_SLOWER,
            microseconds(self.best_time?)
        );
        Some(Rejection::new(RejectionKind::TooSlow, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trial_gets_a_shorter_limit_and_only_usual_measurements_set_it() {
        let (costs, quick) = (Costs::default(), Measurement::new(Effort::Quick));
        let trial = Measurement { best_time: Some(10.0), ..quick };
        let limit = |measurement, ordinary| {
            let limits = Duration::from_secs(ordinary).into();
            Cutoff::new(&costs, &measurement).limit(limits, 0, |limits| limits.time.as_secs())
        };
        for measurement in [quick, Measurement::new(Effort::Careful), trial] {
            assert_eq!(limit(trial, 60), 60);
            Cutoff::new(&costs, &measurement).finish(10.0);
        }
        assert_eq!([limit(trial, 60), limit(trial, 1), limit(quick, 60)], [2, 1, 60]);
        let sixteen_cases =
            Cutoff::new(&costs, &trial).limit(Duration::from_secs(60).into(), 16, |own| own.time);
        assert_eq!(sixteen_cases.as_secs(), 9);
    }
}
