//! Progress that is printed as a table, with the names in a header line.

use std::sync::LazyLock;

use regex::Regex;

use crate::support::text::{compile, is_among};

const COUNTERS: &str = "step global_step iter iteration epoch";

/// What can stand between cells, the surest first.
static SEPARATORS: LazyLock<[Regex; 4]> =
    LazyLock::new(|| [";", ",", r"[|│┃\t]| {2,}", " +"].map(compile));
static NAME: LazyLock<Regex> = LazyLock::new(|| compile("^([A-Za-z][-A-Za-z0-9_/@. ]*)?$"));

/// The names of a table's columns, which include a counter and a loss.
#[derive(Clone, Debug)]
pub struct Columns {
    names: Vec<String>,
    separator: &'static Regex,
}

impl Columns {
    pub fn of_header(line: &str) -> Option<Self> {
        if line.contains([':', '=']) || !(line.contains("oss") || line.contains("OSS")) {
            return None;
        }
        let separator = SEPARATORS.iter().find(|separator| separator.is_match(line))?;
        let cells = cells(line, separator);
        let is_header = cells.iter().all(|cell| NAME.is_match(cell))
            && cells.iter().any(|cell| is_among(COUNTERS, &cell.to_lowercase()));
        let names = || cells.iter().map(|cell| cell.replace(' ', "_")).collect();
        is_header.then(|| Self { names: names(), separator })
    }

    /// A row as a line of `name=value` fields, or none if the line is no row.
    pub fn named(&self, line: &str) -> Option<String> {
        let cells = cells(line, self.separator);
        cells.concat().chars().next().filter(char::is_ascii_digit)?;
        // mlx-lm puts `val 2.1` into the column of the training loss.
        if let Some(loss) = cells.get(1)?.strip_prefix("val ") {
            return Some(format!("{}={} | val_loss={loss}", self.names[0], cells[0]));
        }
        let filled =
            self.names.iter().zip(&cells).filter(|(_, cell)| cell.contains(char::is_alphanumeric));
        let fields = filled.map(|(name, cell)| format!("{name}={cell}"));
        (cells.len() == self.names.len()).then(|| Vec::from_iter(fields).join(" | "))
    }
}

/// A line's cells. Only between commas or semicolons can one be empty.
fn cells<'a>(line: &'a str, separator: &Regex) -> Vec<&'a str> {
    let can_be_empty = separator.as_str().len() == 1;
    let cells = separator.split(line).map(|cell| cell.trim_matches([' ', '"']));
    cells.filter(|cell| can_be_empty || !cell.is_empty()).collect()
}
