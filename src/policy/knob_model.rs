//! What a night's runs say about a trainer's knobs: a Gaussian process, and the gain that it expects.
//!
//! A result is the sum of one smooth effect for each knob, their interaction, what is particular to
//! the version of the code, and noise. How large each of these is, is learned from the runs.

use std::collections::HashMap;

use super::gaussian::{self, dot, solve};
use super::surrogate::Place;

/// The distance along a knob's list at which its effects are half alike.
const REACH: f64 = 0.6;
/// The share of a knob's effect that is not smooth.
const ROUGHNESS: f64 = 0.02;
/// How far apart any two words of a list are.
const WORDS_APART: f64 = 0.7;
/// What turning one knob through its whole list is presumed to lose, since the baseline works.
const PRESUMED_LOSS: f64 = 1.0;
/// The presumed variances: of a knob's effect, times the root of their number, and of the other parts.
const EFFECTS: f64 = 0.6;
const INTERACTION: f64 = 0.15;
const OF_THE_CODE: f64 = 0.1;
/// How many runs those presumptions are worth, and how often they are revised.
const PRESUMED_RUNS: f64 = 1.0;
const REVISIONS: usize = 3;
/// The variances of a code's own level, of any result, and of one that was not measured.
const LEVEL: f64 = 4.0;
const LEAST_NOISE: f64 = 0.003;
const UNMEASURED: f64 = 0.1;
/// The unit of a distance from the best is their median, and at least this many times the noise.
const NOISES_IN_UNIT: f64 = 3.0;
/// No run counts as further behind than this.
const MOST_UNITS: f64 = 20.0;

/// How a run ended. A cost is the metric on a scale where lower is better.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Measured(f64),
    /// The gate stopped it, and this is the cost that it was heading for.
    Stopped(f64),
    Failed,
    Running,
}

impl Ending {
    fn cost(self) -> Option<f64> {
        match self {
            Self::Measured(cost) | Self::Stopped(cost) => Some(cost),
            Self::Failed | Self::Running => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub place: Place,
    /// It is the same for runs whose code differs only in the knobs' values.
    pub code: u64,
    pub ending: Ending,
}

/// The baseline that a trial has to beat.
#[derive(Clone, Debug)]
pub struct Origin {
    pub place: Place,
    pub code: u64,
    /// How far apart two runs of it land.
    pub noise: f64,
    /// For each knob, whether its values have an order.
    pub is_ordered: Vec<bool>,
}

pub struct KnobModel {
    origin: Origin,
    /// Those that have ended come first, so that their factor is a corner of `lower`.
    runs: Vec<Observation>,
    /// The variance of each part, in the order of `likenesses`.
    variances: Vec<f64>,
    lower: Vec<Vec<f64>>,
    scores: Vec<f64>,
    /// What `solve` gives for the origin.
    origin_weights: Vec<f64>,
    /// The least gain that is kept, as a score.
    margin: f64,
}

impl KnobModel {
    pub fn fit(origin: Origin, mut runs: Vec<Observation>) -> Self {
        runs.sort_by_key(|run| run.ending == Ending::Running);
        let ended = runs.partition_point(|run| run.ending != Ending::Running);
        let (scores, noises, margin) = scored(&runs[..ended], origin.noise);
        let scores =
            scores.iter().zip(&runs).map(|(score, run)| score - origin.presumed(&run.place));
        let scores = Vec::from_iter(scores);
        let likenesses = Vec::from_iter(runs.iter().enumerate().map(|(index, run)| {
            let to = |other: &Observation| origin.likenesses(&run.place, run.code, other);
            Vec::from_iter(runs[..=index].iter().map(to))
        }));
        let factor = |size, variances: &[f64]| {
            gaussian::factor(size, |one, other| {
                let noise = noises.get(one).unwrap_or(&LEAST_NOISE) * f64::from(one == other);
                dot(variances, &likenesses[one][other]) + noise
            })
        };
        let knobs = origin.place.len();
        let mut presumed = vec![EFFECTS / (knobs as f64).sqrt(); knobs];
        presumed.extend([INTERACTION, OF_THE_CODE, LEVEL]);
        let mut variances = presumed.clone();
        for _ in 0..REVISIONS {
            let inverse = gaussian::inverse(&factor(ended, &variances));
            variances = revised(&variances, &presumed, &likenesses, &inverse, &scores);
        }
        let lower = factor(runs.len(), &variances);
        let scores = solve(&lower, scores.into_iter());
        let mut model =
            Self { origin, runs, variances, lower, scores, origin_weights: Vec::new(), margin };
        model.origin_weights = model.weights(&model.origin.place);
        model
    }

    fn covariance(&self, place: &[f64], run: &Observation) -> f64 {
        dot(&self.variances, &self.origin.likenesses(place, self.origin.code, run))
    }

    fn weights(&self, place: &[f64]) -> Vec<f64> {
        solve(&self.lower, self.runs.iter().map(|run| self.covariance(place, run)))
    }

    /// The expected gain over the baseline, beyond the noise. A running trial says nothing of the
    /// result, but makes its surroundings less uncertain, which spreads the next trials out.
    pub fn expected_gain(&self, place: &Place) -> f64 {
        let weights = self.weights(place).into_iter().zip(&self.origin_weights);
        let weights = Vec::from_iter(weights.map(|(own, theirs)| own - theirs));
        let Origin { place: start, code, .. } = &self.origin;
        let origin = Observation { place: start.clone(), code: *code, ending: Ending::Running };
        let apart = 2.0 * (self.covariance(start, &origin) - self.covariance(place, &origin));
        let deviation = (apart - dot(&weights, &weights)).max(LEAST_NOISE).sqrt();
        let lead = self.origin.presumed(place) + dot(&weights, &self.scores) - self.margin;
        gaussian::expected_gain(lead, deviation)
    }
}

impl Origin {
    fn distances(&self, one: &[f64], other: &[f64]) -> impl Iterator<Item = f64> {
        one.iter().zip(other).zip(&self.is_ordered).map(|((a, b), is_ordered)| {
            if *is_ordered { (a - b).abs() } else { WORDS_APART * f64::from(a != b) }
        })
    }

    fn presumed(&self, place: &[f64]) -> f64 {
        -PRESUMED_LOSS * self.distances(place, &self.place).map(|own| own * own).sum::<f64>()
    }

    /// How alike two runs are in each knob, in all knobs, in all knobs and their code, and in their code.
    fn likenesses(&self, place: &[f64], code: u64, run: &Observation) -> Vec<f64> {
        let mut parts = Vec::with_capacity(place.len() + 3);
        parts.extend(self.distances(place, &run.place).map(|distance| {
            let smooth = REACH * REACH / (REACH * REACH + distance * distance);
            smooth * (1.0 - ROUGHNESS * f64::from(distance > 0.0))
        }));
        let (in_all, in_code) = (parts.iter().product(), f64::from(code == run.code));
        parts.extend([in_all, in_all * in_code, in_code]);
        parts
    }
}

/// The runs' scores, the variances of their noise, and the noise as a score. A score is 0 for the best
/// run of a code, and falls with the logarithm of the distance from that, so that neither the unit nor
/// a run that diverged matters. A failure is as bad as the worst result.
fn scored(runs: &[Observation], noise: f64) -> (Vec<f64>, Vec<f64>, f64) {
    let mut best: HashMap<u64, f64> = HashMap::new();
    for (code, cost) in runs.iter().filter_map(|run| Some((run.code, run.ending.cost()?))) {
        best.entry(code).and_modify(|least| *least = least.min(cost)).or_insert(cost);
    }
    let behind = |run: &Observation| Some((run.ending.cost()? - best[&run.code]).min(f64::MAX));
    let mut distances = Vec::from_iter(runs.iter().filter_map(behind).filter(|own| *own > noise));
    distances.sort_by(f64::total_cmp);
    let usual = distances.get(distances.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
    let unit = usual.max(NOISES_IN_UNIT * noise).max(f64::MIN_POSITIVE);
    let score = |distance: f64| -(distance / unit).min(MOST_UNITS).ln_1p();
    let worst = score(distances.last().map_or(unit, |last| last.max(unit)));
    let margin = noise / unit;
    let variance = |run: &Observation| {
        let is_measured = matches!(run.ending, Ending::Measured(_));
        LEAST_NOISE + margin * margin / 2.0 + if is_measured { 0.0 } else { UNMEASURED }
    };
    let scores = runs.iter().map(|run| behind(run).map_or(worst, score));
    (scores.collect(), runs.iter().map(variance).collect(), margin)
}

/// The variances after one step towards the likeliest, by the update of MacKay (1992).
fn revised(
    variances: &[f64],
    presumed: &[f64],
    likenesses: &[Vec<Vec<f64>>],
    inverse: &[Vec<f64>],
    scores: &[f64],
) -> Vec<f64> {
    let weights = Vec::from_iter(inverse.iter().map(|row| dot(row, scores)));
    let mut sums = vec![(0.0, 0.0); variances.len()];
    for (one, row) in likenesses.iter().enumerate().take(scores.len()) {
        for (other, parts) in row.iter().enumerate() {
            let times = if one == other { 1.0 } else { 2.0 };
            for ((fit, freedom), part) in sums.iter_mut().zip(parts) {
                *fit += times * part * weights[one] * weights[other];
                *freedom += times * part * inverse[one][other];
            }
        }
    }
    let revise = |((variance, presumed), (fit, freedom)): ((&f64, &f64), (f64, f64))| {
        (variance * variance * fit + PRESUMED_RUNS * presumed)
            / (variance * freedom + PRESUMED_RUNS)
    };
    variances.iter().zip(presumed).zip(sums).map(revise).collect()
}
