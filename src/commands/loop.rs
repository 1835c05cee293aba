use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::flags::values;
use super::{Answer, Context};
use crate::memory::View;
use crate::memory::describe::UNCONFIRMED;
use crate::night::NightContext;
use crate::night::checkout::Checkout;
use crate::night::coordinator::{self, NightOptions};
use crate::night::proposal::agent::AgentProposer;
use crate::os::signals;
use crate::record::State;
use crate::support::numbers::counted;

/// Drive a coding agent through experiments, with a fresh context for each
///
/// It measures a baseline and the noise first, and runs until --max, --hours or Ctrl-C. The agent
/// edits a checkout of its own.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// claude, codex, gemini, opencode, or a shell command that reads the prompt on stdin
    #[arg(long, value_parser = values::text)]
    agent: String,
    /// Stop after this many experiments, not counting baselines and repeats
    #[arg(long, value_name = "N", value_parser = values::count)]
    max: Option<usize>,
    /// Begin no further round after this many hours; until then, wait for a failing agent, or for you
    #[arg(long, value_name = "H", value_parser = values::positive)]
    hours: Option<f64>,
    /// End an agent that takes longer than this over one edit
    #[arg(long, value_name = "SECONDS", default_value_t = 900.0, value_parser = values::seconds)]
    agent_timeout: f64,
    /// How often in a row to ask again when the agent gives nothing to run, or a run has no verdict
    #[arg(long, value_name = "N", default_value_t = 4)]
    retries: usize,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = &cx.store_as_it_is()?;
    let checkout = &Checkout::open(&store.location)?;
    let proposer =
        AgentProposer::new(&args.agent, Duration::from_secs_f64(args.agent_timeout), checkout)?;
    let options = NightOptions {
        max: args.max,
        duration: args.hours.and_then(|hours| Duration::try_from_secs_f64(3600.0 * hours).ok()),
        retries: args.retries,
    };
    let cancel = &signals::cancel_on_signal()?;
    let (night, end) =
        coordinator::run(NightContext { store, checkout, cancel }, &proposer, &options)?;
    let tally = counted(night.experiments.len(), "experiment");
    let stop_reason =
        end.map_err(|error| error.context(format!("the loop ended after {tally}")))?;
    let memory = store.read()?;
    let kept: Vec<_> = night
        .experiments
        .iter()
        .filter_map(|id| memory.get(*id).ok())
        .filter(|record| record.state() == State::Keep)
        .collect();
    let best = kept.last().map(|record| View(&memory, record));
    let usage = proposer.usage();
    let mut json = json!({
        "experiments": night.experiments,
        "kept": kept.len(),
        "passes": night.passes,
        "best": best,
        "stop_reason": stop_reason.to_string(),
        "unfinished": night.unfinished,
    });
    for (key, value) in json!(usage).as_object().into_iter().flatten() {
        json[key] = value.clone();
    }
    cx.answer(&json, || {
        let progress = kept.first().zip(kept.last()).map(|(first, last)| {
            let value = |value| memory.metric.format_value(value);
            format!(
                ", {} from {} to {}{UNCONFIRMED}",
                memory.metric.name,
                value(first.baseline),
                value(last.value)
            )
        });
        format!(
            "{tally}, {} kept{}; {stop_reason}\n{}{}",
            kept.len(),
            progress.unwrap_or_default(),
            usage.line().unwrap_or_default(),
            cx.next("report")
        )
    })
}
