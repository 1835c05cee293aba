//! The values that a `tune:` comment lists: numbers, ranges and words.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Number, Value};

use crate::support::text::{compile, is_among};

const MOST_VALUES: usize = 1000;
/// Words that are values even after numbers, and words that begin a remark even after words.
const SPECIAL: &str = "None auto";
const PROSE: &str = "the is are for of with which what whether when how";
pub const QUOTES: [char; 2] = ['"', '\''];

/// One item at the start of a list, after any separators.
static ITEM: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"-?(?:0x[0-9a-fA-F]+|(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)";
    let step =
        format!(r"(?:[\s,]*(?:step|by)\s*|:|\s+(?<bare>[x*]))(?<times>[x*]\s*)?(?<step>{number})");
    let doubling = r"[\s,(]*(?<doubling>powers? of (?:two|2))\)?";
    let range = format!(
        r"(?<from>{number})(?:\.\.\.|\s*\.\.=?\s*|\s+to\s+)(?<to>{number})(?:{step}|{doubling})?"
    );
    compile(&format!(
        r#"^[\s,|\[\]{{}}]*(?:{range}(?:[\s,;\]}}]|$)|(?<word>"[^"]*"|'[^']*'|[^\s,|\[\]{{}}]+))"#
    ))
});

/// One value of a knob.
#[derive(Clone, Debug)]
pub struct KnobValue {
    /// The value as it is written into the source.
    pub text: String,
    pub number: Option<f64>,
}

impl KnobValue {
    pub fn new(text: &str) -> Self {
        let number = Some(text).filter(|text| starts_as_number(text)).and_then(parse_number);
        Self { text: text.to_owned(), number }
    }

    /// The text without any quotes.
    pub fn word(&self) -> &str {
        self.text.trim_matches(QUOTES)
    }

    /// The form in which a record holds it.
    pub fn to_json(&self) -> Value {
        let as_number =
            |number: f64| self.text.parse::<Number>().map_or(number.into(), Value::from);
        self.number.map_or_else(|| self.word().into(), as_number)
    }

    pub fn is(&self, stored: &Value) -> bool {
        match self.number {
            Some(number) => stored.as_f64() == Some(number),
            None => stored.as_str() == Some(self.word()),
        }
    }
}

impl PartialEq for KnobValue {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number && (self.number.is_some() || self.word() == other.word())
    }
}

/// Whether a list begins with a number or a range. One such as `4k` or `0.5f` is a word.
pub fn starts_with_number(list: &str) -> bool {
    ITEM.captures(list).is_some_and(|item| {
        item.name("word").map(|word| word.as_str()).is_none_or(|word| {
            let has_suffix = word.contains('_') || word.ends_with(char::is_alphabetic);
            starts_as_number(word) && (parse_number(word).is_some() || !has_suffix)
        })
    })
}

/// The values at the start of a comment. A remark may follow them: any word after a list of numbers
/// only, and else whatever is not a word, such as a parenthesis or a dash.
pub fn listed(mut list: &str, has_words: bool) -> Result<Vec<KnobValue>, String> {
    let mut values: Vec<KnobValue> = Vec::new();
    while let Some(item) = ITEM.captures(list) {
        list = &list[item[0].len()..];
        let new = match item.name("word").map(|word| word.as_str()) {
            None => range(&item)?,
            Some("..." | "…") if starts_with_number(list) => return Err(not_a_number("...")),
            Some("or" | "and") if !values.is_empty() && !list.trim().is_empty() => continue,
            Some(word) if is_among(PROSE, word) && !values.is_empty() => break,
            Some(word) if has_words && is_word(word) || is_among(SPECIAL, word) => {
                vec![KnobValue::new(word)]
            }
            Some(word) if !starts_as_number(word) => break,
            Some(word) if parse_number(word).is_none() => return Err(not_a_number(word)),
            Some(word) => vec![KnobValue::new(word)],
        };
        for value in new {
            if !values.contains(&value) {
                values.push(value);
            }
        }
        if values.len() > MOST_VALUES {
            return Err(format!("`tune:` lists more than {MOST_VALUES} values"));
        }
    }
    if values.is_empty() {
        return Err(
            "`tune:` lists no values, such as `8 16 32`, `1..4` or `rows columns`".to_owned()
        );
    }
    Ok(values)
}

fn not_a_number(word: &str) -> String {
    format!("`{word}` is not a number; give values or a range, as in `8 16 32` or `8..64 step x2`")
}

fn is_word(text: &str) -> bool {
    let is_quoted = text.len() > 1 && text.starts_with(QUOTES) && text.ends_with(QUOTES);
    let is_part = |c: char| c.is_alphanumeric() || "_.:+-=<>".contains(c);
    is_quoted || (text.contains(char::is_alphanumeric) && text.chars().all(is_part))
}

/// The values of a range, with both of its ends. It gives at most one value too many.
fn range(item: &Captures<'_>) -> Result<Vec<KnobValue>, String> {
    let written = item[0].trim_matches(|c: char| c.is_whitespace() || ",;|[]{}".contains(c));
    let usual_step = if item.name("doubling").is_some() { "2" } else { "1" };
    let texts =
        ["from", "to", "step"].map(|name| item.name(name).map_or(usual_step, |own| own.as_str()));
    let is_whole =
        texts.iter().all(|text| text.starts_with("0x") || !text.contains(['.', 'e', 'E']));
    let [Some(from), Some(to), Some(step)] = texts.map(parse_number) else {
        return Err(format!("`{written}` is out of range"));
    };
    let is_geometric = ["times", "bare", "doubling"].iter().any(|name| item.name(name).is_some());
    if !is_whole && !is_geometric && item.name("step").is_none() {
        return Err(format!("`{written}` needs a step, as in `0.1..0.5 step 0.1`"));
    }
    if from > to || step <= 0.0 || (is_geometric && (step <= 1.0 || from <= 0.0)) {
        return Err(format!("`{written}` does not rise from its start to its end"));
    }
    let nth = |n: i32| if is_geometric { from * step.powi(n) } else { from + step * f64::from(n) };
    // Twelve digits hide the rounding of a sum such as 0.1 + 0.2, and so does zero for its residue.
    let rounded = |number: f64| match number.abs() < 1e-9 * step && !is_geometric {
        true => 0.0,
        false => format!("{number:.11e}").parse().unwrap_or(number),
    };
    let numbers =
        (0..=MOST_VALUES as i32).map(nth).map(|own| if is_whole { own } else { rounded(own) });
    let text = |number: f64| if is_whole { format!("{number}") } else { format!("{number:?}") };
    Ok(numbers.take_while(|number| *number <= to).map(|own| KnobValue::new(&text(own))).collect())
}

fn starts_as_number(text: &str) -> bool {
    text.trim_start_matches(['-', '.']).starts_with(|c: char| c.is_ascii_digit())
}

fn parse_number(text: &str) -> Option<f64> {
    match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok().map(f64::from),
        None => text.parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(list: &str, has_words: bool) -> Result<String, String> {
        Ok(Vec::from_iter(listed(list, has_words)?.into_iter().map(|own| own.text)).join(" "))
    }

    #[test]
    fn a_range_has_both_its_ends() {
        for (list, values) in [
            ("1..4", "1 2 3 4"),
            (" [1 .. 3], 8 (small ones)", "1 2 3 8"),
            ("16..=64 step 16", "16 32 48 64"),
            ("0 8..100 step x2 rows\r\n", "0 8 16 32 64"),
            ("-2..2:2", "-2 0 2"),
            ("-0.3..0.1 by 0.1", "-0.3 -0.2 -0.1 0.0 0.1"),
            ("1e-3..1 step *10", "0.001 0.01 0.1 1.0"),
            ("1. 2.5 ...", "1. 2.5"),
            ("1...3", "1 2 3"),
            ("1 to 3 rows", "1 2 3"),
            ("8..32 x2", "8 16 32"),
            ("8..32 (powers of two)", "8 16 32"),
            ("8, 16, or None, as a block", "8 16 None"),
        ] {
            assert_eq!(read(list, false).as_deref(), Ok(values), "{list}");
        }
    }

    #[test]
    fn words_end_where_a_remark_begins() {
        for (list, values) in [
            ("rows, columns (the outer loop)", "rows columns"),
            ("tl.float16 | tl.float32 - the sum's type", "tl.float16 tl.float32"),
            (r#"None ".cg" '.cg' "" # a hint"#, r#"None ".cg" """#),
            ("rows or columns which loop is outer", "rows columns"),
            ("auto 1..2 -O2 inf", "auto 1 2 -O2 inf"),
        ] {
            assert_eq!(read(list, true).as_deref(), Ok(values), "{list}");
        }
    }

    #[test]
    fn a_list_that_could_mean_several_things_is_refused() {
        for (list, error) in [
            ("8-64", "`8-64` is not a number"),
            ("8, 16, ..., 128", "`...` is not a number"),
            ("0.1..0.5", "needs a step"),
            ("8..1", "does not rise"),
            ("0..64 step x2", "does not rise"),
            ("1..8 step 0", "does not rise"),
            ("1..1000000000", "more than 1000 values"),
            ("(later)", "lists no values"),
        ] {
            assert!(read(list, false).unwrap_err().contains(error), "{list}");
        }
    }
}
