//! Numbers as people and spreadsheets write them.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[-+]?[0-9.,]*[0-9][.,]?([eE][-+]?[0-9]+)?$").expect("a valid pattern")
});
static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[-+]?[1-9][0-9]{0,2}([.,][0-9]{3})+$").expect("a valid pattern")
});

fn bare(cell: &str) -> String {
    cell.trim_end_matches('%').replace('−', "-").replace([' ', '\u{a0}', '\u{202f}', '\''], "")
}

/// The decimal mark that a cell proves, if any: `1,234` proves nothing.
pub fn decimal_mark(cell: &str) -> Option<Decimal> {
    let text = bare(cell);
    let last = text.rfind([',', '.']).filter(|_| SHAPE.is_match(&text))?;
    let mark = if text[last..].starts_with(',') { Decimal::Comma } else { Decimal::Point };
    let both = text.contains(',') && text.contains('.');
    (both || !GROUPED.is_match(&text)).then_some(mark)
}

pub fn is_ambiguous(cell: &str) -> bool {
    cell.matches(',').count() == 1 && GROUPED.is_match(&bare(cell)) && !cell.contains('.')
}

/// Reads a cell as a number. A cell that proves its own mark overrules the file's.
pub fn parse(cell: &str, usual: Decimal) -> Option<f64> {
    let text = bare(cell);
    if !SHAPE.is_match(&text) {
        return None;
    }
    let plain = match decimal_mark(cell).unwrap_or(usual) {
        Decimal::Point => text.replace(',', ""),
        Decimal::Comma => text.replace('.', "").replace(',', "."),
    };
    plain.parse().ok().filter(|value: &f64| value.is_finite())
}

/// Whether a cell is one of the usual ways of writing "no value".
pub fn is_blank(cell: &str) -> bool {
    let blanks = ["", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf", "infinity", "?"];
    blanks.iter().any(|blank| blank.eq_ignore_ascii_case(cell))
        || cell.chars().all(|c| "-–—".contains(c))
}
