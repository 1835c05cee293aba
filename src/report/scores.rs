//! Both bandits' scores with every term, so that a reader can redo the sums.

use crate::decide::dimension::DimensionChoice;
use crate::memory::Memory;
use crate::policy::dimension::{Arm, Reward, UNTRIED};
use crate::policy::parent::{self, Score};
use crate::record::Dimension;
use crate::support::numbers::number;
use crate::support::table::table;
use crate::support::text::one_line;

pub fn dimension_table(choice: &DimensionChoice) -> String {
    let DimensionChoice { dimensions, rule, scores, .. } = choice;
    let row = |(index, (dimension, arm)): (usize, (&Dimension, &Arm))| {
        let mark =
            if index == scores.selected { Some("<- selected") } else { choice.hindrance(index) };
        [
            one_line(&dimension.name, 30),
            arm.n.to_string(),
            number(arm.mean_improvement),
            number(arm.reward),
            number(arm.bonus),
            number(arm.score),
            mark.unwrap_or_default().to_owned(),
        ]
    };
    let reward = match rule.reward {
        Reward::Scaled => "the share of tries kept, each older one weighing 0.6 of the next",
        Reward::Raw => "the mean gain",
    };
    let selected = &dimensions[scores.selected];
    format!(
        "score = reward + bonus; bonus = {} * sqrt(ln N / n), with N = {} and n = {UNTRIED} if untried\nreward = {reward}\n{}selected: {} ({})\n",
        rule.exploration_coef,
        scores.total,
        table(
            ["dimension", ">n", ">mean gain", ">reward", ">bonus", ">score", ""],
            dimensions.iter().zip(&scores.arms).enumerate().map(row)
        ),
        one_line(&selected.name, 100),
        one_line(&selected.covers, 200),
    )
}

pub fn parent_table(
    memory: &Memory,
    scores: &[Score],
    rule: parent::Rule,
    pool: usize,
    total_selections: u64,
) -> String {
    let row = |score: &Score| {
        [
            score.id.to_string(),
            memory.metric.format_value(memory.get(score.id).ok().and_then(|record| record.value)),
            score.rank.to_string(),
            format!("{:.4}", score.q),
            score.count.to_string(),
            format!("{:.4}", score.exploration),
            format!("{:+.4}", score.noise),
            format!("{:.4}", score.ucb),
        ]
    };
    let metric = format!(">{}", memory.metric.name);
    format!(
        "ucb = q + exploration + noise; q = (n - rank) / (n - 1), with n = {pool}\n\
         exploration = {} * sqrt(ln(N + 1) / (count + 1)), with N = {total_selections}; noise is within ±{}\n{}",
        rule.exploration_coef,
        rule.random_factor,
        table(
            [">id", &metric, ">rank", ">q", ">count", ">exploration", ">noise", ">ucb"],
            scores.iter().map(row)
        ),
    )
}
