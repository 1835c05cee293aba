use anyhow::Result;

use super::flags::result::ValueFlags;
use super::flags::status::StatusFlag;
use super::flags::values;
use super::{Answer, Context};
use crate::memory::Amendment;
use crate::memory::describe::STILL_COMMITTED;
use crate::record::State;
use crate::support::error::misuse;

/// Correct a record
///
/// A new value or baseline is judged again, unless --status is given. Later records keep the
/// baselines that they were compared with.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The record's id
    #[arg(value_parser = values::id)]
    id: u64,
    /// The kind of change
    #[arg(short, long)]
    dimension: Option<String>,
    /// Remove the dimension
    #[arg(long, conflicts_with = "dimension")]
    no_dimension: bool,
    /// What was changed
    #[arg(short = 'm', long, value_parser = values::text, allow_hyphen_values = true)]
    delta: Option<String>,
    #[command(flatten)]
    value: ValueFlags,
    /// What the result is compared with
    #[arg(long, value_name = "X", value_parser = values::finite, allow_hyphen_values = true)]
    baseline: Option<f64>,
    /// The verdict
    #[arg(long, ignore_case = true)]
    status: Option<StatusFlag>,
    /// Why it failed, or was not kept; empty text removes it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let Args { id, dimension, no_dimension, delta, value, baseline, status, reason } = args;
    let amendment = Amendment {
        dimension: (dimension.is_some() || no_dimension).then_some(dimension),
        delta,
        value: value.given(),
        baseline,
        recombines: None,
        state: status.map(StatusFlag::state),
        reason,
    };
    if amendment == Amendment::default() {
        return Err(misuse(
            "there is nothing to change",
            "give -d, -m, a value, --baseline, --status or --reason",
        ));
    }
    cx.store()?.update(|memory| {
        value.adopt_metric(memory)?;
        let was_kept = memory.get(id)?.state() == State::Keep;
        memory.amend(id, &amendment)?;
        let record = memory.get(id)?;
        if was_kept && record.state() != State::Keep && record.training.setup.is_some() {
            cx.reporter.warn(STILL_COMMITTED);
        }
        cx.answer_record(memory, record, &format!("show {id}"))
    })
}
