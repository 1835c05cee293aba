//! The promising parts of failed experiments.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Record, same_name};

/// A part of a failed experiment that is worth another try.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RescueEntry {
    /// The id of the experiment.
    pub from_experiment: u64,
    /// The dimension in which `ucb` brings the entry up.
    pub dimension: String,
    /// What showed promise.
    pub mechanism: String,
    /// When or how to use it again.
    pub reuse_signal: String,
    #[serde(flatten)]
    #[schemars(skip)]
    pub extra: Map<String, Value>,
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
