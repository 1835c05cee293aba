//! Takes a log's text line by line, and has each parsed in the way that fits it.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;

use super::columns::Columns;
use super::flood::{FLOOD, FloodFilter, Guess};
use super::line::Line;
use super::parser::LineParser;
use super::run::Run;
use super::{Patterns, Reading, Tail};
use crate::record::Metric;
use crate::record::curve::Curve;
use crate::support::text::without_colours;

#[derive(Clone, Debug)]
pub struct LogReader {
    pub(super) metric: Metric,
    parser: LineParser,
    patterns: Patterns,
    columns: Option<Columns>,
    /// The name at the end of the last line, whose number may have been wrapped onto the next.
    wrapped_name: Option<String>,
    /// Whether the trainer has printed its own source, whose assignments are no results.
    has_source: bool,
    lines: usize,
    filter: Option<FloodFilter>,
    /// How the last line with a training loss began.
    step_line_start: Option<[u8; 3]>,
    pub(super) run: Run,
}

impl LogReader {
    pub fn new(metric: &Metric, patterns: &Patterns, budget_seconds: Option<f64>) -> Self {
        Self {
            metric: metric.clone(),
            parser: LineParser::new(&metric.name),
            patterns: patterns.clone(),
            columns: None,
            wrapped_name: None,
            has_source: false,
            lines: 0,
            filter: None,
            step_line_start: None,
            run: Run::new(budget_seconds),
        }
    }

    /// The same reader, for a run that is compared with this baseline while it is still going.
    pub fn beside(mut self, baseline: Option<&Curve>) -> Self {
        baseline.inspect(|baseline| self.run.count_like(baseline));
        self
    }

    pub fn read_file(mut self, path: &Path) -> Result<Reading> {
        let mut tail = Tail::open(path)?;
        tail.read_lines(|line| self.read_line(line, None))?;
        Ok(self.reading(tail.unfinished(), None))
    }

    /// Takes in one line. `clock` is the seconds since a live run began. It times a log that says
    /// nothing of time.
    pub fn read_line(&mut self, text: &str, clock: Option<f64>) {
        self.take(text, clock);
    }

    /// Takes in a line, and gives what it says unless it is passed over.
    fn take(&mut self, text: &str, clock: Option<f64>) -> Option<Line> {
        if text.is_empty() || self.skips(text) {
            return None;
        }
        let mut plain = without_colours(text);
        if plain.contains('\u{a0}') {
            plain = plain.replace('\u{a0}', " ").into();
        }
        let text = Some(plain.trim()).filter(|text| !text.is_empty())?;
        self.has_source |= plain.starts_with("def ");
        if self.has_source && text.matches(" = ").count() == 1 && self.run.recorder.curve.is_empty()
        {
            return None;
        }
        let named = self.with_names(text, plain.starts_with("  "));
        let mut line = self.parser.parse(&named);
        if !self.patterns.is_empty() {
            line = self.patterns.apply(text, line, &self.parser.unit);
        }
        if self.run.read(line, text, clock) && line.training_loss.is_some() {
            self.step_line_start = text.as_bytes().first_chunk().copied();
        }
        Some(line)
    }

    /// The line with the names that an earlier one gave for its numbers.
    fn with_names<'a>(&mut self, text: &'a str, is_indented: bool) -> Cow<'a, str> {
        let name = text.strip_suffix(':').and_then(|rest| rest.rsplit(' ').next());
        let earlier = std::mem::replace(&mut self.wrapped_name, name.map(str::to_owned));
        if let Some(columns) = Columns::of_header(text) {
            self.columns = Some(columns);
        }
        let starts_with_decimal = || {
            text.split(' ')
                .next()
                .is_some_and(|own| own.contains('.') && own.parse::<f64>().is_ok())
        };
        match earlier.filter(|_| is_indented && starts_with_decimal()) {
            Some(name) => format!("{name}: {text}").into(),
            None => self
                .columns
                .as_ref()
                .and_then(|own| own.named(text))
                .map_or(text.into(), Cow::Owned),
        }
    }

    /// In a flood, passes over chatter and the step lines that thinning would drop.
    fn skips(&mut self, text: &str) -> bool {
        self.lines += 1;
        if self.lines <= FLOOD || !self.patterns.is_empty() || self.columns.is_some() {
            return false;
        }
        let filter = self.filter.get_or_insert_with(|| FloodFilter::new(&self.metric.name));
        match filter.guess(text) {
            Guess::Chatter => true,
            Guess::SummaryNumber => self.run.summary.is_full(),
            Guess::TrainingLoss => {
                let starts_alike =
                    |start| text.trim_start().as_bytes().first_chunk() == Some(&start);
                self.run.reports.current.is_none()
                    && self.step_line_start.is_some_and(starts_alike)
                    && self.run.recorder.skip_training_loss()
            }
            Guess::Other => false,
        }
    }

    /// What the log says if `unfinished` is its last line. More lines may be read afterwards.
    pub fn reading(&self, unfinished: &str, clock: Option<f64>) -> Reading {
        let mut whole = self.clone();
        let last = whole.take(unfinished, clock);
        let is_redrawing = last.is_some_and(|line| line.is_bar || line.count.is_some());
        whole.run.into_reading(&self.metric, is_redrawing)
    }
}

#[cfg(test)]
#[path = "reader_tests.rs"]
mod tests;
