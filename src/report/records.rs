//! Records and rescue entries, as JSON and as text.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use super::numbers::{self, ABSENT};
use super::table::table;
use crate::memory::{Form, Memory, Record, RescueEntry};
use crate::text::{one_line, shown};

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
        Form::of(&memory.metric).stored(&record).serialize(serializer)
    }
}

/// The verdict and the numbers behind it, with any reason on a second line.
pub fn verdict(memory: &Memory, record: &Record) -> String {
    let metric = &memory.metric;
    let mut text = format!("#{} {}", record.id, record.verdict());
    if record.value.is_some() {
        text += &format!(": {} {}", metric.name, numbers::value(metric, record.value));
        text += &match (record.baseline, record.improvement) {
            (None, _) => ", with no baseline".to_owned(),
            (baseline, None) => format!(" against {}", numbers::value(metric, baseline)),
            (baseline, gain) => format!(
                " against {} (gain {})",
                numbers::value(metric, baseline),
                numbers::gain(metric, gain)
            ),
        };
    }
    if record.speedup.is_some() {
        text += &format!(", speedup {}", numbers::speedup(record.speedup));
    }
    if let Some(reason) = &record.reason {
        text += &format!("\nreason: {}", one_line(reason, 400));
    }
    text + "\n"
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

pub fn rescue_line(memory: &Memory, entry: &RescueEntry, width: usize) -> String {
    let uses =
        memory.records.iter().filter(|record| record.recombines == Some(entry.from_experiment));
    let uses: Vec<String> =
        uses.rev().take(3).map(|record| format!("#{} {}", record.id, record.verdict())).collect();
    format!(
        "from #{} [{}] {} | reuse: {} | {}\n",
        entry.from_experiment,
        one_line(&entry.dimension, 30),
        one_line(&entry.mechanism, width),
        one_line(&entry.reuse_signal, width),
        if uses.is_empty() { "unused".to_owned() } else { format!("used in {}", uses.join(", ")) },
    )
}
