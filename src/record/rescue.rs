//! The promising parts of failed experiments.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use super::{Record, same_name};

/// A part of a failed experiment that is worth another try.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RescueEntry {
    /// The id of the experiment.
    #[serde(deserialize_with = "stored_id")]
    pub from_experiment: u64,
    /// The dimension in which `ucb` brings the entry up.
    #[serde(deserialize_with = "text_or_null")]
    pub dimension: String,
    /// What showed promise.
    #[serde(deserialize_with = "text_or_null")]
    pub mechanism: String,
    /// When or how to use it again.
    #[serde(deserialize_with = "text_or_null")]
    pub reuse_signal: String,
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
}

/// Reads a record's id, which pandas writes as `1.0`.
pub fn stored_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let number = serde_json::Number::deserialize(deserializer)?;
    let is_id = |id: &f64| id.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(id);
    let id = number.as_f64().filter(is_id);
    id.map(|id| id as u64).ok_or_else(|| de::Error::custom(format!("{number} is no record's id")))
}

fn text_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl RescueEntry {
    pub fn is_in(&self, dimension: &str) -> bool {
        same_name(&self.dimension, dimension)
    }
}

/// The records that used each rescue entry, oldest first.
pub struct Uses<'a>(HashMap<u64, Vec<&'a Record>>);

impl<'a> Uses<'a> {
    pub fn among(records: &'a [Record]) -> Self {
        let mut uses: HashMap<u64, Vec<&Record>> = HashMap::new();
        for record in records {
            if let Some(from) = record.recombines.filter(|_| record.state().is_try()) {
                uses.entry(from).or_default().push(record);
            }
        }
        Self(uses)
    }

    pub fn of(&self, entry: &RescueEntry) -> &[&'a Record] {
        self.0.get(&entry.from_experiment).map_or(&[], Vec::as_slice)
    }
}
