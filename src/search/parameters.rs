//! The search's published parameters, each with a flag.

use serde::Serialize;

use crate::commands::values::{count, not_negative, slots};
use crate::policy::parent;

#[derive(Clone, Debug, Serialize, clap::Args)]
pub struct ParentFlags {
    /// Weight of the exploration term
    #[arg(long, value_name = "C", default_value_t = parent::Rule::default().exploration_coef, value_parser = not_negative)]
    pub exploration_coef: f64,
    /// Each score is moved at random by up to this much
    #[arg(long, value_name = "R", default_value_t = parent::Rule::default().random_factor, value_parser = not_negative)]
    pub random_factor: f64,
    /// Draw the parent in proportion to exp(UCB), instead of taking the highest
    #[arg(long, visible_alias = "use-softmax")]
    pub softmax: bool,
    /// How many other records to offer beside the parent
    #[arg(long, value_name = "K", default_value_t = 3, visible_alias = "inspiration-sample-num")]
    pub inspirations: usize,
    /// Makes the random choices repeatable
    #[arg(long, value_name = "S")]
    pub seed: Option<u64>,
}

impl ParentFlags {
    pub fn rule(&self) -> parent::Rule {
        parent::Rule {
            exploration_coef: self.exploration_coef,
            random_factor: self.random_factor,
            softmax: self.softmax,
        }
    }

    pub fn rng(&self) -> rand::rngs::StdRng {
        self.seed.map_or_else(rand::make_rng, rand::SeedableRng::seed_from_u64)
    }
}

#[derive(Clone, Debug, Serialize, clap::Args)]
pub struct Parameters {
    /// The budget: how many candidates to try
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = count)]
    pub max_total_tasks: usize,
    /// How many tasks run at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = slots)]
    pub max_concurrent: usize,
    /// How many tasks start from no parent, the starter included
    #[arg(long, value_name = "N", default_value_t = 8)]
    pub initial_task_count: usize,
    /// How many children each selected parent gets
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = slots)]
    pub tasks_per_parent: usize,
    #[command(flatten)]
    #[serde(flatten)]
    pub parent: ParentFlags,
}
