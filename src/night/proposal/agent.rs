//! One turn of the agent: the prompt, the call, and what its last line means.

use std::time::Duration;

use anyhow::Result;
use minijinja::context;

use crate::decide::choose::DimensionChoice;
use crate::llm::presets::{self, Role};
use crate::memory::{Memory, Private};
use crate::night::brief::{Brief, LocalBaseline};
use crate::night::checkout::Workspace;
use crate::os::files::replace_file;
use crate::os::process::{self, Finished};
use crate::record::{Dimensions, Record};
use crate::support::cancel::Cancel;
use crate::support::text::one_line;

const PROMPT: &str = include_str!("../text/prompt.md");
const DESCRIPTION_WIDTH: usize = 500;

pub fn prompt(
    memory: &Memory,
    choice: &DimensionChoice,
    baseline: &Record,
    feedback: Option<&str>,
) -> Result<String> {
    let context = context! {
        metric => memory.metric.describe(),
        command => memory.settings.command.clone(),
        budget => memory.settings.budget_seconds.map(|seconds| seconds.to_string()),
        protected => memory.settings.protected.clone(),
        brief => Brief::new(memory, choice, &LocalBaseline::Found(baseline)).text(),
        dimension => choice.selected(),
        dimensions => choice.dimensions.iter().map(|dimension| dimension.name.clone()).collect::<Vec<_>>(),
        feedback => feedback,
    };
    Ok(minijinja::Environment::new().render_str(PROMPT, context)? + "\n")
}

impl Workspace {
    /// The prompt and the reply are kept in `.duse/agent/`.
    pub fn ask(
        &self,
        agent: &str,
        prompt: &str,
        dimension: &str,
        limit: Duration,
        cancel: &Cancel,
    ) -> Result<Finished> {
        let prompt_file =
            self.store.save_dated(Private::AgentTurns, "prompt.md", prompt.as_bytes())?;
        let mut command = presets::command(agent, Role::Edit, &prompt_file, self.work_folder())?;
        command.env("DUSE_DIMENSION", dimension);
        let finished = process::run(command, limit.into(), cancel)?;
        replace_file(
            &prompt_file.with_extension("reply.txt"),
            finished.account("the agent").as_bytes(),
        )?;
        Ok(finished)
    }
}

#[derive(Debug, PartialEq)]
pub enum AgentAnswer {
    Pass { why: Option<String> },
    Change { dimension: Option<String>, delta: String, recombines: Option<u64> },
}

impl AgentAnswer {
    /// Models dress their last line up as Markdown, which is taken off.
    pub fn read(output: &str, dimensions: &Dimensions) -> Self {
        let is_dressing = |c: char| c.is_whitespace() || "*`\"".contains(c);
        let line = output
            .lines()
            .rev()
            .map(|line| one_line(line, DESCRIPTION_WIDTH))
            .find(|line| line.contains(char::is_alphanumeric))
            .unwrap_or_default();
        let line = line.trim_start_matches("- ").trim_start_matches("> ");
        let line = if line.starts_with(is_dressing) && line.ends_with(is_dressing) {
            line.trim_matches(is_dressing)
        } else {
            line
        };
        let (label, rest) = line.split_once(':').unwrap_or((line, ""));
        let (label, rest) = (label.trim_matches(is_dressing), rest.trim_start_matches(['*', ' ']));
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
    }
}
