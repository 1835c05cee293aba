//! How a candidate is timed, by whichever judge makes the calls.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::Measured;
use crate::policy::timing::{self, Effort, Round, Timing};

/// The most attempts at a measurement whose reference strays.
pub(super) const MOST_ATTEMPTS: usize = 3;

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
    /// the case with that number. A trial gets a brief pass first, and no more if it is far slower.
    pub(super) fn time<E>(
        &self,
        cases: &[String],
        mut round: impl FnMut(usize) -> Result<Round, E>,
    ) -> Result<Measured, E> {
        let mut samplings = vec![Sampling::default(); cases.len()];
        if self.best_time.is_some() {
            for (number, sampling) in samplings.iter_mut().enumerate() {
                sampling.add(timing::BRIEF_ROUNDS, || round(number))?;
            }
            let timings = |summarise: fn(&[Round]) -> Timing| {
                Vec::from_iter(samplings.iter().map(|own| summarise(&own.rounds)))
            };
            if self.is_far_slower(&timing::combine(&timings(timing::summarise_fastest))) {
                let measured = Measured::of_cases(cases, &timings(timing::summarise));
                return Ok(Measured { timing: measured.timing.rough(), ..measured });
            }
        }
        self.until_steady(|| {
            // Only the first attempt goes on from the brief pass.
            let time = |(number, sampling)| {
                self.time_case(cases.len(), std::mem::take(sampling), || round(number))
            };
            let timings = samplings.iter_mut().enumerate().map(time);
            Ok(Measured::of_cases(cases, &timings.collect::<Result<Vec<_>, E>>()?))
        })
    }

    /// Makes rounds of one of `count` cases until there are enough, and gives their statistics.
    fn time_case<E>(
        &self,
        count: usize,
        mut sampling: Sampling,
        mut round: impl FnMut() -> Result<Round, E>,
    ) -> Result<Timing, E> {
        while !timing::is_enough(&sampling.rounds, sampling.usual_seconds(), self.effort, count) {
            // The rule is asked less often as the rounds add up, since it sorts them.
            sampling.add(1 + sampling.rounds.len() / 16, &mut round)?;
        }
        Ok(timing::summarise(&sampling.rounds))
    }

    fn is_far_slower(&self, timing: &Timing) -> bool {
        self.best_time.is_some_and(|best| timing.is_far_slower(best, self.reference_time))
    }

    /// Repeats a measurement while its reference strays, unless it is of a far slower trial. If all
    /// stray, the nearest is marked as busy.
    pub(super) fn until_steady<E>(
        &self,
        mut measure: impl FnMut() -> Result<Measured, E>,
    ) -> Result<Measured, E> {
        let (mut best, expected) = (measure()?, self.reference_time);
        for _ in 1..MOST_ATTEMPTS {
            if best.timing.has_strayed(expected) && !self.is_far_slower(&best.timing) {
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

/// The rounds of one case so far, and the seconds that each took.
#[derive(Clone, Default)]
struct Sampling {
    rounds: Vec<Round>,
    seconds: Vec<f64>,
}

impl Sampling {
    fn add<E>(
        &mut self,
        count: usize,
        mut round: impl FnMut() -> Result<Round, E>,
    ) -> Result<(), E> {
        for _ in 0..count {
            let began = Instant::now();
            self.rounds.push(round()?);
            self.seconds.push(began.elapsed().as_secs_f64());
        }
        Ok(())
    }

    /// With the median, a pause of the machine does not end the timing early.
    fn usual_seconds(&self) -> f64 {
        timing::median(self.seconds.iter().copied()).unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::timing::Sample;

    /// The timing of a trial of two cases against a best time of 10 and a usual reference of 100,
    /// and its number of rounds. `times` gives the two sides' times in the round with that number.
    fn trial(times: impl Fn(usize, usize) -> [f64; 2]) -> (Timing, usize) {
        let (best_time, reference_time) = (Some(10.0), Some(100.0));
        let measurement =
            Measurement { best_time, reference_time, ..Measurement::new(Effort::Quick) };
        let mut count = 0;
        let round = |case| {
            count += 1;
            let [reference, candidate] =
                times(case, count).map(|time| Sample { time, ..Sample::default() });
            Ok::<_, ()>(Round { reference, candidate })
        };
        (measurement.time(&["a".into(), "b".into()], round).unwrap().timing, count)
    }

    #[test]
    fn a_far_slower_trial_gets_a_rough_time_though_its_reference_strays() {
        let (timing, rounds) = trial(|case, _| [130.0, [10.0, 1000.0][case]]);
        assert_eq!((timing.gen_time, timing.uncertainty, rounds), (100.0, Some(0.1), 6));
        assert!(!timing.is_busy);
    }

    #[test]
    fn a_slow_case_slow_first_calls_or_a_slow_machine_cut_no_trial_short() {
        for ((timing, rounds), time) in [
            (trial(|case, _| [100.0, [2.0, 200.0][case]]), 20.0),
            (trial(|_, count| [100.0, if count % 3 > 0 && count < 6 { 500.0 } else { 9.0 }]), 9.0),
            (trial(|_, count| if count <= 6 { [400.0, 40.0] } else { [100.0, 10.0] }), 10.0),
        ] {
            assert_eq!((timing.gen_time, timing.uncertainty), (time, Some(0.02)));
            assert!(rounds > 6);
        }
    }
}
