//! Gathers the lines of a log into a curve, a final metric and the cause of a crash.

use std::path::Path;

use anyhow::Result;
use regex::Regex;
use serde_json::{Map, Value};

use super::line::{Line, LineParser};
use super::progress::Progress;
use super::{Patterns, Tail};
use crate::record::Metric;
use crate::record::curve::{Curve, Divergence, Kind, Point, Position};
use crate::support::text::{one_line, without_colours, words};

/// The points of a kind after which only every second one is kept, then every fourth, and so on. No
/// point is dropped later, so a replay sees the same curve as the live run did.
const POINTS_PER_STRIDE: usize = 4000;
/// The lines past which a log is a flood, and a quick search decides which lines are parsed.
const FLOOD: usize = 10_000;
const MOST_NUMBERS: usize = 64;
const LONGEST_SUMMARY_LINE: usize = 64;
const REASON_WIDTH: usize = 400;

/// Everything that a log has said.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub curve: Curve,
    /// The final metric. A value from the middle of a run that then died is none.
    pub metric: Option<f64>,
    /// The metric that was printed after the last step, whether or not the run looks finished.
    pub last_metric: Option<f64>,
    /// The `name: number` lines of the closing summary.
    pub numbers: Map<String, Value>,
    /// Why there is no metric.
    pub failure: Option<String>,
    /// Whether the log itself shows that the run is over.
    pub ended: bool,
}

#[derive(Clone, Copy, Debug)]
struct Report {
    value: f64,
    /// Whether it was on a line with a step or a time, as a periodic evaluation is.
    periodic: bool,
    doubtful: bool,
    followed_by_error: bool,
}

#[derive(Clone, Debug)]
pub struct LogReader {
    metric: Metric,
    parser: LineParser,
    patterns: Patterns,
    configured_budget: Option<f64>,
    lines: usize,
    filter: Option<LineFilter>,
    run: Run,
}

#[derive(Clone, Debug)]
struct LineFilter {
    loss: Regex,
    anything_else: Regex,
}

#[derive(Clone, Debug, Default)]
struct Run {
    curve: Curve,
    /// The points seen and kept, for each kind.
    thinning: [(usize, usize); 2],
    progress: Progress,
    /// How the last line with a training loss began.
    step_line_start: Option<[u8; 3]>,
    report: Option<Report>,
    /// Whether the lines since the last step look like a closing summary.
    has_summary: bool,
    numbers: Map<String, Value>,
    error: Option<String>,
    in_traceback: bool,
    fatal: bool,
    last_line: String,
}

impl LogReader {
    pub fn new(metric: &Metric, patterns: &Patterns, budget_seconds: Option<f64>) -> Self {
        Self {
            metric: metric.clone(),
            parser: LineParser::new(&metric.name),
            patterns: patterns.clone(),
            configured_budget: budget_seconds,
            lines: 0,
            filter: None,
            run: Run::default(),
        }
    }

    pub fn read_file(mut self, path: &Path) -> Result<Reading> {
        let mut tail = Tail::open(path)?;
        tail.read_lines(|line| self.read_line(line, None))?;
        Ok(self.reading(tail.unfinished(), None))
    }

    /// Takes in one line. `clock` is the seconds since a live run began. It times a log that says
    /// nothing of time.
    pub fn read_line(&mut self, text: &str, clock: Option<f64>) {
        if text.is_empty() || self.skips(text) {
            return;
        }
        let text = without_colours(text);
        let text = text.trim();
        if text.is_empty() {
            return;
        }
        let mut line = self.parser.parse(text);
        if !self.patterns.is_empty() {
            line = self.patterns.apply(text, line);
        }
        let has_loss = line.training_loss.or(line.validation_loss).is_some();
        if line.budget.is_some() && !has_loss && !self.run.curve.is_empty() {
            // A second run was appended to the file.
            self.run = Run::default();
        }
        let run = &mut self.run;
        let placed = run.advance(&line, has_loss, self.configured_budget);
        if has_loss {
            run.add_losses(&line, placed, clock);
        }
        if let Some(value) = line.metric {
            run.note_report(Report {
                value,
                periodic: placed,
                doubtful: line.metric_is_doubtful,
                followed_by_error: false,
            });
        }
        if placed && line.training_loss.is_some() {
            run.step_line_start = text.as_bytes().first_chunk().copied();
        }
        if !placed {
            run.note_summary(text, line.metric.is_some());
            run.note_error(text);
        }
        // The stock trainer prints this in place of a loss that is NaN or over 100.
        if text == "FAIL" || (has_loss && text.ends_with(" FAIL")) {
            let at = run.progress.at;
            run.diverge(Position { step: Some(at.step.map_or(0.0, |step| step + 1.0)), ..at });
            run.fatal = true;
        }
        run.last_line.clear();
        run.last_line.push_str(text);
    }

    /// In a flood, passes over chatter and the step lines that thinning would drop.
    fn skips(&mut self, text: &str) -> bool {
        self.lines += 1;
        if self.lines <= FLOOD || !self.patterns.is_empty() {
            return false;
        }
        let filter = self.filter.get_or_insert_with(|| LineFilter::new(&self.metric.name));
        let run = &mut self.run;
        if filter.anything_else.is_match(text) {
            false
        } else if !filter.loss.is_match(text) {
            text.len() > LONGEST_SUMMARY_LINE
                || !text.ends_with(|c: char| c.is_ascii_digit())
                || run.numbers.len() == MOST_NUMBERS
        } else {
            let is_routine = run.report.is_none()
                && run
                    .step_line_start
                    .is_some_and(|start| text.trim_start().as_bytes().starts_with(&start));
            let is_dropped = is_routine && !run.keeps_next(Kind::Training);
            run.thinning[Kind::Training as usize].0 += usize::from(is_dropped);
            is_dropped
        }
    }

    /// What the log says if `unfinished` is its last line. More lines may be read afterwards.
    pub fn reading(&self, unfinished: &str, clock: Option<f64>) -> Reading {
        let mut whole = self.clone();
        whole.read_line(unfinished, clock);
        let mut run = whole.run;
        run.curve.budget_seconds = run.progress.budget;
        let errored = run.report.is_some_and(|report| report.periodic && report.followed_by_error);
        let complete = run.progress.is_complete(self.configured_budget, errored);
        let report = run.report.filter(|report| match complete {
            Some(true) => true,
            Some(false) => !report.periodic && !report.followed_by_error && run.has_summary,
            None => !report.followed_by_error,
        });
        let value = |report: Option<Report>| {
            report.map(|report| report.value).filter(|value| self.metric.can_be(*value))
        };
        let metric = value(report);
        Reading {
            failure: metric.is_none().then(|| run.failure(&self.metric, complete)),
            ended: run.fatal || (report.is_some() && (run.has_summary || complete == Some(true))),
            last_metric: metric.or(value(run.report.filter(|report| !report.followed_by_error))),
            numbers: run.numbers,
            curve: run.curve,
            metric,
        }
    }
}

impl LineFilter {
    fn new(metric: &str) -> Self {
        let word = regex::escape(
            &words(metric).filter(|word| word != "loss").last().unwrap_or("loss".to_owned()),
        );
        let capitals = word.to_uppercase();
        let compile = |pattern: &str| Regex::new(pattern).expect("a valid pattern");
        let signs = r"nan|NaN|[-=: ]inf|Inf|val|Val|test|FAIL|Error|Exception|Traceback|Killed|not found|fault|budget|Epoch|%\||---";
        Self {
            loss: compile("oss|OSS"),
            anything_else: compile(&format!("{signs}|{word}|{capitals}")),
        }
    }
}

impl Run {
    /// Moves on to a line's position, and says whether the line is a result with a position of its
    /// own.
    fn advance(&mut self, line: &Line, has_loss: bool, configured_budget: Option<f64>) -> bool {
        let (before, was_timed) = (self.progress.at, !self.progress.time_is_per_step);
        self.progress.budget = line.budget.or(self.progress.budget);
        if !has_loss && line.metric.is_none() {
            self.progress.note(line);
            return false;
        }
        let placed = self.progress.advance(line, configured_budget);
        if was_timed && self.progress.time_is_per_step {
            self.curve.points.iter_mut().for_each(|point| point.at.seconds = None);
        }
        let at = self.progress.at;
        let moved = if line.step.is_some() { at.step != before.step } else { at != before };
        if moved && line.training_loss.is_some() {
            // Training went on, so whatever was reported before was not the end.
            (self.report, self.error) = (None, None);
            (self.fatal, self.in_traceback, self.has_summary) = (false, false, false);
            self.numbers.clear();
        }
        placed
    }

    fn keeps_next(&self, kind: Kind) -> bool {
        let (seen, kept) = self.thinning[kind as usize];
        seen.trailing_zeros() as usize >= kept / POINTS_PER_STRIDE
    }

    fn add_losses(&mut self, line: &Line, placed: bool, clock: Option<f64>) {
        let mut at = self.progress.at;
        // Without a position of its own, a line may be a settings dump or a traceback.
        let untimed_run = clock.is_some() && !at.is_known();
        if at.fraction.or(at.seconds).is_none() {
            at.seconds = clock;
        }
        let losses = [
            (Kind::Validation, line.validation_loss.filter(|_| at.is_known())),
            (Kind::Training, line.training_loss.filter(|_| placed || untimed_run)),
        ];
        for (kind, loss) in losses {
            match loss {
                Some(loss) if loss.is_finite() => {
                    if self.keeps_next(kind) {
                        self.curve.points.push(Point { at, kind, loss });
                        self.thinning[kind as usize].1 += 1;
                    }
                    self.thinning[kind as usize].0 += 1;
                }
                Some(_) => self.diverge(at),
                None => {}
            }
        }
    }

    fn diverge(&mut self, at: Position) {
        self.curve
            .divergence
            .get_or_insert(Divergence { at, after_points: self.curve.points.len() });
        self.report = self.report.filter(|report| !report.periodic);
    }

    fn note_report(&mut self, report: Report) {
        let is_surer = |earlier: Report| !earlier.doubtful && !earlier.periodic;
        if !(report.doubtful && self.report.is_some_and(is_surer)) {
            self.report = Some(report);
        }
    }

    fn note_summary(&mut self, text: &str, has_metric: bool) {
        self.has_summary |= text == "---"
            || (has_metric && words(text).any(|word| word == "final" || word == "metric"));
        let Some((name, value)) = text.split_once([':', '=']) else {
            return;
        };
        let name = name.trim_start_matches("METRIC ").trim();
        let is_name = (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name {
            return;
        }
        match value.trim().replace(',', "").parse::<serde_json::Number>() {
            Ok(number) if self.numbers.len() < MOST_NUMBERS || self.numbers.contains_key(name) => {
                self.numbers.insert(name.to_owned(), number.into());
                self.has_summary |= self.report.is_some() && self.numbers.len() >= 3;
            }
            // An earlier value must not stand in for one that cannot be read.
            _ => _ = self.numbers.shift_remove(name),
        }
    }

    fn note_error(&mut self, text: &str) {
        // torchrun prefixes each line with its rank.
        let text = text
            .strip_prefix("[rank")
            .and_then(|rest| rest.split_once("]: "))
            .map_or(text, |(_, rest)| rest);
        self.in_traceback |= text.contains("Traceback");
        let head = text.split([':', ' ']).next().unwrap_or_default();
        let is_exception =
            ["Error", "Exception", "KeyboardInterrupt"].iter().any(|end| head.ends_with(end));
        let is_shells = text == "Killed"
            || ["not found", "Segmentation fault", "core dumped"]
                .iter()
                .any(|sign| text.trim_end_matches(')').ends_with(sign));
        if !is_exception && !is_shells {
            return;
        }
        // torchrun's own error only says that a worker failed.
        if self.error.is_none() || !head.ends_with("ChildFailedError") {
            self.error = Some(one_line(text, REASON_WIDTH));
        }
        self.fatal |= is_exception && self.in_traceback;
        if let Some(report) = &mut self.report {
            report.followed_by_error = true;
        }
    }

    fn failure(&self, metric: &Metric, complete: Option<bool>) -> String {
        let name = &metric.name;
        if let Some(report) = self.report.filter(|report| !metric.can_be(report.value)) {
            return format!("the log gives {name} as {}", report.value);
        }
        if let Some(cause) =
            self.curve.divergence.map(|divergence| divergence.describe()).or(self.error.clone())
        {
            return cause;
        }
        let at = self.progress.at;
        let step = at.step.map(|step| format!(" at step {step}")).unwrap_or_default();
        let share =
            at.fraction.map(|share| format!(" ({:.1}%)", 100.0 * share)).unwrap_or_default();
        let advice = match self.report {
            Some(report) => format!("; it gives {} before the run's end", report.value),
            None if complete != Some(false)
                && self.curve.of_kind(Kind::Validation).next().is_some()
                && name != "val_loss" =>
            {
                "; for its validation loss, write metric = \"val_loss\" in duse.toml".to_owned()
            }
            None => String::new(),
        };
        match (self.last_line.as_str(), at.is_known()) {
            ("", _) => "the log is empty".to_owned(),
            (_, true) => format!("the log ends{step}{share} with no final {name}{advice}"),
            (last, false) => {
                format!("the log has no {name}, and ends with: {}", one_line(last, REASON_WIDTH))
            }
        }
    }
}

#[cfg(test)]
#[path = "reader_tests.rs"]
mod tests;
