//! From the fields of a line to what the line says, in the formats that need no pattern.

use super::field::{Field, Unit};
use super::fields::{average_after, fields};
use super::line::{Counter, Line, Split, Value};
use super::quantity::MetricUnit;
use crate::support::text::is_among;

/// The words after which a number is about something else than this run's loss or result.
const ABOUT_OTHERS: &str = "best baseline previous target improvement improved delta change diff \
    gain std min max minimum maximum lowest highest expected";
/// The words before a name that leave its meaning as it is.
const PLAIN: &str = "final metric average avg mean lm set s";

/// A name in lower case with `_` between its words, and one spelling for each data split.
fn canonical(name: &str, into: &mut String) {
    into.clear();
    for word in name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if !into.is_empty() {
            into.push('_');
        }
        let start = into.len();
        into.push_str(word);
        into[start..].make_ascii_lowercase();
        match &into[start..] {
            "valid" | "validation" | "validate" | "validating" | "eval" | "evaluation" => {
                into.replace_range(start.., "val")
            }
            "testing" => into.replace_range(start.., "test"),
            "training" => into.replace_range(start.., "train"),
            _ => {}
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct LineParser {
    metric: String,
    pub unit: MetricUnit,
    key: String,
    before: String,
}

/// What the earlier fields of a line mean for the later ones.
#[derive(Default)]
struct LineContext {
    split: Option<Split>,
    /// Whether the line sums up the run, so that its training loss is a mean over all of it.
    is_summary: bool,
    is_of_hugging_face: bool,
    /// Whether the line is about one class, as in `class 9 accuracy: 63.1`.
    is_of_one_class: bool,
    /// Whether an unknown word stands before the first field.
    is_labelled: Option<bool>,
    /// Whether a nameless number belongs to the field before it, as in `accuracy: 98/100 (98%)`.
    after_other_field: bool,
}

impl LineParser {
    pub fn new(metric: &str) -> Self {
        let mut parser = Self { unit: MetricUnit::of(metric), ..Self::default() };
        canonical(metric, &mut parser.metric);
        parser
    }

    pub fn parse(&mut self, text: &str) -> Line {
        let mut line = Line::default();
        let mut context = LineContext::default();
        for field in fields(text).filter(|field| !field.is_format() && !field.is_in_file_name()) {
            canonical(field.key, &mut self.key);
            canonical(field.before, &mut self.before);
            // The name is the word before in `lm loss value: 2.1` and in `the loss is 2.1`.
            let is_filler =
                is_among("value is was", &self.key) && !self.metric.ends_with(&self.key);
            if is_filler && !self.before.is_empty() {
                let start = self.before.rfind('_').map_or(0, |joint| joint + 1);
                self.key = self.before.split_off(start);
                self.before.pop();
            }
            let words = self.before.split('_').chain([self.key.as_str()]);
            context.split = words.filter_map(Split::named).next_back().or(context.split);
            let is_held_out = context.split.is_some_and(Split::is_held_out);
            if field.unit == Unit::Bar && is_held_out {
                // The bar of an evaluation pass says nothing of the training run.
                return Line { is_bar: true, count_is_held_out: true, ..Line::default() };
            }
            if !self.before.rsplit('_').take(2).any(|word| is_among(ABOUT_OTHERS, word)) {
                let had_count = line.count.is_some();
                let is_first = context.is_labelled.is_none() && self.before.is_empty();
                line.starts_with_epoch |= is_first && self.key == "epoch";
                self.read_result(&field, &mut line, &mut context);
                line.count_is_held_out |=
                    is_held_out && field.opens_list && !had_count && line.count.is_some();
            }
        }
        line.training_loss.take_if(|_| context.is_summary);
        line.promises_closing = context.is_of_hugging_face && line.epoch.is_some();
        line
    }

    fn read_result(&self, field: &Field<'_>, line: &mut Line, context: &mut LineContext) {
        let qualifier = self.before.rsplit('_').next().unwrap_or_default();
        let is_labelled = *context.is_labelled.get_or_insert_with(|| is_unknown(qualifier));
        // Beside a count of an evaluation's batches, the first number is the last batch's.
        let average =
            line.count_is_held_out.then(|| average_after(field)).flatten().unwrap_or(*field);
        let of_training_split = context.split == Some(Split::Train)
            && (self.before.rsplit('_').take(2).any(|word| word == "train")
                || line.training_loss.is_some());
        let can_be_loss = matches!(field.unit, Unit::None | Unit::Other);
        let loss = loss_split(&self.key, qualifier, context.split).filter(|_| can_be_loss);
        // Any validation loss serves as `val_loss`, where the log has nothing of just that name.
        let stand_in =
            (self.metric == "val_loss" && loss == Some(Split::Validation)).then_some(Value {
                split: loss,
                is_doubtful: true,
                is_stand_in: true,
                ..Value::default()
            });
        if field.unit != Unit::Bar
            && let Some(named) =
                self.names_metric(qualifier, context.split, of_training_split).or(stand_in)
            && (!named.is_doubtful || line.metric.is_none())
        {
            let Value { number, digits, .. } = Value::of(&average, &self.unit);
            let is_doubtful = named.is_doubtful || context.is_of_one_class;
            line.metric = Some(Value { number, digits, is_labelled, is_doubtful, ..named });
        }
        context.is_of_one_class |= is_among("class label category", &self.key);
        context.is_summary |= self.key == "train_runtime";
        context.is_of_hugging_face |= self.key == "val_runtime";
        let after_other_field = std::mem::take(&mut context.after_other_field);
        match loss {
            Some(_) if !field.is_whole() || field.total.is_some() => {}
            Some(Split::Train) => _ = line.training_loss.get_or_insert(field.value),
            Some(split) if line.validation_loss.is_none() => {
                line.validation_loss = Some(average.value);
                line.loss_is_of_test = split == Split::Test;
            }
            Some(_) => {}
            None if !field.value.is_finite() || (after_other_field && self.key.is_empty()) => {}
            None => {
                context.after_other_field =
                    !read_position(&self.key, qualifier, field, line) && !self.key.is_empty()
            }
        }
    }

    /// If the field is the metric, says how sure that is. The value is left for the caller.
    fn names_metric(
        &self,
        qualifier: &str,
        split: Option<Split>,
        of_training_split: bool,
    ) -> Option<Value> {
        let key = self.key.strip_prefix("final_").unwrap_or(&self.key);
        let stem = self.metric.strip_suffix(key).filter(|_| !key.is_empty())?;
        let own_split = self.metric.split_once('_').and_then(|(first, _)| Split::named(first));
        let value = Value { split: own_split.or(split), ..Value::default() };
        let is_plain = qualifier.is_empty() || is_among(PLAIN, qualifier);
        if stem.is_empty() {
            let is_doubtful = is_unknown(qualifier);
            return (own_split.is_some() || !of_training_split)
                .then_some(Value { is_doubtful, ..value });
        }
        let stem = stem.strip_suffix('_')?;
        match (Split::named(stem), split) {
            _ if stem == qualifier => Some(value),
            (Some(Split::Validation), Some(Split::Test)) if is_plain => {
                Some(Value { is_stand_in: true, ..value })
            }
            (Some(Split::Train), _) => None,
            (asked, _) => (is_plain && asked.is_some() && asked == split).then_some(value),
        }
    }
}

/// Whether the word before a name may change what the name means.
fn is_unknown(qualifier: &str) -> bool {
    !["", "val", "test"].contains(&qualifier) && !is_among(PLAIN, qualifier)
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
        ("total_steps", Unit::None) => line.total_steps = Some(value),
        ("steps", Unit::None) if ["total", "optimization"].contains(&qualifier) => {
            line.total_steps = Some(value)
        }
        ("iters", Unit::None) if qualifier == "train" => line.total_steps = Some(value),
        ("epochs", Unit::None) if ["scheduled", "num", "total"].contains(&qualifier) => {
            line.total_epochs = Some(value)
        }
        (
            "step" | "steps" | "iter" | "iteration" | "it" | "global_step" | "train_step"
            | "update",
            Unit::None,
        ) => line.step = counter,
        // A date such as 2026/08/21 is no counter, nor is `08/21 10:00:00`.
        ("" | "batch" | "train" | "val" | "test", Unit::None)
            if field.total.is_some_and(|total| value <= total + 1.0)
                && !field.is_day_and_time()
                && (field.opens_list || Split::named(key).is_none()) =>
        {
            line.count = line.count.or(counter)
        }
        // timm prints `Train: 3 [50/200]`, and others `[3][50/200]`.
        ("epoch" | "train" | "", _)
            if key == "epoch"
                || field.rest.starts_with(if key.is_empty() { "][" } else { " [" }) =>
        {
            line.epoch_leads =
                line.counter().is_none() && !line.has_loss() && line.metric.is_none();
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

fn loss_split(key: &str, qualifier: &str, split: Option<Split>) -> Option<Split> {
    match key {
        "loss" if ["aux", "z", "reg", "kl"].contains(&qualifier) => None,
        "loss" | "lm_loss" | "avg_loss" | "smooth_loss" => Some(split.unwrap_or(Split::Train)),
        "train_loss" | "loss_train" | "train_loss_step" => Some(Split::Train),
        "val_loss" | "loss_val" | "val_loss_epoch" => Some(Split::Validation),
        "test_loss" => Some(Split::Test),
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
            assert_eq!(parse(text).metric.unwrap().number, Some(1.5), "{text}");
        }
        for text in [
            "val_bpb: skipped",
            "best_val_bpb: 1.5",
            "train_bpb: 1.5",
            "baseline val_bpb: 1.5",
            "improvement in val_bpb: 1.5",
            "bpb: 1.5",
            "Minimum validation bpb: 1.5",
        ] {
            assert_eq!(parse(text).metric, None, "{text}");
        }
    }
}
