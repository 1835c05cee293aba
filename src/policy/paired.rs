//! The gain of one code over another, from runs of both on the same seeds.

use distrs::StudentsT;

use super::noise::mean;
use crate::record::{Comparison, Metric, Pair};

/// The fewest pairs that give an interval.
pub const FEWEST_PAIRS: usize = 2;
/// The upper end of a two-sided 95% interval.
const QUANTILE: f64 = 0.975;
/// A difference below this share of the values is an error of floating point.
const NEGLIGIBLE: f64 = 1e-12;

/// The mean gain with its paired Student t interval.
pub fn compare(metric: &Metric, pairs: Vec<Pair>) -> Comparison {
    let values = Vec::from_iter(pairs.iter().filter_map(Pair::values));
    let gain_of = |&(before, after): &(f64, f64)| {
        let gain = metric.improvement(after, before);
        if gain.abs() > NEGLIGIBLE * before.abs().max(after.abs()) { gain } else { 0.0 }
    };
    let gains = Vec::from_iter(values.iter().map(gain_of));
    let gain = if gains.is_empty() { 0.0 } else { mean(&gains) };
    let mut comparison = Comparison { gain, pairs, ..Comparison::default() };
    if gains.len() >= FEWEST_PAIRS {
        let count = gains.len() as f64;
        let squares: f64 = gains.iter().map(|own| (own - gain).powi(2)).sum();
        let mut deviation = (squares / (count - 1.0)).sqrt();
        // Two gains of a noisy trainer are often equal only because it prints few digits.
        if gains.len() == 2 && !is_constant(&comparison) {
            deviation = deviation.max(last_digit(&values) / 6_f64.sqrt());
        }
        let reach = StudentsT::ppf(QUANTILE, count - 1.0) * deviation / count.sqrt();
        (comparison.low, comparison.high) = (Some(gain - reach), Some(gain + reach));
        comparison.confirmed = gain - reach > 0.0 && comparison.failures() == 0;
    }
    comparison
}

/// The comparison of a code with itself, which needs no run.
pub fn same_code() -> Comparison {
    Comparison { low: Some(0.0), high: Some(0.0), ..Comparison::default() }
}

/// Whether each code gave one and the same value on several seeds.
pub fn is_constant(comparison: &Comparison) -> bool {
    let values = Vec::from_iter(comparison.pairs.iter().filter_map(Pair::values));
    values.len() >= FEWEST_PAIRS && values.iter().all(|own| *own == values[0])
}

/// The finest decimal place that the values have, such as 0.01.
fn last_digit(values: &[(f64, f64)]) -> f64 {
    let decimals = |value: f64| value.to_string().split('.').nth(1).map_or(0, str::len);
    let most = values.iter().map(|(before, after)| decimals(*before).max(decimals(*after))).max();
    0.1_f64.powi(most.unwrap_or_default() as i32)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use rand_distr::{Distribution, Normal};

    use super::*;

    fn pairs(values: &[(f64, f64)]) -> Vec<Pair> {
        let pair = |&(before, after)| Pair { seed: 0, before: Some(before), after: Some(after) };
        values.iter().map(pair).collect()
    }

    fn of_loss(values: &[(f64, f64)]) -> Comparison {
        compare(&Metric::val_bpb(), pairs(values))
    }

    #[test]
    fn the_interval_is_students_in_either_direction() {
        // The gains are 1 to 5, so the interval is 3 ± 2.776445 × √(2.5 / 5).
        let values = [(11.0, 10.0), (22.0, 20.0), (33.0, 30.0), (44.0, 40.0), (55.0, 50.0)];
        let lower = of_loss(&values);
        assert!(lower.confirmed && lower.gain == 3.0);
        assert!((lower.low.unwrap() - 1.036757).abs() < 1e-4, "{lower:?}");
        let higher = compare(&Metric::named("accuracy"), pairs(&values));
        assert!(!higher.confirmed && higher.high == lower.low.map(|low| -low));
    }

    #[test]
    fn equal_values_and_accidents_of_rounding_are_not_confirmed() {
        assert!(!of_loss(&[(1.9, 1.9); 5]).confirmed);
        assert!(!of_loss(&[(0.1 + 0.2, 0.3); 5]).confirmed);
        assert!(!of_loss(&[(0.92, 0.91), (0.94, 0.93)]).confirmed);
        assert!(of_loss(&[(0.921, 0.811), (0.942, 0.832)]).confirmed);
        assert!(of_loss(&[(2.0, 1.9); 2]).confirmed);
        assert_eq!(of_loss(&[(2.0, 1.0)]).low, None);
    }

    #[test]
    fn a_failure_of_the_newer_code_rules_a_confirmation_out() {
        let with = |before, after| {
            let failed = Pair { seed: 1, before, after };
            compare(&Metric::val_bpb(), [pairs(&[(2.0, 1.9); 4]), vec![failed]].concat())
        };
        assert!(!with(Some(2.0), None).confirmed);
        assert!(with(None, Some(1.0)).confirmed && with(None, Some(1.0)).gain == 0.1);
    }

    #[test]
    fn pure_noise_is_confirmed_one_time_in_forty() {
        let (mut random, noise) = (StdRng::seed_from_u64(1), Normal::new(1.0, 0.01).unwrap());
        for count in [2, 5, 10] {
            let mut is_confirmed = || {
                let draw = |_| (noise.sample(&mut random), noise.sample(&mut random));
                of_loss(&Vec::from_iter((0..count).map(draw))).confirmed
            };
            let confirmed = (0..20_000).filter(|_| is_confirmed()).count();
            assert!((430..570).contains(&confirmed), "{confirmed} with {count} pairs");
        }
    }
}
