//! Gathers the lines of a log into a curve, a final metric and the cause of a crash.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

use super::line::{Line, LineParser};
use super::{Curve, Divergence, Kind, Patterns, Point, Position, Tail};
use crate::memory::Metric;
use crate::settings::Settings;
use crate::text::{one_line, without_colours};

/// After this many points of a kind, every second one is kept, then every fourth, and so on. No
/// point is dropped later, so a replay sees the same curve as the live run did.
const POINTS_PER_STRIDE: usize = 4000;
const MOST_NUMBERS: usize = 64;
const REASON_WIDTH: usize = 400;
/// A last report at this share of the budget counts as the run's end.
const NEARLY_DONE: f64 = 0.95;

/// Everything that a log has said.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub curve: Curve,
    /// The final metric. A value from the middle of a run that then died is none.
    pub metric: Option<f64>,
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
    /// Made on a line with a step or a time, as a periodic evaluation is.
    periodic: bool,
    followed_by_error: bool,
}

#[derive(Clone, Debug)]
pub struct LogReader {
    metric: Metric,
    parser: LineParser,
    patterns: Patterns,
    configured_budget: Option<f64>,
    run: Run,
}

#[derive(Clone, Debug, Default)]
struct Run {
    curve: Curve,
    /// The points seen and kept, for each kind.
    thinning: [(usize, usize); 2],
    at: Position,
    total_steps: Option<f64>,
    first_remaining: Option<f64>,
    last_time: Option<f64>,
    time_is_per_step: bool,
    report: Option<Report>,
    numbers: Map<String, Value>,
    error: Option<String>,
    fatal: bool,
    last_line: String,
}

impl LogReader {
    pub fn new(metric: &Metric, settings: &Settings) -> Self {
        Self {
            metric: metric.clone(),
            parser: LineParser::new(&metric.name),
            patterns: settings.log.clone(),
            configured_budget: settings.budget_seconds,
            run: Run::default(),
        }
    }

    pub fn read_file(mut self, path: &Path) -> Result<Reading> {
        let mut tail = Tail::open(path)?;
        tail.read_lines(|line| self.read_line(line, None))?;
        Ok(self.reading(tail.unfinished(), None))
    }

    /// `clock` is the seconds since a live run began. It times a log that says nothing of time.
    pub fn read_line(&mut self, text: &str, clock: Option<f64>) {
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
        run.curve.budget_seconds = line.budget.or(run.curve.budget_seconds);
        let placed =
            (has_loss || line.metric.is_some()) && run.advance(&line, self.configured_budget);
        if has_loss {
            run.add_losses(&line, placed, clock);
        }
        if let Some(value) = line.metric {
            run.report = Some(Report { value, periodic: placed, followed_by_error: false });
        }
        if !placed {
            run.note_number(text);
            run.note_error(text);
        }
        // The stock trainer prints this in place of a loss that is NaN or over 100.
        if text == "FAIL" || (has_loss && text.ends_with(" FAIL")) {
            run.diverge(Position {
                step: Some(run.at.step.map_or(0.0, |step| step + 1.0)),
                ..run.at
            });
            run.fatal = true;
        }
        run.last_line.clear();
        run.last_line.push_str(text);
    }

    /// What the log says if `unfinished` is its last line. More lines may be read afterwards.
    pub fn reading(&self, unfinished: &str, clock: Option<f64>) -> Reading {
        let mut whole = self.clone();
        whole.read_line(unfinished, clock);
        let run = whole.run;
        let complete = run.is_complete(self.configured_budget);
        let report = run.report.filter(|report| match (report.periodic, complete) {
            (_, Some(true)) => true,
            (true, Some(false)) => false,
            _ => !report.followed_by_error,
        });
        let metric = report.map(|report| report.value).filter(|value| self.metric.can_be(*value));
        Reading {
            failure: metric.is_none().then(|| run.failure(&self.metric.name, report)),
            ended: run.fatal
                || report.is_some_and(|report| !report.periodic || complete == Some(true)),
            numbers: run.numbers,
            curve: run.curve,
            metric,
        }
    }
}

impl Run {
    /// Moves on to the line's position, and says whether it gave one.
    fn advance(&mut self, line: &Line, configured_budget: Option<f64>) -> bool {
        let seconds = line.seconds.or_else(|| self.elapsed_from(line.time?));
        let by_remaining = line.remaining.filter(|_| seconds.is_none()).and_then(|remaining| {
            let first = *self.first_remaining.get_or_insert(remaining);
            let budget = self.curve.budget_seconds.or(configured_budget).unwrap_or(first);
            (budget > 0.0).then(|| 1.0 - remaining / budget)
        });
        let by_seconds =
            seconds.zip(self.curve.budget_seconds).map(|(seconds, budget)| seconds / budget);
        let by_steps = line
            .step
            .zip(line.total_steps)
            .filter(|(_, total)| *total > 0.0 && seconds.or(self.at.seconds).is_none());
        let fraction = line
            .fraction
            .or(by_seconds)
            .or(by_remaining)
            .or(by_steps.map(|(step, total)| step / total));
        if !(Position { step: line.step, fraction, seconds }).is_known() {
            return false;
        }
        let timed = fraction.or(seconds).is_some();
        let at = Position {
            step: line.step.or(self.at.step),
            fraction: if timed { fraction } else { self.at.fraction },
            seconds: if timed { seconds } else { self.at.seconds },
        };
        let moved = if line.step.is_some() { at.step != self.at.step } else { at != self.at };
        if moved && line.training_loss.is_some() {
            // Training went on, so whatever was reported before was not the end.
            (self.report, self.error, self.fatal) = (None, None, false);
            self.numbers.clear();
        }
        self.at = at;
        self.total_steps = line.total_steps.or(self.total_steps);
        true
    }

    /// A bare `time` is taken as the elapsed time until it first falls.
    fn elapsed_from(&mut self, time: f64) -> Option<f64> {
        if !self.time_is_per_step && self.last_time.replace(time).is_some_and(|last| time < last) {
            self.time_is_per_step = true;
            self.at.seconds = None;
            self.curve.points.iter_mut().for_each(|point| point.at.seconds = None);
        }
        (!self.time_is_per_step).then_some(time)
    }

    fn add_losses(&mut self, line: &Line, placed: bool, clock: Option<f64>) {
        let mut at = self.at;
        if at.fraction.or(at.seconds).is_none() {
            at.seconds = clock;
        }
        // Without a position of its own, a line may be a settings dump or a traceback.
        let untimed_run = clock.is_some() && !self.at.is_known();
        let losses = [
            (Kind::Validation, line.validation_loss.filter(|_| at.is_known())),
            (Kind::Training, line.training_loss.filter(|_| placed || untimed_run)),
        ];
        for (kind, loss) in losses {
            match loss {
                Some(loss) if loss.is_finite() => {
                    let (seen, kept) = &mut self.thinning[kind as usize];
                    if seen.trailing_zeros() as usize >= *kept / POINTS_PER_STRIDE {
                        self.curve.points.push(Point { at, kind, loss });
                        *kept += 1;
                    }
                    *seen += 1;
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
    }

    fn note_number(&mut self, text: &str) {
        let Some((name, value)) = text.split_once([':', '=']) else {
            return;
        };
        let name = name.trim_start_matches("METRIC ").trim();
        let is_name = (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_name
            && self.numbers.len() < MOST_NUMBERS
            && let Ok(number) = value.trim().replace(',', "").parse::<serde_json::Number>()
        {
            self.numbers.insert(name.to_owned(), number.into());
        }
    }

    fn note_error(&mut self, text: &str) {
        // torchrun prefixes each line with its rank.
        let text = text
            .strip_prefix("[rank")
            .and_then(|rest| rest.split_once("]: "))
            .map_or(text, |(_, rest)| rest);
        let head = text.split([':', ' ']).next().unwrap_or_default();
        let is_exception =
            ["Error", "Exception", "KeyboardInterrupt"].iter().any(|end| head.ends_with(end));
        let is_fatal = is_exception
            || ["command not found", "Segmentation fault", "core dumped"]
                .iter()
                .any(|sign| text.contains(sign))
            || text == "Killed";
        if !is_fatal {
            return;
        }
        // torchrun's own error only says that a worker failed.
        if self.error.is_none() || !head.ends_with("ChildFailedError") {
            self.error = Some(one_line(text, REASON_WIDTH));
        }
        self.fatal = true;
        if let Some(report) = &mut self.report {
            report.followed_by_error = true;
        }
    }

    /// None where the log gives no way to tell.
    fn is_complete(&self, configured_budget: Option<f64>) -> Option<bool> {
        let by_steps = self.at.step.zip(self.total_steps).map(|(step, total)| step + 1.0 >= total);
        let share = self.at.fraction.or_else(|| Some(self.at.seconds? / configured_budget?));
        let by_time = share.map(|share| share >= NEARLY_DONE);
        by_steps.into_iter().chain(by_time).reduce(|one, other| one || other)
    }

    fn failure(&self, metric: &str, report: Option<Report>) -> String {
        if let Some(report) = report {
            return format!("the log gives {metric} as {}", report.value);
        }
        if let Some(divergence) = &self.curve.divergence {
            return divergence.describe();
        }
        if let Some(error) = &self.error {
            return error.clone();
        }
        let step = self.at.step.map(|step| format!(" at step {step}")).unwrap_or_default();
        let share =
            self.at.fraction.map(|share| format!(" ({:.1}%)", 100.0 * share)).unwrap_or_default();
        match (self.last_line.as_str(), self.at.is_known()) {
            ("", _) => "the log is empty".to_owned(),
            (_, true) => format!("the log ends{step}{share} with no final {metric}"),
            (last, false) => {
                format!("the log has no {metric}, and ends with: {}", one_line(last, REASON_WIDTH))
            }
        }
    }
}

#[cfg(test)]
#[path = "reader_tests.rs"]
mod tests;
