use anyhow::{Context as _, Result};
use serde_json::json;

use super::flags::values;
use super::{Answer, Context};
use crate::memory::View;
use crate::night::NightContext;
use crate::night::checkout::Checkout;
use crate::night::drop::{self, Dropped, Remaining};
use crate::night::experiment::lock_worktree;
use crate::night::experiment::recovery::{DeadEdit, clear_dead};
use crate::os::files::shown;
use crate::os::process::detach::{Side, detach};
use crate::os::signals;
use crate::record::State;
use crate::report::records::verdict;
use crate::support::numbers::some_of;

const MEASURE: &str = "try --new-baseline -m baseline";

/// Take one keep's change out by a new commit, and measure the code that remains
///
/// The keep becomes a discard, and its edit is refused from then on. Later keeps and uncommitted
/// work stay. On a conflict, nothing changes. A loop that runs here does it between two runs.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The keep's id
    #[arg(value_parser = values::id)]
    id: u64,
    /// Why it has to go, which the agent is told
    #[arg(short = 'm', long, value_name = "WHY", value_parser = values::text, allow_hyphen_values = true)]
    reason: String,
    /// Answer at once, and measure in the background; `duse wait` gives the new baseline
    #[arg(long)]
    detach: bool,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = &cx.store_as_it_is()?;
    let checkout = &Checkout::open(&store.location)?;
    let night = NightContext { store, checkout, cancel: &signals::cancel_on_signal()? };
    if drop::ask_loop(night, args.id, &args.reason)? {
        return cx.answer(&json!({ "left_to_loop": args.id }), || {
            let when = "before its next run, and then measures the code that remains";
            format!("the loop drops #{} {when}\n{}", args.id, cx.next("status"))
        });
    }
    let _worktree = lock_worktree(store, checkout)?;
    clear_dead(store, Some(checkout), DeadEdit::Undo)?;
    let dropped = drop::take_out(night, args.id, &args.reason)?;
    let baseline = measure(night, &dropped, args.detach).with_context(|| {
        format!("#{} is dropped, but the code that remains is not measured", args.id)
    })?;

    let memory = store.read()?;
    let (baseline, Dropped { id, commit, files, .. }) = (memory.get(baseline)?, dropped);
    let files = Vec::from_iter(files.iter().map(|path| shown(&checkout.root().join(path))));
    let json = json!({
        "dropped": View(&memory, memory.get(id)?),
        "commit": commit,
        "files": files,
        "baseline": View(&memory, baseline),
    });
    cx.answer(&json, || {
        let done = match &files[..] {
            [] => format!("#{id} is dropped; its change was out of the code already\n"),
            _ => format!(
                "#{id} is dropped: commit {commit:.7} takes it out of {}\n",
                some_of(&files)
            ),
        };
        done + &match baseline.state() {
            State::Keep => {
                let value = memory.metric.format_value(memory.value_to_beat(baseline));
                let (name, own) = (&memory.metric.name, baseline.id);
                format!("to beat now: {name} {value}, from #{own}\n{}", cx.next("brief"))
            }
            State::Running => format!(
                "#{} measures the code that remains\n{}",
                baseline.id,
                cx.next(&format!("wait {} --timeout 50", baseline.id))
            ),
            State::Unfinished => verdict(&memory.report_of(baseline)) + &cx.next(MEASURE),
            _ => format!(
                "{}the code that remains may need #{id}; repair it, and commit that\n{}",
                verdict(&memory.report_of(baseline)),
                cx.next(MEASURE)
            ),
        }
    })
}

/// The id of the record that measures the remaining code.
fn measure(night: NightContext<'_>, dropped: &Dropped, in_background: bool) -> Result<u64> {
    let run = match drop::remaining(night, dropped)? {
        Remaining::Measured(id) => return Ok(id),
        Remaining::Running(run) => run,
    };
    let id = run.lease.id;
    if in_background && let Side::Caller = detach()? {
        // Its checkout now belongs to the background process.
        std::mem::forget(run);
    } else {
        run.complete(night)?;
    }
    Ok(id)
}
