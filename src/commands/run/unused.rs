//! The flags that have no effect in a run, each of which is named in a warning.

use super::flags::{ModelFlags, PromptFlags};
use crate::commands::Context;
use crate::commands::flags::evaluation;
use crate::commands::flags::parent::{self, ParentFlags};
use crate::evaluate::{Origin, Task};
use crate::llm::BackendChoice;
use crate::search::aikg;
use crate::search::ending::StopAt;
use crate::search::generate::template::Template;
use crate::search::parameters::{GeneratorChoice, ModelOptions, SearchSettings};
use crate::tune::tuner::Strategy;

const PRICES: [&str; 2] = ["input_price", "output_price"];
const CACHE_PRICES: [&str; 2] = ["cached_input_price", "cache_write_price"];

/// Warns of each flag that has no effect. `task` is none for a batch, whose tasks may be of every
/// kind.
pub fn warn(
    cx: &Context,
    config: &aikg::Config,
    settings: &SearchSettings,
    task: Option<&Task>,
    template: Option<&Template>,
) {
    // A config's setting is warned of as its flag would be.
    let from_config = config.settings.keys().filter(|key| !cx.given.contains(key));
    let cx =
        &Context { given: cx.given.iter().chain(from_config).cloned().collect(), ..cx.clone() };
    let origin = match &settings.generator {
        GeneratorChoice::Tuner(_) => {
            let when = "without --model or --agent";
            cx.warn_unused(&flags_of::<ModelFlags>(), when);
            cx.warn_unused(&flags_of::<PromptFlags>(), when);
            cx.warn_unused(
                &[
                    &["no_tune", "inspirations", "max_tokens", "max_cost"][..],
                    &PRICES,
                    &CACHE_PRICES,
                ]
                .concat(),
                when,
            );
            Origin::Tuner
        }
        GeneratorChoice::Model(model) => {
            warn_under_model(cx, settings, model, template);
            Origin::Model(None)
        }
    };
    match settings.generator {
        GeneratorChoice::Tuner(Strategy::Bayes) => {
            cx.warn_unused(
                &ParentFlags::OF_RULE,
                "under the default tuner, only under --tuner ucb",
            );
        }
        _ => parent::warn_unused(cx, &settings.parameters.parent),
    }
    let restructures = matches!(&settings.generator, GeneratorChoice::Model(model) if model.tunes);
    if !restructures && matches!(settings.stop_at, StopAt::Budget | StopAt::Limit) {
        cx.warn_unused(&["plateau"], "in this search without --stop-at plateau");
    }
    match task {
        Some(task) => evaluation::warn_unused(cx, task, &settings.evaluation, &origin),
        None => cx.warn_unused(&["op_name"], "on a batch"),
    }
}

fn warn_under_model(
    cx: &Context,
    settings: &SearchSettings,
    model: &ModelOptions,
    template: Option<&Template>,
) {
    cx.warn_unused(&["tuner"], "with --model or --agent");
    if let BackendChoice::Agent(_) = model.backend {
        let of_server = ["base_url", "protocol", "api_key_env", "max_reply_tokens", "request_json"];
        cx.warn_unused(&of_server, "with --agent");
    }
    let variables = template.map(Template::variables);
    let lacks = |name: &str| variables.as_ref().is_some_and(|names| !names.contains(name));
    if lacks("inspirations") {
        cx.warn_unused(&["inspirations"], "with a template that has no `inspirations`");
    }
    if lacks("suggestions") {
        cx.warn_unused(
            &["suggestions", "handwrite_sample_num", "handwrite_decay_rate"],
            "with a template that has no `suggestions`",
        );
    } else if model.prompt.suggestions_drawn == 0 {
        cx.warn_unused(&["suggestions", "handwrite_decay_rate"], "with --handwrite-sample-num 0");
    }
    if settings.caps.input_price.and(settings.caps.output_price).is_none() {
        cx.warn_unused(&PRICES, "without the other price");
        cx.warn_unused(&CACHE_PRICES, "without --input-price and --output-price");
    }
}

/// The names of the flags in one group.
fn flags_of<Group: clap::Args>() -> Vec<String> {
    let command = Group::augment_args(clap::Command::new("run"));
    command.get_arguments().map(|flag| flag.get_id().to_string()).collect()
}
