//! How far apart two runs of the same code land.

/// The mean. It is taken around the first value, so that equal values give exactly that.
pub fn mean(values: &[f64]) -> f64 {
    let first = values.first().copied().unwrap_or(f64::NAN);
    first + values.iter().map(|value| value - first).sum::<f64>() / values.len() as f64
}

/// The standard deviation of the difference between two runs that score about `level`: √2 times the
/// pooled standard deviation. Each group holds the results of one piece of code. Where all are
/// positive, the noise is a share of the value.
pub fn estimate(groups: &[Vec<f64>], level: f64) -> Option<f64> {
    let is_share = level > 0.0 && groups.iter().flatten().all(|value| *value > 0.0);
    let (mut squares, mut freedom) = (0.0, 0);
    for group in groups.iter().filter(|group| group.len() > 1) {
        let mean = mean(group);
        let scale = if is_share { level / mean } else { 1.0 };
        squares += group.iter().map(|value| (scale * (value - mean)).powi(2)).sum::<f64>();
        freedom += group.len() - 1;
    }
    let noise = (freedom > 0).then(|| (2.0 * squares / freedom as f64).sqrt())?;
    // Nine digits, so that a gain of exactly the measured distance does not exceed it by rounding.
    format!("{noise:.8e}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_pair_gives_its_distance_at_its_mean() {
        assert_eq!(estimate(&[vec![1.0]], 1.0), None);
        assert_eq!(estimate(&[vec![1.9; 3]], 1.9), Some(0.0));
        assert_eq!(estimate(&[vec![1.0, 0.997]], 0.9985), Some(0.003));
    }

    #[test]
    fn the_noise_of_a_positive_metric_shrinks_with_its_value() {
        assert_eq!(estimate(&[vec![165.0, 175.0], vec![16.5, 17.5]], 1.7), Some(0.1));
    }

    #[test]
    fn the_noise_of_any_other_is_pooled_as_it_is() {
        assert_eq!(estimate(&[vec![-5.0, -6.0], vec![20.0, 27.0], vec![9.0]], 3.0), Some(5.0));
    }
}
