//! Records and rescue entries, as JSON and as text.

use serde::Serialize;

use crate::memory::Memory;
use crate::memory::describe::{dimension, headline, suspect_gains};
use crate::record::event::RecordReport;
use crate::record::{CaseTime, Record, RescueEntry, State, Status, Uses};
use crate::support::numbers::{self, ABSENT};
use crate::support::table::table;
use crate::support::text::one_line;

const DELTA_WIDTH: usize = 80;
const INPUTS_WIDTH: usize = 200;

/// The headline, then any reason, remarks and rescue entry on lines of their own.
pub fn verdict(RecordReport { metric, record, rescued, .. }: &RecordReport<'_>) -> String {
    let mut text = format!("#{} {}\n", record.id, headline(metric, record));
    text.extend(record.reason.iter().map(|reason| format!("reason: {}\n", one_line(reason, 400))));
    text.extend(
        record
            .training
            .last_lines
            .iter()
            .flatten()
            .map(|line| format!("  | {}\n", one_line(line, 240))),
    );
    text.extend(
        record
            .training
            .remarks
            .iter()
            .flatten()
            .map(|remark| format!("note: {}\n", one_line(remark, 400))),
    );
    let suspect = record.is_suspect().then(|| suspect_gains(&[record.id])).flatten();
    text.extend(suspect.map(|warning| format!("check: {warning}\n")));
    text.extend(rescued.map(|mechanism| format!("rescued: {}\n", one_line(mechanism, 240))));
    text
}

/// The verdict of a supervised experiment, and what became of its edit.
pub fn experiment_account(report: &RecordReport<'_>) -> String {
    let (mut text, record) = (verdict(report), report.record);
    if let Some(noise) = report.noise {
        text += &format!(
            "the noise is {}, from {}\n",
            numbers::number(noise.size),
            numbers::counted(noise.repeats, "repeat")
        );
    }
    match (record.state(), &record.training.commit, &record.training.patch) {
        _ if record.training.setup.is_none() => {}
        (State::Keep, Some(commit), _) => text += &format!("it is commit {commit:.7}\n"),
        (_, _, Some(_)) if record.parent.is_some() && !record.is_repeat() => {
            text += &format!("the edit is saved; `duse restore {}` brings it back\n", record.id)
        }
        _ => {}
    }
    text
}

pub fn record_table<'a>(memory: &Memory, records: impl IntoIterator<Item = &'a Record>) -> String {
    let metric = &memory.metric;
    let row = |record: &Record| {
        [
            record.id.to_string(),
            record.label().to_owned(),
            metric.format_value(record.value),
            metric.format_gain(record.improvement),
            dimension(record),
            one_line(&record.delta, DELTA_WIDTH),
        ]
    };
    table(
        [">id", "status", &format!(">{}", metric.name), ">gain", "dimension", "change"],
        records.into_iter().map(row),
    )
}

/// A kernel's times on each case of its task.
pub fn cases(cases: &[CaseTime]) -> String {
    let row = |case| {
        let [inputs, time, reference, speedup] = case_cells(case);
        [time, reference, speedup, inputs]
    };
    table([">time (us)", ">reference (us)", ">speedup", "case"], cases.iter().map(row))
}

/// A case's inputs, time, reference's time and speedup.
pub(super) fn case_cells(case: &CaseTime) -> [String; 4] {
    [
        one_line(&case.inputs, INPUTS_WIDTH),
        numbers::microseconds(case.gen_time),
        case.base_time.map_or(ABSENT.to_owned(), numbers::microseconds),
        numbers::speedup(case.speedup),
    ]
}

/// What has to be said of a kernel that leaves some or all of its work to PyTorch.
pub fn framework_mark(record: &Record) -> Option<String> {
    match (record.kernel.framework_only == Some(true), record.kernel.own_share) {
        (true, Some(share)) if share > 0.0 => {
            Some(format!("a token kernel, {:.1}%", 100.0 * share))
        }
        (true, _) => Some("only calls PyTorch".to_owned()),
        (false, Some(share)) if share < 0.995 => Some(format!("{:.0}% its own", 100.0 * share)),
        (false, _) => None,
    }
}

/// A rescue entry with the experiments that used it.
#[derive(Serialize)]
pub struct RescueView<'a> {
    #[serde(flatten)]
    entry: &'a RescueEntry,
    used_by: Vec<Use>,
}

#[derive(Serialize)]
struct Use {
    id: u64,
    status: Status,
    improvement: Option<f64>,
}

impl<'a> RescueView<'a> {
    pub fn of(uses: &Uses<'_>, entry: &'a RescueEntry) -> Self {
        let uses = uses.of(entry).iter().map(|record| Use {
            id: record.id,
            status: record.state().status(),
            improvement: record.improvement,
        });
        Self { entry, used_by: uses.collect() }
    }
}
