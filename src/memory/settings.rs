//! `duse.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use regex::bytes::Regex;
use serde::{Deserialize, Deserializer, de};

use super::storable_metric;
use crate::os::files::{read_text, read_toml, shown};
use crate::record::{Dimensions, Metric, ProjectKind, direction};
use crate::trainlog::Patterns;

pub const FILE: &str = "duse.toml";
const DEFAULT_BUDGET_SECONDS: f64 = 300.0;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// What the user wants of the night, for the agent.
    #[serde(deserialize_with = "goal")]
    pub goal: Option<String>,
    pub kind: Option<ProjectKind>,
    #[serde(deserialize_with = "metric_name")]
    pub metric: Option<String>,
    pub higher_is_better: Option<bool>,
    pub command: Option<String>,
    /// A shell command that an edit has to pass before its run.
    pub check: Option<String>,
    #[serde(deserialize_with = "seconds")]
    pub budget_seconds: Option<f64>,
    #[serde(deserialize_with = "seconds")]
    pub timeout_seconds: Option<f64>,
    pub protected: Vec<String>,
    pub rerun_marginal_wins: bool,
    pub gate_rule: crate::policy::gate::Rule,
    pub gate_shadow: bool,
    #[serde(deserialize_with = "limits")]
    pub limits: BTreeMap<String, f64>,
    pub seed: Option<Seed>,
    #[serde(deserialize_with = "dimensions")]
    pub dimensions: Option<Dimensions>,
    pub log: Patterns,
}

/// Where a trainer has its fixed seed, which a repeat changes.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seed {
    pub file: String,
    /// Its one group is the seed.
    #[serde(deserialize_with = "seed_pattern")]
    pub pattern: Regex,
}

impl Settings {
    pub fn budget(&self) -> f64 {
        self.budget_seconds.unwrap_or(DEFAULT_BUDGET_SECONDS)
    }

    pub fn load(path: &Path) -> Result<Self> {
        if path.exists() { read_toml(path) } else { Ok(Self::default()) }
    }
}

/// The file's text with the metric, and any dimensions, set. Its comments and other keys stay.
pub fn amended(path: &Path, metric: &Metric, dimensions: Option<&Dimensions>) -> Result<String> {
    let text = if path.exists() { read_text(path)? } else { String::new() };
    let mut document: toml_edit::DocumentMut =
        text.parse().with_context(|| format!("cannot edit {}", shown(path)))?;
    set_metric(&mut document, metric);
    if let Some(dimensions) = dimensions {
        document["dimensions"] = toml_edit::Item::Table(table_of(dimensions));
    }
    Ok(document.to_string())
}

pub fn set_metric(document: &mut toml_edit::DocumentMut, metric: &Metric) {
    // Assigning a value anew would drop the comment after it.
    if document.get("metric").and_then(|own| own.as_str()) != Some(&metric.name) {
        document["metric"] = toml_edit::value(&metric.name);
    }
    let stated = document.get("higher_is_better").and_then(|own| own.as_bool());
    // What the name says is not written, so that it does not outlive a change of the name.
    if stated.or(direction::higher_is_better(&metric.name)) != Some(metric.higher_is_better) {
        document["higher_is_better"] = toml_edit::value(metric.higher_is_better);
    }
}

pub fn table_of(dimensions: &Dimensions) -> toml_edit::Table {
    dimensions.iter().map(|dimension| (&dimension.name, &dimension.covers)).collect()
}

/// The longest time that a setting may name. A year keeps every deadline far from overflowing.
pub const LONGEST_SECONDS: f64 = 365.0 * 86_400.0;

fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    match f64::deserialize(deserializer)? {
        seconds if seconds > 0.0 && seconds <= LONGEST_SECONDS => Ok(Some(seconds)),
        _ => Err(de::Error::custom("expected a number of seconds above 0, and at most a year")),
    }
}

/// The most characters of a goal, which every brief holds.
const LONGEST_GOAL: usize = 500;

pub fn checked_goal(text: &str) -> Result<String, String> {
    let goal = text.trim();
    let fits = (1..=LONGEST_GOAL).contains(&goal.chars().count());
    fits.then(|| goal.to_owned()).ok_or_else(|| {
        format!("expected 1 to {LONGEST_GOAL} characters; a longer account belongs in program.md")
    })
}

fn goal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    checked_goal(&String::deserialize(deserializer)?).map(Some).map_err(de::Error::custom)
}

/// `[dimensions]` ends the file that `init` writes, so a setting that is added at the end lands there.
fn dimensions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Dimensions>, D::Error> {
    let dimensions = Dimensions::deserialize(deserializer)?;
    match ["check", "goal", "gate_rule"].iter().find(|key| dimensions.position(key).is_some()) {
        Some(key) => Err(de::Error::custom(format!(
            "`{key}` is a setting, and no dimension: move its line above [dimensions]"
        ))),
        None => Ok(Some(dimensions)),
    }
}

fn metric_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let metric = storable_metric(&String::deserialize(deserializer)?).map_err(de::Error::custom)?;
    Ok(Some(metric.name))
}

fn limits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, f64>, D::Error> {
    let limits = BTreeMap::<String, f64>::deserialize(deserializer)?;
    match limits.iter().find(|(_, limit)| !limit.is_finite()) {
        Some((key, _)) => Err(de::Error::custom(format!("the limit on {key} must be finite"))),
        None => Ok(limits),
    }
}

fn seed_pattern<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
    match Regex::new(&String::deserialize(deserializer)?).map_err(de::Error::custom)? {
        pattern if pattern.static_captures_len() == Some(2) => Ok(pattern),
        _ => Err(de::Error::custom("expected one group in brackets, around the seed")),
    }
}
