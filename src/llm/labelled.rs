//! The lines of a model's prose that begin with a label, such as `Lesson:`.

use std::sync::LazyLock;

use regex::Regex;

use crate::support::text::{compile, is_among, one_line};

const REMARK_WIDTH: usize = 300;

/// Any bullet or heading's mark, the label between its marks of emphasis, and the text.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"change|hypothesis|(?:key )?lessons?(?: learn(?:ed|t))?";
    compile(&format!(
        r"(?i)^(?:[\s>#+•-]|\*\s|\d+[.)])*([*_`]*)({label})([*_`]*)\s*(?:[:：](.*)|$)"
    ))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Change,
    Hypothesis,
    Lesson,
}

/// A line's label and its text, without the emphasis that opened before the label.
pub fn read(line: &str) -> Option<(Label, &str)> {
    let found = LABELLED.captures(line)?;
    let [opening, label, closing, text] =
        [1, 2, 3, 4].map(|group| found.get(group).map_or("", |own| own.as_str()));
    let open = if closing.is_empty() { opening } else { "" };
    let bare = text.strip_prefix(open).or_else(|| text.trim_end().strip_suffix(open));
    let label = match label.to_lowercase().as_str() {
        "change" => Label::Change,
        "hypothesis" => Label::Hypothesis,
        _ => Label::Lesson,
    };
    Some((label, bare.unwrap_or(text).trim()))
}

/// A lesson or a hypothesis as it is stored, unless it says nothing.
pub fn remark(text: &str) -> Option<String> {
    let is_empty =
        is_among("none n/a nothing -", text.to_lowercase().trim_matches(['.', '(', ')']));
    (!is_empty && !text.is_empty()).then(|| one_line(text, REMARK_WIDTH))
}
