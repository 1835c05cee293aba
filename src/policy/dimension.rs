//! Which kind of change to try next: UCB1 (Auer, Cesa-Bianchi and Fischer, 2002) over dimensions.

use serde::Serialize;
use strum::{Display, EnumMessage, IntoStaticStr, VariantArray};

/// What an older result in a dimension weighs, relative to the next.
const RECENCY: f64 = 0.6;
/// The count that an untried dimension is given, since its bonus would be infinite at 0.
pub const UNTRIED: f64 = 0.5;
/// The runs elsewhere for which a dimension rests, for each of its passes in a row.
const REST: usize = 5;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Display,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Reward {
    /// The share of tries that were kept, recent ones weighing more
    #[default]
    Scaled,
    /// The published rule: the mean improvement
    Raw,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rule {
    pub reward: Reward,
    pub exploration_coef: f64,
}

impl Rule {
    pub fn new(reward: Reward, exploration_coef: Option<f64>) -> Self {
        let usual = match reward {
            Reward::Scaled => 0.1,
            Reward::Raw => 1.0,
        };
        Self { reward, exploration_coef: exploration_coef.unwrap_or(usual) }
    }
}

impl Default for Rule {
    fn default() -> Self {
        Self::new(Reward::default(), None)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Try {
    Run {
        improvement: f64,
        kept: bool,
    },
    /// A gain within the noise, which is neither a hit nor a miss.
    Unclear {
        improvement: f64,
    },
    Pass,
    /// An agent is at work on it, so it has gained nothing yet.
    Claim,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Arm {
    pub n: usize,
    /// How many of `n` were passes.
    pub passes: usize,
    pub mean_improvement: f64,
    pub reward: f64,
    pub bonus: f64,
    pub score: f64,
    /// The runs that are still to come before a passed dimension is selected again.
    pub rest: usize,
    /// Whether the night's pins and bans rule it out.
    pub excluded: bool,
}

#[derive(Clone, Debug)]
pub struct Scores {
    pub selected: usize,
    pub total: usize,
    pub arms: Vec<Arm>,
}

/// Scores each dimension by UCB1. `histories` holds each dimension's tries, oldest first.
pub fn score(histories: &[Vec<Try>], rule: Rule) -> Scores {
    let mut arms: Vec<Arm> = histories.iter().map(|tries| summarise(tries, rule.reward)).collect();
    let total: usize = arms.iter().map(|arm| arm.n).sum();
    for arm in &mut arms {
        let n = (arm.n as f64).max(UNTRIED);
        arm.bonus = rule.exploration_coef * ((total.max(1) as f64).ln() / n).sqrt();
        arm.score = arm.reward + arm.bonus;
    }
    Scores { selected: best(&arms).unwrap_or(0), total, arms }
}

/// Selects among the `allowed` dimensions. `history` holds each try after its dimension's index,
/// oldest first. Under the scaled reward a passed dimension rests, and if all do, the one that was
/// passed longest ago has its turn.
pub fn select(history: &[(usize, Try)], allowed: &[bool], rule: Rule) -> Scores {
    let mut histories = vec![Vec::new(); allowed.len()];
    let (mut runs, mut passes) = (0, vec![Passes::default(); allowed.len()]);
    for (place, &(index, attempt)) in history.iter().enumerate() {
        histories[index].push(attempt);
        match attempt {
            Try::Pass if rule.reward == Reward::Scaled => {
                let in_a_row = passes[index].in_a_row + 1;
                passes[index] =
                    Passes { in_a_row, last: place, rest_until: runs + REST * in_a_row };
            }
            Try::Pass | Try::Claim => {}
            Try::Run { .. } | Try::Unclear { .. } => {
                (runs, passes[index]) = (runs + 1, Passes::default());
            }
        }
    }
    let Scores { total, mut arms, .. } = score(&histories, rule);
    for ((arm, passes), is_allowed) in arms.iter_mut().zip(&passes).zip(allowed) {
        (arm.rest, arm.excluded) = (passes.rest_until.saturating_sub(runs), !is_allowed);
    }
    let longest_ago =
        || (0..arms.len()).filter(|index| allowed[*index]).min_by_key(|index| passes[*index].last);
    Scores { selected: best(&arms).or_else(longest_ago).unwrap_or(0), total, arms }
}

/// A dimension's passes since its last run.
#[derive(Clone, Copy, Default)]
struct Passes {
    in_a_row: usize,
    /// The newest one's place in the history.
    last: usize,
    /// The number of all runs at which the rest ends.
    rest_until: usize,
}

/// The highest score that may be selected. Ties go to the least tried, and then to the first.
fn best(arms: &[Arm]) -> Option<usize> {
    let open = arms.iter().enumerate().filter(|(_, arm)| arm.rest == 0 && !arm.excluded);
    open.min_by(|(_, one), (_, other)| other.score.total_cmp(&one.score).then(one.n.cmp(&other.n)))
        .map(|(index, _)| index)
}

fn summarise(tries: &[Try], reward: Reward) -> Arm {
    let (mut runs, mut gains, mut keeps, mut weight) = (0, 0.0, 0.0, 0.0);
    for attempt in tries {
        if let Try::Run { improvement, .. } | Try::Unclear { improvement } = *attempt {
            runs += 1;
            gains += improvement;
        }
        if !matches!(attempt, Try::Unclear { .. }) {
            let kept = matches!(attempt, Try::Run { kept: true, .. });
            (keeps, weight) = (keeps * RECENCY + f64::from(kept), weight * RECENCY + 1.0);
        }
    }
    let mean_improvement = gains / runs.max(1) as f64;
    let (n, reward) = match reward {
        Reward::Raw => (runs, mean_improvement),
        Reward::Scaled => (tries.len(), keeps / weight.max(1.0)),
    };
    Arm { n, passes: n - runs, mean_improvement, reward, ..Arm::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(improvement: f64) -> Try {
        Try::Run { improvement, kept: improvement > 0.0 }
    }

    #[test]
    fn the_raw_rule_scores_an_untried_dimension_by_the_formula() {
        let scores = score(&[vec![run(0.003); 12], vec![]], Rule::new(Reward::Raw, None));
        assert_eq!((scores.selected, scores.total), (1, 12));
        assert!((scores.arms[1].score - 2.229).abs() < 5e-4);
        assert!((scores.arms[0].score - (0.003 + (12_f64.ln() / 12.0).sqrt())).abs() < 1e-12);
    }

    #[test]
    fn recent_results_weigh_more_and_a_disaster_costs_what_a_miss_does() {
        let histories = [
            vec![run(0.001), run(-2.2)],
            vec![run(0.001), run(-0.001)],
            vec![run(-2.2), run(0.001)],
        ];
        let rewards: Vec<f64> =
            score(&histories, Rule::default()).arms.iter().map(|arm| arm.reward).collect();
        assert_eq!(rewards, [0.6 / 1.6, 0.6 / 1.6, 1.0 / 1.6]);
    }

    #[test]
    fn a_gain_within_the_noise_is_a_try_that_leaves_the_reward() {
        let tries = vec![run(0.1), run(-0.1), Try::Unclear { improvement: 0.001 }];
        let arm = &score(&[tries], Rule::default()).arms[0];
        assert_eq!((arm.n, arm.reward), (3, 0.6 / 1.6));
    }

    #[test]
    fn ties_go_to_the_least_tried_then_to_the_first() {
        assert_eq!(score(&[vec![], vec![]], Rule::default()).selected, 0);
        assert_eq!(score(&[vec![run(0.0)], vec![], vec![]], Rule::default()).selected, 1);
    }

    #[test]
    fn one_pass_leaves_a_dimension_that_has_paid_until_it_has_rested() {
        let selected = |history: &[_]| select(history, &[true; 3], Rule::default()).selected;
        let mut history = vec![(0, run(0.1)), (0, Try::Pass)];
        for _ in 0..REST {
            assert_ne!(selected(&history), 0);
            history.push((selected(&history), run(-0.1)));
        }
        assert_eq!(selected(&history), 0);
    }

    #[test]
    fn passes_in_a_row_go_round_the_allowed_dimensions() {
        let mut history = vec![(2, run(0.1)), (1, run(0.1))];
        for expected in [1, 2, 0, 1, 2, 0] {
            let selected = select(&history, &[true, true, true, false], Rule::default()).selected;
            assert_eq!(selected, expected);
            history.push((selected, Try::Pass));
        }
    }

    #[test]
    fn only_the_scaled_reward_counts_a_pass() {
        let histories = [vec![Try::Pass], vec![]];
        assert_eq!(score(&histories, Rule::default()).selected, 1);
        assert_eq!(score(&histories, Rule::new(Reward::Raw, None)).selected, 0);
    }
}
