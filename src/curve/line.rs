//! What one line of a log says.

use super::Kind;
use super::fields::{Field, Unit, fields};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Line {
    pub step: Option<f64>,
    pub total_steps: Option<f64>,
    pub fraction: Option<f64>,
    pub seconds: Option<f64>,
    /// A bare `time`, which is the elapsed time in some trainers and a step's in others.
    pub time: Option<f64>,
    pub remaining: Option<f64>,
    pub budget: Option<f64>,
    pub training_loss: Option<f64>,
    pub validation_loss: Option<f64>,
    pub metric: Option<f64>,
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
struct Context {
    split: Option<Kind>,
    epoch: Option<(f64, Option<f64>)>,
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
        let mut context = Context::default();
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
            let mut qualifiers = self.before.rsplit('_').take(2);
            if !qualifiers.any(|word| ["best", "baseline", "previous", "target"].contains(&word)) {
                self.read(&field, &mut line, &mut context);
            }
        }
        line.step = line.step.or(context.epoch.map(|(epoch, _)| epoch));
        line.total_steps = line.total_steps.or(context
            .epoch
            .filter(|(epoch, _)| line.step == Some(*epoch))
            .and_then(|(_, total)| total));
        line
    }

    fn read(&self, field: &Field<'_>, line: &mut Line, context: &mut Context) {
        let (key, value) = (self.key.as_str(), field.value);
        let qualifier = self.before.rsplit('_').next().unwrap_or_default();
        if self.names_metric(qualifier, context.split) {
            line.metric = Some(value);
        }
        if let Some(kind) = loss_kind(key, qualifier, context.split) {
            match kind {
                Kind::Training => line.training_loss.get_or_insert(value),
                Kind::Validation => line.validation_loss.get_or_insert(value),
            };
            context.after_other_field = false;
            return;
        }
        if !value.is_finite() {
            return;
        }
        let timed = matches!(field.unit, Unit::Seconds | Unit::None);
        let after_other_field = std::mem::take(&mut context.after_other_field);
        match (key, field.unit) {
            (_, Unit::Bar)
            | ("progress" | "done", Unit::Percent)
            | ("pct" | "pct_done" | "percent", _) => {
                line.fraction = context.overall(value / 100.0);
            }
            ("", Unit::Percent) if !after_other_field => {
                line.fraction = context.overall(value / 100.0)
            }
            ("progress" | "fraction" | "frac", Unit::None)
                if value <= 1.0 && field.total.is_none() =>
            {
                line.fraction = Some(value);
            }
            (
                "step" | "steps" | "iter" | "iteration" | "it" | "global_step" | "train_step"
                | "update",
                Unit::None,
            ) => {
                (line.step, line.total_steps) = (Some(value), field.total);
            }
            ("", Unit::None)
                if field.total.is_some() && line.step.is_none() && !after_other_field =>
            {
                if context.epoch.is_none() {
                    (line.step, line.total_steps) = (Some(value), field.total);
                }
            }
            ("epoch", _) => context.epoch = Some((value, field.total)),
            (
                "train_time" | "train_seconds" | "total_time" | "wall_time" | "elapsed"
                | "elapsed_time" | "elapsed_s" | "elapsed_sec" | "elapsed_seconds" | "seconds",
                _,
            ) if timed => line.seconds = Some(value),
            ("time", _) if timed && ["total", "train", "elapsed"].contains(&qualifier) => {
                line.seconds = Some(value)
            }
            // A larger number is a date.
            ("time" | "t", _) if timed && value < 1e8 => line.time = Some(value),
            ("remaining", Unit::Seconds) | ("remaining_seconds", _) => line.remaining = Some(value),
            ("budget", Unit::Seconds) if qualifier == "time" && value > 0.0 => {
                line.budget = Some(value)
            }
            ("time_budget" | "budget_seconds" | "max_wallclock_seconds", _) if value > 0.0 => {
                line.budget = Some(value)
            }
            ("", _) => {}
            _ => context.after_other_field = true,
        }
    }

    fn names_metric(&self, qualifier: &str, split: Option<Kind>) -> bool {
        let key = self.key.strip_prefix("final_").unwrap_or(&self.key);
        let stem = self.metric.strip_suffix(key).filter(|_| !key.is_empty());
        match stem.map(|stem| stem.strip_suffix('_').ok_or(stem)) {
            Some(Ok(stem)) => {
                stem == qualifier
                    || (stem == "val" && split == Some(Kind::Validation) && qualifier.is_empty())
            }
            // `train accuracy` is not the metric `accuracy`.
            Some(Err("")) => qualifier != "train",
            _ => false,
        }
    }
}

impl Context {
    /// A percentage that follows an epoch's number is of that epoch alone.
    fn overall(&self, fraction: f64) -> Option<f64> {
        match self.epoch {
            None => Some(fraction),
            Some((epoch, total)) => {
                Some(((epoch - 1.0).max(0.0) + fraction) / total.filter(|total| *total > 0.0)?)
            }
        }
    }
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
            step: Some(34.0),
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
    fn a_bar_counts_within_its_epoch() {
        let whole = parse(" 45%|████▌     | 450/1000 [00:12<00:15, 36.1it/s, loss=2.5]");
        assert_eq!(
            (whole.fraction, whole.step, whole.training_loss),
            (Some(0.45), Some(450.0), Some(2.5))
        );
        assert_eq!(
            parse("Epoch 2/4:  50%|██  | 5/10 [00:01<00:01, loss=2.5]").fraction,
            Some(0.375)
        );
        assert_eq!(parse("Epoch 2:  50%|██  | 5/10 [00:01<00:01, loss=2.5]").fraction, None);
        assert_eq!(parse("Validation:  50%|██  | 5/10 [00:01<00:01, loss=2.5]"), Line::default());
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
            "bpb: 1.5",
        ] {
            assert_eq!(parse(text).metric, None, "{text}");
        }
    }
}
