//! The trusted process: it draws the inputs, holds the expected outputs and gives the verdict.

use anyhow::Result;

use super::messages::{Finding, Question, Request, Submission};
use super::proof;
use super::spec::Case;
use super::trial::Comparison;

/// Reads a request on stdin, and gives the [`Finding`] as JSON.
pub fn serve() -> Result<String> {
    let request: &Request = &serde_json::from_reader(std::io::stdin().lock())?;
    let finding = match &request.question {
        Question::Task { allow_trivial } => {
            proof::prove(request, *allow_trivial).map(Finding::Sound)
        }
        Question::Candidate(submission) => Cases { request, submission, running: None }.judge(),
    };
    Ok(serde_json::to_string(&finding.unwrap_or_else(|finding| finding))?)
}

/// A candidate's cases, of which only one has runners and buffers at a time.
struct Cases<'a> {
    request: &'a Request,
    submission: &'a Submission,
    running: Option<(usize, Comparison<'a>)>,
}

impl<'a> Cases<'a> {
    fn judge(&mut self) -> Result<Finding, Finding> {
        for number in self.submission.first_unchecked..self.request.cases.len() {
            self.within(number, Comparison::check)?;
        }
        let Some(measurement) = self.submission.measurement else { return Ok(Finding::Checked) };
        let labels = Vec::from_iter(self.request.cases.iter().map(Case::label));
        let measured = measurement.time(&labels, |number| self.within(number, Comparison::time))?;
        Ok(Finding::Timed(Box::new(measured)))
    }

    /// Takes a step in the case with this number, which is started if another one is running.
    fn within<T>(
        &mut self,
        number: usize,
        step: fn(&mut Comparison<'a>) -> Result<T, Finding>,
    ) -> Result<T, Finding> {
        let locate =
            |finding: Finding| finding.reworded(|text| self.request.cases[number].locate(text));
        let comparison = match self.running.take().filter(|(own, _)| *own == number) {
            Some((_, comparison)) => comparison,
            None => Comparison::start(self.request, self.submission, number).map_err(locate)?,
        };
        step(&mut self.running.insert((number, comparison)).1).map_err(locate)
    }
}
