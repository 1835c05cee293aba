//! The tuner's model: a Gaussian process over configurations, and the gain that it expects.

use super::gaussian::{self, dot, solve};

/// How far apart two values of one knob are for being different, since speed is seldom smooth in a
/// tile size. Their distance in the knob's sorted list adds up to the second constant.
const APART: f64 = 0.15;
const ALONG: f64 = 0.5;
const NOISE: f64 = 0.02;
/// The least chance of working, so that no configuration is written off for the failures around it.
const LEAST_CHANCE: f64 = 0.02;

/// For each knob, the place of its value in the sorted list, from 0 to 1.
pub type Place = Vec<f64>;

pub struct Surrogate {
    /// The timed, then the failed, then the running, so that each group's factor is a corner of `lower`.
    places: Vec<Place>,
    lower: Vec<Vec<f64>>,
    speeds: Vec<f64>,
    successes: Vec<f64>,
    success_rate: f64,
    best: f64,
}

impl Surrogate {
    /// Fits the model. `timed` must not be empty. Failures and running candidates say nothing of
    /// speed, but make their surroundings less uncertain, which spreads the next choices out.
    pub fn fit(timed: Vec<(Place, f64)>, failed: Vec<Place>, running: Vec<Place>) -> Self {
        let (mut places, times): (Vec<_>, Vec<_>) = timed.into_iter().unzip();
        let speeds = standardised(&times);
        let finished = times.len() + failed.len();
        let success_rate = times.len() as f64 / finished as f64;
        let successes = (0..finished).map(|index| f64::from(index < times.len()) - success_rate);
        places.extend(failed.into_iter().chain(running));
        let covariance = |one: usize, other: usize| {
            likeness(&places[one], &places[other]) + NOISE * f64::from(one == other)
        };
        let lower = gaussian::factor(places.len(), covariance);
        Self {
            best: speeds.iter().copied().fold(f64::MIN, f64::max),
            speeds: solve(&lower, speeds.into_iter()),
            successes: solve(&lower, successes),
            success_rate,
            places,
            lower,
        }
    }

    /// The expected improvement, weighed by the square of the chance that the kernel works.
    pub fn expected_gain(&self, place: &Place) -> f64 {
        let weights = solve(&self.lower, self.places.iter().map(|other| likeness(place, other)));
        let deviation = (1.0 - dot(&weights, &weights)).max(1e-9).sqrt();
        let lead = dot(&weights, &self.speeds) - self.best;
        let chance = (self.success_rate + dot(&weights, &self.successes)).clamp(LEAST_CHANCE, 1.0);
        gaussian::expected_gain(lead, deviation) * chance * chance
    }
}

pub fn distance(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(a, b)| APART * f64::from(a != b) + ALONG * (a - b).abs()).sum()
}

fn likeness(one: &[f64], other: &[f64]) -> f64 {
    (-distance(one, other)).exp()
}

/// The times as standardised speeds, so that the very slow kernels do not take up the model.
fn standardised(times: &[f64]) -> Vec<f64> {
    let (count, least) = (times.len() as f64, times.iter().copied().fold(f64::MAX, f64::min));
    let speeds = || times.iter().map(|time| least / time);
    let mean = speeds().sum::<f64>() / count;
    let deviation = (speeds().map(|speed| (speed - mean).powi(2)).sum::<f64>() / count).sqrt();
    speeds().map(|speed| (speed - mean) / deviation.max(1e-12)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timed(unit: f64) -> Vec<(Place, f64)> {
        vec![(vec![0.0, 0.5], 9.0 * unit), (vec![1.0, 0.5], unit)]
    }

    #[test]
    fn it_looks_beside_the_fast_in_any_unit() {
        let [model, other] = [1.0, 1e6].map(|unit| Surrogate::fit(timed(unit), vec![], vec![]));
        assert!(model.expected_gain(&vec![1.0, 0.0]) > 2.0 * model.expected_gain(&vec![0.0, 0.0]));
        assert!(
            (model.expected_gain(&vec![1.0, 0.0]) - other.expected_gain(&vec![1.0, 0.0])).abs()
                < 1e-9
        );
    }

    #[test]
    fn it_keeps_away_from_what_failed_or_is_running() {
        for (failed, running) in [(vec![vec![1.0, 0.1]], vec![]), (vec![], vec![vec![1.0, 0.1]])] {
            let model = Surrogate::fit(timed(1.0), failed, running);
            assert!(model.expected_gain(&vec![1.0, 1.0]) > model.expected_gain(&vec![1.0, 0.0]));
        }
    }
}
