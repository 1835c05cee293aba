//! What an agent's run comes to, whether it printed plain text or a known agent's JSON.

mod formats;

use serde_json::{Deserializer, Value};

use super::usage::Usage;
use crate::os::process::{Ending, Finished};

pub struct AgentOutput {
    /// The run as it would be without JSON: the reply is on stdout, and any error ends stderr.
    pub finished: Finished,
    /// Whether the JSON tells of a failure. Some agents then still exit with 0.
    has_error: bool,
    counted: Option<Usage>,
}

impl AgentOutput {
    pub fn read(mut finished: Finished) -> Self {
        // Gemini CLI prints the JSON of a failure on stderr.
        let is_on_stderr = !finished.succeeded() && finished.stdout.trim().is_empty();
        let Some(report) =
            report_in(if is_on_stderr { &finished.stderr } else { &finished.stdout })
        else {
            return Self { finished, has_error: false, counted: None };
        };
        finished.stdout = report.text;
        finished.stderr.extend(report.error.iter().map(|error| format!("\nerror: {error}")));
        let counted = Some(report.usage).filter(|own| own.tokens() > 0 || own.cost.is_some());
        Self { finished, has_error: report.error.is_some(), counted }
    }

    pub fn text(&self) -> &str {
        &self.finished.stdout
    }

    pub fn succeeded(&self) -> bool {
        self.finished.succeeded() && !self.has_error
    }

    /// How the agent ended, then what it said.
    pub fn account(&self) -> String {
        self.finished.account("the agent")
    }

    /// The last lines of each stream.
    pub(super) fn last_lines(&self, count: usize) -> impl Iterator<Item = &str> {
        let streams = [&self.finished.stdout, &self.finished.stderr];
        streams.into_iter().flat_map(move |text| text.trim_end().lines().rev().take(count))
    }

    /// What the run has used, by the agent's own count or else by a guess. A run that ended in an
    /// error or at a usage limit gets no guess, since it has most likely reached no model.
    pub fn usage(&self, prompt: &str, is_limited: bool) -> Usage {
        let has_failed = !self.succeeded() && matches!(self.finished.ending, Ending::Exited(_));
        match self.counted {
            Some(counted) => counted,
            None if has_failed || is_limited => Usage::default(),
            None => Usage::estimated(prompt.len(), self.text().len()),
        }
    }
}

/// Reads the JSON values that start a line, and passes over the notices between them. It
/// stops at a code fence, which is part of a reply in plain text and may quote anything.
fn report_in(output: &str) -> Option<formats::Report> {
    let (mut events, mut has_gap, mut rest) = (Vec::new(), false, output.trim_start());
    while !rest.is_empty() && !super::starts_fence(rest) {
        if rest.starts_with(['{', '[']) {
            let mut values = Deserializer::from_str(rest).into_iter();
            match values.next() {
                Some(Ok(Value::Array(list))) => events.extend(list),
                Some(Ok(event)) => events.push(event),
                _ => has_gap |= rest.starts_with('{'),
            }
            rest = &rest[values.byte_offset()..];
        }
        rest = rest.split_once('\n').map_or("", |(_, after)| after.trim_start());
    }
    let mut report = formats::read(&events)?;
    if !rest.is_empty() {
        report.text = output.to_owned();
    }
    // The middle of a long output is not kept, and the counts in it are lost.
    report.usage.is_estimated = has_gap && report.is_sum_of_steps;
    Some(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stdout: &str) -> AgentOutput {
        let (stdout, stderr) = (stdout.to_owned(), String::new());
        AgentOutput::read(Finished { ending: Ending::Exited(0), stdout, stderr })
    }

    #[test]
    fn text_that_only_holds_json_stays_text() {
        for reply in [
            "Change: x\n```json\n{\"type\": \"result\", \"is_error\": true}\n```",
            "{\"lr\": 0.1}\n[1, 2]\n{ broken\nlower the rate",
            "{\"type\": \"error\"}\n{\"response\": \"yes\"}",
        ] {
            let output = read(reply);
            assert!(output.succeeded() && output.usage("", false).is_estimated, "{reply}");
            assert_eq!(output.text(), reply);
        }
    }

    #[test]
    fn a_sum_over_a_stream_with_a_gap_is_an_estimate() {
        let step = r#"{"type": "step_finish", "part": {"tokens": {"input": 5}}}"#;
        let whole = read(&format!("[notice] hello\n{step}\n{step}"));
        assert_eq!(whole.usage("", false), Usage::counted(10, 0));
        let cut = read(&format!("{step}\n{{\"type\": \"te\n[9 bytes left out]\nxt\"}}\n{step}"));
        assert_eq!(cut.usage("", false), Usage { is_estimated: true, ..Usage::counted(10, 0) });
    }
}
