//! Which handwritten suggestions to show.

use rand::{Rng, RngExt};

/// Draws some of n items. Item i of n has the weight exp(-decay_rate * i / n), and none is drawn
/// twice. Sorting by the log-weight plus Gumbel noise is that draw (Kool, van Hoof and Welling,
/// 2019).
pub fn draw(available: usize, wanted: usize, decay_rate: f64, rng: &mut impl Rng) -> Vec<usize> {
    let key = |index: usize| {
        (-decay_rate * index as f64 / available as f64 - (-rng.random::<f64>().ln()).ln(), index)
    };
    let mut keys: Vec<(f64, usize)> = (0..available).map(key).collect();
    keys.sort_by(|one, other| other.0.total_cmp(&one.0));
    keys.into_iter().take(wanted).map(|(_, index)| index).collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn earlier_items_are_likelier_by_the_published_weights() {
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        let first =
            (0..20_000).filter(|_| draw(2, 1, 2.0, &mut rng) == [0]).count() as f64 / 20_000.0;
        assert!((first - 1.0 / (1.0 + (-1_f64).exp())).abs() < 0.01, "{first}");
        let mut all = draw(3, 5, 2.0, &mut rng);
        all.sort_unstable();
        assert_eq!(all, [0, 1, 2]);
    }
}
