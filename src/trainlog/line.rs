//! What one line of a log says.

use super::fields::{Field, Unit, fields};
use crate::record::curve::Kind;

/// The words after which a number is about something else than this run's loss or result.
const ABOUT_OTHERS: [&str; 14] = [
    "best",
    "baseline",
    "previous",
    "target",
    "improvement",
    "improved",
    "delta",
    "change",
    "diff",
    "gain",
    "std",
    "min",
    "max",
    "expected",
];

/// A counter, such as `3/10` or just `3`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counter {
    pub done: f64,
    /// The counter's end, which is above 0.
    pub total: Option<f64>,
}

impl Counter {
    pub fn new(done: f64, total: Option<f64>) -> Self {
        Self { done, total: total.filter(|total| total.is_normal() && *total > 0.0) }
    }

    pub fn share(self) -> Option<f64> {
        Some(self.done / self.total?)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Line {
    pub step: Option<Counter>,
    /// A counter with no name, as in a progress bar.
    pub count: Option<Counter>,
    pub is_bar: bool,
    pub epoch: Option<Counter>,
    /// Whether the epoch comes first, so that the other counters run within it.
    pub epoch_leads: bool,
    pub fraction: Option<f64>,
    pub seconds: Option<f64>,
    /// A bare `time`, which is the elapsed time in some trainers and a step's in others.
    pub time: Option<f64>,
    pub remaining: Option<f64>,
    pub budget: Option<f64>,
    pub training_loss: Option<f64>,
    pub validation_loss: Option<f64>,
    pub metric: Option<f64>,
    /// The metric follows an unknown word, as in `top5 accuracy`.
    pub metric_is_doubtful: bool,
}

/// A name in lower case with `_` between its words, and one spelling for each data split.
pub fn canonical(name: &str, into: &mut String) {
    into.clear();
    for word in name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if !into.is_empty() {
            into.push('_');
        }
        let start = into.len();
        into.push_str(word);
        into[start..].make_ascii_lowercase();
        match &into[start..] {
            "valid" | "validation" | "eval" => into.replace_range(start.., "val"),
            "training" => into.replace_range(start.., "train"),
            _ => {}
        }
    }
}

/// Reads lines in the formats that need no pattern.
#[derive(Clone, Debug, Default)]
pub struct LineParser {
    metric: String,
    key: String,
    before: String,
}

/// What the earlier fields of a line mean for the later ones.
#[derive(Default)]
struct LineContext {
    split: Option<Kind>,
    /// Whether a nameless number belongs to the field before it, as in `accuracy: 98/100 (98%)`.
    after_other_field: bool,
}

impl LineParser {
    pub fn new(metric: &str) -> Self {
        let mut parser = Self::default();
        canonical(metric, &mut parser.metric);
        parser
    }

    pub fn parse(&mut self, text: &str) -> Line {
        let mut line = Line::default();
        let mut context = LineContext::default();
        for field in fields(text) {
            canonical(field.key, &mut self.key);
            canonical(field.before, &mut self.before);
            for word in self.before.split('_').chain([self.key.as_str()]) {
                match word {
                    "train" => context.split = Some(Kind::Training),
                    "val" | "test" => context.split = Some(Kind::Validation),
                    _ => {}
                }
            }
            if field.unit == Unit::Bar && context.split == Some(Kind::Validation) {
                // The bar of an evaluation pass says nothing of the training run.
                return Line::default();
            }
            if !self.before.rsplit('_').take(2).any(|word| ABOUT_OTHERS.contains(&word)) {
                self.read_result(&field, &mut line, &mut context);
            }
        }
        line
    }

    fn read_result(&self, field: &Field<'_>, line: &mut Line, context: &mut LineContext) {
        let qualifier = self.before.rsplit('_').next().unwrap_or_default();
        let of_training_split = context.split == Some(Kind::Training)
            && (qualifier == "train" || line.training_loss.is_some());
        if let Some(is_doubtful) = self.names_metric(qualifier, context.split, of_training_split)
            && (!is_doubtful || line.metric.is_none())
        {
            (line.metric, line.metric_is_doubtful) = (Some(field.value), is_doubtful);
        }
        let after_other_field = std::mem::take(&mut context.after_other_field);
        match loss_kind(&self.key, qualifier, context.split) {
            Some(Kind::Training) => _ = line.training_loss.get_or_insert(field.value),
            Some(Kind::Validation) => _ = line.validation_loss.get_or_insert(field.value),
            None if !field.value.is_finite() || (after_other_field && self.key.is_empty()) => {}
            None => {
                context.after_other_field =
                    !read_position(&self.key, qualifier, field, line) && !self.key.is_empty()
            }
        }
    }

    /// If the field is the metric, says whether that is in doubt.
    fn names_metric(
        &self,
        qualifier: &str,
        split: Option<Kind>,
        of_training_split: bool,
    ) -> Option<bool> {
        let key = self.key.strip_prefix("final_").unwrap_or(&self.key);
        let stem = self.metric.strip_suffix(key).filter(|_| !key.is_empty())?;
        if stem.is_empty() {
            let names_own_split =
                ["val_", "test_", "train_"].iter().any(|split| key.starts_with(split));
            let is_plain = ["", "val", "test", "final", "metric"].contains(&qualifier);
            return (names_own_split || !of_training_split).then_some(!is_plain);
        }
        let stem = stem.strip_suffix('_')?;
        (stem == qualifier
            || (stem == "val" && split == Some(Kind::Validation) && qualifier.is_empty()))
        .then_some(false)
    }
}

/// Says whether the field tells how far the run has come.
fn read_position(key: &str, qualifier: &str, field: &Field<'_>, line: &mut Line) -> bool {
    let (value, counter) = (field.value, Some(Counter::new(field.value, field.total)));
    let timed = matches!(field.unit, Unit::Seconds | Unit::None);
    match (key, field.unit) {
        (_, Unit::Bar) => line.is_bar = true,
        // After an epoch's number, a bare percentage is of that epoch alone.
        ("", Unit::Percent) if line.epoch.is_some() => {}
        ("" | "progress" | "done", Unit::Percent) | ("pct" | "pct_done" | "percent", _) => {
            line.fraction = Some(value / 100.0)
        }
        ("progress" | "fraction" | "frac", Unit::None) if value <= 1.0 && field.total.is_none() => {
            line.fraction = Some(value)
        }
        (
            "step" | "steps" | "iter" | "iteration" | "it" | "global_step" | "train_step"
            | "update",
            Unit::None,
        ) => line.step = counter,
        ("" | "batch", Unit::None) if field.total.is_some() => line.count = line.count.or(counter),
        ("epoch", _) => {
            line.epoch_leads = line.step.or(line.count).is_none();
            line.epoch = counter;
        }
        (
            "train_time" | "train_seconds" | "total_time" | "elapsed" | "elapsed_time"
            | "elapsed_s" | "elapsed_sec" | "elapsed_seconds" | "seconds",
            _,
        ) if timed => line.seconds = Some(value),
        ("time", _) if timed && ["total", "train", "elapsed"].contains(&qualifier) => {
            line.seconds = Some(value)
        }
        ("time" | "t" | "wall_time", _) if timed => line.time = Some(value),
        ("timestamp", Unit::None) if value > 1e9 => line.time = Some(value),
        ("remaining", Unit::Seconds) | ("remaining_seconds", _) => line.remaining = Some(value),
        ("budget", Unit::Seconds) if qualifier == "time" && value > 0.0 => {
            line.budget = Some(value)
        }
        ("time_budget" | "budget_seconds" | "max_wallclock_seconds", _) if value > 0.0 => {
            line.budget = Some(value)
        }
        _ => return false,
    }
    true
}

fn loss_kind(key: &str, qualifier: &str, split: Option<Kind>) -> Option<Kind> {
    match key {
        "loss" if ["aux", "z", "reg", "kl"].contains(&qualifier) => None,
        "loss" | "lm_loss" | "avg_loss" | "smooth_loss" => Some(split.unwrap_or(Kind::Training)),
        "train_loss" | "loss_train" | "train_loss_step" => Some(Kind::Training),
        "val_loss" | "loss_val" | "test_loss" => Some(Kind::Validation),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Line {
        LineParser::new("val_bpb").parse(text)
    }

    #[test]
    fn only_the_share_of_the_budget_is_progress() {
        let stock = parse(
            "step 00034 (4.0%) | loss: 5.8 | dt: 515ms | mfu: 0.3% | epoch: 1 | remaining: 288s",
        );
        let expected = Line {
            step: Some(Counter::new(34.0, None)),
            epoch: Some(Counter::new(1.0, None)),
            fraction: Some(0.04),
            remaining: Some(288.0),
            training_loss: Some(5.8),
            ..Line::default()
        };
        assert_eq!(stock, expected);
        assert_eq!(parse("[2026-03-24 09:36:05] step 159 | loss 3.2 | 50.0%").fraction, Some(0.5));
        assert_eq!(parse("iter 10: loss 4.2, time 85ms, mfu 12.00%").fraction, None);
        assert_eq!(
            parse("Test set: Average loss: 0.03, Accuracy: 9897/10000 (99%)").fraction,
            None
        );
    }

    #[test]
    fn the_two_kinds_of_loss_are_told_apart() {
        for text in [
            "step 5: train loss 1.5, val loss 2.5",
            r#"{"step": 5, "train/loss": 1.5, "eval/loss": 2.5}"#,
            r#"{"train": {"loss": 1.5}, "validation": {"loss": 2.5}}"#,
        ] {
            let line = parse(text);
            assert_eq!(
                (line.training_loss, line.validation_loss),
                (Some(1.5), Some(2.5)),
                "{text}"
            );
        }
        assert_eq!(
            parse("[saved, best_loss=8.2] best val loss inf, loss scale: 1024"),
            Line::default()
        );
    }

    #[test]
    fn the_metric_is_found_under_its_own_name_only() {
        for text in [
            "val_bpb:   1.5",
            "final val_loss:3.4 val_bpb:1.5",
            "Validation bpb: 1.5",
            "METRIC val_bpb=1.5",
            "final_val_bpb 1.5",
        ] {
            assert_eq!(parse(text).metric, Some(1.5), "{text}");
        }
        for text in [
            "val_bpb: skipped",
            "best_val_bpb: 1.5",
            "train_bpb: 1.5",
            "baseline val_bpb: 1.5",
            "improvement in val_bpb: 1.5",
            "bpb: 1.5",
        ] {
            assert_eq!(parse(text).metric, None, "{text}");
        }
    }
}
