//! JSON as Python writes it, where a number that is not finite is a bare `NaN` or `Infinity`.

use std::fmt;
use std::sync::LazyLock;

use regex::{Match, Regex};

use crate::support::text::compile;

/// What is wrong with a text, at a place in the text as it was written.
#[derive(Debug)]
pub struct Damage {
    cause: String,
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at line {} column {}", self.cause, self.line, self.column)
    }
}

/// Parses a text, in which such a number is null. Valid JSON is read only once.
pub fn parse<T>(text: &str, parse: impl Fn(&str) -> serde_json::Result<T>) -> Result<T, Damage> {
    parse(text).or_else(|_| parse(&with_nulls(text))).map_err(|cause| damage(text, &cause))
}

/// The text with `null` for each such number. Its lines stay where they were.
pub fn with_nulls(text: &str) -> String {
    replace_not_finite(text, "null")
}

pub fn replace_not_finite(text: &str, replacement: &str) -> String {
    let (mut json, mut copied) = (String::with_capacity(text.len()), 0);
    for number in not_finite(text) {
        json.extend([&text[copied..number.start()], replacement]);
        copied = number.end();
    }
    json + &text[copied..]
}

/// An error in `with_nulls(text)`, placed in `text`.
pub fn damage(text: &str, cause: &serde_json::Error) -> Damage {
    let (line, mut column) = (cause.line(), cause.column());
    let place = format!(" at line {line} column {column}");
    for number in not_finite(text.split('\n').nth(line.saturating_sub(1)).unwrap_or_default()) {
        if number.start() + "null".len() <= column {
            column = column + number.len() - "null".len();
        }
    }
    Damage { cause: cause.to_string().trim_end_matches(&place).to_owned(), line, column }
}

fn not_finite(text: &str) -> impl Iterator<Item = Match<'_>> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| compile(r#""(?:[^"\\\n]|\\.)*"?|NaN|-?Infinity"#));
    TOKEN.find_iter(text).filter(|token| !token.as_str().starts_with('"'))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(text: &str) -> Result<Value, Damage> {
        parse(text, |text| serde_json::from_str(text))
    }

    #[test]
    fn only_what_stands_outside_a_string_becomes_null() {
        let text = r#"[NaN,-Infinity,"a \" NaN \\",Infinity,{"NaN":"Infinity"}]"#;
        assert_eq!(
            read(text).unwrap(),
            json!([null, null, "a \" NaN \\", null, {"NaN": "Infinity"}])
        );
    }

    #[test]
    fn an_error_has_the_place_that_it_has_among_numbers() {
        for text in ["[NaN,\nNaN,NaN,NaN,oops,NaN]", "[-Infinity,NaN,Infinity;NaN]", "[NaN,NaN"] {
            let numbers = text.replace("NaN", "1.0").replace("Infinity", "1.000000");
            let expected = serde_json::from_str::<Value>(&numbers).unwrap_err();
            assert_eq!(read(text).unwrap_err().to_string(), expected.to_string());
        }
    }
}
