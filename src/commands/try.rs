use anyhow::Result;

use super::flags::values;
use super::{Answer, Context, brief};
use crate::memory::View;
use crate::night::checkout::Checkout;
use crate::night::checkout::device::Device;
use crate::night::experiment::check::Check;
use crate::night::experiment::plan::{self, RunRequest};
use crate::night::experiment::recovery::{DeadEdit, clear_dead};
use crate::night::experiment::refusal::Refusal;
use crate::night::experiment::{Experiment, lock_worktree, starting};
use crate::night::steering::Steering;
use crate::night::{NightContext, drop};
use crate::os::process::detach::{Side, detach};
use crate::os::signals;

/// Run the edit as one experiment: gate it, record it, then commit or undo it
///
/// The edit is every uncommitted change to tracked or staged code, or else the one commit since the
/// baseline. Without -d, this measures a baseline. Unless it goes to a terminal, the verdict ends
/// with the next brief.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The kind of change
    #[arg(short, long)]
    dimension: Option<String>,
    /// What was changed
    #[arg(short = 'm', long, required_unless_present = "repeat", value_parser = values::text, allow_hyphen_values = true)]
    delta: Option<String>,
    /// Why the change should help
    #[arg(long, value_name = "TEXT", value_parser = values::text, allow_hyphen_values = true)]
    hypothesis: Option<String>,
    /// What the results so far have taught, for later briefs
    #[arg(long, value_name = "TEXT", value_parser = values::text, allow_hyphen_values = true)]
    lesson: Option<String>,
    /// Compare with nothing, and make this the baseline
    #[arg(long)]
    new_baseline: bool,
    /// Also keep a result that is equal, or worse by no more than the noise: for a simplification
    #[arg(long)]
    keep_if_equal: bool,
    /// Never stop this run early: for a change to the loss itself
    #[arg(long)]
    no_gate: bool,
    /// Run an edit even though it repeats an earlier one
    #[arg(long)]
    again: bool,
    /// The experiment whose rescue entry was used
    #[arg(long, value_name = "ID", value_parser = values::id)]
    recombines: Option<u64>,
    /// Measure the noise: run the baseline again with another seed, and undo any edit that sets it
    #[arg(long, conflicts_with_all = ["dimension", "new_baseline", "keep_if_equal", "recombines"])]
    repeat: bool,
    /// Answer once any check has passed, and run in the background; `duse wait` gives the verdict
    #[arg(long)]
    detach: bool,
    /// Run this instead of the command in duse.toml
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = &cx.store_as_it_is()?;
    let _starting = starting::mark(store);
    let checkout = &Checkout::open(&store.location)?;
    let _worktree = lock_worktree(store, checkout).inspect_err(|_| starting::clear(store))?;
    let night = NightContext { store, checkout, cancel: &signals::cancel_on_signal()? };
    clear_dead(store, Some(checkout), DeadEdit::Leave)?;
    let command = match &args.command[..] {
        [] => None,
        [script] => Some(script.clone()),
        words => Some(shlex::try_join(words.iter().map(String::as_str))?),
    };
    let request = RunRequest {
        dimension: args.dimension,
        delta: args.delta.unwrap_or(RunRequest::repeat().delta),
        command,
        recombines: args.recombines,
        new_baseline: args.new_baseline,
        repeat: args.repeat,
        keep_if_equal: args.keep_if_equal,
        no_gate: args.no_gate,
        again: args.again,
        hypothesis: args.hypothesis,
        lesson: args.lesson,
        ..RunRequest::default()
    };
    if let Some(dimension) = &request.dimension {
        let memory = store.read()?;
        Steering::here(store).ensure_not_banned(&memory, dimension)?;
        drop::ensure_none_requested(checkout, &memory)?;
        // The check comes before the plan, so that what a formatter changes is part of the edit.
        if let Some(check) = Check::of(&memory.settings)
            && let Some(failure) =
                check.run(&Device::in_users_folder(checkout, None), night.cancel)?
        {
            return Err(failure.into_error());
        }
    }
    let plan = plan::plan(night, &store.read()?, request)?.map_err(Refusal::into_error)?;
    if plan.baseline.is_none() {
        cx.warn_unused(&["keep_if_equal", "no_gate", "again"], "on a baseline");
    } else if args.repeat {
        cx.warn_unused(&["no_gate", "again"], "with --repeat");
    }
    night.cancel.check()?;
    let mut experiment = Experiment::open(night, plan)?;
    experiment.begin(night)?;
    let id = experiment.lease.id;
    if args.detach {
        let memory = store.read()?;

        if let Side::Caller = detach()? {
            return cx.answer(&View(&memory, memory.get(id)?), || {
                format!("#{id} running\n{}", cx.next(&format!("wait {id} --timeout 50")))
            });
        }
    }
    experiment.complete(night)?;
    brief::after_verdict(cx, store, id)
}
