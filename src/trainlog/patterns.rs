//! `[log]` in `duse.toml`: regular expressions for a trainer that duse cannot read by itself.

use regex::{Captures, Regex};
use serde::{Deserialize, Deserializer, de};

use super::fields::fields;
use super::line::{Counter, Line, Value};
use super::quantity::MetricUnit;

const PROGRESS_GROUPS: [&str; 7] =
    ["loss", "val_loss", "step", "total_steps", "percent", "seconds", "remaining"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Patterns {
    #[serde(deserialize_with = "progress_pattern")]
    progress: Option<Regex>,
    #[serde(deserialize_with = "metric_pattern")]
    metric: Option<Regex>,
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.progress.is_none() && self.metric.is_none()
    }

    /// Replaces the parts of the built-in reading that a pattern is given for.
    pub fn apply(&self, text: &str, built_in: Line, unit: &MetricUnit) -> Line {
        let mut line = built_in;
        if let Some(pattern) = &self.progress {
            let captures = pattern.captures(text);
            let group = |name| number(captures.as_ref()?.name(name)?.as_str());
            let finite = |name| group(name).filter(|value| value.is_finite());
            line = Line {
                step: finite("step").map(|step| Counter::new(step, finite("total_steps"))),
                fraction: finite("percent").map(|percent| percent / 100.0),
                seconds: finite("seconds"),
                remaining: finite("remaining"),
                training_loss: group("loss"),
                validation_loss: group("val_loss"),
                budget: built_in.budget,
                metric: built_in.metric,
                ..Line::default()
            };
        }
        if let Some(pattern) = &self.metric {
            line.metric = pattern.captures(text).and_then(|own| metric_value(&own, unit));
        }
        line
    }
}

fn metric_value(captures: &Captures<'_>, unit: &MetricUnit) -> Option<Value> {
    let text = format!("value={}", captures.name("value").or(captures.get(1))?.as_str());
    let field = fields(&text).next().filter(|field| field.key == "value")?;
    Some(Value::of(&field, unit))
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok()
}

fn pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    Regex::new(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

fn progress_pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Regex>, D::Error> {
    let pattern = pattern(deserializer)?;
    let groups: Vec<&str> = pattern.capture_names().flatten().collect();
    if groups.iter().any(|name| !PROGRESS_GROUPS.contains(name))
        || !groups.iter().any(|name| name.ends_with("loss"))
    {
        return Err(de::Error::custom(format!(
            "the pattern needs a group (?<loss>...) or (?<val_loss>...), and may name only these: {}",
            PROGRESS_GROUPS.join(", ")
        )));
    }
    Ok(Some(pattern))
}

fn metric_pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Regex>, D::Error> {
    let pattern = pattern(deserializer)?;
    if pattern.captures_len() < 2 {
        return Err(de::Error::custom("the pattern needs a group (?<value>...) around the number"));
    }
    Ok(Some(pattern))
}
