//! The statistics of a kernel's timing. Times are in microseconds, and uncertainties are shares.

use serde::{Deserialize, Serialize};

/// Pairs of rounds and seconds. A quick timing goes on at least until it has reached one of them.
const ENOUGH: [(usize, f64); 4] = [(201, 0.0), (9, 0.1), (5, 1.0), (3, 5.0)];
/// The least uncertainty. Two processes that run the same code differ by about this much, which no
/// number of calls shows.
const LEAST_UNCERTAINTY: f64 = 0.02;
/// The uncertainty, or the share of time lost to others, past which a measurement says little.
const BUSY: f64 = 0.15;
/// How far a reference may be from the search's reference time before it has strayed.
const STRAY: f64 = 0.1;
/// The normal quantile of a 95% interval.
const Z: f64 = 1.96;
/// How often a kernel is measured again to learn an evaluator's noise, and Student's quantile for that.
pub const REPEATS: usize = 5;
const T_OF_REPEATS: f64 = 2.78;
/// A trial of the tuner that takes more than so many times the best time is not worth timing well.
pub const FAR_SLOWER: f64 = 3.0;
/// The rounds of each case that show this, and the least uncertainty of a timing that ends with them.
pub const BRIEF_ROUNDS: usize = 3;
const ROUGH: f64 = 0.1;
/// A trial's limit on the device is so many seconds, and so many times what it should need.
const SPARE_SECONDS: f64 = 2.0;
const MARGIN: f64 = 3.0;
/// A kernel with less than this share of the best time says nothing of what a trial needs.
const NEAR: f64 = 0.7;

/// One call.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// The call's time by the device's clock, which is the runner's own on the CPU.
    pub time: f64,
    /// The part of `time` in which other programs had the runner's core.
    pub preempted: f64,
    /// The call's time by the host's clock, on an accelerator.
    pub host_time: Option<f64>,
    /// How long the whole device took to finish after the timed stream had.
    pub lag: f64,
    /// What the judge's clock shows beyond all that the runner's accounts for.
    pub overhead: f64,
}

impl Sample {
    fn own_time(&self) -> f64 {
        (self.time - self.preempted.max(0.0)).max(1e-3)
    }
}

/// A call of each side on the same inputs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    pub reference: Sample,
    pub candidate: Sample,
}

/// How long to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effort {
    Quick,
    /// Several times as long, for a finalist.
    Careful,
}

impl Effort {
    pub fn factor(self) -> u32 {
        if self == Self::Quick { 1 } else { 3 }
    }

    /// The uncertainty that timing aims for, and the most seconds that it takes over that.
    fn goal(self) -> (f64, f64) {
        if self == Self::Quick { (0.04, 0.6) } else { (0.01, 2.5) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub gen_time: f64,
    /// The reference's time in this very measurement.
    pub base_time: Option<f64>,
    pub host_time: Option<f64>,
    /// The interquartile range of the calls' times, relative to their median.
    pub spread: Option<f64>,
    /// Half the width of a 95% interval, for the time and for the speedup.
    pub uncertainty: Option<f64>,
    /// The machine was too busy for the figures to be relied on.
    pub is_busy: bool,
}

impl Timing {
    pub fn speedup(&self) -> Option<f64> {
        self.base_time.map(|base_time| base_time / self.gen_time)
    }

    /// How far the reference was from the time that is expected of it.
    pub fn stray(&self, expected: Option<f64>) -> f64 {
        self.base_time
            .zip(expected)
            .map_or(0.0, |(own, usual)| (own / usual).max(usual / own) - 1.0)
    }

    pub fn has_strayed(&self, expected: Option<f64>) -> bool {
        self.stray(expected) > STRAY
    }

    /// Whether the time is far above the best, even if the machine was as much slower than usual as
    /// the reference was.
    pub fn is_far_slower(&self, best_time: f64, reference_time: Option<f64>) -> bool {
        let drift = self.base_time.zip(reference_time).map_or(1.0, |(own, usual)| own / usual);
        self.gen_time / drift.max(1.0) > FAR_SLOWER * best_time
    }

    /// The timing as it stands after a brief pass. Its rounds are too close together to show how
    /// the machine drifts, and too few to call it busy.
    pub fn rough(self) -> Self {
        let uncertainty = self.uncertainty.map(|own| own.max(ROUGH));
        Self { uncertainty, is_busy: false, ..self }
    }

    /// The interval of the speedup, which covers both its own reference time and the search's.
    pub fn speedup_interval(&self, reference_time: Option<f64>) -> Option<[f64; 2]> {
        let (own, width) = (self.base_time?, 1.0 + self.uncertainty?);
        let shared = reference_time.unwrap_or(own);
        Some([own.min(shared) / self.gen_time / width, own.max(shared) / self.gen_time * width])
    }
}

/// The value below which a share of the values lies, interpolated. There must be a value.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share.clamp(0.0, 1.0) * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    Some(sorted(values)).filter(|values| !values.is_empty()).map(|values| quantile(&values, 0.5))
}

/// The geometric mean, unless there are no values or one is missing.
pub fn geometric_mean(values: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    let logarithms =
        values.into_iter().map(|value| value.map(f64::ln)).collect::<Option<Vec<_>>>()?;
    (!logarithms.is_empty())
        .then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

/// Half the width of the median's 95% interval, over the median. The ranks are the sign test's, in
/// its normal approximation. A few values have no such ranks, so their interval is widened.
fn scatter(sorted: &[f64]) -> f64 {
    let count = sorted.len() as f64;
    let reach = Z / 2.0 / count.sqrt();
    let width = quantile(sorted, 0.5 + reach) - quantile(sorted, 0.5 - reach);
    (1.0 + 12.0 / count.powi(2)) * width / 2.0 / quantile(sorted, 0.5)
}

/// The candidate's time in each round, with what it kept off its clock.
fn charged_times(rounds: &[Round]) -> Vec<f64> {
    let usual = |of: fn(&Round) -> f64| median(rounds.iter().map(of)).unwrap_or(0.0);
    // The hand-over costs both runners the same. A candidate that always takes longer by the
    // judge's clock than that explains has tampered with its own.
    let overhead = usual(|round| round.reference.overhead).max(0.0);
    let least = rounds.iter().map(|round| round.candidate.overhead).fold(f64::INFINITY, f64::min);
    let unexplained = if least > 3.0 * overhead + 100.0 { least - overhead } else { 0.0 };
    // Work that outlasts the timed stream is on another one, which only the host's clock sees.
    let lag = usual(|round| round.candidate.lag);
    let uses_other_streams = lag > 1.5 * usual(|round| round.reference.lag) + 5.0;
    let charge = |Round { candidate, .. }: &Round| match uses_other_streams {
        true => (candidate.own_time() + candidate.lag).max(candidate.host_time.unwrap_or(0.0)),
        false => candidate.own_time(),
    };
    rounds.iter().map(|round| charge(round) + unexplained).collect()
}

/// The candidate's times and the paired ratios, each sorted.
fn times_and_ratios(rounds: &[Round]) -> (Vec<f64>, Vec<f64>) {
    let times = charged_times(rounds);
    let ratios = rounds.iter().zip(&times).map(|(round, time)| round.reference.own_time() / time);
    let ratios = sorted(ratios);
    (sorted(times), ratios)
}

/// Whether to stop timing one of `cases` cases, after rounds that usually took `round_seconds` each.
/// The cases share the time, since their errors partly cancel in the mean.
pub fn is_enough(rounds: &[Round], round_seconds: f64, effort: Effort, cases: usize) -> bool {
    let share = (cases as f64).sqrt();
    let (factor, seconds) = (effort.factor(), rounds.len() as f64 * round_seconds * share);
    let is_reached = |&(count, least): &(usize, f64)| {
        rounds.len() >= count * factor as usize && seconds >= least * f64::from(factor)
    };
    let (wanted, longest) = effort.goal();
    let is_certain = || {
        let (times, ratios) = times_and_ratios(rounds);
        scatter(&times).max(scatter(&ratios)) < wanted * share
    };
    ENOUGH.iter().any(is_reached) && (seconds >= longest || is_certain())
}

/// Gives the median time, and the reference's as that times the median ratio. There must be a round.
pub fn summarise(rounds: &[Round]) -> Timing {
    let (times, ratios) = times_and_ratios(rounds);
    let gen_time = quantile(&times, 0.5);
    let samples = || rounds.iter().flat_map(|round| [round.reference, round.candidate]);
    let lost = samples().map(|sample| sample.preempted).sum::<f64>()
        / samples().map(|sample| sample.time).sum::<f64>().max(1e-3);
    let uncertainty = scatter(&times).max(scatter(&ratios)).hypot(LEAST_UNCERTAINTY);
    Timing {
        gen_time: to_nanoseconds(gen_time),
        base_time: Some(to_nanoseconds(gen_time * quantile(&ratios, 0.5))),
        host_time: median(rounds.iter().filter_map(|round| round.candidate.host_time))
            .map(to_nanoseconds),
        spread: Some((quantile(&times, 0.75) - quantile(&times, 0.25)) / gen_time),
        uncertainty: Some(uncertainty),
        is_busy: uncertainty > BUSY || lost > BUSY,
    }
}

/// The same with the candidate's least time, which noise has added least to.
pub fn summarise_fastest(rounds: &[Round]) -> Timing {
    Timing { gen_time: times_and_ratios(rounds).0[0], ..summarise(rounds) }
}

fn to_nanoseconds(time: f64) -> f64 {
    (time * 1e3).round().max(1.0) / 1e3
}

/// The timing of a whole task, whose times are the geometric means of its cases'. There must be a
/// case.
pub fn combine(cases: &[Timing]) -> Timing {
    if let [only] = cases {
        return *only;
    }
    let count = cases.len() as f64;
    let mean =
        |of: fn(&Timing) -> Option<f64>| geometric_mean(cases.iter().map(of)).map(to_nanoseconds);
    // The scatter of the calls averages out over the cases. The difference between two processes
    // is the same in all of them.
    let variances = cases
        .iter()
        .map(|case| Some((case.uncertainty?.powi(2) - LEAST_UNCERTAINTY.powi(2)).max(0.0)));
    let uncertainty =
        variances.sum::<Option<f64>>().map(|sum| (sum.sqrt() / count).hypot(LEAST_UNCERTAINTY));
    let busy = cases.iter().filter(|case| case.is_busy).count();
    Timing {
        gen_time: mean(|case| Some(case.gen_time)).unwrap_or_default(),
        base_time: mean(|case| case.base_time),
        host_time: mean(|case| case.host_time),
        spread: median(cases.iter().filter_map(|case| case.spread)),
        uncertainty,
        is_busy: 2 * busy > cases.len() || uncertainty.is_some_and(|own| own > BUSY),
    }
}

/// The uncertainty of one measurement, from repeated measurements of one kernel.
pub fn uncertainty_of_repeats(times: [f64; REPEATS]) -> f64 {
    let between_two =
        super::noise::estimate(&[times.to_vec()], super::noise::mean(&times)).unwrap_or(0.0);
    T_OF_REPEATS * between_two / 2_f64.sqrt() / quantile(&sorted(times), 0.5)
}

/// The gain over its parent that a child may show by chance: both uncertainties, and as much as
/// the reference was faster beside the child.
pub fn chance_gain(child: &Timing, parent: &Timing) -> f64 {
    let width = |timing: &Timing| timing.gen_time * timing.uncertainty.unwrap_or(0.0);
    let drift = parent.base_time.zip(child.base_time).map_or(0.0, |(then, now)| then / now - 1.0);
    width(child) + width(parent) + child.gen_time * drift.max(0.0)
}

/// The seconds for which judging a correct kernel held the device, and that kernel's time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub gen_time: f64,
}

/// The seconds for which a trial may hold the device, once two kernels have finished. A far slower
/// kernel counts as if its seconds shrank with its time. One must be near the best, since only that
/// shows what such a kernel needs.
pub fn trial_limit(costs: &[Cost], best_time: f64) -> Option<f64> {
    let share = |cost: &Cost| (FAR_SLOWER * best_time / cost.gen_time).min(1.0);
    let needed = costs.iter().map(|cost| cost.seconds * share(cost)).fold(0.0, f64::max);
    let is_near = |cost: &Cost| (NEAR..=FAR_SLOWER).contains(&(cost.gen_time / best_time));
    (costs.len() >= 2 && costs.iter().any(is_near)).then_some(SPARE_SECONDS + MARGIN * needed)
}

/// The most seconds for which noise can draw out a quick timing of so many cases.
pub fn longest_wait_for_certainty(cases: usize) -> f64 {
    Effort::Quick.goal().1 * (cases as f64).sqrt()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn sample(time: f64) -> Sample {
        Sample { time, overhead: 40.0, lag: 3.0, ..Sample::default() }
    }

    fn against_200(candidate: Sample) -> Timing {
        summarise(&[Round { reference: sample(200.0), candidate }; 9])
    }

    #[test]
    fn steady_calls_give_their_times_and_the_least_uncertainty() {
        let timing = against_200(sample(50.0));
        assert_eq!((timing.gen_time, timing.speedup(), timing.is_busy), (50.0, Some(4.0), false));
        assert_eq!(timing.speedup_interval(None), Some([4.0 / 1.02, 4.0 * 1.02]));
        assert_eq!(timing.speedup_interval(Some(250.0)), Some([4.0 / 1.02, 5.0 * 1.02]));
    }

    #[test]
    fn the_interval_covers_the_true_speedup_nineteen_times_in_twenty() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut noisy = |time: f64| sample(time * (0.3 * rng.random_range(-1.0..1.0_f64)).exp());
        for count in [3, 5, 9, 25] {
            let covers = |_: &usize| {
                let round = |_| Round { reference: noisy(200.0), candidate: noisy(100.0) };
                let rounds = Vec::from_iter((0..count).map(round));
                let [low, high] = summarise(&rounds).speedup_interval(None).unwrap();
                (low..high).contains(&2.0)
            };
            let covered = (0..1000).filter(covers).count();
            assert!((930..995).contains(&covered), "{covered} with {count} rounds");
        }
    }

    #[test]
    fn time_lost_to_other_programs_is_taken_off_and_reported() {
        let reference = Sample { preempted: 9000.0, ..sample(18_000.0) };
        let timing = summarise(&[Round { reference, candidate: sample(100.0) }; 9]);
        assert_eq!((timing.speedup(), timing.is_busy), (Some(90.0), true));
    }

    #[test]
    fn work_off_the_clock_is_charged() {
        assert_eq!(against_200(Sample { overhead: 5040.0, ..sample(1.0) }).gen_time, 5001.0);
        let aside = Sample { lag: 40.0, host_time: Some(70.0), ..sample(2.0) };
        assert_eq!(against_200(aside).gen_time, 70.0);
        assert_eq!(against_200(Sample { lag: 6.0, ..aside }).gen_time, 2.0);
    }

    #[test]
    fn slow_calls_get_fewer_rounds_and_a_finalist_more() {
        let rounds_for = |seconds: f64, effort| {
            let round = Round { reference: sample(1.0), candidate: sample(1.0) };
            (1..).find(|&count| is_enough(&vec![round; count], seconds, effort, 1)).unwrap()
        };
        let quick = [1e-5, 0.05, 0.3, 10.0].map(|seconds| rounds_for(seconds, Effort::Quick));
        assert_eq!((quick, rounds_for(0.05, Effort::Careful)), ([201, 9, 5, 3], 27));
    }

    #[test]
    fn cases_are_combined_by_the_geometric_mean() {
        let whole = combine(&[against_200(sample(25.0)), against_200(sample(400.0))]);
        assert_eq!((whole.gen_time, whole.speedup()), (100.0, Some(2.0)));
        assert_eq!(whole.uncertainty, Some(LEAST_UNCERTAINTY));
    }

    #[test]
    fn the_interval_of_many_cases_covers_their_true_speedup() {
        let mut rng = StdRng::seed_from_u64(2);
        let mut noisy = |time: f64| sample(time * (0.3 * rng.random_range(-1.0..1.0_f64)).exp());
        let covers = |_: &usize| {
            let case = |_| {
                let round = |_| Round { reference: noisy(200.0), candidate: noisy(100.0) };
                summarise(&Vec::from_iter((0..5).map(round)))
            };
            let whole = combine(&Vec::from_iter((0..16).map(case)));
            let [low, high] = whole.speedup_interval(None).unwrap();
            (low..high).contains(&2.0)
        };
        assert!((0..400).filter(covers).count() >= 380);
    }

    #[test]
    fn a_trials_limit_follows_the_kernels_near_the_best() {
        let [fast, slow] =
            [(1.0, 10.0), (40.0, 600.0)].map(|(seconds, gen_time)| Cost { seconds, gen_time });
        assert_eq!(trial_limit(&[fast, fast], 10.0), Some(5.0));
        assert_eq!(trial_limit(&[fast, slow], 10.0), Some(8.0));
        assert_eq!(trial_limit(&[fast, fast], 600.0), None, "these are of a faster family");
        assert_eq!([&[fast][..], &[slow, slow]].map(|own| trial_limit(own, 10.0)), [None, None]);
    }

    #[test]
    fn a_machine_that_sped_up_explains_a_gain() {
        let timing = |gen_time, base_time| Timing {
            gen_time,
            base_time: Some(base_time),
            uncertainty: Some(0.01),
            ..Timing::default()
        };
        assert_eq!(chance_gain(&timing(50.0, 1000.0), &timing(100.0, 1000.0)), 1.5);
        assert_eq!(chance_gain(&timing(50.0, 500.0), &timing(100.0, 1000.0)), 51.5);
    }
}
