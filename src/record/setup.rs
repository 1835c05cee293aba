//! The conditions of a measurement. Results are comparable only under equal ones.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What `try` measured under.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setup {
    pub command: String,
    pub budget_seconds: f64,
    /// The kind of GPU, else of CPU.
    pub device: String,
    /// A hash of the files under each entry of `protected`.
    pub protected: BTreeMap<String, String>,
}

impl Setup {
    /// One phrase for each way in which `now` differs.
    pub fn differences(&self, now: &Self) -> Vec<String> {
        let settings = [
            ("the command", format!("`{}`", self.command), format!("`{}`", now.command)),
            (
                "the budget",
                format!("{} s", self.budget_seconds),
                format!("{} s", now.budget_seconds),
            ),
            ("the device", self.device.clone(), now.device.clone()),
        ];
        let settings = settings.into_iter().filter(|(_, before, after)| before != after);
        let mut phrases: Vec<String> = settings
            .map(|(what, before, after)| format!("{what} was {before} and is {after}"))
            .collect();
        for (name, hash) in &self.protected {
            match now.protected.get(name) {
                Some(own) if own == hash => {}
                Some(_) => phrases.push(format!("the protected {name} has changed")),
                None => phrases.push(format!("{name} is no longer protected")),
            }
        }
        let added = now.protected.keys().filter(|name| !self.protected.contains_key(*name));
        phrases.extend(added.map(|name| format!("{name} was not protected")));
        phrases
    }
}

/// How far apart runs of the same code land, and how many repeats say so.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Noise {
    /// The usual difference between two runs of the same code.
    pub size: f64,
    pub repeats: usize,
}
