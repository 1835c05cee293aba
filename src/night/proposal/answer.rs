//! What an agent's output says of its edit.

use crate::llm::labelled::{self, Label};
use crate::record::Dimensions;
use crate::support::text::one_line;

const DESCRIPTION_WIDTH: usize = 500;

#[derive(Debug, PartialEq)]
pub enum AgentAnswer {
    Pass { why: Option<String> },
    Change { dimension: Option<String>, delta: String, recombines: Option<u64> },
}

/// The text of the last line that has this label.
pub fn remark(output: &str, wanted: Label) -> Option<String> {
    let (_, text) =
        output.lines().filter_map(labelled::read).rfind(|(label, _)| *label == wanted)?;
    labelled::remark(text)
}

impl AgentAnswer {
    /// Reads the last line, without any Markdown that the model put around it. A hypothesis or a
    /// lesson is that line only if there is no other.
    pub fn read(output: &str, dimensions: &Dimensions) -> Self {
        let is_markup = |c: char| c.is_whitespace() || "*`\"".contains(c);
        let is_remark =
            |line: &&str| labelled::read(line).is_some_and(|(own, _)| own != Label::Change);
        let mut lines = output.lines().filter(|line| line.contains(char::is_alphanumeric));
        let line = lines.clone().rfind(|line| !is_remark(line)).or_else(|| lines.next_back());
        let line = one_line(line.unwrap_or_default(), DESCRIPTION_WIDTH);
        let line = line.trim_start_matches("- ").trim_start_matches("> ");
        let line = if line.starts_with(is_markup) && line.ends_with(is_markup) {
            line.trim_matches(is_markup)
        } else {
            line
        };
        let (label, rest) = line.split_once(':').unwrap_or((line, ""));
        let (label, rest) = (label.trim_matches(is_markup), rest.trim_start_matches(['*', ' ']));
        if label.trim_end_matches('.').eq_ignore_ascii_case("pass") {
            return Self::Pass { why: Some(rest.to_owned()).filter(|why| !why.is_empty()) };
        }
        let dimension = dimensions.resolve(label).ok().filter(|_| line.contains(':'));
        let delta = if dimension.is_some() { rest } else { line };
        let digits = delta
            .rsplit_once("rescue #")
            .and_then(|(_, id)| id.split(|c: char| !c.is_ascii_digit()).next());
        Self::Change {
            dimension,
            delta: delta.to_owned(),
            recombines: digits.and_then(|id| id.parse().ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_describes_relabels_or_passes() {
        let read = |output| AgentAnswer::read(output, &Dimensions::extended());
        let change = |dimension: Option<&str>, delta: &str, recombines| AgentAnswer::Change {
            dimension: dimension.map(Into::into),
            delta: delta.into(),
            recombines,
        };
        assert_eq!(read("Thinking.\nLR: 0.1 to 0.2\n\n"), change(None, "LR: 0.1 to 0.2", None));
        assert_eq!(
            read("```\n**Schedule:** longer (rescue #7)\n```"),
            change(Some("schedule"), "longer (rescue #7)", Some(7))
        );
        assert_eq!(
            read("pass the mask to attention"),
            change(None, "pass the mask to attention", None)
        );
        assert_eq!(read("`PASS`"), AgentAnswer::Pass { why: None });
        assert_eq!(read("pass: all tuned"), AgentAnswer::Pass { why: Some("all tuned".into()) });
        let output = "**Hypothesis:** more steps\nbatch 64 to 16\n- Lesson: none\n";
        assert_eq!(read(output), change(None, "batch 64 to 16", None));
        let remarks = [Label::Hypothesis, Label::Lesson].map(|label| remark(output, label));
        assert_eq!(remarks, [Some("more steps".into()), None]);
    }
}
