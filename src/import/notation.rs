//! How the numbers of the metric's column are written, which no one cell shows.

use anyhow::Result;
use serde_json::Value;

use super::number::{self, Decimal};
use super::sheet::{Cells, Sheet};
use crate::record::direction;
use crate::support::error::problem;
use crate::support::text::words;
use crate::trainlog::MetricUnit;

/// The unit of all converted values under a name that has none.
const CONVERTED: &str = "s or b";

pub struct Notation {
    pub decimal: Decimal,
    /// The unit that the metric's name ends with.
    named_unit: Option<String>,
    /// Converts times and sizes as the reader of logs does, so that the two can be compared.
    conversion: MetricUnit,
}

impl Notation {
    /// Fails where the column's numbers could be read in two ways, or cannot be compared.
    pub fn of(sheet: &Sheet, column: usize, name: &str) -> Result<Self> {
        let (conversion, is_percent) = (MetricUnit::of(name), sheet.columns[column].contains('%'));
        let named_unit = unit_in(name).or(is_percent.then(|| "%".to_owned()));
        let decimal = decimal_mark(sheet, column, conversion.is_small)?;
        let notation = Self { decimal, named_unit, conversion };
        notation.ensure_one_unit(sheet, column)?;
        Ok(notation)
    }

    pub fn read(&self, cells: &Cells, column: usize) -> Option<f64> {
        Some(self.quantity(cells, column)?.0)
    }

    /// Reads a cell of another column, whose only unit may be the one in the column's name.
    pub fn read_other(&self, cell: &str, name: &str) -> Option<f64> {
        let with_unit = || {
            let own = number::quantity(cell, self.decimal)?;
            (own.unit? == unit_in(name)?).then_some(own.number)
        };
        number::parse(cell, self.decimal).filter(|_| !cell.contains(' ')).or_else(with_unit)
    }

    /// A cell's value and its unit. A `k` multiplies, unless the name counts in thousands too.
    fn quantity(&self, cells: &Cells, column: usize) -> Option<(f64, Option<String>)> {
        if let Some(typed) = cells.values.get(&column)?.as_f64() {
            return Some((typed, self.named_unit.clone()));
        }
        let own = number::quantity(&cells.text(column), self.decimal)?;
        let unit = own.unit.as_deref().filter(|unit| Some(*unit) != self.named_unit.as_deref());
        Some(match unit.map(|unit| self.conversion.convert(own.number, unit)) {
            Some(_) if own.has_suffix() => {
                (self.conversion.times(own.number, own.exponent / 3), self.named_unit.clone())
            }
            Some(Some(value)) => (value, self.named_unit.clone().or(Some(CONVERTED.to_owned()))),
            _ => (own.number, own.unit.or(self.named_unit.clone())),
        })
    }

    fn ensure_one_unit(&self, sheet: &Sheet, column: usize) -> Result<()> {
        let mut units = sheet.rows.iter().filter_map(|cells| {
            let (value, unit) = self.quantity(cells, column)?;
            (value != 0.0).then_some((cells, unit))
        });
        let (model, unit) = match &self.named_unit {
            Some(_) => (sheet.columns[column].as_str().into(), self.named_unit.clone()),
            None => {
                units.next().map(|(cells, unit)| (cells.text(column), unit)).unwrap_or_default()
            }
        };
        match units.find(|(_, own)| *own != unit) {
            Some((cells, _)) => Err(problem(
                format!(
                    "line {}: `{}` is in another unit than `{model}`",
                    cells.line,
                    cells.text(column)
                ),
                "write the whole column in one unit",
            )),
            None => Ok(()),
        }
    }
}

/// The unit that a name ends with.
fn unit_in(name: &str) -> Option<String> {
    let unit = number::unit_name(&words(name).skip(1).last()?)?;
    // The `s` of `tokens_per_s` and of `tok_s` is no time.
    let is_rate = unit == "s" && direction::higher_is_better(name) == Some(true);
    (!is_rate).then_some(unit)
}

/// A comma in another column may be a list's, so it decides only for a metric that `is_small`.
fn decimal_mark(sheet: &Sheet, column: usize, is_small: bool) -> Result<Decimal> {
    let own = sheet.cells(column).find_map(|cell| number::decimal_mark(&cell));
    let Some(unclear) = sheet.rows.iter().find(|cells| number::is_ambiguous(&cells.text(column)))
    else {
        return Ok(own.unwrap_or(Decimal::Point));
    };
    let mut others =
        sheet.rows.iter().flat_map(|cells| cells.values.values().filter_map(Value::as_str));
    own.or_else(|| {
        others.find_map(number::decimal_mark).filter(|mark| is_small || *mark == Decimal::Point)
    })
    .ok_or_else(|| {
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
