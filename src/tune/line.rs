//! What one line of a source says about knobs.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::values::{self, KnobValue, QUOTES};
use crate::support::text::{compile, is_among};

static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?<mark>//+|#+|/\*+|--|%|!|;)\s*(?i-u:tune(?<condition>[-_ ]if)?)\s*:")
});
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"[A-Za-z_][A-Za-z0-9_]*|(?<number>0x[0-9a-fA-F]+|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?)[A-Za-z0-9_]*",
    )
});
/// A type between a name and its value, as Python writes it.
static ANNOTATION: LazyLock<Regex> =
    LazyLock::new(|| compile(r#"[^:](?<type>:[ \t]*[A-Za-z0-9_.]+[ \t]*=[ \t]*[-"']?)$"#));

/// The modules before a word, as in `tl.float32`.
static QUALIFIER: LazyLock<Regex> = LazyLock::new(|| compile(r"([A-Za-z0-9_]+(\.|::))+$"));

/// A line in its parts.
#[derive(Default)]
pub struct Line<'a> {
    /// What stands before any `tune:` or `tune-if:` comment.
    pub code: &'a str,
    /// The text after `tune:`.
    pub list: Option<&'a str>,
    /// The text after `tune-if:`.
    pub condition: Option<&'a str>,
}

#[derive(Clone, Debug)]
pub struct Knob {
    pub name: String,
    pub values: Vec<KnobValue>,
    /// The index of its source among those of its space.
    pub source: usize,
    /// Where the value stands.
    pub(super) place: Range<usize>,
    /// The index of the value that stands there.
    pub(super) starting: usize,
}

impl<'a> Line<'a> {
    /// Splits a line. One that is commented out has only code.
    pub fn split(line: &'a str) -> Self {
        let comments = Vec::from_iter(COMMENT.captures_iter(line));
        let start =
            |index: usize| comments.get(index).map_or(line.len(), |own| own.get_match().start());
        let mut parts = Self { code: &line[..start(0)], ..Self::default() };
        let bare = parts.code.trim_start();
        let is_comment = ["/*", "* ", "# "].iter().any(|start| bare.starts_with(start));
        if is_comment && !bare.contains("define") || bare.starts_with("//") {
            return parts;
        }
        for (index, comment) in comments.iter().enumerate() {
            let text = &line[comment.get_match().end()..start(index + 1)];
            let until = |text: &'a str, end| text.split(end).next().unwrap_or_default();
            let text = until(text, "*/");
            match comment.name("condition") {
                None => parts.list = parts.list.or(Some(text)),
                // In C, two slashes begin a remark. Elsewhere they divide.
                Some(_) if comment["mark"].starts_with('/') => {
                    parts.condition = Some(until(text, "//"))
                }
                Some(_) => parts.condition = Some(text),
            }
        }
        parts
    }

    /// The knob that a list makes of this line's code, with its place in the line.
    pub fn knob(&self, list: &str) -> Result<Knob, String> {
        let number = last_number(self.code).filter(|_| values::starts_with_number(list));
        let mut values = values::listed(list, number.is_none())?;
        let place = number.clone().or_else(|| last_word(self.code, &values));
        let place = place.ok_or("there is no word or number before the `tune:` comment")?;
        let own = KnobValue::new(&self.code[place.clone()]);
        if number.is_some() && own.number.is_none() {
            return Err(format!("`{}` is out of range", own.text));
        }
        // Numbers alone cannot tell whether such a word is their place, or the name before it.
        if own.number.is_none() && values.iter().all(|value| value.number.is_some()) {
            return Err("there is no number before the `tune:` comment".to_owned());
        }
        // Python's spelling and C's are often mixed up, and the line shows which is meant.
        if is_among("True False", &own.text) {
            for value in values.iter_mut().filter(|value| is_among("true false", &value.text)) {
                value.text[..1].make_ascii_uppercase();
            }
        }
        // Such words are more likely a remark than values.
        if own.number.is_some() && number.is_none() && !values.contains(&own) {
            return Err(format!(
                "a list that starts with a word must also hold the line's `{}`",
                own.text
            ));
        }
        let starting = values.iter().position(|value| *value == own).unwrap_or(values.len());
        values.splice(starting..values.len().min(starting + 1), [own]);
        Ok(Knob { name: name_in(&self.code[..place.start]), values, source: 0, place, starting })
    }
}

fn last_number(code: &str) -> Option<Range<usize>> {
    let place = TOKEN.captures_iter(code).filter_map(|token| token.name("number")).last()?.range();
    // A minus is a sign unless something stands before it to subtract from.
    let has_sign = code[..place.start]
        .strip_suffix('-')
        .is_some_and(|before| before.ends_with([' ', '\t', '=', '(', ',']));
    Some(place.start - usize::from(has_sign)..place.end)
}

/// The last place at which one of the values stands, or else that of the last word. A word may hold
/// whatever signs the values do, as `tl.float32` and `-O2` do.
fn last_word(code: &str, values: &[KnobValue]) -> Option<Range<usize>> {
    let is_part = |c: char| c.is_alphanumeric() || c == '_';
    let is_listed = |c: char| values.iter().any(|value| value.text.contains(c));
    let has_quotes = QUOTES.into_iter().any(is_listed);
    let spellings = values.iter().flat_map(|value| match value.text.starts_with(QUOTES) {
        true => QUOTES.map(|quote| format!("{quote}{}{quote}", value.word())).to_vec(),
        false => vec![value.text.clone()],
    });
    let stands_alone = |place: &Range<usize>| {
        !code[..place.start].ends_with(is_part) && !code[place.end..].starts_with(is_part)
    };
    let places = spellings.filter_map(|text| {
        code.rmatch_indices(&text).map(|(start, own)| start..start + own.len()).find(stands_alone)
    });
    places.max_by_key(|place| (place.end, place.len())).or_else(|| {
        let is_inside =
            |c: char| is_part(c) || (c != '=' && is_listed(c)) || has_quotes && QUOTES.contains(&c);
        let end = code.trim_end_matches(|c| !is_inside(c)).len();
        Some(code[..end].trim_end_matches(is_inside).len()..end).filter(|place| !place.is_empty())
    })
}

/// The last name in the code before a value.
fn name_in(before: &str) -> String {
    let before = QUALIFIER.find(before).map_or(before, |own| &before[..own.start()]);
    let annotation = ANNOTATION.captures(before).and_then(|found| found.name("type"));
    let before = annotation.map_or(before, |own| &before[..own.start()]);
    let names = TOKEN.captures_iter(before).filter(|token| token.name("number").is_none());
    names.last().map_or("knob".to_owned(), |token| token[0].to_owned())
}
