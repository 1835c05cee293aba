//! A quick search that decides which lines of a very long log are parsed.

use regex::Regex;

use super::ending::CLUES;
use crate::support::text::{compile, words};

/// The lines past which a log is a flood.
pub const FLOOD: usize = 10_000;
const LONGEST_SUMMARY_LINE: usize = 64;
const SIGNS: &str = r"nan|NaN|[-=: ]inf|Inf|val|Val|test|Test|FAIL|Error|Exception|Traceback|Killed|not found|fault|budget|Epoch|%\||---";

/// What a line may be, going by a few of its letters.
pub enum Guess {
    Chatter,
    SummaryNumber,
    TrainingLoss,
    Other,
}

#[derive(Clone, Debug)]
pub struct FloodFilter {
    loss: Regex,
    signs: Regex,
    ending: Regex,
}

impl FloodFilter {
    pub fn new(metric: &str) -> Self {
        let word = words(metric).filter(|word| word != "loss").last();
        let word = regex::escape(word.as_deref().unwrap_or("loss"));
        Self {
            loss: compile("oss|OSS"),
            signs: compile(&format!("{SIGNS}|(?i:{word})")),
            ending: compile(CLUES),
        }
    }

    pub fn guess(&self, text: &str) -> Guess {
        if self.signs.is_match(text) {
            Guess::Other
        } else if self.loss.is_match(text) {
            Guess::TrainingLoss
        } else if self.ending.is_match(text) {
            Guess::Other
        } else if text.len() <= LONGEST_SUMMARY_LINE
            && text.ends_with(|c: char| c.is_ascii_digit() || c == ')')
        {
            Guess::SummaryNumber
        } else {
            Guess::Chatter
        }
    }
}
