//! A run's settings. Each is a flag, and is saved under that flag's name.

use std::path::PathBuf;

use serde::Serialize;

use super::generate::prompt::PromptFlags;
use crate::commands::example::built_in::Example;
use crate::commands::values::{self, count, not_negative, slots};
use crate::evaluate::EvalOptions;
use crate::llm::ModelFlags;
use crate::llm::meter::Caps;
use crate::policy::parent;
use crate::tune::tuner::Strategy;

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
    /// With --softmax: a higher one draws more evenly
    #[arg(long, value_name = "T", default_value_t = 1.0, value_parser = values::positive)]
    pub softmax_temperature: f64,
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
            temperature: self.softmax_temperature,
        }
    }

    pub fn rng(&self) -> rand::rngs::StdRng {
        self.seed.map_or_else(rand::make_rng, rand::SeedableRng::seed_from_u64)
    }
}

#[derive(Clone, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Search")]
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

#[derive(Clone, Debug, Serialize, clap::Args)]
pub struct RunSettings {
    /// A PyTorch file, a folder with a task.toml, or a folder of either to run as a batch
    #[arg(value_parser = values::absolute)]
    pub task: Option<PathBuf>,
    /// Search a built-in task instead
    #[arg(long, value_name = "NAME", conflicts_with = "task", value_parser = Example::kernels())]
    pub example: Option<Example>,
    /// The name in the results [default: the task's]
    #[arg(long, value_name = "NAME", value_parser = values::task_name)]
    pub op_name: Option<String>,
    /// The first candidate, whose `tune:` knobs the tuner varies [default: the task's]
    #[arg(long, value_name = "FILE", value_parser = values::absolute)]
    pub starter: Option<PathBuf>,
    /// How the tuner chooses
    #[arg(long, value_enum, default_value_t)]
    pub tuner: Strategy,
    /// Let a candidate that only calls PyTorch win
    #[arg(long)]
    pub allow_framework: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub parameters: Parameters,
    #[command(flatten)]
    #[serde(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub prompt: PromptFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub caps: Caps,
    #[command(flatten)]
    #[serde(flatten)]
    pub options: EvalOptions,
}
