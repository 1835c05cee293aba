//! The file of JSON lines in which a trainer tells its numbers, so that nothing is left to parsing.

use serde_json::{Map, Value as Json};

use super::line::{Counter, Line, Value};
use super::run::Run;
use super::{LogReader, Reading};
use crate::record::Metric;
use crate::record::curve::Kind;
use crate::support::python_json::replace_not_finite;
use crate::support::text::one_line;

/// The variable that names the file to a trainer.
pub const METRICS_VARIABLE: &str = "DUSE_METRICS";

#[derive(Clone, Debug)]
pub struct MetricsReader {
    metric: Metric,
    run: Run,
    lines: usize,
    gives_metric: bool,
    /// What is wrong with the first line that cannot be read.
    flaw: Option<String>,
}

impl MetricsReader {
    /// A reader with the settings of one that has not read anything yet.
    pub fn like(log: &LogReader) -> Self {
        let (metric, run) = (log.metric.clone(), log.run.clone());
        Self { metric, run, lines: 0, gives_metric: false, flaw: None }
    }

    pub fn read_line(&mut self, text: &str, clock: Option<f64>) {
        if text.trim().is_empty() {
            return;
        }
        self.lines += 1;
        let object = serde_json::from_str(&replace_not_finite(text, r#""nan""#));
        match object.ok().and_then(|object| Some((self.line_of(&object)?, object))) {
            Some((line, object)) => {
                self.gives_metric |= line.metric.is_some();
                self.run.read(line, "", clock);
                for (name, value) in object.iter().filter(|_| line.training_loss.is_none()) {
                    self.run.summary.set(name, value.as_number().cloned());
                }
            }
            None => {
                self.flaw.get_or_insert(format!(
                    "line {} of ${METRICS_VARIABLE} is not a JSON object of numbers: {}",
                    self.lines,
                    one_line(text, 200)
                ));
            }
        }
    }

    /// What an object says, or none if a key that duse reads holds no number.
    fn line_of(&self, object: &Map<String, Json>) -> Option<Line> {
        let number = |key: &str| match object.get(key) {
            None | Some(Json::Null) => Some(None),
            Some(Json::String(text)) => text.parse().ok().map(Some),
            Some(other) => other.as_f64().map(Some),
        };
        let total_steps = number("total_steps")?;
        let metric = number(&self.metric.name)?;
        Some(Line {
            step: number("step")?.map(|step| Counter::new(step, total_steps)),
            fraction: number("progress")?,
            seconds: number("seconds")?,
            training_loss: number("loss")?.or(number("train_loss")?),
            validation_loss: number("val_loss")?.or(number("eval_loss")?),
            metric: metric.map(|number| Value { number: Some(number), ..Value::default() }),
            ..Line::default()
        })
    }

    /// The log's reading, with the curve, the result and the other numbers that this file gives.
    pub fn overrule(&self, mut log: Reading) -> Reading {
        let told = self.run.clone().into_reading(&self.metric, false);
        // A single validation loss is only the result.
        let is_curve =
            told.curve.points.len() > 1 || told.curve.of_kind(Kind::Training).count() > 0;
        if is_curve || told.curve.divergence.is_some() {
            log.curve = told.curve;
        }
        log.numbers.extend(told.numbers);
        if self.flaw.is_some() {
            (log.metric, log.last_metric, log.failure) = (None, None, self.flaw.clone());
        } else if self.gives_metric {
            let failure = told.failure.map(|own| format!("in ${METRICS_VARIABLE}, {own}"));
            log.failure = failure.map(|own| log.error.clone().unwrap_or(own));
            (log.metric, log.last_metric, log.digits) = (told.metric, told.last_metric, None);
            log.ended |= told.ended;
        }
        log
    }
}
