//! How a candidate is timed, by whichever judge makes the calls.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Measured;
use crate::policy::timing::{self, Effort, Round, Timing};

/// The most attempts at a measurement whose reference strays.
const MOST_ATTEMPTS: usize = 3;

/// The form of the reference that a candidate is timed beside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
pub enum Baseline {
    Plain,
    /// A float32 reference whose products may use TF32.
    #[strum(serialize = "TF32")]
    Tf32,
    #[strum(serialize = "torch.compile")]
    Compiled,
}

/// What kind of measurement is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub effort: Effort,
    /// The time that the reference has had in this search.
    pub reference_time: Option<f64>,
    pub baseline: Baseline,
    /// The candidate is a winner's file, which must also work as its user needs it to.
    pub is_export: bool,
    /// A C candidate is built without OpenMP.
    pub is_serial: bool,
    /// Fills in the diagnosis, which costs a traced call or a longer report from the compiler.
    pub diagnoses: bool,
    /// On a trial of the tuner, the time of the best kernel that it varies. A trial that is far slower
    /// is cut short.
    pub best_time: Option<f64>,
    /// The candidate is the reference itself, which tests the machine, and has its rights.
    pub is_reference: bool,
}

impl Measurement {
    pub fn new(effort: Effort) -> Self {
        Self {
            effort,
            reference_time: None,
            baseline: Baseline::Plain,
            is_export: false,
            is_serial: false,
            diagnoses: false,
            best_time: None,
            is_reference: false,
        }
    }

    /// Times each case in turn. `cases` says what their inputs are, and `round` makes one round of
    /// the case with that number.
    pub(super) fn time<E>(
        &self,
        cases: &[String],
        mut round: impl FnMut(usize) -> Result<Round, E>,
    ) -> Result<Measured, E> {
        self.until_steady(|| {
            let time = |number| self.time_case(cases.len(), || round(number));
            let timings = (0..cases.len()).map(time).collect::<Result<Vec<_>, E>>()?;
            Ok(Measured::of_cases(cases, &timings))
        })
    }

    /// Makes rounds of one of `count` cases until there are enough, and gives their statistics.
    fn time_case<E>(
        &self,
        count: usize,
        mut round: impl FnMut() -> Result<Round, E>,
    ) -> Result<Timing, E> {
        let (mut rounds, mut seconds) = (Vec::new(), Vec::new());
        // With the median, a pause of the machine does not end the timing early.
        let usual = |seconds: &[f64]| timing::median(seconds.iter().copied()).unwrap_or(0.0);
        while !timing::is_enough(&rounds, usual(&seconds), self.effort, count) {
            // The rule is asked less often as the rounds add up, since it sorts them.
            for _ in 0..=rounds.len() / 16 {
                let began = Instant::now();
                rounds.push(round()?);
                seconds.push(began.elapsed().as_secs_f64());
            }
        }
        Ok(timing::summarise(&rounds))
    }

    /// Repeats a measurement while its reference strays. If all do, the nearest is marked as busy.
    pub(super) fn until_steady<E>(
        &self,
        mut measure: impl FnMut() -> Result<Measured, E>,
    ) -> Result<Measured, E> {
        let (mut best, expected) = (measure()?, self.reference_time);
        for _ in 1..MOST_ATTEMPTS {
            if best.timing.has_strayed(expected) {
                let next = measure()?;
                if next.timing.stray(expected) < best.timing.stray(expected) {
                    best = next;
                }
            }
        }
        best.timing.is_busy |= best.timing.has_strayed(expected);
        Ok(best)
    }
}
