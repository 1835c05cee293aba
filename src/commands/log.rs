use std::path::PathBuf;

use anyhow::Result;

use super::flags::result::ValueFlags;
use super::flags::status::StatusFlag;
use super::flags::values;
use super::{Answer, Context, next_round};
use crate::decide::remarks::{self, LogFacts};
use crate::decide::{gate, rescue};
use crate::memory::{Amendment, Baseline, Change, Memory, Outcome, Refunds, Source, Store};
use crate::os::files::{LARGEST_SOURCE, read_at_most};
use crate::record::State;
use crate::support::error::misuse;
use crate::trainlog::Reading;

/// Record an experiment, and say whether to keep it
///
/// The baseline is --baseline, else the parent's value, else the last keep's. A result is kept if it
/// is strictly better, or has no baseline. A kernel's time is taken on trust: `submit` judges one.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The kind of change; only a baseline may leave it out
    #[arg(short, long)]
    dimension: Option<String>,
    /// What was changed
    #[arg(short = 'm', long, required_unless_present = "finish", value_parser = values::text, allow_hyphen_values = true)]
    delta: Option<String>,
    #[command(flatten)]
    value: ValueFlags,
    /// A training log: stores its loss curve and reads its final metric; with none, it is a crash
    #[arg(long, value_name = "FILE")]
    from_log: Option<PathBuf>,
    /// Compare with this value
    #[arg(long, value_name = "X", value_parser = values::finite, allow_hyphen_values = true)]
    baseline: Option<f64>,
    /// Compare with nothing: the start of another night, branch or GPU
    #[arg(long, conflicts_with_all = ["baseline", "finish"])]
    new_baseline: bool,
    /// Overrule the verdict
    #[arg(long, ignore_case = true)]
    status: Option<StatusFlag>,
    /// The gate stopped this run, which makes it a discard
    #[arg(long)]
    early_abort: bool,
    /// Why it failed, or was not kept
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
    /// The record that this one changes
    #[arg(long, value_name = "ID", value_parser = values::id, conflicts_with = "finish")]
    parent: Option<u64>,
    /// Store a copy of this code with the record
    #[arg(long, value_name = "FILE")]
    source: Option<PathBuf>,
    /// The reference kernel's time in microseconds, which gives the speedup
    #[arg(long, value_name = "X", value_parser = values::positive)]
    base_time: Option<f64>,
    /// The experiment whose rescue entry was used
    #[arg(long, value_name = "ID", value_parser = values::id)]
    recombines: Option<u64>,
    /// Close this running record, instead of adding one
    #[arg(long, value_name = "ID", value_parser = values::id)]
    finish: Option<u64>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    let (outcome, digits) = args.outcome(cx, &store)?;
    store.update(|memory| {
        args.value.adopt_metric(memory)?;
        if args.base_time.is_some() && outcome.value.is_some() && !memory.metric.is_kernel_time() {
            return Err(misuse("--base-time is for kernel times", "give the result as --gen-time"));
        }
        let id = match args.finish {
            Some(id) => memory.relabel(id, &args.labels()).map(|()| id)?,
            None => args.open(memory)?,
        };
        if args.status == Some(StatusFlag::Running) {
            return cx.answer_record(
                memory,
                memory.get(id)?,
                &format!("log --finish {id} --from-log FILE"),
            );
        }
        let curve = outcome.curve.as_ref().filter(|_| args.from_log.is_some());
        let stopped = curve.filter(|_| args.early_abort).zip(memory.get(id).ok());
        let gate_gap = stopped.and_then(|(curve, record)| gate::gap_of(memory, record, curve));
        memory.close(id, Outcome { gate_gap, ..outcome.clone() }, Refunds::Always)?;
        remarks::add(
            memory,
            id,
            curve.map(|curve| LogFacts { curve, digits, was_buffered: false }),
        )?;
        rescue::add_if_promising(memory, id, curve)?;
        cx.answer_record(memory, memory.get(id)?, next_round(memory))
    })
}

impl Args {
    /// The outcome that the flags give, and the digits of a result that is taken from the log. Its
    /// files are read before the memory is locked.
    fn outcome(&self, cx: &Context, store: &Store) -> Result<(Outcome, Option<usize>)> {
        let given = self.value.given();
        let has_outcome =
            given.is_some() || self.from_log.is_some() || self.reason.is_some() || self.early_abort;
        if self.status == Some(StatusFlag::Running)
            && (has_outcome || self.source.is_some() || self.finish.is_some())
        {
            return Err(misuse(
                "a running record has no outcome yet",
                "give the outcome later, with `duse log --finish ID`",
            ));
        }
        if !has_outcome && self.status.is_none() {
            return Err(misuse(
                "the experiment has no outcome",
                "give a value, --from-log, --early-abort or --status crash",
            ));
        }
        let reading = match &self.from_log {
            Some(log) => store.read()?.log_reader().read_file(log)?,
            None => Reading::default(),
        };
        let source = self.source.as_ref().map(|path| {
            read_at_most(path, LARGEST_SOURCE)
                .map(|bytes| Source { file_name: path.display().to_string(), bytes })
        });
        if let Some(result) = reading.metric.filter(|_| self.early_abort && given.is_none()) {
            cx.reporter.warn(format_args!("the log has the result {result}, which an early abort does not count; `duse amend ID --value {result}` does"
            ));
        }
        let unexplained =
            given.is_none() && (!self.early_abort || reading.curve.divergence.is_some());
        let outcome = Outcome {
            value: given.or(reading.metric),
            state: self.state()?,
            reason: self.reason.clone().or(reading.failure.filter(|_| unexplained)),
            base_time: self.base_time,
            source: source.transpose()?,
            curve: Some(reading.curve),
            numbers: reading.numbers,
            ..Outcome::default()
        };
        Ok((outcome, reading.digits.filter(|_| given.is_none())))
    }

    fn open(&self, memory: &mut Memory) -> Result<u64> {
        let baseline = if self.new_baseline {
            Baseline::Nothing
        } else {
            self.baseline.map_or(Baseline::Inherited, Baseline::Given)
        };
        let is_root = self.parent.is_none()
            && (memory.metric.is_kernel_time() || memory.last_keep().is_none());
        if self.dimension.is_none() && !is_root && !self.new_baseline {
            return Err(misuse(
                "the experiment has no dimension",
                "give -d (`duse ucb` lists them), or --new-baseline if it is compared with nothing",
            ));
        }
        memory.open(Change {
            dimension: self.dimension.clone(),
            delta: self.delta.clone().unwrap_or_default(),
            parent: self.parent,
            baseline,
            recombines: self.recombines,
        })
    }

    /// The state that the flags ask for, if they overrule the comparison.
    fn state(&self) -> Result<Option<State>> {
        match self.status {
            status if !self.early_abort => Ok(status.map(StatusFlag::state)),
            None | Some(StatusFlag::Discard) => Ok(Some(State::Aborted)),
            Some(status) => Err(misuse(
                format!("an early abort is a discard, not {status}"),
                "leave out --status",
            )),
        }
    }

    fn labels(&self) -> Amendment {
        Amendment {
            dimension: self.dimension.clone().map(Some),
            delta: self.delta.clone(),
            baseline: self.baseline,
            recombines: self.recombines,
            ..Amendment::default()
        }
    }
}
