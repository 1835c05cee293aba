//! A run's settings: the defaults, under an AIKG config, under what the run was started with, under
//! the command line. Each value is checked by its type.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::flags::RunFlags;
use crate::commands::flags::checked::text_of;
use crate::memory::{Private, Store};
use crate::os::files::{read_bytes, replace_file, shown};
use crate::search::folder;
use crate::support::error::problem;

/// Each flag with the saved settings that it voids when it changes. Above all, a key never follows
/// a run to another server.
const REPLACES: [(&str, &[&str]); 6] = [
    ("executor", &["devices", "partition", "account", "gres", "srun_arg"]),
    ("base_url", &["api_key_env", "protocol"]),
    ("agent", &["model", "base_url", "api_key_env", "protocol"]),
    ("model", &["agent"]),
    ("task", &["example"]),
    ("example", &["task"]),
];

pub fn to_map(settings: &RunFlags) -> Result<Map<String, Value>> {
    Ok(serde_json::from_value(serde_json::to_value(settings)?)?)
}

pub fn save(store: &Store, settings: &RunFlags) -> Result<()> {
    replace_file(&store.path(Private::SearchSettings), &serde_json::to_vec_pretty(settings)?)
}

pub fn saved(store: &Store) -> Result<Map<String, Value>> {
    if !folder::was_started(store) {
        return Err(problem(
            format!("no run was started in {}", shown(store.folder())),
            "name the run's folder with --dir",
        ));
    }
    Ok(serde_json::from_slice(&read_bytes(&store.path(Private::SearchSettings))?)?)
}

/// Lays the command line over the settings of `origin`. `given` names the flags that it has.
pub fn merge(
    mut below: Map<String, Value>,
    own: &RunFlags,
    given: &[String],
    origin: &Path,
) -> Result<RunFlags> {
    let is_given = |key: &str| given.iter().any(|name| name == key);
    let own_settings = to_map(own)?;
    let differs = |key: &str| is_given(key) && own_settings.get(key) != below.get(key);
    let mut dropped: Vec<&str> = REPLACES
        .iter()
        .filter(|(key, _)| differs(key))
        .flat_map(|(_, others)| *others)
        .copied()
        .collect();
    if (differs("model") || differs("protocol")) && below.get("base_url").is_none_or(Value::is_null)
    {
        dropped.extend(["api_key_env", "protocol"]);
    }
    below.retain(|key, value| {
        !(value.is_null() || is_given(key) || dropped.contains(&key.as_str()))
    });
    let (mut merged, mut flags) = (own_settings, own.clone());
    // The keys come one at a time, so that an error can name its key.
    for (key, value) in below {
        merged.insert(key.clone(), value);
        flags = RunFlags::deserialize(&merged).map_err(|cause| {
            let flag = format!("--{}", key.replace('_', "-"));
            problem(
                format!(
                    "{}: invalid value '{}' for {flag}: {cause}",
                    shown(origin),
                    text_of(&merged[&key])
                ),
                "correct it there, or give the flag",
            )
        })?;
    }
    Ok(flags)
}
