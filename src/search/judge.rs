//! Judging within a search, which knows what a single evaluation cannot: the reference's usual time,
//! the evaluator's noise, and kernels that are known to work.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::error::problem;
use crate::evaluate::{Candidate, Measured, Measurement, PreparedTask, RejectionKind, Verdict};
use crate::memory::Record;
use crate::policy::timing::{self, Effort};
use crate::text::excerpt;

/// After this many failures in a row, a known-good kernel is judged.
const FAILURES_IN_A_ROW: usize = 3;
/// The machine is at fault only if this many known-good kernels fail, or all that there are.
pub const KNOWN_GOOD: usize = 4;
/// How often the first correct kernel is measured again, if the evaluator gives no uncertainty.
const REPEATS: usize = 4;

/// An `Err` is never the candidate's fault: the task or the machine is broken.
pub trait Judge: Sync {
    fn judge(&self, candidate: &Candidate) -> Result<Verdict>;

    /// Fails if the latest failures, which nothing has passed since, are the machine's.
    fn check_machine(&self) -> Result<()>;
}

pub struct SearchJudge<'a> {
    task: &'a PreparedTask,
    reference_times: Mutex<Vec<f64>>,
    /// The uncertainty of one measurement by the user's own evaluator.
    evaluator_noise: Mutex<Option<f64>>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    /// The latest first.
    known_good: VecDeque<Candidate>,
    failures_in_a_row: usize,
    /// How the known-good kernels failed, once they have.
    fault: Option<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> SearchJudge<'a> {
    /// `known_good` are kernels that passed in an earlier start of the run.
    pub fn new(task: &'a PreparedTask, known_good: VecDeque<Candidate>) -> Self {
        Self {
            task,
            reference_times: Mutex::default(),
            evaluator_noise: Mutex::default(),
            health: Mutex::new(Health { known_good, ..Health::default() }),
        }
    }

    /// Takes the reference's times so far, which later measurements must not stray from.
    pub fn expect_reference_times(&self, times: Vec<f64>) {
        *lock(&self.reference_times) = times;
    }

    /// Whether several kernels can be built at once without disturbing the one that is timed.
    pub fn builds_in_parallel(&self) -> bool {
        self.task.profile.sharing.is_some()
    }

    /// Measures a kernel that has passed before. If it fails, the machine is checked, and unless its
    /// results were wrong it gets a second chance.
    pub fn measure_again(&self, candidate: &Candidate) -> Result<Verdict> {
        let verdict = self.measure(candidate, Effort::Careful)?;
        let Verdict::Rejected(rejection) = &verdict else { return Ok(verdict) };
        self.ensure_another_passes(&mut lock(&self.health), Some(candidate))?;
        match rejection.kind {
            RejectionKind::Interrupted => Ok(verdict),
            _ if rejection.is_about_results() => Ok(verdict),
            _ => self.measure(candidate, Effort::Careful),
        }
    }

    fn measure(&self, candidate: &Candidate, effort: Effort) -> Result<Verdict> {
        let reference_time = timing::median(lock(&self.reference_times).iter().copied());
        let measurement = Measurement { reference_time, ..Measurement::new(effort) };
        let mut verdict = self.task.measure(candidate, measurement)?;
        if let Verdict::Correct(measured) = &mut verdict {
            if measured.timing.uncertainty.is_none() {
                self.add_evaluator_noise(candidate, measured)?;
            }
            lock(&self.reference_times).extend(measured.timing.base_time);
        }
        Ok(verdict)
    }

    /// The user's own evaluator gives one number, so its noise is learned from repeats of one kernel.
    fn add_evaluator_noise(&self, candidate: &Candidate, measured: &mut Measured) -> Result<()> {
        let mut noise = lock(&self.evaluator_noise);
        let mut timings = vec![measured.timing];
        while noise.is_none() && timings.len() <= REPEATS {
            let Verdict::Correct(again) =
                self.task.measure(candidate, Measurement::new(Effort::Quick))?
            else {
                break;
            };
            timings.push(again.timing);
            if timings.iter().all(|timing| timing.gen_time == again.timing.gen_time) {
                *noise = Some(0.0);
            }
        }
        if timings.len() > REPEATS {
            // The first is left out, since it may have found the evaluator's caches cold.
            let times = Vec::from_iter(timings[1..].iter().map(|timing| timing.gen_time));
            *noise = timing::uncertainty_of_repeats(&times);
            timings.sort_by(|one, other| one.gen_time.total_cmp(&other.gen_time));
            measured.timing = timings[timings.len() / 2];
        }
        measured.timing.uncertainty = *noise;
        Ok(())
    }

    /// Other threads wait for the lock meanwhile, so no further failure is taken at its word.
    fn ensure_another_passes(&self, health: &mut Health, failed: Option<&Candidate>) -> Result<()> {
        let mut failure = None;
        let others = health.known_good.iter().filter(|other| Some(*other) != failed);
        for other in others.filter(|_| health.fault.is_none()) {
            match self.task.measure(other, Measurement::new(Effort::Quick))? {
                Verdict::Rejected(own) if own.kind == RejectionKind::Interrupted => return Ok(()),
                Verdict::Rejected(own) => failure = Some(own.message),
                Verdict::Correct(_) => {
                    failure = None;
                    break;
                }
            }
        }
        health.fault = health.fault.take().or(failure);
        health.failures_in_a_row = 0;
        health.ensure_no_fault()
    }
}

impl Health {
    fn ensure_no_fault(&self) -> Result<()> {
        self.fault.as_ref().map_or(Ok(()), |reason| {
            Err(problem(
                format!(
                    "kernels that passed before now fail too, so the machine or the task is at fault: {}",
                    excerpt(reason, 600)
                ),
                "once they are in order (`duse doctor` tests the machine), go on with --resume; for another task, name a new --dir",
            ))
        })
    }
}

impl Judge for SearchJudge<'_> {
    fn judge(&self, candidate: &Candidate) -> Result<Verdict> {
        let verdict = self.measure(candidate, Effort::Quick)?;
        let mut health = lock(&self.health);
        match &verdict {
            Verdict::Correct(_) => {
                health.failures_in_a_row = 0;
                health.known_good.push_front(candidate.clone());
                health.known_good.truncate(KNOWN_GOOD);
            }
            Verdict::Rejected(rejection) if rejection.kind == RejectionKind::Interrupted => {}
            Verdict::Rejected(_) => {
                health.ensure_no_fault()?;
                health.failures_in_a_row += 1;
                if health.failures_in_a_row >= FAILURES_IN_A_ROW {
                    self.ensure_another_passes(&mut health, None)?;
                }
            }
        }
        Ok(verdict)
    }

    fn check_machine(&self) -> Result<()> {
        let mut health = lock(&self.health);
        if health.failures_in_a_row == 0 {
            return health.ensure_no_fault();
        }
        self.ensure_another_passes(&mut health, None)
    }
}

/// Copies all that was measured into a kernel's record.
pub fn note_measurement(record: &mut Record, measured: &Measured) {
    record.set_timing(&measured.timing);
    record.framework_only = measured.framework_only.then_some(true);
    (record.own_share, record.sm_clock_mhz) = (measured.own_share, measured.sm_clock_mhz);
}
