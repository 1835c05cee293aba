//! Turns the rows of a sheet into experiments.

use anyhow::Result;
use serde_json::{Map, Value};

use super::columns::{
    self, COMMIT, DESCRIPTION, DIMENSION, ERROR, NAME, OTHER_DESCRIPTION, PARENT, REASON, TIMESTAMP,
};
use super::notation::Notation;
use super::number;
use super::sheet::{Cells, Sheet};
use super::verdict::{Verdict, flag};
use super::verdict_columns::{Said, VerdictColumns};
use crate::memory::StoredForm;
use crate::record::{Metric, State, Status};
use crate::support::error::problem;
use crate::support::text::one_line;

const SUMMARY_LABELS: [&str; 9] =
    ["total", "totals", "grand_total", "sum", "average", "mean", "median", "min", "max"];

/// One experiment as the file gives it.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub line: usize,
    /// Counts the fresh starts in the file; nothing is compared across one.
    pub segment: usize,
    pub description: String,
    pub value: Option<f64>,
    pub baseline: Option<f64>,
    pub state: Option<State>,
    /// The file's word for a verdict that is not understood.
    pub unknown_verdict: Option<String>,
    pub dimension: Option<String>,
    pub commit: Option<String>,
    pub timestamp: Option<String>,
    pub reason: Option<String>,
    pub name: Option<String>,
    pub parent_name: Option<String>,
    pub others: Map<String, Value>,
    /// The cell that the header alone makes the description, and the value if it is a bare number.
    /// They identify the row whatever is made of its other cells.
    pub literal: (String, Option<f64>),
}

/// Which column holds what.
struct Reader<'a> {
    sheet: &'a Sheet,
    metric: &'a Metric,
    verdicts: &'a VerdictColumns,
    notation: Notation,
    value: usize,
    baseline: Option<usize>,
    early_abort: Option<usize>,
    cut_short: Option<usize>,
    description: Option<usize>,
    named_description: Option<usize>,
    dimension: Option<usize>,
    commit: Option<usize>,
    timestamp: Option<usize>,
    reason: Option<usize>,
    error: Option<usize>,
    name: Option<usize>,
    parent: Option<usize>,
}

/// Reads the rows, whose metric is in the column `value`. The sheet notes those that are left out.
pub fn read(
    sheet: &mut Sheet,
    verdicts: &VerdictColumns,
    metric: &Metric,
    value: usize,
) -> Result<Vec<Row>> {
    ensure_one_header(sheet, value)?;
    let form = StoredForm::of(metric);
    let is_baseline = |name: &String| name.starts_with("baseline_") && form.uses_key(name);
    let find = |names: &[&str]| sheet.find(names).filter(|&column| column != value);
    let is_prose = |&column: &usize| !sheet.is_mostly(column, number::is_number);
    let mut descriptions =
        DESCRIPTION.iter().chain(OTHER_DESCRIPTION).filter_map(|name| find(&[name]));
    let reader = Reader {
        sheet,
        metric,
        verdicts,
        notation: Notation::of(sheet, value, &metric.name)?,
        value,
        baseline: sheet.own_columns().iter().position(is_baseline),
        early_abort: find(&["early_abort"]),
        cut_short: find(&["cut_short"]),
        description: descriptions.find(is_prose).or(find(DESCRIPTION)),
        named_description: find(DESCRIPTION),
        dimension: find(DIMENSION),
        commit: find(COMMIT),
        timestamp: find(TIMESTAMP),
        reason: find(REASON),
        error: find(ERROR).filter(is_prose),
        name: find(NAME),
        parent: find(PARENT),
    };
    let read = Vec::from_iter(sheet.rows.iter().map(|cells| (cells.line, reader.row(cells))));
    let mut rows = Vec::new();
    for (line, row) in read {
        match row {
            Ok(row) => rows.push(row),
            Err(reason) => sheet.skip(line, reason),
        }
    }
    sheet.ensure_any_row(rows.len())?;
    match rows.iter().map(|row| row.unknown_verdict.as_ref()).collect::<Option<Vec<_>>>() {
        Some(words) if !words.is_empty() => Err(problem(
            format!("none of its verdicts is understood; line {}: `{}`", rows[0].line, words[0]),
            "write them as keep, discard or crash, or rename that column to have the values decide",
        )),
        _ => Ok(rows),
    }
}

/// Fails if a later header has the metric in another place.
fn ensure_one_header(sheet: &Sheet, value: usize) -> Result<()> {
    let name = &sheet.columns[value];
    let is_other_header = |cells: &&Cells| {
        let is_name = |column: &usize| cells.text(*column) == *name;
        !is_name(&value)
            && sheet.columns.contains(&cells.text(value).into_owned())
            && cells.values.keys().any(is_name)
    };
    match sheet.rows.iter().find(is_other_header) {
        Some(cells) => Err(problem(
            format!("line {}: another header has `{name}` in another place", cells.line),
            "save each table in a file of its own",
        )),
        None => Ok(()),
    }
}

impl Reader<'_> {
    /// Reads one line as an experiment. The error is the reason to leave the line out.
    fn row(&self, cells: &Cells) -> Result<Row, String> {
        let written = cells.text(self.value);
        if written == self.sheet.columns[self.value] {
            return Err("a repeated header".to_owned());
        }
        let said = self.verdicts.read(cells);
        let label =
            cells.values.keys().map(|&column| cells.text(column)).find(|text| !text.is_empty());
        let is_summary = label
            .is_some_and(|label| SUMMARY_LABELS.contains(&columns::normalised(&label).as_str()));
        if is_summary && !matches!(said, Said::Verdict(_)) {
            return Err("a summary of the other rows".to_owned());
        }
        let number = self.notation.read(cells, self.value);
        let value = number.filter(|value| self.is_result(*value));
        let error = cells
            .filled(self.error)
            .filter(|text| value.is_none() && !number::is_blank(text) && flag(text) != Some(false));
        let status = self.status(cells, &said, number, error.is_some())?;
        let is_set = |column| cells.filled(column).and_then(|text| flag(&text)) == Some(true);
        let plain_status = self.verdicts.plain_status(cells).and(self.verdicts.status);
        let taken = [
            Some(self.value).filter(|_| number.is_some() || number::is_blank(&written)),
            self.baseline,
            plain_status,
            self.early_abort,
            self.cut_short,
            self.description,
            self.dimension,
            self.commit,
            self.timestamp,
            self.reason,
        ];
        let others = cells.values.range(..self.sheet.own_columns().len());
        Ok(Row {
            line: cells.line,
            segment: cells.segment,
            description: cells.filled(self.description).unwrap_or_default(),
            value,
            baseline: self
                .baseline
                .and_then(|column| self.notation.read(cells, column))
                .filter(|value| self.is_result(*value)),
            state: status.map(|status| match status {
                Status::Discard if is_set(self.early_abort) => State::Aborted,
                Status::Crash if is_set(self.cut_short) => State::Unfinished,
                status => status.into(),
            }),
            unknown_verdict: match said {
                Said::NotUnderstood(word) if number.is_some() => Some(one_line(&word, 40)),
                _ => None,
            },
            dimension: cells.filled(self.dimension),
            commit: cells.filled(self.commit),
            timestamp: cells.filled(self.timestamp).map(timestamp),
            reason: cells.filled(self.reason).or(error),
            name: cells.filled(self.name),
            parent_name: cells.filled(self.parent),
            others: others
                .filter(|(column, _)| !taken.contains(&Some(**column)))
                .filter_map(|(&column, value)| self.other(column, value))
                .collect(),
            literal: (
                cells.filled(self.named_description).unwrap_or_default(),
                value.filter(|_| number::parse(&written, self.notation.decimal).is_some()),
            ),
        })
    }

    /// Where lower is better, people write 0 for a run that gave no result.
    fn is_result(&self, value: f64) -> bool {
        self.metric.can_be(value) && (self.metric.higher_is_better || value != 0.0)
    }

    /// The status that a row ends with, or none if its value decides.
    fn status(
        &self,
        cells: &Cells,
        said: &Said,
        number: Option<f64>,
        has_error: bool,
    ) -> Result<Option<Status>, String> {
        let written = cells.text(self.value);
        let shown = one_line(&written, 40);
        let has_result = number.is_some_and(|value| self.is_result(value));
        // The verdict may stand in the place of the value.
        let instead = Verdict::of(&written).filter(|_| !number::is_blank(&written));
        let instead = instead.or(has_error.then_some(Verdict::Crash));
        let verdict = match (said, instead) {
            (Said::Verdict(verdict), _) if *verdict != Verdict::Ran => *verdict,
            (Said::NotUnderstood(word), _) if self.is_shifted(cells, word) => {
                return Err("its cells do not line up with the header".to_owned());
            }
            (Said::NotUnderstood(_), _) if number.is_some() => Verdict::NotKept,
            (_, Some(verdict)) => verdict,
            (Said::Verdict(verdict), None) => *verdict,
            (Said::Nothing, None) if number.is_some() => Verdict::Ran,
            (_, None) if !number::is_blank(&written) => {
                return Err(format!("no verdict, and `{shown}` is not a number"));
            }
            (Said::Nothing, None) => return Err("no value and no verdict".to_owned()),
            (Said::NotUnderstood(word), None) => {
                return Err(format!("no value, and `{}` is no verdict", one_line(word, 40)));
            }
        };
        // A keep needs its value, where a discard may have a remark in that place.
        let is_garbled = number.is_none()
            && instead.is_none()
            && !number::is_blank(&written)
            && (verdict == Verdict::Keep || written.contains(char::is_numeric));
        Ok(Some(match verdict {
            Verdict::Running => return Err("the experiment has not finished".to_owned()),
            Verdict::Crash => Status::Crash,
            _ if is_garbled => return Err(format!("`{shown}` is not a number")),
            Verdict::Keep | Verdict::Baseline => Status::Keep,
            Verdict::Discard => Status::Discard,
            Verdict::NotKept if has_result => Status::Discard,
            Verdict::Ran if has_result => return Ok(None),
            Verdict::Ran if !cells.values.contains_key(&self.value) => {
                return Err(format!("it has no {}", self.sheet.columns[self.value]));
            }
            Verdict::NotKept | Verdict::Ran => Status::Crash,
        }))
    }

    /// Whether a row has a cell too many or too few, so that `word` is not its verdict.
    fn is_shifted(&self, cells: &Cells, word: &str) -> bool {
        let is_verdict = |(&column, value): (&usize, &Value)| {
            !self.verdicts.includes(column)
                && value.as_str().is_some_and(|text| Status::from_word(text).is_some())
        };
        (number::is_number(word) && flag(word).is_none()) || cells.values.iter().any(is_verdict)
    }

    fn other(&self, column: usize, value: &Value) -> Option<(String, Value)> {
        let name = columns::normalised(&self.sheet.columns[column]);
        let value = match value {
            _ if name.is_empty() => return None,
            Value::Null => return None,
            Value::String(text) if text.is_empty() => return None,
            Value::String(text) if ![self.name, self.parent].contains(&Some(column)) => {
                match (text.parse::<i64>(), self.notation.read_other(text, &name)) {
                    (Ok(whole), _) => whole.into(),
                    (_, Some(number)) => number.into(),
                    _ => value.clone(),
                }
            }
            _ => value.clone(),
        };
        Some((name, value))
    }
}

/// A cell as a time. pi-autoresearch counts milliseconds since 1970. Any other form is kept as
/// written.
fn timestamp(text: String) -> String {
    let millis = text.parse().ok().filter(|millis| *millis > 100_000_000_000);
    let time = millis.and_then(chrono::DateTime::from_timestamp_millis);
    time.map_or(text, |time| time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
}
