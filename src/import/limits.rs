//! Refuses a file that would take many times its size in memory, before any of it is built.

use anyhow::Result;
use serde_json::Value;

use crate::support::error::problem;

pub const MOST_COLUMNS: usize = 1000;
pub const MOST_ROWS: usize = 250_000;
const MOST_CELLS: usize = 5_000_000;
const LONGEST_LINE: usize = 1 << 20;
/// The longest name of a nested value that gets a column.
pub const LONGEST_PATH: usize = 200;
/// The deepest nesting of a value. It is well below what the memory's own reader takes, which gets
/// these values inside a record.
pub const DEEPEST: usize = 32;

fn at_most(count: usize, most: usize, what: &str) -> Result<()> {
    if count > most {
        return Err(problem(
            format!("it has more than {most} {what}"),
            "split it, or check that this is the file you meant",
        ));
    }
    Ok(())
}

pub fn check_rows(rows: impl Iterator) -> Result<()> {
    at_most(rows.take(MOST_ROWS + 1).count(), MOST_ROWS, "rows")
}

pub fn check_columns(count: usize) -> Result<()> {
    at_most(count, MOST_COLUMNS, "columns")
}

pub fn check_cells(text: &str, separator: u8) -> Result<()> {
    at_most(memchr::memchr_iter(separator, text.as_bytes()).count(), MOST_CELLS, "cells")
}

pub fn check_lines(text: &str) -> Result<()> {
    check_rows(text.lines())?;
    at_most(text.lines().map(str::len).max().unwrap_or(0), LONGEST_LINE, "bytes on one line")
}

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
