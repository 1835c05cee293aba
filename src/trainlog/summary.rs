//! The `name: number` lines that a trainer closes its log with.

use serde_json::{Map, Number, Value};

use super::fields::fields;

const MOST_NUMBERS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub numbers: Map<String, Value>,
}

impl Summary {
    pub fn is_full(&self) -> bool {
        self.numbers.len() == MOST_NUMBERS
    }

    /// Takes in a line, and says whether it is one of the summary's.
    pub fn note(&mut self, text: &str) -> bool {
        let Some((name, _)) = text.split_once([':', '=']) else {
            return false;
        };
        let name = name.trim_start_matches("METRIC ").trim();
        let is_name = (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name && self.set(name, bare_number(text, name))
    }

    /// Stores a number. An earlier one must not stand in for one that cannot be read.
    pub fn set(&mut self, name: &str, number: Option<Number>) -> bool {
        match number.filter(|_| !self.is_full() || self.numbers.contains_key(name)) {
            Some(number) => self.numbers.insert(name.to_owned(), number.into()),
            None => self.numbers.shift_remove(name),
        };
        self.numbers.contains_key(name)
    }
}

/// The number after a name, if the line holds nothing else.
fn bare_number(text: &str, name: &str) -> Option<Number> {
    let is_bare = |rest: &str| rest.trim_end_matches(')').is_empty();
    let field = fields(text).next().filter(|field| field.key == name && is_bare(field.rest))?;
    field.printed.replace(',', "").parse().ok().or_else(|| Number::from_f64(field.value))
}
