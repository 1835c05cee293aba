//! What a reply's prose says of its candidate.

use std::sync::LazyLock;

use regex::Regex;

use crate::llm::labelled::{self, Label};
use crate::support::text::{compile, one_line};

const SUMMARY_WIDTH: usize = 200;

/// The start of a lesson that follows a sentence on its line.
static LATE_LESSON: LazyLock<Regex> =
    LazyLock::new(|| compile(r"\pL.*[.;!]\s+([*_]*(?:Lesson|LESSON)[*_]*:)"));

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    /// The line that describes the change.
    pub summary: Option<String>,
    /// What the author wants later attempts to know.
    pub lesson: Option<String>,
}

impl Notes {
    /// Takes the last text under each label. With no `Change:`, the first plain line stands in.
    pub(super) fn read(prose: &[&str]) -> Self {
        let parts = prose.iter().flat_map(|line| {
            let late = LATE_LESSON.captures(line).and_then(|found| found.get(1));
            <[&str; 2]>::from(line.split_at(late.map_or(line.len(), |label| label.start())))
        });
        let mut lines = parts.filter(|line| line.contains(char::is_alphanumeric)).peekable();
        let (mut change, mut lesson, mut first) = (None, None::<String>, None);
        while let Some(line) = lines.next() {
            let Some((label, text)) = labelled(line) else {
                first = first.or(Some(line.trim_matches([' ', '*', '#'])));
                continue;
            };
            let text = Some(text).filter(|text| !text.is_empty()).or_else(|| {
                let below = lines.next_if(|next| labelled(next).is_none())?;
                Some(below.trim_start_matches([' ', '-', '*', '>']))
            });
            if label == Label::Change {
                change = text.or(change);
                continue;
            }
            let goes_on = |next: &&str| {
                next.trim_start().starts_with(char::is_lowercase) && labelled(next).is_none()
            };
            let rest = std::iter::from_fn(|| lines.next_if(goes_on));
            lesson = text
                .map(|text| Vec::from_iter([text].into_iter().chain(rest)).join(" "))
                .or(lesson);
        }
        Self {
            summary: change.or(first).map(|text| one_line(text, SUMMARY_WIDTH)),
            lesson: lesson.and_then(|text| labelled::remark(&text)),
        }
    }
}

/// A kernel's record has no hypothesis, so such a line is plain prose.
fn labelled(line: &str) -> Option<(Label, &str)> {
    labelled::read(line).filter(|(label, _)| *label != Label::Hypothesis)
}
