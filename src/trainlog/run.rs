//! Gathers the lines of one run into a curve, a result and the cause of a crash.

use serde_json::{Map, Value};

use super::ending::{Errors, REASON_WIDTH, closes_training};
use super::line::{Counter, Line};
use super::progress::Progress;
use super::recorder::Recorder;
use super::result::{Extent, Report, Reports};
use super::summary::Summary;
use crate::record::Metric;
use crate::record::curve::{Counting, Curve, Kind, Position};
use crate::support::text::{one_line, words};

/// Everything that a log has said.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub curve: Curve,
    /// The final metric. A value from the middle of a run that then died is none.
    pub metric: Option<f64>,
    /// The metric that was printed after the last step, whether or not the run looks finished.
    pub last_metric: Option<f64>,
    /// The significant digits that it was printed with, unless it is an integer.
    pub digits: Option<usize>,
    /// The `name: number` lines of the closing summary.
    pub numbers: Map<String, Value>,
    /// Why there is no metric.
    pub failure: Option<String>,
    /// The last error since the last step.
    pub error: Option<String>,
    /// Whether the log itself shows that the run is over.
    pub ended: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    configured_budget: Option<f64>,
    progress: Progress,
    /// The clock at the first sign of training. The start-up before it differs from run to run.
    clock_start: Option<f64>,
    stage: Stage,
    /// Whether training has gone on after the trainer said that it was over.
    closings_mislead: bool,
    promises_closing: bool,
    /// The held-out values on the last bar, which shows them until there are new ones.
    on_bar: [Option<f64>; 2],
    has_validation_set: bool,
    pub recorder: Recorder,
    pub reports: Reports,
    pub summary: Summary,
    errors: Errors,
    last_line: String,
}

#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    Training,
    /// The trainer has said that training is over, here and out of so many steps.
    Closed { at: Position, total_steps: Option<f64> },
    /// It trains again with another counter, as it does to quantise or at test time, and has
    /// stopped short of that counter's end, if it has one.
    Afterwards { is_unfinished: bool },
}

impl Run {
    pub fn new(configured_budget: Option<f64>) -> Self {
        Self { configured_budget, ..Self::default() }
    }

    /// Makes the first epoch of this run count as its baseline's did, once that had started again.
    pub fn count_like(&mut self, baseline: &Curve) {
        if baseline.counting == Counting::Batches {
            self.progress.counters.counting = Counting::Batches;
        }
    }

    /// Takes in a line with its text, and says whether it has a position of its own.
    pub fn read(&mut self, mut line: Line, text: &str, clock: Option<f64>) -> bool {
        if self.starts_another_run(&line) {
            *self = Self::new(self.configured_budget);
        }
        // Rich writes its bar to a file only once, when the trainer closes it.
        let is_last_frame = !self.progress.at.is_known()
            && self.errors.last.is_none()
            && line.epoch.is_some()
            && text.contains(" • ")
            && text.contains('━');
        let ends_epoch =
            line.count.and_then(Counter::share) == Some(1.0) && text.contains("s/step");
        if line.has_loss() || line.epoch_leads {
            self.clock_start = self.clock_start.or(clock);
        }
        let clock = clock.map(|now| now - self.clock_start.unwrap_or(now));
        let before = self.progress.at;
        self.drop_unfinished_values(&mut line);
        let placed = self.advance(&line);
        if matches!(self.stage, Stage::Training) {
            self.record(&line, placed, before, clock);
        } else if placed && line.training_loss.is_some_and(|loss| !loss.is_finite()) {
            self.diverge(self.progress.at);
        }
        self.note_metric(&line, text, placed, ends_epoch);
        if !placed {
            self.note_other(&line, text);
        }
        let can_close = line.training_loss.is_none() || line.is_bar;
        if self.progress.at.is_known() && (is_last_frame || (can_close && closes_training(text))) {
            self.close(&line);
        }
        // The stock trainer prints this in place of a loss that is NaN or over 100.
        if text == "FAIL" || (line.has_loss() && text.ends_with(" FAIL")) {
            let at = self.progress.at;
            self.diverge(Position { step: Some(at.step.map_or(0.0, |step| step + 1.0)), ..at });
            self.errors.is_fatal = true;
        }
        self.promises_closing |= line.promises_closing;
        self.last_line.clear();
        self.last_line.push_str(text);
        placed
    }

    /// Whether a second run was appended to the file.
    fn starts_another_run(&self, line: &Line) -> bool {
        let counts_again = match (self.stage, line.counter()) {
            (Stage::Closed { at, total_steps }, Some(Counter { done, total: total @ Some(_) })) => {
                line.training_loss.is_some() && total == total_steps && Some(done) < at.step
            }
            _ => false,
        };
        counts_again
            || (line.budget.is_some() && !line.has_loss() && !self.recorder.curve.is_empty())
    }

    /// Leaves a line only the values that are new and complete: not those of an evaluation that is
    /// under way, nor the old ones that an epoch's bar still shows.
    fn drop_unfinished_values(&mut self, line: &mut Line) {
        if line.count_is_held_out {
            self.on_bar = [None; 2];
        }
        if self.progress.counters.is_evaluation_pass(line) {
            let Line { validation_loss, loss_is_of_test, metric, .. } = *line;
            let is_done = line.count.is_some_and(Counter::is_done);
            *line = Line::default();
            if is_done {
                *line = Line { validation_loss, loss_is_of_test, metric, ..*line };
            } else if metric.is_some() {
                self.reports.current = None;
            }
        } else if line.is_bar && line.epoch_leads {
            let held_out = line.metric.filter(|value| value.is_held_out());
            let shown = [line.validation_loss, held_out.and_then(|value| value.number)];
            let [loss, metric] = std::mem::replace(&mut self.on_bar, shown);
            line.validation_loss.take_if(|own| Some(*own) == loss);
            line.metric.take_if(|_| metric.is_some() && metric == shown[1]);
        }
    }

    /// Moves on to a line's position, and says whether it is a result with a position of its own.
    fn advance(&mut self, line: &Line) -> bool {
        let before = self.progress.at;
        self.progress.budget = line.budget.or(self.progress.budget);
        if !line.has_loss() && line.metric.is_none() {
            let opens_epoch = self.progress.counters.opens_epoch(line);
            self.progress.note(line);
            if opens_epoch || (before.is_known() && self.progress.at.step != before.step) {
                self.reports.outdate();
            }
            return false;
        }
        let doubts = |own: &Progress| (own.time_is_per_step, own.counts_batches());
        let (had_step_times, had_batches) = doubts(&self.progress);
        let placed = self.progress.advance(line, self.configured_budget);
        let (has_step_times, has_batches) = doubts(&self.progress);
        if has_step_times && !had_step_times {
            self.recorder.correct(|at| at.seconds = None);
        }
        if has_batches && !had_batches {
            self.recorder.correct(|at| at.fraction = None);
        }
        let at = self.progress.at;
        let moved = if line.step.is_some() { at.step != before.step } else { at != before };
        if moved && line.training_loss.is_some() {
            self.reports.outdate();
            (self.errors, self.summary) = Default::default();
            let is_unfinished =
                line.counter().or(line.epoch).is_some_and(|own| !own.is_nearly_done());
            match self.stage {
                Stage::Training => {}
                Stage::Closed { at: end, total_steps }
                    if at.is_beyond(&end) && self.progress.counters.total_steps == total_steps =>
                {
                    (self.stage, self.closings_mislead) = (Stage::Training, true);
                }
                _ => self.stage = Stage::Afterwards { is_unfinished },
            }
        }
        placed
    }

    /// Adds a line's values to the curve. The metric comes first, so that the gate knows it when it
    /// looks at a loss of the same line.
    fn record(&mut self, line: &Line, placed: bool, before: Position, clock: Option<f64>) {
        let mut at = self.progress.at;
        // Without a position of its own, a line may be a settings dump or a traceback.
        let is_untimed_run = clock.is_some() && !at.is_known();
        // Lightning empties an epoch's bar before it gives it the next number.
        let went_back = line.is_bar && before.is_beyond(&at);
        // A counted share gets the clock too, since it may turn out to be only of an epoch.
        if at.seconds.is_none() && !line.has_time() {
            at.seconds = clock;
        }
        self.has_validation_set |= line.validation_loss.is_some() && !line.loss_is_of_test;
        let is_of_other_set = line.loss_is_of_test && self.has_validation_set;
        let value = line.metric.filter(|value| !(value.is_stand_in && self.has_validation_set));
        if let Some(value) = value.and_then(|value| value.number)
            && value.is_finite()
            && at.is_known()
        {
            self.recorder.add_evaluation(at, value);
        }
        let losses = [
            (Kind::Validation, line.validation_loss.filter(|_| at.is_known() && !is_of_other_set)),
            (
                Kind::Training,
                line.training_loss.filter(|_| (placed || is_untimed_run) && !went_back),
            ),
        ];
        for (kind, loss) in losses {
            match loss {
                Some(loss) if loss.is_finite() => self.recorder.add_loss(at, kind, loss),
                Some(_) => self.diverge(at),
                None => {}
            }
        }
    }

    fn diverge(&mut self, at: Position) {
        self.recorder.diverge(at);
        self.reports.current.take_if(|report| report.is_periodic);
    }

    fn note_metric(&mut self, line: &Line, text: &str, placed: bool, ends_epoch: bool) {
        let Some(value) = line.metric else { return };
        let is_closing = match self.stage {
            Stage::Training => false,
            Stage::Closed { at, .. } => {
                line.counter().is_none_or(|own| own.is_done() || Some(own.done) == at.step)
                    || line.is_bar
            }
            Stage::Afterwards { is_unfinished } => {
                !is_unfinished && line.counter().or(line.epoch).is_none()
            }
        };
        self.reports.note(Report {
            value,
            line: if value.number.is_none() { one_line(text, REASON_WIDTH) } else { String::new() },
            is_periodic: placed || matches!(self.stage, Stage::Afterwards { is_unfinished: true }),
            is_closing,
            ends_epoch,
            is_mid_epoch: line.epoch_leads && line.counter().is_some_and(|own| !own.is_done()),
            stands_at_closing: line.promises_closing || (line.is_bar && value.is_held_out()),
            is_followed_by_error: false,
        });
    }

    /// Takes in a line with no position, which may be of the summary or an error.
    fn note_other(&mut self, line: &Line, text: &str) {
        let reports = &mut self.reports;
        let is_number = self.summary.note(text);
        reports.has_summary |= text == "---"
            || (line.metric.is_some()
                && words(text).any(|word| word == "final" || word == "metric"))
            || (is_number && reports.current.is_some() && self.summary.numbers.len() >= 3);
        if self.errors.note(text)
            && let Some(report) = &mut reports.current
        {
            report.is_followed_by_error = true;
        }
    }

    fn close(&mut self, line: &Line) {
        if self.closings_mislead {
            return;
        }
        let (at, total_steps) = (self.progress.at, self.progress.counters.total_steps);
        if line.step.is_some_and(|own| own.total == total_steps && Some(own.done - 1.0) > at.step) {
            self.reports.outdate();
        }
        self.reports.close();
        if matches!(self.stage, Stage::Training) {
            self.stage = Stage::Closed { at, total_steps };
        }
    }

    /// What the run's lines say. `is_redrawing` tells that the last is a bar with no line ending.
    pub fn into_reading(self, metric: &Metric, is_redrawing: bool) -> Reading {
        let current = self.reports.current.as_ref();
        let has_failed = current.is_some_and(|own| own.is_periodic && own.is_followed_by_error);
        let is_open =
            is_redrawing || self.promises_closing || current.is_some_and(|own| own.is_mid_epoch);
        let is_complete = self.progress.is_complete(self.configured_budget, has_failed || is_open);
        let is_complete = is_complete.or(is_open.then_some(false));
        let extent = Extent { is_complete, is_at_last_line: self.progress.is_at_last_line() };
        let report = self.reports.result(extent);
        let value =
            |report: Option<&Report>| report?.value.number.filter(|own| metric.can_be(*own));
        let result = value(report);
        let is_over = self.reports.has_summary || is_complete == Some(true);
        Reading {
            failure: result.is_none().then(|| self.failure(metric, is_complete)),
            ended: self.errors.is_fatal || report.is_some_and(|own| is_over || own.is_closing),
            metric: result,
            last_metric: result.or(value(current.filter(|own| !own.is_followed_by_error))),
            digits: current.and_then(|report| report.value.digits),
            error: self.errors.last,
            numbers: self.summary.numbers,
            curve: Curve {
                budget_seconds: self.progress.budget,
                counting: self.progress.counters.counting,
                ..self.recorder.curve
            },
        }
    }

    fn failure(&self, metric: &Metric, is_complete: Option<bool>) -> String {
        let (name, curve) = (&metric.name, &self.recorder.curve);
        let current = self.reports.current.as_ref();
        match current.map(|report| (report.value.number, &report.line)) {
            Some((None, line)) => {
                return format!("{name} is not one plain number, such as 1.25, in: {line}");
            }
            Some((Some(value), _)) if !metric.can_be(value) => {
                return format!("the log gives {name} as {value}");
            }
            _ => {}
        }
        if let Some(cause) = curve.divergence.map(|own| own.describe()).or(self.errors.last.clone())
        {
            return cause;
        }
        let at = self.progress.at;
        let step = at.step.map(|step| format!(" at step {step}")).unwrap_or_default();
        let share =
            at.fraction.map(|share| format!(" ({:.1}%)", 100.0 * share)).unwrap_or_default();
        let has_validation_loss = curve.of_kind(Kind::Validation).next().is_some();
        let number = |report: Option<&Report>| report?.value.number;
        let advice = match (number(current), number(self.reports.outdated.as_ref())) {
            (Some(value), _) => format!("; it gives {value} before the run's end"),
            (None, Some(value)) => format!("; training went on after its last, {value}"),
            _ if is_complete != Some(false) && has_validation_loss && name != "val_loss" => {
                "; for its validation loss, write metric = \"val_loss\" in duse.toml".to_owned()
            }
            _ => String::new(),
        };
        match (self.last_line.as_str(), at.is_known()) {
            (_, true) => format!("the log ends{step}{share} with no final {name}{advice}"),
            ("", false) => "the log is empty".to_owned(),
            (last, false) => {
                format!("the log has no {name}, and ends with: {}", one_line(last, REASON_WIDTH))
            }
        }
    }
}
