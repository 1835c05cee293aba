//! One dimension of a buffer's shape, or a count of operations: a number, or an expression of the task's sizes.

use std::fmt;
use std::sync::LazyLock;

use evalexpr::{EvalexprError, Value};
use regex::{Captures, Regex};
use serde::Deserialize;

use crate::record::Sizes;
use crate::support::text::compile;

const LONGEST_EXPRESSION: usize = 200;

static WORD: LazyLock<Regex> = LazyLock::new(|| compile("[0-9A-Za-z_]+"));

/// The compiler's flags that define a case's sizes as macros.
pub fn definitions(sizes: &Sizes) -> impl Iterator<Item = String> {
    sizes.iter().map(|(name, size)| format!("-D{name}={size}"))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "a shape or `flops` holds whole numbers, and expressions of `sizes` in quotes"
)]
pub enum Extent {
    Fixed(u64),
    Expression(String),
}

impl Extent {
    /// Its value for these sizes. `place` says in an error where it stands.
    pub fn resolve(&self, sizes: &Sizes, place: &str) -> Result<usize, String> {
        let fault = |part: &str, what: &str| format!("`{part}`, in {place}, {what}");
        let value = match self {
            Self::Fixed(size) => i128::from(*size),
            Self::Expression(text) if text.len() > LONGEST_EXPRESSION => {
                return Err(format!(
                    "an expression in {place} is longer than {LONGEST_EXPRESSION} characters"
                ));
            }
            Self::Expression(text) => {
                evaluate(text, sizes).map(i128::from).map_err(|error| match error {
                    EvalexprError::VariableIdentifierNotFound(name) => {
                        fault(&name, "is not in `sizes`")
                    }
                    other => fault(text, explain(&other)),
                })?
            }
        };
        let what = format!("gives an extent of {value}, and the least is 1");
        usize::try_from(value)
            .ok()
            .filter(|size| *size > 0)
            .ok_or_else(|| fault(&self.to_string(), &what))
    }
}

fn evaluate(text: &str, sizes: &Sizes) -> Result<i64, EvalexprError> {
    // To evalexpr, `//` starts a comment and `^` is a power.
    let is_known = |c: char| c.is_ascii_alphanumeric() || "_ +-*/%(),".contains(c);
    if !text.chars().all(is_known) || text.contains("//") || text.contains("/*") {
        return Err(EvalexprError::CustomMessage(text.to_owned()));
    }
    // The sizes go in as the preprocessor would put them, since evalexpr reads `INF` as a float.
    let value =
        |word: &Captures<'_>| sizes.get(&word[0]).map_or(word[0].to_owned(), u64::to_string);
    evalexpr::eval_int(&WORD.replace_all(text, value))
}

fn explain(error: &EvalexprError) -> &'static str {
    use EvalexprError::*;
    match error {
        DivisionError { divisor: Value::Int(0), .. }
        | ModulationError { divisor: Value::Int(0), .. } => "divides by zero",
        AdditionError { .. }
        | SubtractionError { .. }
        | MultiplicationError { .. }
        | NegationError { .. }
        | DivisionError { .. }
        | ModulationError { .. } => "overflows 64 bits",
        ExpectedInt { actual: Value::Float(_) } => "holds a number that is no integer of 64 bits",
        _ => "is no expression of sizes and whole numbers with + - * / %, parentheses, min and max",
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(out),
            Self::Expression(text) => text.fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str) -> Result<usize, String> {
        let sizes = [("N", 1003), ("E", 5), ("INF", 7), ("ZERO", 0)]
            .map(|(name, size)| (name.to_owned(), size));
        Extent::Expression(text.to_owned()).resolve(&sizes.into(), "the shape of `x`")
    }

    #[test]
    fn arithmetic_is_that_of_c() {
        for (text, value) in [
            ("N", 1003),
            ("N - E + 1", 999),
            ("N/2", 501),
            ("INF*2", 14),
            ("(N+7)/8*8", 1008),
            ("2*E-1", 9),
            ("N % 8", 3),
            ("(E-N)/4 + 250", 1),
            ("min(N, 64)", 64),
        ] {
            assert_eq!(resolve(text), Ok(value), "{text}");
        }
    }

    #[test]
    fn each_fault_is_named() {
        for (text, words) in [
            ("N + M", "`M`, in the shape of `x`, is not in `sizes`"),
            ("N / ZERO", "divides by zero"),
            ("N % ZERO", "divides by zero"),
            ("N*N*N*N*N*N*N", "overflows"),
            ("99999999999999999999", "no integer of 64 bits"),
            ("E - N", "an extent of -998"),
            ("E / N", "an extent of 0"),
            ("N // 2", "is no expression"),
            ("N ^ 2", "is no expression"),
            ("N ** 2", "is no expression"),
            ("N * 0.5", "is no expression"),
            ("2(N)", "is no expression"),
            ("2 N", "is no expression"),
            ("(N", "is no expression"),
            ("", "is no expression"),
            (&"(".repeat(9999), "longer than 200"),
        ] {
            assert!(resolve(text).is_err_and(|error| error.contains(words)), "{text}");
        }
    }
}
