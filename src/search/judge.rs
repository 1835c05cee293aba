//! Judging within a search, which knows what a single evaluation cannot: the reference's usual time,
//! the evaluator's noise, and kernels that are known to work.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;

use crate::evaluate::{Candidate, Measured, Measurement, PreparedTask, RejectionKind, Verdict};
use crate::memory::{Memory, one_per_family};
use crate::os::files::read_text;
use crate::policy::timing::{self, Effort, REPEATS, Timing};
use crate::record::{Diagnosis, Record};
use crate::support::error::problem;
use crate::support::sync::lock;
use crate::support::text::excerpt;

/// The failures in a row after which a known-good kernel is judged.
const FAILURES_IN_A_ROW: usize = 3;
/// The most known-good kernels that are tried. The machine is at fault only if all of them fail.
const KNOWN_GOOD: usize = 4;
/// The repeats that must all give the first time for the evaluator to count as having no noise.
const EQUAL_REPEATS: usize = 2;

/// What gives a search's candidates their verdicts. An `Err` is never the candidate's fault: the
/// task or the machine is broken.
pub trait Judge: Sync {
    /// A candidate that is far slower than `best_time` may be cut short.
    fn judge(&self, candidate: &Candidate, best_time: Option<f64>) -> Result<Verdict>;

    /// Fails if the latest failures, which nothing has passed since, are the machine's.
    fn check_machine(&self) -> Result<()>;
}

pub struct SearchJudge<'a> {
    task: &'a PreparedTask,
    /// Whether a model reads what is found out about the kernels.
    pub diagnoses: bool,
    reference_times: Mutex<Vec<f64>>,
    /// The uncertainty of one measurement by the user's own evaluator.
    evaluator_noise: Mutex<Option<f64>>,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    /// Kernels that have passed, the latest first.
    known_good: VecDeque<Candidate>,
    failures_in_a_row: usize,
    /// How the known-good kernels failed, once they have.
    fault: Option<String>,
}

impl<'a> SearchJudge<'a> {
    /// A judge for which the best kernels in `memory` are known to work.
    pub fn new(task: &'a PreparedTask, memory: &Memory, file_name: Option<&str>) -> Self {
        let judge = Self {
            task,
            diagnoses: false,
            reference_times: Mutex::default(),
            evaluator_noise: Mutex::default(),
            health: Mutex::default(),
        };
        let leaders = memory.families().with_written(one_per_family(memory.ranked()));
        let leaders = leaders.into_iter().filter(|record| judge.has_current_checks(record));
        let known_good = leaders.filter_map(|record| candidate_of(memory, record, file_name));
        lock(&judge.health).known_good = known_good.take(KNOWN_GOOD).collect();
        judge
    }

    /// Whether a measured record has had today's checks. The built-in judge of 0.1.0 made fewer,
    /// and gave no uncertainty.
    pub fn has_current_checks(&self, record: &Record) -> bool {
        record.kernel.uncertainty.is_some() || self.task.reference().is_none()
    }

    /// Takes the reference's times so far, which later measurements must not stray from.
    pub fn expect_reference_times(&self, times: Vec<f64>) {
        *lock(&self.reference_times) = times;
    }

    /// Takes the noise of the user's own evaluator from the newest time, unless it is known.
    pub fn expect_evaluator_noise(&self, memory: &Memory) {
        let measured = memory.records.iter().filter(|record| record.measured().is_some());
        let stored = measured.rev().find_map(|record| record.kernel.uncertainty);
        let mut noise = lock(&self.evaluator_noise);
        *noise = noise.or(stored);
    }

    /// Whether several kernels can be built at once without disturbing the one that is timed.
    pub fn builds_in_parallel(&self) -> bool {
        self.task.profile.sharing.is_some()
    }

    /// Measures a kernel that has passed before. A failure counts only if another kernel passes, and
    /// one that a passing fault of the machine could explain gets a second chance.
    pub fn measure_again(&self, candidate: &Candidate) -> Result<Verdict> {
        let careful = Measurement::new(Effort::Careful);
        let verdict = self.measure(candidate, careful)?;
        let Verdict::Rejected(rejection) = &verdict else { return Ok(verdict) };
        let has_control = self.ensure_another_passes(&mut lock(&self.health), Some(candidate))?;
        match rejection.kind {
            RejectionKind::Interrupted => Ok(verdict),
            _ if !has_control => Err(problem(
                format!(
                    "the only correct kernel fails when measured again: {}",
                    excerpt(&rejection.message, 600)
                ),
                "if the machine is at fault, submit again or go on with --resume; else add a larger --max-total-tasks, or name a new --dir",
            )),
            RejectionKind::Build | RejectionKind::Limit => self.measure(candidate, careful),
            _ => Ok(verdict),
        }
    }

    fn measure(&self, candidate: &Candidate, measurement: Measurement) -> Result<Verdict> {
        let reference_time = timing::median(lock(&self.reference_times).iter().copied());
        let measurement = Measurement { reference_time, ..measurement };
        let verdict = match self.task.measure(candidate, measurement)? {
            Verdict::Correct(measured) if measured.timing.uncertainty.is_none() => {
                self.with_evaluator_noise(candidate, measured)?
            }
            verdict => verdict,
        };
        if let Verdict::Correct(measured) = &verdict {
            lock(&self.reference_times).extend(measured.timing.base_time);
        }
        Ok(verdict)
    }

    /// Adds the uncertainty that the user's own evaluator lacks, from repeats of one kernel.
    fn with_evaluator_noise(&self, candidate: &Candidate, measured: Measured) -> Result<Verdict> {
        let mut first = measured.timing;
        let mut noise = lock(&self.evaluator_noise);
        let repeat = || self.task.measure(candidate, Measurement::new(Effort::Quick));
        let mut repeats: Vec<Timing> = Vec::new();
        while noise.is_none() {
            match repeat()? {
                Verdict::Correct(again) => repeats.push(again.timing),
                // A kernel that passes again is unreliable. Else the machine may have broken.
                rejected if matches!(repeat()?, Verdict::Correct(_)) => return Ok(rejected),
                Verdict::Rejected(_) => break,
            }
            let times = Vec::from_iter(repeats.iter().map(|timing| timing.gen_time));
            if times == [first.gen_time; EQUAL_REPEATS] {
                *noise = Some(0.0);
            } else if let Ok(times) = <[f64; REPEATS]>::try_from(times) {
                // The first is left out, since it may have found the evaluator's caches cold.
                *noise = Some(timing::uncertainty_of_repeats(times));
                repeats.sort_by(|one, other| one.gen_time.total_cmp(&other.gen_time));
                first = repeats[REPEATS / 2];
            }
        }
        Ok(Verdict::Correct(Measured {
            timing: Timing { uncertainty: *noise, ..first },
            ..measured
        }))
    }

    /// Judges known-good kernels, or else the reference, until one passes. Says whether there was any.
    /// The caller's lock makes other threads wait, so no further failure is taken at its word.
    fn ensure_another_passes(
        &self,
        health: &mut Health,
        failed: Option<&Candidate>,
    ) -> Result<bool> {
        health.ensure_no_fault()?;
        health.failures_in_a_row = 0;
        let quick = Measurement::new(Effort::Quick);
        let others = health.known_good.iter().filter(|other| Some(*other) != failed);
        let mut controls = Vec::from_iter(others.map(|other| (other.clone(), quick)));
        if controls.is_empty() {
            let as_reference = Measurement { is_reference: true, ..quick };
            controls.extend(self.task.reference().map(|own| (own, as_reference)));
        }
        for (control, measurement) in &controls {
            health.fault = match self.task.measure(control, *measurement)? {
                Verdict::Rejected(own) if own.kind != RejectionKind::Interrupted => {
                    Some(own.message)
                }
                _ => None,
            };
            if health.fault.is_none() {
                break;
            }
        }
        health.ensure_no_fault().map(|()| !controls.is_empty())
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
                "once they are in order (`duse doctor` tests the machine), submit again or go on with --resume; for another task, name a new --dir",
            ))
        })
    }
}

impl Judge for SearchJudge<'_> {
    fn judge(&self, candidate: &Candidate, best_time: Option<f64>) -> Result<Verdict> {
        let quick = Measurement::new(Effort::Quick);
        let verdict =
            self.measure(candidate, Measurement { diagnoses: self.diagnoses, best_time, ..quick })?;
        let mut health = lock(&self.health);
        match &verdict {
            Verdict::Correct(_) => {
                health.failures_in_a_row = 0;
                health.known_good.push_front(candidate.clone());
                health.known_good.truncate(KNOWN_GOOD);
            }
            Verdict::Rejected(own)
                if matches!(own.kind, RejectionKind::Interrupted | RejectionKind::TooSlow) => {}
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
        self.ensure_another_passes(&mut health, None).map(drop)
    }
}

/// Copies all that was measured into a kernel's record.
pub fn note_measurement(record: &mut Record, measured: &Measured) {
    record.set_timing(&measured.timing);
    record.kernel.framework_only = measured.framework_only.then_some(true);
    (record.kernel.own_share, record.kernel.sm_clock_mhz) =
        (measured.own_share, measured.sm_clock_mhz);
    record.kernel.cases = (measured.cases.len() > 1).then(|| measured.cases.clone());
    if *measured.diagnosis != Diagnosis::default() {
        record.kernel.diagnosis = Some(measured.diagnosis.clone());
    }
}

/// A record's stored code as a candidate, under the task's file name if it has one.
pub fn candidate_of(
    memory: &Memory,
    record: &Record,
    file_name: Option<&str>,
) -> Option<Candidate> {
    let file = memory.stored_file(record.kernel.source.as_ref()?)?;
    Some(Candidate { file_name: file_name_of(record, file_name), code: read_text(&file).ok()? })
}

/// The task's file name for candidates, or else one with the extension of this record's source.
pub fn file_name_of(record: &Record, file_name: Option<&str>) -> String {
    let source = Path::new(record.kernel.source.as_deref().unwrap_or_default());
    let by_extension = || format!("candidate.{}", source.extension().unwrap_or_default().display());
    file_name.map_or_else(by_extension, str::to_owned)
}
