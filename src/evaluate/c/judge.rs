//! The trusted process: it draws the inputs, holds the expected outputs and gives the verdict.

use anyhow::Result;

use super::messages::{Finding, Question};
use super::reference::Reference;
use super::trial::Comparison;

/// Reads a request on stdin, and gives the [`Finding`] as JSON.
pub fn serve() -> Result<String> {
    let request = &serde_json::from_reader(std::io::stdin().lock())?;
    let finding = Reference::start(request).and_then(|mut reference| match &request.question {
        Question::Task { allow_trivial } => reference.prove(*allow_trivial).map(Finding::Sound),
        Question::Candidate { library, learned, measurement } => {
            Comparison::start(reference, library, learned)?.judge(measurement).map(Finding::Timed)
        }
    });
    Ok(serde_json::to_string(&finding.unwrap_or_else(|finding| finding))?)
}
