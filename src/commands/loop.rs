use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::flags::checked::DeviceName;
use super::flags::prices::PriceFlags;
use super::flags::values;
use super::{Answer, Context};
use crate::llm::meter::Caps;
use crate::memory::{Memory, View};
use crate::night::checkout::Checkout;
use crate::night::coordinator::{self, NightEnd, NightOptions, Tally};
use crate::night::proposal::agent::AgentProposer;
use crate::night::{NightContext, notification, verify};
use crate::os::signals;
use crate::report::night::NightSummary;
use crate::support::numbers::counted;

/// The flags that only matter to an agent.
const AGENT_FLAGS: [&str; 8] = [
    "agent_timeout",
    "no_overlap",
    "pin",
    "max_cost",
    "input_price",
    "cached_input_price",
    "cache_write_price",
    "output_price",
];

/// Run a night of experiments, with edits from a coding agent, from the tuner, or from both
///
/// It measures a baseline and the noise first, and runs until --max, --hours or Ctrl-C. The agent
/// prepares each edit in a checkout of its own while the trainer runs. The tuner varies the `tune:`
/// knobs in the tracked files whenever a device would wait.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// claude, codex, gemini, opencode, or a shell command that reads the prompt on stdin [default: only the tuner]
    #[arg(long, value_parser = values::text)]
    agent: Option<String>,
    /// Stop after this many experiments, not counting baselines, repeats and reruns
    #[arg(long, value_name = "N", value_parser = values::count)]
    max: Option<usize>,
    /// End after this many hours, with the gain verified; until then, wait for a failing agent, or for you
    #[arg(long, value_name = "H", value_parser = values::positive)]
    hours: Option<f64>,
    /// The devices to keep busy, such as 0,1; each trainer gets its own in CUDA_VISIBLE_DEVICES
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    devices: Vec<DeviceName>,
    /// The most pairs of runs that verify the gain at the end of --hours; 0 leaves that out
    #[arg(long, value_name = "N", default_value_t = verify::USUAL_RUNS)]
    verify_runs: usize,
    /// Begin another night, though the branch has an open one
    #[arg(long)]
    new_night: bool,
    /// A shell command to run after each keep, with the verdict in $DUSE_MESSAGE
    #[arg(long, value_name = "COMMAND", value_parser = values::text)]
    on_keep: Option<String>,
    /// A shell command to run when the loop ends, with its summary or its error in $DUSE_MESSAGE
    #[arg(long, value_name = "COMMAND", value_parser = values::text)]
    on_end: Option<String>,
    /// How often in a row to try again when the agent gives nothing to run, or a run has no verdict
    #[arg(long, value_name = "N", default_value_t = 4)]
    retries: usize,
    /// Ask only for changes in these dimensions, for this night
    #[arg(long, value_delimiter = ',', value_name = "DIMENSIONS", help_heading = "The agent")]
    pin: Vec<String>,
    /// Ask for no changes in these dimensions, for this night
    #[arg(long, value_delimiter = ',', value_name = "DIMENSIONS", help_heading = "The agent")]
    ban: Vec<String>,
    /// Let a device wait for the agent, and never give it to the tuner
    #[arg(long, requires = "agent", help_heading = "The agent")]
    no_tune: bool,
    /// Never let the agent think during a run: for one that uses the same GPU, or would disturb a timing
    #[arg(long, help_heading = "The agent")]
    no_overlap: bool,
    /// End an agent that takes longer than this over one edit
    #[arg(long, value_name = "SECONDS", default_value_t = 900.0, value_parser = values::seconds, help_heading = "The agent")]
    agent_timeout: f64,
    /// Begin no turn that is likely to take the cost past this, at your prices or by the agent's own figure
    #[arg(long, value_name = "MONEY", value_parser = values::positive, help_heading = "The agent")]
    max_cost: Option<f64>,
    #[command(flatten, next_help_heading = "The agent")]
    prices: PriceFlags,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    if args.agent.is_none() {
        cx.warn_unused(&AGENT_FLAGS, "without --agent");
    }
    if args.hours.is_none() {
        cx.warn_unused(&["verify_runs"], "without --hours");
    }
    let options = NightOptions {
        max: args.max,
        duration: args.hours.and_then(|hours| Duration::try_from_secs_f64(3600.0 * hours).ok()),
        retries: args.retries,
        devices: args.devices.into_iter().map(|name| name.0).collect(),
        overlaps: !args.no_overlap,
        tunes: !args.no_tune,
        verify_runs: args.verify_runs,
        caps: Caps { max_cost: args.max_cost, ..args.prices.resolve() },
        new_night: args.new_night,
        pinned: args.pin,
        banned: args.ban,
        on_keep: args.on_keep,
    };
    let store = &cx.store_as_it_is()?;
    let checkout = &Checkout::open(&store.location)?;
    let timeout = Duration::from_secs_f64(args.agent_timeout);
    let agent =
        args.agent.map(|agent| AgentProposer::new(&agent, timeout, checkout)).transpose()?;
    let night = NightContext { store, checkout, cancel: &signals::cancel_on_signal()? };
    let outcome = coordinator::run(night, agent.as_ref(), &options).and_then(|(mut tally, end)| {
        let experiments = counted(tally.experiments.len(), "experiment");
        let end =
            end.map_err(|error| error.context(format!("the loop ended after {experiments}")))?;
        let memory = store.read()?;
        tally.kept.retain(|id| memory.get(*id).is_ok_and(|own| !own.is_dropped()));
        let whole = NightSummary::of(&memory, tally.night);
        let next =
            if whole.claims_gain() && whole.verification.is_none() { "verify" } else { "report" };
        Ok((as_json(&memory, &tally, &whole, end), summary(&tally, &whole, end), next))
    });
    if let Some(command) = &args.on_end {
        let message = match &outcome {
            Ok((_, summary, _)) => summary.trim_end().to_owned(),
            Err(error) => format!("error: {error:#}"),
        };
        notification::send(night, command, &message, None);
    }
    let (json, summary, next) = outcome?;
    cx.answer(&json, || summary + &cx.next(next))
}

fn as_json(
    memory: &Memory,
    tally: &Tally,
    night: &NightSummary,
    end: NightEnd,
) -> serde_json::Value {
    let best = tally.kept.last().and_then(|id| memory.get(*id).ok());
    let mut json = json!({
        "night": tally.night,
        "experiments": tally.experiments,
        "kept": tally.kept.len(),
        "passes": tally.passes,
        "failed_checks": tally.failed_checks,
        "best": best.map(|record| View(memory, record)),
        "stop_reason": end.to_string(),
        "unfinished": tally.unfinished,
        "spent": night.spent,
        "verification": night.verification,
    });
    for (key, value) in json!(tally.usage).as_object().into_iter().flatten() {
        json[key] = value.clone();
    }
    json
}

/// What this loop did, and then where its whole night stands.
fn summary(tally: &Tally, night: &NightSummary, end: NightEnd) -> String {
    let experiments = counted(tally.experiments.len(), "experiment");
    let mut text = format!("{experiments}, {} kept; {end}\n", tally.kept.len());
    let is_whole_night = tally.usage.input_tokens == night.spent.agent.input_tokens;
    text.extend(tally.usage.line().filter(|_| !is_whole_night));
    let lines = [night.outcome(), night.spending_line()].into_iter().flatten();
    text.extend(lines.map(|line| format!("night {}: {line}\n", night.id)));
    let remarks = night.verification.iter().flat_map(|own| &own.remarks);
    text.extend(remarks.map(|remark| format!("note: {remark}\n")));
    text
}
