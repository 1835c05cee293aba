//! Looks for the metric among a sheet's columns, by their names and their numbers.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::columns::{self, DESCRIPTION, METRIC, is_same, normalised, short_name};
use super::direction::{Judged, Trend};
use super::notation::Notation;
use super::number;
use super::sheet::{Cells, Sheet};
use super::verdict::Verdict;
use super::verdict_columns::{Said, VerdictColumns};
use crate::record::direction;
use crate::support::error::problem;
use crate::support::text::{compile, one_line};

/// How far a value that a description quotes may be from the row's own, as a share of it.
const QUOTE_TOLERANCE: f64 = 0.01;

pub struct Search<'a> {
    pub sheet: &'a Sheet,
    pub verdicts: &'a VerdictColumns,
}

impl Search<'_> {
    /// The columns that may hold results, with their names.
    fn numeric(&self) -> impl Iterator<Item = (usize, &str)> {
        let columns = self.sheet.columns.iter().map(String::as_str).enumerate();
        columns.filter(|&(index, name)| {
            columns::may_be_result(name)
                && !self.sheet.is_text(index)
                && !self.verdicts.includes(index)
        })
    }

    /// Whether most of the rows that must have a result have a number in a column.
    fn is_filled(&self, column: usize) -> bool {
        let has_result = |cells: &&Cells| {
            use Verdict::{Crash, Discard, NotKept, Running};
            !matches!(self.verdicts.read(cells), Said::Verdict(Crash | Discard | NotKept | Running))
        };
        let rows = self.sheet.rows.iter().filter(has_result);
        // A number with a remark after it is reported with its line later.
        let is_filled = |cell: &str| cell.starts_with(char::is_numeric) || number::is_number(cell);
        rows.map(|cells| if is_filled(&cells.text(column)) { 1 } else { -1 }).sum::<i64>() >= 0
    }

    /// The column of a name, which may be the end of just one path.
    pub fn named(&self, name: &str) -> Option<usize> {
        let columns = || self.sheet.columns.iter().enumerate();
        let whole = columns()
            .filter(|(_, own)| is_same(own, name) || is_same(short_name(own), short_name(name)))
            .min_by_key(|(index, own)| (self.sheet.is_text(*index), !is_same(own, name)));
        let ends = columns()
            .filter(|(_, own)| own.rsplit_once('.').is_some_and(|(_, end)| is_same(end, name)));
        whole.or_else(|| only(ends)).map(|(index, _)| index)
    }

    /// The column whose name leaves no doubt that it is the file's metric. In an `experiments.json`
    /// it is the one with a baseline.
    fn certain(&self) -> Option<usize> {
        let is_memory = self.sheet.find(&["improvement"]).is_some();
        let columns = self.sheet.own_columns().iter().filter(|_| is_memory);
        let with_baseline = columns.filter_map(|own| own.strip_prefix("baseline_"));
        let names = METRIC.iter().copied().chain(only(with_baseline));
        names
            .filter_map(|name| self.sheet.find(&[&normalised(name)]))
            .find(|&column| !self.sheet.is_text(column))
    }

    /// The column that the names suggest and, where there is a choice, that the verdicts follow.
    pub fn likeliest(&self) -> Result<usize> {
        if let Some(column) = self.certain() {
            return Ok(column);
        }
        let names = Vec::from_iter(self.sheet.columns.iter().map(|own| short_name(own).to_owned()));
        let is_nested = |column: usize| column >= self.sheet.own_columns().len();
        let usable: IndexMap<usize, &str> = self
            .numeric()
            .filter(|&(own, _)| {
                !(is_nested(own) && names[own].contains('.')) && self.is_filled(own)
            })
            .collect();
        let mut likely = columns::likely_metrics(&names);
        if likely.is_empty() {
            likely.extend(only(self.numeric()).map(|(column, _)| column));
        }
        likely.retain(|column| usable.contains_key(column));
        likely.sort_by_key(|&column| is_nested(column));
        let plain_trend = |column| self.trend(column).filter(|trend| trend.is_plain);
        if let Some(&column) = likely.iter().find(|&&column| plain_trend(column).is_some()) {
            return Ok(column);
        }
        let followed = usable.into_iter().find(|(column, name)| {
            direction::higher_is_better(name).is_some_and(|higher| {
                plain_trend(*column).is_some_and(|trend| trend.higher_is_better == higher)
            })
        });
        match (likely.first(), followed) {
            (Some(&column), Some((_, other))) if self.trend(column).is_none() => Err(problem(
                format!(
                    "`{}` looks like the metric, but the verdicts follow `{other}`",
                    names[column]
                ),
                "name the metric's column with --metric",
            )),
            (Some(&column), _) => Ok(column),
            (None, _) => Err(self.missing("that looks like a metric")),
        }
    }

    /// The rows that have a number in a column.
    fn values(&self, column: usize) -> impl Iterator<Item = (&Cells, f64)> {
        let notation = Notation::of(self.sheet, column, &self.sheet.columns[column]).ok();
        let value = move |cells| notation.as_ref()?.read(cells, column);
        self.sheet.rows.iter().filter_map(move |cells| Some((cells, value(cells)?)))
    }

    pub fn trend(&self, column: usize) -> Option<Trend> {
        Trend::of(self.values(column).enumerate().filter_map(|(place, (cells, value))| {
            let verdict = match self.verdicts.read(cells) {
                Said::NotUnderstood(_) => return None,
                Said::Nothing | Said::Verdict(Verdict::Ran) if place == 0 => Verdict::Baseline,
                Said::Nothing => Verdict::Ran,
                Said::Verdict(verdict) => verdict,
            };
            Some(Judged { segment: cells.segment, verdict, value })
        }))
    }

    /// The name under which most descriptions quote their row's value, as in `val_bpb: 1.25`.
    pub fn quoted_name(&self, column: usize) -> Option<String> {
        let description = self.sheet.find(DESCRIPTION)?;
        let quote = compile(r"([\w/]+) ?[:=] ?(-?[0-9]+\.[0-9]+)");
        let mut counts: IndexMap<String, usize> = IndexMap::new();
        for (cells, value) in self.values(column) {
            let is_near = |own: f64| (own - value).abs() <= QUOTE_TOLERANCE * value.abs();
            for found in quote.captures_iter(&cells.text(description)) {
                if found[2].parse().is_ok_and(is_near) {
                    *counts.entry(found[1].to_owned()).or_default() += 1;
                }
            }
        }
        let rows = self.values(column).count();
        only(counts.into_iter().filter(|(_, count)| 2 * count > rows)).map(|(name, _)| name)
    }

    pub fn missing(&self, what: &str) -> anyhow::Error {
        let declared = self.sheet.rows.iter().filter_map(|cells| cells.declared.as_ref());
        let names: IndexSet<&str> = declared
            .map(|declared| declared.name.as_str())
            .chain(self.numeric().map(|(_, name)| name))
            .collect();
        let hint = match one_line(&Vec::from_iter(names).join(", "), 400) {
            names if names.is_empty() => "add a column with each experiment's result".to_owned(),
            names => format!("give --metric one of: {names}"),
        };
        problem(format!("there is no column {what}"), hint)
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
