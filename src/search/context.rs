//! What the searches of one command share.

use std::sync::Arc;

use anyhow::Result;

use super::generate::template::Template;
use super::parameters::{GeneratorChoice, ModelOptions, SearchSettings};
use crate::evaluate::{EvalContext, Origin};
use crate::llm::LlmBackend;
use crate::llm::meter::Meter;
use crate::memory::Memory;
use crate::record::event::Events;
use crate::support::cancel::Cancel;
use crate::tune::tuner::Strategy;

/// Gives the lineage graph of a memory, under a title.
pub type DrawLineage = fn(&Memory, &str) -> String;

/// The settings, the model and the evaluators, which every task of a batch uses.
pub struct SearchContext<'a> {
    pub settings: &'a SearchSettings,
    pub(super) author: Author<'a>,
    pub meter: Arc<Meter>,
    pub events: Events,
    pub cancel: Cancel,
    pub(super) evaluation: EvalContext,
    pub(super) draw_lineage: DrawLineage,
}

impl<'a> SearchContext<'a> {
    /// Sets up the model and the evaluators, and fails if a key is missing.
    pub fn new(
        settings: &'a SearchSettings,
        own_template: Option<Template>,
        draw_lineage: DrawLineage,
        events: &Events,
        cancel: &Cancel,
    ) -> Result<Self> {
        let (author, origin) = match &settings.generator {
            GeneratorChoice::Tuner(strategy) => (Author::Tuner(*strategy), Origin::Tuner),
            GeneratorChoice::Model(options) => {
                let backend = LlmBackend::new(&options.backend, options.reply_timeout)?;
                let origin = Origin::Model(backend.key_variable());
                let template = own_template.map_or_else(Template::built_in, Ok)?;
                (Author::Model(Arc::new(backend), options, Box::new(template)), origin)
            }
        };
        Ok(Self {
            settings,
            author,
            meter: Arc::new(Meter::new(settings.caps.clone(), events, cancel)),
            events: events.clone(),
            cancel: cancel.clone(),
            evaluation: EvalContext::new(&settings.evaluation, origin, events, cancel)?,
            draw_lineage,
        })
    }
}

/// Who makes the candidates of every task.
pub(super) enum Author<'a> {
    Tuner(Strategy),
    Model(Arc<LlmBackend>, &'a ModelOptions, Box<Template>),
}
