//! Named cells, as any format gives them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;
use serde_json::Value;

use super::{SkipReason, Skipped, columns, number};
use crate::support::error::problem;

#[derive(Debug, Default)]
pub struct Sheet {
    pub columns: Vec<String>,
    /// How many of the columns, at their end, are paths into the objects of other columns.
    pub nested: usize,
    pub rows: Vec<Cells>,
    /// The direction that a comment above the header states.
    pub higher_is_better: Option<bool>,
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, Default)]
pub struct Cells {
    pub line: usize,
    pub segment: usize,
    pub declared: Option<Rc<Declared>>,
    /// The cells, by index into the columns.
    pub values: BTreeMap<usize, Value>,
}

/// What the file says that a row measures.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub name: String,
    pub higher_is_better: Option<bool>,
}

impl Cells {
    pub fn text(&self, column: usize) -> Cow<'_, str> {
        match self.values.get(&column) {
            None | Some(Value::Null) => "".into(),
            Some(Value::String(text)) => text.trim().into(),
            Some(other) => other.to_string().into(),
        }
    }

    /// A cell's text, unless it is empty or a dash.
    pub fn filled(&self, column: Option<usize>) -> Option<String> {
        Some(self.text(column?).into_owned()).filter(|text| !text.is_empty() && text != "-")
    }
}

impl Sheet {
    pub fn skip(&mut self, line: usize, reason: impl Into<SkipReason>) {
        self.skipped.push(Skipped { line, reason: reason.into() });
    }

    /// Leaves out each row for which there is a reason.
    pub fn skip_rows(&mut self, reason: impl Fn(&Cells) -> Option<String>) {
        for cells in std::mem::take(&mut self.rows) {
            match reason(&cells) {
                Some(reason) => self.skip(cells.line, reason),
                None => self.rows.push(cells),
            }
        }
    }

    /// Turns the rows round if their ids or their dates only ever fall.
    pub fn put_oldest_first(&mut self) {
        let falls = |column: usize| {
            let cells = Vec::from_iter(self.rows.iter().map(|cells| cells.text(column)));
            let numbers: Option<Vec<f64>> = cells.iter().map(|cell| cell.parse().ok()).collect();
            // Only a date that starts with its year sorts as text.
            let is_date = |cell: &Cow<'_, str>| cell.as_bytes().get(4) == Some(&b'-');
            match numbers {
                Some(numbers) => numbers.is_sorted_by(|one, next| one > next),
                None => cells.iter().all(is_date) && cells.is_sorted_by(|one, next| one > next),
            }
        };
        let is_one_segment = self.rows.iter().all(|cells| cells.segment == self.rows[0].segment);
        let order =
            self.find(columns::TIMESTAMP).filter(|own| falls(*own)).or(self.find(columns::ORDER));
        if self.rows.len() > 2 && is_one_segment && order.is_some_and(falls) {
            self.rows.reverse();
        }
    }

    /// The columns that are not nested in others.
    pub fn own_columns(&self) -> &[String] {
        &self.columns[..self.columns.len() - self.nested]
    }

    pub fn find(&self, names: &[&str]) -> Option<usize> {
        columns::find(self.own_columns(), names)
    }

    /// The cells of a column that hold something.
    pub fn cells(&self, column: usize) -> impl Iterator<Item = Cow<'_, str>> {
        self.rows.iter().map(move |row| row.text(column)).filter(|text| !number::is_blank(text))
    }

    /// Whether more than half of those cells pass a test.
    pub fn is_mostly(&self, column: usize, test: impl Fn(&str) -> bool) -> bool {
        self.cells(column).map(|text| if test(&text) { 1 } else { -1 }).sum::<i64>() > 0
    }

    /// Whether a column has something in it, and no number.
    pub fn is_text(&self, column: usize) -> bool {
        let mut cells = self.cells(column).peekable();
        cells.peek().is_some() && !cells.any(|text| number::is_number(&text))
    }

    /// Fails if no row is left of a file that had some.
    pub fn ensure_any_row(&self, count: usize) -> Result<()> {
        let is_row = |skipped: &&Skipped| skipped.reason != SkipReason::AboveHeader;
        match self.skipped.iter().find(is_row).filter(|_| count == 0) {
            Some(first) => Err(problem(
                format!("no line is an experiment; line {}: {}", first.line, first.reason),
                "check the header, or name the metric's column with --metric",
            )),
            None => Ok(()),
        }
    }
}
