//! Numbers as people, programs and spreadsheets write them. A cell is read whole or not at all.

use std::sync::LazyLock;

use regex::Regex;

use crate::support::text::{compile, is_among};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

/// The spellings of each unit, of which the first is its name.
const UNITS: [&str; 22] = [
    "% pct percent",
    "ns",
    "us µs μs",
    "ms msec",
    "s sec secs seconds",
    "min mins minutes",
    "h hr hours",
    "b bytes",
    "kb",
    "mb",
    "gb",
    "kib",
    "mib",
    "gib",
    "db",
    "bpb",
    "fps",
    "cycles",
    "gflops",
    "tflops",
    "k",
    "m",
];

/// A number with the decimal mark `mark`, whose whole part may be grouped by `group` or by gaps.
fn shape(mark: char, group: char) -> Regex {
    let whole = format!("[0-9]+|[0-9]{{1,3}}([{group} '_][0-9]{{2,3}})*[{group} '_][0-9]{{3}}");
    compile(&format!("^[-+]?(({whole})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"))
}

static WITH_POINT: LazyLock<Regex> = LazyLock::new(|| shape('.', ','));
static WITH_COMMA: LazyLock<Regex> = LazyLock::new(|| shape(',', '.'));
/// What Python's libraries print around a number.
static REPR: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"^(?:(?:np|numpy)\.(?:float|int)\d+|tensor|[aA]rray|Decimal)\('?([^,()']+)'?(?:, \w+=.*)?\)$",
    )
});
/// A number, a unit, and an uncertainty that may have the unit too.
static PARTS: LazyLock<Regex> = LazyLock::new(|| {
    let (digits, unit) = (r"[-+]?[0-9.,][0-9.,'_ ]*(?:[eE][-+]?[0-9]+)?", r"[\p{L}%×][\p{L}/]*");
    compile(&format!(
        r"^({digits}) ?({unit})?(?: ?(?:±|\+/?-) ?[0-9.,]+(?:[eE][-+]?[0-9]+)? ?({unit})?)?$"
    ))
});

/// A number with what stood after it.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantity {
    pub number: f64,
    /// The power of ten that a suffix such as `k` stands for.
    pub exponent: i32,
    pub unit: Option<String>,
}

impl Quantity {
    pub fn has_suffix(&self) -> bool {
        self.exponent != 0
    }
}

/// The name of a unit, under any of its spellings. Any amount per time is one too.
pub fn unit_name(word: &str) -> Option<String> {
    let word = word.to_lowercase();
    let spellings = UNITS.iter().find(|spellings| is_among(spellings, &word));
    let name = spellings.and_then(|spellings| spellings.split(' ').next());
    name.map(str::to_owned).or(word.contains('/').then_some(word))
}

/// The text with ASCII for the full-width letters and digits that Chinese and Japanese keyboards type.
pub fn narrow(text: &str) -> String {
    let ascii = |c: char| ('！'..='～').contains(&c).then(|| char::from((c as u32 - 0xfee0) as u8));
    text.chars().map(|c| ascii(c).unwrap_or(c)).collect()
}

/// A cell without the marks that only dress it: bold type, a spreadsheet's apostrophe, wide gaps.
fn undressed(cell: &str) -> String {
    narrow(cell)
        .trim_matches(['*', '`', '\''])
        .replace('−', "-")
        .replace('’', "'")
        .replace(['\u{a0}', '\u{2009}', '\u{202f}'], " ")
}

/// The digits of a cell, and the word after them.
fn split(cell: &str) -> Option<(String, String)> {
    // Most cells are bare digits or plain words, for which the patterns are slow.
    if cell.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Some((cell.to_owned(), String::new()));
    }
    let text = cell.contains(char::is_numeric).then(|| undressed(cell))?;
    let inner = REPR.captures(&text).and_then(|found| found.get(1));
    let parts = PARTS.captures(inner.map_or(&text, |inner| inner.as_str()))?;
    let word = parts.get(2).or(parts.get(3)).map_or("", |word| word.as_str());
    Some((parts[1].trim().to_owned(), word.to_owned()))
}

/// Whether digits can be read with a decimal point, and with a decimal comma.
fn readings(digits: &str) -> (bool, bool) {
    // No group of thousands starts with 0.
    let may_group = |mark| !digits.trim_start_matches(['-', '+']).starts_with(&format!("0{mark}"));
    (WITH_POINT.is_match(digits) && may_group(','), WITH_COMMA.is_match(digits) && may_group('.'))
}

/// The decimal mark that a cell proves, if any: `1,234` proves nothing.
pub fn decimal_mark(cell: &str) -> Option<Decimal> {
    let (point, comma) = readings(&split(cell)?.0);
    (point != comma).then_some(if point { Decimal::Point } else { Decimal::Comma })
}

pub fn is_ambiguous(cell: &str) -> bool {
    split(cell).is_some_and(|(digits, _)| digits.contains(',') && readings(&digits) == (true, true))
}

fn read_digits(digits: &str, usual: Decimal) -> Option<f64> {
    let plain = match (readings(digits), usual) {
        ((true, false), _) | ((true, true), Decimal::Point) => digits.replace(',', ""),
        ((_, true), _) => digits.replace('.', "").replace(',', "."),
        ((false, false), _) => return None,
    };
    plain.replace([' ', '\'', '_'], "").parse().ok().filter(|value: &f64| value.is_finite())
}

/// Reads a cell that is a bare number or a percentage. One that proves its own mark overrules the
/// file's.
pub fn parse(cell: &str, usual: Decimal) -> Option<f64> {
    read_digits(undressed(cell).trim_end_matches(['%', ' ']), usual)
}

/// Reads a cell such as `12.5ms`, `1.2k`, `1.3x`, `np.float64(1.25)` or `0.91 ± 0.02`.
pub fn quantity(cell: &str, usual: Decimal) -> Option<Quantity> {
    let (digits, word) = split(cell)?;
    let (exponent, unit) = match word.as_str() {
        "" | "x" | "X" | "×" => (0, None),
        "k" | "K" => (3, unit_name(&word)),
        "M" => (6, unit_name(&word)),
        _ => (0, Some(unit_name(&word)?)),
    };
    Some(Quantity { number: read_digits(&digits, usual)?, exponent, unit })
}

pub fn is_number(cell: &str) -> bool {
    quantity(cell, Decimal::Point).is_some()
}

/// Whether a cell is one of the usual ways of writing "no value".
pub fn is_blank(cell: &str) -> bool {
    let blanks = ["", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf", "infinity", "?"];
    blanks.iter().any(|blank| blank.eq_ignore_ascii_case(cell))
        || cell.chars().all(|c| "-–—".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_read_whole_or_not_at_all() {
        let read = |cell| {
            quantity(cell, Decimal::Point)
                .map(|own| (own.number * 10_f64.powi(own.exponent) * 1e6).round() / 1e6)
        };
        for (cell, value) in [
            ("12.5ms", 12.5),
            ("1.1k", 1100.0),
            ("2M", 2e6),
            ("1,25", 1.25),
            ("0,998", 0.998),
            ("1,234,567", 1_234_567.0),
            ("1 234,5", 1234.5),
            ("np.float64(1.25)", 1.25),
            ("tensor(0.5, device='cuda:0')", 0.5),
            ("1.3x", 1.3),
            ("0.91 ± 0.02", 0.91),
            ("12+/-1 ms", 12.0),
            ("**−2e-3**", -0.002),
            ("41 tok/s", 41.0),
        ] {
            assert_eq!(read(cell), Some(value), "{cell}");
        }
        for cell in
            ["1 2", "1,2.5", "1.2.3", "3/4", "1-2", "~1.1", "<0.1", "1.2 maybe", "(3)", "1:30"]
        {
            assert_eq!(read(cell), None, "{cell}");
        }
    }
}
