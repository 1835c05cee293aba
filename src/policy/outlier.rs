//! Whether a gain is too large to believe, as one from a leak of the validation data is.

/// How many times the largest earlier gain a gain may be.
const MOST_TIMES_EARLIER: f64 = 5.0;
/// The factor by which a gain may always change the value, once the night has shown what is usual.
const USUAL_FACTOR: f64 = 1.25;
/// The same before that.
const EARLY_FACTOR: f64 = 2.0;
const FEWEST_EXPERIMENTS: usize = 3;

/// The size of a change of value, as the logarithm of a factor. A change of sign counts as a halving.
pub fn size(value: f64, baseline: f64) -> f64 {
    match value / baseline {
        ratio if ratio >= 0.0 && baseline != 0.0 => ratio.ln().abs(),
        _ => EARLY_FACTOR.ln(),
    }
}

/// Whether a gain of this size is far beyond the `earlier` experiments, where a loss has size 0.
pub fn is_far_beyond(size: f64, earlier: &[f64]) -> bool {
    let factor = if earlier.len() < FEWEST_EXPERIMENTS { EARLY_FACTOR } else { USUAL_FACTOR };
    size > factor.ln() && earlier.iter().all(|own| size > MOST_TIMES_EARLIER * own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_is_measured_against_the_night_so_far() {
        let (leak, large, small) = (size(0.02, 1.5), size(1.5, 2.0), size(0.99, 1.0));
        assert!(is_far_beyond(leak, &[]) && is_far_beyond(leak, &[large]));
        assert!(!is_far_beyond(large, &[]) && !is_far_beyond(size(1.0, 2.0), &[]));
        assert!(is_far_beyond(size(0.99, 0.73), &[small, 0.0, 0.0]));
        assert!(!is_far_beyond(size(1.0, 3.0), &[large, 0.0, 0.0]));
        assert!(!is_far_beyond(size(0.9, 1.0), &[0.0; 50]));
        assert!(is_far_beyond(size(0.0, 1.5), &[large]) && !is_far_beyond(size(1.0, -1.0), &[]));
    }
}
