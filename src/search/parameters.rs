//! A search's settings, checked and resolved.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::ending::StopAt;
use super::generate::prompt::PromptOptions;
use super::generate::template::Template;
use crate::decide::parent::ParentOptions;
use crate::evaluate::EvalOptions;
use crate::llm::BackendChoice;
use crate::llm::meter::Caps;
use crate::tune::tuner::Strategy;

#[derive(Clone, Debug)]
pub struct SearchSettings {
    /// The first candidate, in place of the task's own.
    pub starter: Option<PathBuf>,
    /// Whether a candidate that only calls PyTorch may win.
    pub allow_framework: bool,
    pub parameters: Parameters,
    /// How many children without a gain make a plateau.
    pub plateau: usize,
    pub stop_at: StopAt,
    pub generator: GeneratorChoice,
    pub caps: Caps,
    pub evaluation: EvalOptions,
}

/// The parameters of AIKG's main loop.
#[derive(Clone, Copy, Debug)]
pub struct Parameters {
    pub max_total_tasks: usize,
    pub max_concurrent: usize,
    /// How many tasks start from no parent, the starter included.
    pub initial_task_count: usize,
    pub tasks_per_parent: usize,
    pub parent: ParentOptions,
}

/// Who makes the candidates.
#[derive(Clone, Debug)]
pub enum GeneratorChoice {
    Tuner(Strategy),
    Model(Box<ModelOptions>),
}

impl GeneratorChoice {
    /// Reads the user's own template, if there is one and a model is to get it.
    pub fn read_template(&self) -> Result<Option<Template>> {
        let Self::Model(model) = self else { return Ok(None) };
        model.prompt.template.as_deref().map(Template::read).transpose()
    }
}

#[derive(Clone, Debug)]
pub struct ModelOptions {
    pub backend: BackendChoice,
    pub reply_timeout: Duration,
    /// How many more requests a task may send, each with the error of the one before.
    pub repairs: usize,
    /// Whether the tuner refines the model's kernels, and a plateau has it write something new.
    pub tunes: bool,
    pub prompt: PromptOptions,
}
