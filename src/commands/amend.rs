use anyhow::Result;

use super::measurement::ValueFlags;
use super::{Answer, Context, values};
use crate::record::Status;
use crate::support::error::{misuse, problem};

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
    status: Option<Status>,
    /// Why it failed, or was not kept; empty text removes it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let (id, value) = (args.id, args.value.given());
    let rejudges = value.is_some() || args.baseline.is_some() || args.status.is_some();
    if !(rejudges
        || args.no_dimension
        || args.dimension.is_some()
        || args.delta.is_some()
        || args.reason.is_some())
    {
        return Err(misuse(
            "there is nothing to change",
            "give -d, -m, a value, --baseline, --status or --reason",
        ));
    }
    cx.store()?.update(|memory| {
        let mut record = memory.get(id)?.clone();
        if rejudges && (record.status == Status::Running || args.status == Some(Status::Running)) {
            return Err(problem(
                "amend neither opens nor closes a running record",
                format!("`duse log --finish {id}` closes one"),
            ));
        }
        args.value.adopt_metric(memory)?;
        if args.dimension.is_some() || args.no_dimension {
            record.dimension = memory.dimensions().resolve_given(args.dimension.as_deref())?;
            record.import.dimension_guessed = None;
        }
        record.delta = args.delta.clone().unwrap_or(record.delta);
        if value.is_some() && record.failed() {
            (record.early_abort, record.reason) = (None, None);
        }
        if args.status.is_some_and(|status| status != Status::Discard) {
            record.early_abort = None;
        }
        if let Some(reason) = &args.reason {
            record.reason = Some(reason.clone()).filter(|reason| !reason.is_empty());
        }
        if rejudges {
            let unchanged = (value.is_none() && record.failed()).then_some(record.status);
            record.value = value.or(record.value);
            record.baseline =
                args.baseline.map(|value| memory.checked(value)).transpose()?.or(record.baseline);
            memory.judge(&mut record, args.status.or(unchanged))?;
        }
        *memory.get_mut(id)? = record;
        cx.answer_record(memory, memory.get(id)?, &format!("show {id}"))
    })
}
