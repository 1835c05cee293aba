//! Records and rescue entries, as JSON and as text.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use super::numbers::{self, ABSENT};
use crate::memory::{Memory, StoredForm};
use crate::os::files::shown;
use crate::record::{Record, RescueEntry, Status, Uses};
use crate::support::table::table;
use crate::support::text::one_line;

const DELTA_WIDTH: usize = 80;

/// A record in its stored form, with paths that open from the current folder.
pub struct View<'a>(pub &'a Memory, pub &'a Record);

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(memory, record) = *self;
        let mut record = Cow::Borrowed(record);
        if record.files().next().is_some() {
            record.to_mut().files_mut().for_each(|path| *path = shown(&memory.folder.join(&*path)));
        }
        StoredForm::of(&memory.metric).stored(&record).serialize(serializer)
    }
}

/// The verdict and the numbers behind it.
pub fn headline(memory: &Memory, record: &Record) -> String {
    let value = |value| numbers::value(&memory.metric, value);
    let mut text = record.verdict().to_owned();
    if record.value.is_some() {
        text += &format!(": {} {}", memory.metric.name, value(record.value));
        text += &match (record.baseline, record.improvement) {
            (None, _) => ", with no baseline".to_owned(),
            (baseline, None) => format!(" against {}", value(baseline)),
            (baseline, gain) => format!(
                " against {} (gain {})",
                value(baseline),
                numbers::gain(&memory.metric, gain)
            ),
        };
    }
    if let Some((gain, noise)) = record.improvement.zip(record.noise) {
        let relation = match gain {
            _ if gain > noise => "which exceeds",
            _ if gain < -noise => "a loss beyond",
            _ => "which is within",
        };
        text += &format!(", {relation} the noise of {}", value(Some(noise)));
    }
    if record.speedup.is_some() {
        text += &format!(", speedup {}", numbers::speedup(record.speedup));
    }
    text
}

/// The headline, then any reason, remarks and rescue entry on lines of their own.
pub fn verdict(memory: &Memory, record: &Record) -> String {
    let mut text = format!("#{} {}\n", record.id, headline(memory, record));
    text.extend(record.reason.iter().map(|reason| format!("reason: {}\n", one_line(reason, 400))));
    text.extend(
        record.last_lines.iter().flatten().map(|line| format!("  | {}\n", one_line(line, 240))),
    );
    text.extend(
        record.remarks.iter().flatten().map(|remark| format!("note: {}\n", one_line(remark, 400))),
    );
    let entry = memory.rescue.iter().rfind(|entry| entry.from_experiment == record.id);
    text.extend(entry.map(|entry| format!("rescued: {}\n", one_line(&entry.mechanism, 160))));
    text
}

/// The verdict of a supervised experiment, and what became of its edit.
pub fn experiment_account(memory: &Memory, record: &Record) -> String {
    let mut text = verdict(memory, record);
    if let Some(noise) = record.repeat_of.and_then(|_| memory.noise(record.setup.as_deref())) {
        text += &format!(
            "the noise is {}, from {}\n",
            numbers::number(noise.size),
            numbers::counted(noise.repeats, "repeat")
        );
    }
    match (record.status, &record.commit, &record.patch) {
        _ if record.setup.is_none() => {}
        (Status::Keep, Some(commit), _) => text += &format!("it is commit {commit:.7}\n"),
        (_, _, Some(_)) if record.parent.is_some() => {
            text += &format!("the edit is saved; `duse restore {}` brings it back\n", record.id)
        }
        _ => {}
    }
    text
}

/// A guess is marked with `?`.
pub fn dimension(record: &Record) -> String {
    let mark = if record.dimension_guessed == Some(true) { "?" } else { "" };
    format!("{}{mark}", one_line(record.dimension.as_deref().unwrap_or(ABSENT), 30))
}

pub fn record_table<'a>(memory: &Memory, records: impl IntoIterator<Item = &'a Record>) -> String {
    let metric = &memory.metric;
    let row = |record: &Record| {
        [
            record.id.to_string(),
            record.verdict().to_owned(),
            numbers::value(metric, record.value),
            numbers::gain(metric, record.improvement),
            dimension(record),
            one_line(&record.delta, DELTA_WIDTH),
        ]
    };
    table(
        [">id", "status", &format!(">{}", metric.name), ">gain", "dimension", "change"],
        records.into_iter().map(row),
    )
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
            status: record.status,
            improvement: record.improvement,
        });
        Self { entry, used_by: uses.collect() }
    }
}

/// The newest few uses of an entry, and how they went.
pub fn use_summary(uses: &Uses<'_>, entry: &RescueEntry) -> String {
    let uses: Vec<String> = uses
        .of(entry)
        .iter()
        .rev()
        .take(3)
        .map(|record| format!("#{} {}", record.id, record.verdict()))
        .collect();
    if uses.is_empty() { "unused".to_owned() } else { format!("used in {}", uses.join(", ")) }
}

pub fn rescue_line(uses: &Uses<'_>, entry: &RescueEntry, width: usize) -> String {
    format!(
        "from #{} [{}] {} | reuse: {} | {}\n",
        entry.from_experiment,
        one_line(&entry.dimension, 30),
        one_line(&entry.mechanism, width),
        one_line(&entry.reuse_signal, width),
        use_summary(uses, entry),
    )
}
