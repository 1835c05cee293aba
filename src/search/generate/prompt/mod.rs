//! Fills the prompt's template from the task, the memory and the bandits' offer.

mod advice;
mod diagnosis;
mod history;

use std::path::PathBuf;

use anyhow::Result;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use self::advice::Advice;
use self::history::History;
use super::Offer;
use super::template::Template;
use crate::evaluate::{Facts, Survey, Task};
use crate::memory::{Family, Memory};
use crate::policy::suggestion;
use crate::tune::family::FamilyTuner;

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
    /// The lines with which every prompt starts.
    stable: String,
    /// What refines the model's kernels and knows their knobs, unless that is turned off.
    pub tuner: Option<FamilyTuner>,
    survey: Survey,
    advice: Advice,
    options: PromptOptions,
}

impl Prompter {
    pub fn new(
        task: &Task,
        facts: &Facts,
        survey: &Survey,
        tunes: bool,
        template: Template,
        options: &PromptOptions,
    ) -> Result<Self> {
        let about = format!("{} {}", task.name, task.description.as_deref().unwrap_or_default());
        let advice = Advice::new(&about, facts, survey, tunes, options.suggestions.as_deref())?;
        let mut common = serde_json::to_value(facts)?;
        (common["name"], common["description"]) = (json!(task.name), json!(task.description));
        (common["diagnosis"], common["tunes"]) =
            (json!(diagnosis::of_reference(survey, facts)), json!(tunes));
        let stable = stable_start(&template, &common)?;
        let tuner = tunes.then(|| FamilyTuner::new(task.sizes()));
        let (survey, options) = (survey.clone(), options.clone());
        Ok(Self { template, task: common, stable, tuner, survey, advice, options })
    }

    /// How many bytes at the start of a prompt are the same in all others.
    pub fn stable_bytes(&self, prompt: &str) -> usize {
        if prompt.starts_with(&self.stable) { self.stable.len() } else { 0 }
    }

    /// The prompt for the task whose record has this id.
    pub fn render(
        &self,
        id: u64,
        offer: &Offer,
        memory: &Memory,
        rng: &mut StdRng,
    ) -> Result<String> {
        let history = History::new(memory, self.tuner.as_ref(), offer.parent);
        let parent = self.parent(&history, memory);
        let parents_code = parent.as_ref().and_then(|parent| parent["code"].as_str());
        let inspirations = offer.inspirations.iter();
        let inspirations = Vec::from_iter(
            inspirations
                .filter_map(|(id, tier)| history.kernel(*id, Some(tier.as_str()), parents_code)),
        );
        let dimensions = memory.dimensions();
        // Initial tasks differ from one another by where they start.
        let earlier = memory.tasks().filter(|record| record.id < id).count();
        let chosen = offer.dimension.as_deref().and_then(|name| dimensions.position(name));
        let dimension = &dimensions[chosen.unwrap_or(earlier % dimensions.iter().len())];
        let PromptOptions { suggestions_drawn, decay_rate, .. } = self.options;
        let suggestions = &self.advice.suggestions;
        let drawn = suggestion::draw(suggestions.len(), suggestions_drawn, decay_rate, rng);
        self.template.fill(json!({
            "task": self.task,
            "id": id,
            "parent": parent,
            "inspirations": inspirations,
            "dimension": dimension.name,
            "meta_prompt": self.advice.on(dimension),
            "failures": history.failures(),
            "lessons": history.lessons(),
            "rescue": history.rescue(&dimension.name),
            "suggestions": Vec::from_iter(drawn.into_iter().map(|index| &suggestions[index])),
            "leaders": history.leaders(),
            "plateau": offer.wants_new_structure,
        }))
    }

    fn parent(&self, history: &History<'_>, memory: &Memory) -> Option<Value> {
        let record = history.parent?;
        let mut parent = history.kernel(record.id, None, None)?;
        let mut sentences =
            diagnosis::of_kernel(record, parent["code"].as_str()?, memory, &self.survey);
        let family = history.families.of(record);
        let written = family.and_then(Family::newest_written).unwrap_or(record);
        let space = self.tuner.as_ref().and_then(|tuner| tuner.space_of(memory, written));
        sentences
            .extend(space.into_iter().flat_map(|own| diagnosis::of_knobs(record, family, &own)));
        parent["diagnosis"] = json!(sentences);
        Some(parent)
    }
}

/// The lines that the template starts with, whatever the search has come to. This also tests all its
/// parts, where a slip would else show only after replies were paid for.
fn stable_start(template: &Template, task: &Value) -> Result<String> {
    let kernel = json!({
        "id": 1, "cases": ["?"], "time": "?", "change": "?", "code": "?", "diff": "?", "tier": "?",
        "framework_only": false, "diagnosis": ["?"],
    });
    let mut context = json!({
        "task": task, "id": 2, "parent": kernel, "inspirations": [kernel], "dimension": "?",
        "meta_prompt": "?", "failures": [{"change": "?", "outcome": "?"}], "suggestions": ["?"],
        "rescue": [{"mechanism": "?", "reuse_signal": "?"}], "leaders": [kernel], "plateau": false,
        "lessons": [{"id": 1, "text": "?", "outcome": "?"}],
    });
    let child = template.fill(context.clone())?;
    context["plateau"] = json!(true);
    let on_plateau = template.fill(context)?;
    let initial = template.fill(json!({
        "task": task, "id": 1, "parent": null, "inspirations": [], "dimension": "", "meta_prompt": "",
        "failures": [], "suggestions": [], "rescue": [], "lessons": [], "leaders": [], "plateau": false,
    }));
    // A user's template may need a parent, if a starter is the only initial task.
    let initial = initial.unwrap_or_default();
    let others = initial.split_inclusive('\n').zip(on_plateau.split_inclusive('\n'));
    let lines = child.split_inclusive('\n').zip(others);
    Ok(lines.take_while(|(line, others)| (*line, *line) == *others).map(|(line, _)| line).collect())
}
