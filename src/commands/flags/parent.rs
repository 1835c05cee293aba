//! The flags of the parent bandit, which `select` and `run` share.

use serde::{Deserialize, Serialize};

use super::checked::{NotNegative, Positive, Whole};
use crate::commands::Context;
use crate::decide::parent::ParentOptions;
use crate::policy::parent;

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
pub struct ParentFlags {
    /// Weight of the exploration term
    #[arg(long, value_name = "C", default_value_t = NotNegative(parent::Rule::default().exploration_coef))]
    pub exploration_coef: NotNegative,
    /// Each score is moved at random by up to this much
    #[arg(long, value_name = "R", default_value_t = NotNegative(parent::Rule::default().random_factor))]
    pub random_factor: NotNegative,
    /// Draw the parent in proportion to exp(UCB), instead of taking the highest
    #[arg(long, visible_alias = "use-softmax")]
    pub softmax: bool,
    /// With --softmax: a higher one draws more evenly
    #[arg(long, value_name = "T", default_value = "1")]
    pub softmax_temperature: Positive,
    /// How many other records to offer beside the parent
    #[arg(long, value_name = "K", default_value = "3", visible_alias = "inspiration-sample-num")]
    pub inspirations: Whole,
    /// Makes the random choices repeatable
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
}

impl ParentFlags {
    /// The flags that only the choice of a parent goes by.
    pub const OF_RULE: [&str; 4] =
        ["exploration_coef", "random_factor", "softmax", "softmax_temperature"];

    pub fn resolve(&self) -> ParentOptions {
        let rule = parent::Rule {
            exploration_coef: self.exploration_coef.0,
            random_factor: self.random_factor.0,
            softmax: self.softmax,
            temperature: self.softmax_temperature.0,
        };
        ParentOptions { rule, inspirations: self.inspirations.0, seed: self.seed }
    }
}

/// Names the temperature if nothing is drawn.
pub fn warn_unused(cx: &Context, options: &ParentOptions) {
    if !options.rule.softmax {
        cx.warn_unused(&["softmax_temperature"], "without --softmax");
    }
}
