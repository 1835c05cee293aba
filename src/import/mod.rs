//! From other tools' experiment logs to records.

mod adopt;
pub mod archive;
mod columns;
mod direction;
mod guess;
mod json_rows;
mod limits;
mod metric_column;
mod metric_search;
mod notation;
mod number;
mod rows;
mod sheet;
mod table;
mod verdict;
mod verdict_columns;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

pub use self::adopt::read_stock_file;
use self::guess::Guesser;
use self::rows::Row;
use self::verdict_columns::VerdictColumns;
use crate::memory::{Memory, StoredForm};
use crate::os::files::{LARGEST_RESULTS, decode_lossy, read_at_most, shown};
use crate::record::event::{DirectionEvidence, Event, Events};
use crate::record::{Metric, Record};
use crate::support::text::one_line;

/// What the user, and the memory, say about the metric.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    pub metric: Option<String>,
    pub higher_is_better: Option<bool>,
    /// The memory's metric, once something has fixed its name.
    pub settled: Option<Metric>,
    /// The memory's direction, once a setting or a result has fixed it.
    pub settled_direction: Option<bool>,
}

impl ImportOptions {
    pub fn of(memory: &Memory) -> Self {
        let has_results = memory.records.iter().any(|record| record.value.is_some());
        let by_results =
            (has_results && memory.has_direction).then_some(memory.metric.higher_is_better);
        Self {
            settled: (has_results || memory.settings.metric.is_some())
                .then(|| memory.metric.clone()),
            settled_direction: memory.settings.higher_is_better.or(by_results),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub line: usize,
    pub reason: SkipReason,
}

/// Why a line gave no record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum SkipReason {
    #[strum(to_string = "already in the memory")]
    AlreadyPresent,
    #[strum(to_string = "above the header")]
    AboveHeader,
    /// It is no experiment, or cannot be read as one.
    #[strum(to_string = "{0}")]
    Unusable(String),
}

impl From<String> for SkipReason {
    fn from(cause: String) -> Self {
        Self::Unusable(cause)
    }
}

impl Serialize for SkipReason {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A results file, read but not yet in a memory.
#[derive(Debug)]
pub struct Results {
    metric: Metric,
    /// What the metric's direction was guessed from, unless it was stated.
    guess: Option<DirectionEvidence>,
    /// Whether the verdicts plainly go against a direction that was stated.
    is_contradicted: bool,
    rows: Vec<Row>,
    skipped: Vec<Skipped>,
}

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub imported: usize,
    pub already_present: usize,
    pub with_dimension: usize,
    pub skipped: Vec<Skipped>,
    /// The lines of each verdict that is not understood. None of them is a keep.
    pub unknown_verdicts: IndexMap<String, Vec<usize>>,
}

impl Results {
    pub fn read(path: &Path, options: &ImportOptions, events: &Events) -> Result<Self> {
        let bytes = read_at_most(path, LARGEST_RESULTS)?;
        let (text, malformed) = decode_lossy(&bytes);
        if let Some(line) = malformed {
            events.emit(Event::NotUtf8 { file: path, line });
        }
        let results = Self::parse(&text, options)
            .with_context(|| format!("cannot import {}", shown(path)))?;
        if let Some(evidence) = results.guess {
            events.emit(Event::DirectionGuessed { metric: &results.metric, evidence });
        }
        if results.is_contradicted {
            events.emit(Event::DirectionContradicted { metric: &results.metric });
        }
        for (word, lines) in &results.unknown_verdicts() {
            events.emit(Event::VerdictUnknown { word, lines });
        }
        Ok(results)
    }

    pub fn parse(text: &str, options: &ImportOptions) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "the file is empty");
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let json = json_rows::without_comments(&text);
        let mut sheet = if json_rows::is_json(&json) {
            json_rows::read(&json)?
        } else {
            table::read(&text, options.metric.as_deref())?
        };
        sheet.ensure_any_row(sheet.rows.len())?;
        sheet.put_oldest_first();
        let verdicts = VerdictColumns::of(&sheet, options.metric.as_deref());
        let column = metric_column::choose(&mut sheet, &verdicts, options)?;
        let mut metric = column.metric;
        let is_memorys = options.settled.as_ref().is_none_or(|own| own.name == metric.name);
        let stated = options
            .higher_is_better
            .or(column.stated)
            .or(options.settled_direction.filter(|_| is_memorys));
        let guess;
        (metric.higher_is_better, guess) = match stated {
            Some(higher_is_better) => (higher_is_better, None),
            None => direction::infer(&metric, column.by_name, column.trend)?,
        };
        let is_contradicted = column
            .trend
            .is_some_and(|own| own.is_plain && own.higher_is_better != metric.higher_is_better);
        let rows = rows::read(&mut sheet, &verdicts, &metric, column.index)?;
        Ok(Self { metric, guess, is_contradicted, rows, skipped: sheet.skipped })
    }

    pub fn metric(&self) -> &Metric {
        &self.metric
    }

    fn unknown_verdicts(&self) -> IndexMap<String, Vec<usize>> {
        let mut lines: IndexMap<String, Vec<usize>> = IndexMap::new();
        for row in &self.rows {
            if let Some(word) = &row.unknown_verdict {
                lines.entry(word.clone()).or_default().push(row.line);
            }
        }
        lines
    }

    pub fn add_to(&self, memory: &mut Memory) -> Result<Imported> {
        memory.adopt(&self.metric)?;
        let dimensions = memory.dimensions();
        let guesser = Guesser::new(&dimensions);
        // Lists of ids, because a file can hold the same experiment twice.
        let mut present: HashMap<String, Vec<u64>> = HashMap::new();
        for record in memory.records.iter().rev() {
            present
                .entry(record.import.import_key.clone().unwrap_or_else(|| key_of(record)))
                .or_default()
                .push(record.id);
        }
        let mut report = Imported {
            skipped: self.skipped.clone(),
            unknown_verdicts: self.unknown_verdicts(),
            ..Imported::default()
        };
        let mut next_id = memory.next_id();
        let mut last_keep: Option<(usize, u64, f64)> = None;
        let mut named: HashMap<&str, u64> = HashMap::new();
        for row in &self.rows {
            let parent =
                row.parent_name.as_deref().and_then(|name| memory.get(*named.get(name)?).ok());
            let in_segment = last_keep.filter(|(segment, ..)| *segment == row.segment);
            let inherited = parent
                .and_then(|parent| Some((parent.id, parent.measured()?)))
                .or(in_segment.map(|(_, id, value)| (id, value)));
            let mut record = self.record(row, next_id, parent);
            record.baseline = row.baseline.or(inherited.map(|(_, value)| value));
            record.compared_with = inherited.filter(|_| row.baseline.is_none()).map(|(id, _)| id);
            memory.judge_imported(&mut record, row.state)?;
            let key = key_of(&record);
            let (label, number) = &row.literal;
            let (own, value) = (&record.delta, record.measured());
            let other_keys = [(own, *number), (label, value), (label, *number)]
                .into_iter()
                .filter(|other| *other != (own, value))
                .map(|(text, value)| key_with(&record, text, value));
            let earlier = std::iter::once(key.clone())
                .chain(other_keys)
                .find_map(|key| present.get_mut(&key)?.pop());
            let id = earlier.unwrap_or(next_id);
            named.extend(row.name.as_deref().map(|name| (name, id)));
            if record.is_measured_keep() {
                last_keep = record.value.map(|value| (row.segment, id, value));
            }
            if earlier.is_some() {
                report.already_present += 1;
                report.skipped.push(Skipped { line: row.line, reason: SkipReason::AlreadyPresent });
                continue;
            }
            match row.dimension.as_deref().map(|name| (name, dimensions.resolve(name))) {
                Some((_, Ok(known))) => record.dimension = Some(known),
                Some((own, Err(_))) => record.dimension = Some(own.to_owned()),
                None if record.baseline.is_none() => {}
                None => {
                    record.dimension = guesser.guess(&record.delta).map(str::to_owned);
                    record.import.dimension_guessed = record.dimension.is_some().then_some(true);
                }
            }
            record.import.import_key = Some(key);
            report.imported += 1;
            report.with_dimension += usize::from(record.dimension.is_some());
            memory.records.push(record);
            next_id += 1;
        }
        report.skipped.sort_by_key(|skipped| skipped.line);
        Ok(report)
    }

    fn record(&self, row: &Row, id: u64, parent: Option<&Record>) -> Record {
        let form = StoredForm::of(&self.metric);
        let renamed = |(key, value): (&String, &Value)| {
            (
                if form.uses_key(key) { format!("imported_{key}") } else { key.clone() },
                value.clone(),
            )
        };
        let mut record = Record::new(id);
        (record.delta, record.value) = (row.description.clone(), row.value);
        (record.timestamp, record.reason) = (row.timestamp.clone(), row.reason.clone());
        record.training.commit.clone_from(&row.commit);
        record.parent = parent.map(|parent| parent.id);
        record.generation = parent.map(|parent| parent.generation.unwrap_or(0) + 1);
        record.extra = row.others.iter().map(renamed).collect();
        record
    }
}

/// A hash that identifies a row. It leaves out what `list --tsv` changes, so that a memory also
/// knows its own export.
fn key_of(record: &Record) -> String {
    key_with(record, &record.delta, record.measured())
}

fn key_with(record: &Record, description: &str, value: Option<f64>) -> String {
    let commit: String = record
        .training
        .commit
        .iter()
        .flat_map(|commit| commit.trim_start_matches('\'').chars())
        .take(7)
        .collect();
    let description = one_line(description, usize::MAX);
    let value = value.map(f64::to_bits).unwrap_or_default();
    let identity = format!("{commit}\t{value}\t{}", description.trim_start_matches('\''));
    format!("{:016x}", xxh3_64(identity.as_bytes()))
}

#[cfg(test)]
mod tests;
