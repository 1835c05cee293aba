//! How far apart two runs of the same code land.

/// The standard deviation of the difference between two runs: √2 times the pooled standard
/// deviation. Each group holds the results of one piece of code. For a single pair, this is the
/// distance between them.
pub fn estimate(groups: &[Vec<f64>]) -> Option<f64> {
    let (mut squares, mut freedom) = (0.0, 0);
    for group in groups.iter().filter(|group| group.len() > 1) {
        let mean = group.iter().sum::<f64>() / group.len() as f64;
        squares += group.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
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
    fn one_pair_gives_its_distance_and_groups_are_pooled() {
        assert_eq!(estimate(&[vec![1.0]]), None);
        assert_eq!(estimate(&[vec![1.0, 0.997]]), Some(0.003));
        assert_eq!(estimate(&[vec![5.0, 6.0], vec![20.0, 27.0], vec![9.0]]), Some(5.0));
    }
}
