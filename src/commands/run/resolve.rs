//! From `run`'s flags to a search's settings, before anything is written or spent.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::flags::{CapFlags, ModelFlags, PromptFlags, RunFlags, SearchFlags};
use crate::llm::meter::Caps;
use crate::llm::{BackendChoice, ServerOptions};
use crate::search::generate::prompt::PromptOptions;
use crate::search::parameters::{GeneratorChoice, ModelOptions, Parameters, SearchSettings};
use crate::support::error::misuse;

impl RunFlags {
    pub fn resolve(self) -> Result<SearchSettings> {
        let has_agent = self.model.agent.is_some();
        let generator = match self.model.resolve(self.prompt, !self.search.no_tune)? {
            Some(model) => GeneratorChoice::Model(Box::new(model)),
            None => GeneratorChoice::Tuner(self.tuner),
        };
        Ok(SearchSettings {
            starter: self.starter.map(|path| path.0),
            allow_framework: self.allow_framework,
            plateau: self.search.plateau.0,
            stop_at: self.search.stop_at,
            parameters: self.search.resolve(),
            generator,
            caps: self.caps.resolve(has_agent)?,
            evaluation: self.evaluation.resolve()?,
        })
    }
}

impl SearchFlags {
    fn resolve(self) -> Parameters {
        Parameters {
            max_total_tasks: self.max_total_tasks.0,
            max_concurrent: self.max_concurrent.0,
            initial_task_count: self.initial_task_count.0,
            tasks_per_parent: self.tasks_per_parent.0,
            parent: self.parent.resolve(),
        }
    }
}

impl ModelFlags {
    /// The model's options, or none if the flags name neither a model nor an agent.
    fn resolve(self, prompt: PromptFlags, tunes: bool) -> Result<Option<ModelOptions>> {
        let backend = match (self.agent, self.model) {
            (Some(command), _) => BackendChoice::Agent(command.0),
            (None, Some(model)) => BackendChoice::Server(ServerOptions {
                model: model.0,
                base_url: self.base_url.map(|url| url.0),
                protocol: self.protocol,
                api_key_env: self.api_key_env.map(|variable| variable.0),
                max_reply_tokens: self.max_reply_tokens.map(|count| count.0),
                fields: self.request_json.map(|fields| fields.0).unwrap_or_default(),
            }),
            (None, None) => {
                ensure!(
                    self.base_url.is_none(),
                    misuse("--base-url names no model", "add --model")
                );
                return Ok(None);
            }
        };
        Ok(Some(ModelOptions {
            backend,
            reply_timeout: Duration::from_secs_f64(self.request_timeout.0),
            repairs: prompt.repairs.0,
            tunes,
            prompt: PromptOptions {
                template: prompt.template.map(|path| path.0),
                suggestions: prompt.suggestions.map(|path| path.0),
                suggestions_drawn: prompt.handwrite_sample_num.0,
                decay_rate: prompt.handwrite_decay_rate.0,
            },
        }))
    }
}

impl CapFlags {
    /// An agent may report its own cost, which shows only with its first reply.
    fn resolve(self, has_agent: bool) -> Result<Caps> {
        let prices = self.prices.resolve();
        let has_prices = prices.input_price.is_some() && prices.output_price.is_some();
        ensure!(
            self.max_cost.is_none() || has_prices || has_agent,
            misuse("--max-cost needs your prices", "add --input-price and --output-price")
        );
        Ok(Caps {
            max_tokens: self.max_tokens.map(|count| count.0),
            max_cost: self.max_cost.map(|money| money.0),
            hours: self.hours.map(|hours| hours.0),
            ..prices
        })
    }
}
