//! What a user has to be told about how a run's log was read.

use anyhow::Result;

use crate::memory::Memory;
use crate::policy::gate::obstacle::{self, Obstacle};
use crate::record::curve::{Curve, Kind};
use crate::record::{Metric, MetricKind, Record, State};
use crate::support::numbers::counted;
use crate::trainlog::METRICS_VARIABLE;

/// The most significant digits at which a tie may hide a gain that matters.
const FEW_DIGITS: usize = 5;

/// What the reader made of a log, beside the record's own numbers.
#[derive(Clone, Copy)]
pub struct LogFacts<'a> {
    pub curve: &'a Curve,
    /// The significant digits of the result, unless it is exact or was not taken from the log.
    pub digits: Option<usize>,
    /// Whether the losses only appeared when the run ended.
    pub was_buffered: bool,
}

/// Adds the remarks to a record that has just been closed. Where nothing is trained, neither they nor
/// its reason speak of a trainer.
pub fn add(memory: &mut Memory, id: u64, log: Option<LogFacts<'_>>) -> Result<()> {
    let (record, metric) = (memory.get(id)?, &memory.metric);
    let is_keep = record.state() == State::Keep;
    let is_training = memory.project_kind().is_training();
    let mut remarks = Vec::new();
    match log {
        _ if !is_keep || record.baseline.is_some() => {}
        Some(log) if is_training || !log.curve.is_empty() => {
            remarks.push(what_was_read(metric, log.curve));
            remarks.extend(gate_advice(log, memory.settings.budget()));
        }
        _ if metric.kind() == MetricKind::Other => {
            remarks.push(format!("the metric is {}", metric.describe()))
        }
        _ => {}
    }
    remarks.extend(log.and_then(|log| rounded_tie(record, log.digits?, is_training)));
    remarks.extend(metric.doubt_of_direction().filter(|_| is_keep));
    let record = memory.get_mut(id)?;
    record.training.add_remarks(remarks);
    if let Some(rest) = record.reason.as_ref().and_then(|own| own.strip_prefix("the trainer "))
        && !is_training
    {
        record.reason = Some(format!("the command {rest}"));
    }
    Ok(())
}

fn what_was_read(metric: &Metric, curve: &Curve) -> String {
    let losses = [Kind::Training, Kind::Validation].map(|kind| {
        format!("{} of {} loss", counted(curve.of_kind(kind).count(), "point"), kind.as_str())
    });
    format!("read {}, {}", metric.describe(), losses.join(" and "))
}

/// Why the gate cannot work with this trainer, and the cure.
fn gate_advice(log: LogFacts<'_>, budget_seconds: f64) -> Option<String> {
    let set_budget = |seconds: f64| {
        format!(
            "the losses end after {seconds:.0} s of a budget of {budget_seconds} s. Set \
             budget_seconds in duse.toml to a run's length"
        )
    };
    let cause = match obstacle::find(log.curve, budget_seconds) {
        Some(Obstacle::NoLoss) => format!(
            "no loss was read. Print lines such as `step 10/500 loss 3.2`, write them to \
             ${METRICS_VARIABLE}, or give a [log] pattern in duse.toml"
        ),
        Some(Obstacle::TooFewLosses) => format!(
            "no loss was read between 30% and 90% of the run. Print one ten times or more, or \
             write them to ${METRICS_VARIABLE}. In Lightning, use TQDMProgressBar: the Rich bar \
             writes to a file only once"
        ),
        _ if log.was_buffered => "the losses only appeared at the run's end. Flush the output, \
                                  and put no pipe such as `| tail` after the trainer"
            .to_owned(),
        Some(Obstacle::NoTime) => "the log says nothing of training time. Print a percentage or \
                                   `step 10/500` with each loss, or use `duse gate --align step`"
            .to_owned(),
        Some(Obstacle::StopsShort(share)) => format!(
            "the run stopped at {:.0}% of the length that it printed. Plan for about as many \
             steps or epochs as it needs",
            100.0 * share
        ),
        Some(Obstacle::BudgetTooLong(seconds)) => set_budget(seconds),
        Some(Obstacle::BudgetTooShort(seconds)) => {
            return Some(format!("the gate will look too early: {}", set_budget(seconds)));
        }
        None => return None,
    };
    Some(format!("the gate cannot stop a run that trails: {cause}"))
}

fn rounded_tie(record: &Record, digits: usize, is_training: bool) -> Option<String> {
    let (value, gain) = record.value.zip(record.improvement)?;
    // The value to beat may be a mean, which is then less than half a digit away.
    let last_digit = 10_f64.powf(value.abs().log10().floor() + 1.0 - digits as f64);
    (digits <= FEW_DIGITS && !record.is_repeat() && gain.abs() < last_digit / 2.0).then(|| {
        if !is_training {
            return "a tie in the few digits that the command prints, which may hide a gain. Print more".to_owned();
        }
        format!(
            "a tie in the few digits that the trainer prints, which may hide a gain. Print more: \
             `print(trainer.evaluate())` in Hugging Face, `trainer.validate(model, loader)` in \
             Lightning, or write the result to ${METRICS_VARIABLE}"
        )
    })
}
