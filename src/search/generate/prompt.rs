//! Fills the prompt's template from the task, the memory and the bandits' offer.

use std::path::PathBuf;

use anyhow::{Context, Result};
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::Offer;
use super::template::Template;
use crate::evaluate::{Facts, Task};
use crate::memory::Memory;
use crate::os::files::{read_source, shown};
use crate::policy::suggestion;
use crate::record::{Record, State, same_name};
use crate::support::numbers::{microseconds, speedup};
use crate::support::text::excerpt;

const META_PROMPTS: &str = include_str!("text/kinds.md");
const ON_CPU: &str = include_str!("text/suggestions/cpu.md");
const SUGGESTIONS: [(&str, &str); 5] = [
    ("c", ON_CPU),
    ("cpp", ON_CPU),
    ("cuda_c", include_str!("text/suggestions/cuda_c.md")),
    ("triton_cuda", include_str!("text/suggestions/triton_cuda.md")),
    ("triton_ascend", include_str!("text/suggestions/triton_ascend.md")),
];
const ATTEMPTS_SHOWN: usize = 6;
const RESCUES_SHOWN: usize = 3;

/// What the user has changed about the prompt.
#[derive(Clone, Debug)]
pub struct PromptOptions {
    /// A Jinja template in place of the built-in one.
    pub template: Option<PathBuf>,
    /// A folder of the user's own suggestions, one a file.
    pub suggestions: Option<PathBuf>,
    pub suggestions_drawn: usize,
    /// How strongly the first suggestions are preferred.
    pub decay_rate: f64,
}

/// Makes the prompts of one search.
pub struct Prompter {
    template: Template,
    /// What every prompt of the run has in common.
    task: Value,
    suggestions: Vec<String>,
    options: PromptOptions,
}

impl Prompter {
    pub fn new(
        task: &Task,
        facts: &Facts,
        template: Template,
        options: &PromptOptions,
    ) -> Result<Self> {
        let mut suggestions = Vec::new();
        if let Some(folder) = &options.suggestions {
            let entries = std::fs::read_dir(folder)
                .with_context(|| format!("cannot read {}", shown(folder)))?;
            let visible = entries
                .flatten()
                .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
            let mut files: Vec<PathBuf> =
                visible.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
            files.sort();
            for file in files {
                suggestions.push(read_source(&file)?.trim().to_owned());
            }
        }
        let built_in = SUGGESTIONS.iter().find(|(language, _)| *language == facts.language);
        suggestions.extend(
            built_in
                .into_iter()
                .flat_map(|(_, text)| text.split("\n\n"))
                .map(|text| text.trim().to_owned()),
        );
        suggestions.retain(|text| !text.is_empty());
        let mut common = serde_json::to_value(facts)?;
        (common["name"], common["description"]) = (json!(task.name), json!(task.description));
        let prompter = Self { template, task: common, suggestions, options: options.clone() };
        // Else a slip in the part about the parent would show only after replies were paid for.
        let kernel = json!({"id": 1, "cases": [""], "time": "", "change": "", "code": "", "tier": "", "framework_only": false});
        prompter.template.fill(json!({
            "task": prompter.task, "id": 2, "parent": kernel, "inspirations": [kernel], "dimension": "", "meta_prompt": "",
            "failures": [{"change": "", "outcome": ""}], "rescue": [{"mechanism": "", "reuse_signal": ""}], "suggestions": [""],
        }))?;
        Ok(prompter)
    }

    /// The prompt for the task whose record has this id.
    pub fn render(
        &self,
        id: u64,
        offer: &Offer,
        memory: &Memory,
        rng: &mut StdRng,
    ) -> Result<String> {
        let kernel = |id: u64, tier: Option<&str>| {
            let record = memory.get(id).ok()?;
            let code = memory.source_of(record)?;
            let framework_only = record.kernel.framework_only == Some(true);
            let cases = Vec::from_iter(record.kernel.cases.iter().flatten().map(|case| {
                format!("{} us ({})", microseconds(case.gen_time), speedup(case.speedup))
            }));
            Some(
                json!({"id": id, "cases": cases, "time": record.time_and_speedup(), "change": record.delta, "code": code, "tier": tier, "framework_only": framework_only}),
            )
        };
        let dimensions = memory.dimensions();
        // Initial tasks differ from one another by where they start.
        let rotating = &dimensions[(id as usize).saturating_sub(1) % dimensions.iter().len()];
        let dimension = offer
            .dimension
            .as_deref()
            .and_then(|name| dimensions.position(name))
            .map_or(rotating, |index| &dimensions[index]);
        let sections = META_PROMPTS.split("## ").filter_map(|section| section.split_once('\n'));
        let meta_prompt = sections
            .into_iter()
            .find(|(name, _)| same_name(name, &dimension.name))
            .map_or(&*dimension.covers, |(_, text)| text.trim());
        let has_failed = |record: &&Record| {
            record.parent == offer.parent && matches!(record.state(), State::Crash | State::Discard)
        };
        let attempt = |record: &Record| {
            let outcome = record.reason.as_ref().map_or_else(
                || format!("correct, but no faster: {}", record.time_and_speedup()),
                |reason| excerpt(reason, 400),
            );
            json!({"change": record.delta, "outcome": outcome})
        };
        let drawn = suggestion::draw(
            self.suggestions.len(),
            self.options.suggestions_drawn,
            self.options.decay_rate,
            rng,
        );
        let context = json!({
            "task": self.task,
            "id": id,
            "parent": offer.parent.and_then(|id| kernel(id, None)),
            "inspirations": offer.inspirations.iter().filter_map(|(id, tier)| kernel(*id, Some(tier.as_str()))).collect::<Vec<_>>(),
            "dimension": dimension.name,
            "meta_prompt": meta_prompt,
            "failures": memory.records.iter().rev().filter(has_failed).take(ATTEMPTS_SHOWN).map(attempt).collect::<Vec<_>>(),
            "rescue": memory.rescue.iter().rev().filter(|entry| entry.is_in(&dimension.name)).take(RESCUES_SHOWN).collect::<Vec<_>>(),
            "suggestions": drawn.into_iter().map(|index| &self.suggestions[index]).collect::<Vec<_>>(),
        });
        self.template.fill(context)
    }
}
