//! Turns named cells, from any format, into experiments.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use super::columns::{
    self, COMMIT, DESCRIPTION, DIMENSION, GENERIC_METRIC, NAME, PARENT, REASON, STATUS, TIMESTAMP,
};
use super::number::{self, Decimal};
use super::{Results, Row, SkipReason, Skipped};
use crate::memory::{Memory, StoredForm, storable_metric};
use crate::record::event::DirectionEvidence;
use crate::record::{Metric, State, Status};
use crate::support::error::problem;
use crate::support::text::one_line;

const SUMMARY_LABELS: [&str; 9] =
    ["total", "totals", "grand_total", "sum", "average", "mean", "median", "min", "max"];

/// What the user, and the memory, say about the metric.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    pub metric: Option<String>,
    pub higher_is_better: Option<bool>,
    /// The memory's metric, once something has fixed it.
    pub settled: Option<Metric>,
}

impl ImportOptions {
    pub fn of(memory: &Memory) -> Self {
        let is_settled = memory.settings.metric.is_some()
            || memory.records.iter().any(|record| record.value.is_some());
        Self {
            metric: None,
            higher_is_better: memory.settings.higher_is_better,
            settled: is_settled.then(|| memory.metric.clone()),
        }
    }
}

/// What the file says about the metric.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub name: String,
    pub higher_is_better: Option<bool>,
}

#[derive(Debug, Default)]
pub struct Sheet {
    pub columns: Vec<String>,
    pub rows: Vec<Cells>,
    pub declared: Option<Declared>,
    skipped: Vec<Skipped>,
}

#[derive(Debug)]
pub struct Cells {
    pub line: usize,
    pub segment: usize,
    /// The cells, by index into the columns.
    pub values: BTreeMap<usize, Value>,
}

impl Cells {
    fn text(&self, column: usize) -> Cow<'_, str> {
        match self.values.get(&column) {
            None | Some(Value::Null) => "".into(),
            Some(Value::String(text)) => text.trim().into(),
            Some(other) => other.to_string().into(),
        }
    }

    fn take(&mut self, column: Option<usize>) -> Option<String> {
        let text = self.text(column?).into_owned();
        self.values.remove(&column?);
        (!text.is_empty() && text != "-").then_some(text)
    }
}

/// Which column holds what.
struct Roles {
    value: usize,
    baseline: Option<usize>,
    status: Option<usize>,
    early_abort: Option<usize>,
    cut_short: Option<usize>,
    description: Option<usize>,
    dimension: Option<usize>,
    commit: Option<usize>,
    timestamp: Option<usize>,
    reason: Option<usize>,
    name: Option<usize>,
    parent: Option<usize>,
}

impl Sheet {
    pub fn skip(&mut self, line: usize, reason: impl Into<SkipReason>) {
        self.skipped.push(Skipped { line, reason: reason.into() });
    }

    pub fn interpret(mut self, options: &ImportOptions) -> Result<Results> {
        self.ensure_any_row(self.rows.len())?;
        let column = self.metric_column(options)?;
        let mut metric = self.metric_of(column, options)?;
        let find = |names| columns::find(&self.columns, names);
        let form = StoredForm::of(&metric);
        let roles = Roles {
            value: column,
            baseline: self
                .columns
                .iter()
                .position(|name| name.starts_with("baseline_") && form.uses_key(name)),
            status: find(STATUS),
            early_abort: find(&["early_abort"]),
            cut_short: find(&["cut_short"]),
            description: find(DESCRIPTION),
            dimension: find(DIMENSION),
            commit: find(COMMIT),
            timestamp: find(TIMESTAMP),
            reason: find(REASON),
            name: find(NAME),
            parent: find(PARENT),
        };
        let decimal = self.decimal_mark(column)?;
        let mut rows = Vec::new();
        for cells in std::mem::take(&mut self.rows) {
            let line = cells.line;
            match self.row(cells, &roles, decimal) {
                Ok(row) => rows.push(row),
                Err(reason) => self.skip(line, reason),
            }
        }
        self.ensure_any_row(rows.len())?;
        let guess;
        (metric.higher_is_better, guess) = self.direction(&metric, options, &rows);
        for row in &mut rows {
            // Where lower is better, people write 0 for a run that gave no result.
            let is_result =
                |value: &f64| metric.can_be(*value) && (metric.higher_is_better || *value != 0.0);
            row.value = row.value.filter(is_result);
            row.baseline = row.baseline.filter(is_result);
        }
        Ok(Results { metric, guess, rows, skipped: self.skipped })
    }

    fn ensure_any_row(&self, count: usize) -> Result<()> {
        match self
            .skipped
            .iter()
            .find(|skipped| count == 0 && skipped.reason != SkipReason::AboveHeader)
        {
            Some(first) => Err(problem(
                format!("no line is an experiment; line {}: {}", first.line, first.reason),
                "check the header, or name the metric's column with --metric",
            )),
            None => Ok(()),
        }
    }

    fn metric_column(&self, options: &ImportOptions) -> Result<usize> {
        let named = |name: &str| columns::find(&self.columns, &[&columns::normalised(name)]);
        let declared = || self.declared.as_ref().and_then(|_| named("metric"));
        let column = match &options.metric {
            Some(name) if self.declared.as_ref().is_some_and(|declared| declared.name == *name) => {
                declared()
            }
            Some(name) => named(name),
            None => declared()
                .or_else(|| named(&options.settled.as_ref()?.name))
                .or_else(|| columns::find_metric(&self.columns)),
        };
        column.ok_or_else(|| {
            let missing = options
                .metric
                .as_ref()
                .map_or("that looks like a metric".to_owned(), |name| format!("`{name}`"));
            problem(
                format!("there is no column {missing}"),
                format!("give --metric one of: {}", one_line(&self.columns.join(", "), 400)),
            )
        })
    }

    fn metric_of(&self, column: usize, options: &ImportOptions) -> Result<Metric> {
        let name = columns::normalised(&self.columns[column]);
        let generic = GENERIC_METRIC.contains(&name.as_str());
        match (&self.declared, &options.settled) {
            (Some(declared), _) if generic => storable_metric(&declared.name),
            (_, Some(settled)) if generic || columns::normalised(&settled.name) == name => {
                Ok(settled.clone())
            }
            _ => storable_metric(&name),
        }
    }

    fn direction(
        &self,
        metric: &Metric,
        options: &ImportOptions,
        rows: &[Row],
    ) -> (bool, Option<DirectionEvidence>) {
        let same = |name: &str| name == metric.name;
        let declared = self.declared.as_ref().filter(|declared| same(&declared.name));
        let settled = options.settled.as_ref().filter(|settled| same(&settled.name));
        let stated = options
            .higher_is_better
            .or(declared.and_then(|declared| declared.higher_is_better))
            .or(settled.map(|settled| settled.higher_is_better));
        if stated.is_some() || !metric.can_be(0.0) {
            return (stated.unwrap_or(false), None);
        }
        let keeps: Vec<f64> = rows
            .iter()
            .filter(|row| row.state == Some(State::Keep))
            .filter_map(|row| row.value)
            .collect();
        let rises = keeps.windows(2).filter(|pair| pair[1] > pair[0]).count();
        let falls = keeps.windows(2).filter(|pair| pair[1] < pair[0]).count();
        if rises > 2 * falls || falls > 2 * rises {
            (rises > falls, Some(DirectionEvidence::Keeps))
        } else {
            (metric.higher_is_better, Some(DirectionEvidence::Name))
        }
    }

    fn decimal_mark(&self, column: usize) -> Result<Decimal> {
        let own = self.rows.iter().find_map(|cells| number::decimal_mark(&cells.text(column)));
        let Some(unclear) =
            self.rows.iter().find(|cells| number::is_ambiguous(&cells.text(column)))
        else {
            return Ok(own.unwrap_or(Decimal::Point));
        };
        let mut others =
            self.rows.iter().flat_map(|cells| cells.values.values().filter_map(Value::as_str));
        own.or_else(|| others.find_map(number::decimal_mark)).ok_or_else(|| {
            problem(
                format!(
                    "line {}: the comma in `{}` may mark decimals or thousands",
                    unclear.line,
                    unclear.text(column)
                ),
                "write the numbers with a decimal point and no grouping",
            )
        })
    }

    /// Reads one line as an experiment. The error is the reason to leave the line out.
    fn row(&self, mut cells: Cells, roles: &Roles, decimal: Decimal) -> Result<Row, String> {
        if cells.text(roles.value) == self.columns[roles.value] {
            return Err("a repeated header".to_owned());
        }
        let label =
            cells.values.keys().map(|&column| cells.text(column)).find(|text| !text.is_empty());
        let has_verdict = roles.status.is_some_and(|column| !cells.text(column).is_empty());
        if !has_verdict
            && label
                .is_some_and(|label| SUMMARY_LABELS.contains(&columns::normalised(&label).as_str()))
        {
            return Err("a summary of the other rows".to_owned());
        }
        let mut read_number = |column: usize| {
            let typed = cells.values.get(&column).and_then(Value::as_f64);
            let text = cells.take(Some(column)).unwrap_or_default();
            (typed.or_else(|| number::parse(&text, decimal)), text)
        };
        let (value, written) = read_number(roles.value);
        let baseline = roles.baseline.and_then(|column| read_number(column).0);
        let word = roles.status.map(|column| cells.text(column).into_owned()).unwrap_or_default();
        let given = Status::from_word(word.trim_matches(|c: char| !c.is_alphanumeric()));
        let status = match (given.or(Status::from_word(&written)), value) {
            (Some(Status::Running), None) => {
                return Err("the experiment has not finished".to_owned());
            }
            (Some(Status::Running) | None, Some(_)) => None,
            (Some(Status::Keep | Status::Discard), None) if written.contains(char::is_numeric) => {
                return Err(format!("`{}` is not a number", one_line(&written, 40)));
            }
            (Some(status), _) => Some(status),
            (None, None) if ["ok", "success", "done"].contains(&word.to_lowercase().as_str()) => {
                Some(Status::Crash)
            }
            (None, None) if !number::is_blank(&written) => {
                return Err(format!(
                    "no verdict, and `{}` is not a number",
                    one_line(&written, 40)
                ));
            }
            (None, None) if word.is_empty() => return Err("no value and no verdict".to_owned()),
            (None, None) => {
                return Err(format!("no value, and `{}` is no verdict", one_line(&word, 40)));
            }
        };
        if given.is_some() {
            cells.take(roles.status);
        }
        let [aborted, cut_short] = [roles.early_abort, roles.cut_short]
            .map(|column| cells.take(column).is_some_and(|text| text.eq_ignore_ascii_case("true")));
        let name = roles.name.map(|column| cells.text(column).into_owned());
        let parent_name = roles.parent.map(|column| cells.text(column).into_owned());
        Ok(Row {
            line: cells.line,
            segment: cells.segment,
            description: cells.take(roles.description).unwrap_or_default(),
            value,
            baseline,
            state: status.map(|status| match status {
                Status::Discard if aborted => State::Aborted,
                Status::Crash if cut_short => State::Unfinished,
                status => status.into(),
            }),
            dimension: cells.take(roles.dimension),
            commit: cells.take(roles.commit),
            timestamp: cells.take(roles.timestamp).map(timestamp),
            reason: cells.take(roles.reason),
            name: name.filter(|name| !name.is_empty()),
            parent_name,
            others: cells
                .values
                .into_iter()
                .filter_map(|(column, value)| self.other(column, value, decimal))
                .collect(),
        })
    }

    fn other(&self, column: usize, value: Value, decimal: Decimal) -> Option<(String, Value)> {
        let name =
            Some(columns::normalised(&self.columns[column])).filter(|name| !name.is_empty())?;
        let value = match value {
            Value::Null => return None,
            Value::String(text) if text.is_empty() => return None,
            Value::String(text)
                if [NAME, PARENT].concat().contains(&name.as_str()) || text.contains(' ') =>
            {
                text.into()
            }
            Value::String(text) => match (text.parse::<i64>(), number::parse(&text, decimal)) {
                (Ok(whole), _) => whole.into(),
                (_, Some(number)) => number.into(),
                _ => text.into(),
            },
            other => other,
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
