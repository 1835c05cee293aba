//! Which record to change next: AIKG's UCB over ranks.

use rand::{Rng, RngExt};
use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rule {
    pub exploration_coef: f64,
    pub random_factor: f64,
    pub softmax: bool,
    pub temperature: f64,
}

impl Default for Rule {
    fn default() -> Self {
        Self { exploration_coef: 1.414, random_factor: 0.1, softmax: false, temperature: 1.0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub id: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Score {
    pub id: u64,
    pub rank: usize,
    pub q: f64,
    pub count: u64,
    pub exploration: f64,
    pub noise: f64,
    /// The sum of `q`, `exploration` and `noise`.
    pub ucb: f64,
}

#[derive(Clone, Debug)]
pub struct Choice {
    /// An index into `scores`; none if the pool is empty.
    pub chosen: Option<usize>,
    pub total_selections: u64,
    /// Each member's score, in order of rank.
    pub scores: Vec<Score>,
}

/// Chooses a parent from a pool that is sorted best first.
pub fn choose(pool: &[Member], rule: Rule, rng: &mut impl Rng) -> Choice {
    let total_selections = pool.iter().fold(0, |sum, member| member.count.saturating_add(sum));
    let log_total = (total_selections as f64 + 1.0).ln();
    let n = pool.len();
    let mut score = |(member, rank): (&Member, usize)| {
        let q = if n == 1 { 1.0 } else { (n - rank) as f64 / (n - 1) as f64 };
        let exploration = rule.exploration_coef * (log_total / (member.count as f64 + 1.0)).sqrt();
        // Adding 0 turns -0 into 0.
        let noise = rule.random_factor * rng.random_range(-1.0..=1.0) + 0.0;
        let ucb = q + exploration + noise;
        Score { id: member.id, rank, q, count: member.count, exploration, noise, ucb }
    };
    let scores: Vec<Score> = pool.iter().zip(1..).map(&mut score).collect();
    // The largest of UCB plus Gumbel noise is a draw in proportion to exp(UCB / T), and cannot overflow.
    let mut gumbel = || if rule.softmax { -(-rng.random::<f64>().ln()).ln() } else { 0.0 };
    let keys = scores.iter().map(|score| score.ucb + rule.temperature * gumbel()).enumerate();
    let chosen = keys.min_by(|one, other| other.1.total_cmp(&one.1)).map(|(index, _)| index);
    Choice { chosen, total_selections, scores }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    const EXACT: Rule =
        Rule { exploration_coef: 1.414, random_factor: 0.0, softmax: false, temperature: 1.0 };

    fn pool(counts: &[u64]) -> Vec<Member> {
        counts.iter().zip(1..).map(|(&count, id)| Member { id, count }).collect()
    }

    #[test]
    fn scores_follow_the_formula() {
        let choice = choose(&pool(&[5, 3, 1, 0]), EXACT, &mut StdRng::seed_from_u64(1));
        for (score, expected) in choice.scores.iter().zip([1.87595, 1.73949, 1.85053, 2.14564]) {
            assert!((score.ucb - expected).abs() < 1e-5, "{score:?}");
        }
        assert_eq!((choice.chosen, choice.total_selections), (Some(3), 9));
    }

    #[test]
    fn a_lone_record_has_full_quality_and_an_empty_pool_no_parent() {
        let mut rng = StdRng::seed_from_u64(1);
        assert_eq!(choose(&pool(&[0]), EXACT, &mut rng).scores[0].q, 1.0);
        assert_eq!(choose(&[], EXACT, &mut rng).chosen, None);
    }

    #[test]
    fn softmax_draws_in_proportion_to_the_exponential() {
        let mut rng = StdRng::seed_from_u64(1);
        let rule = Rule { softmax: true, ..EXACT };
        let draws = (0..20_000).map(|_| choose(&pool(&[0, 0]), rule, &mut rng).chosen);
        let share = draws.filter(|chosen| *chosen == Some(0)).count() as f64 / 20_000.0;
        assert!((share - 1.0 / (1.0 + (-1_f64).exp())).abs() < 0.01, "{share}");
    }
}
