//! A run's settings: the defaults, under an AIKG config, under what the run was started with, under
//! the command line. All go through the flags' own checks.

use std::path::Path;

use anyhow::Result;
use clap::{Args, FromArgMatches};
use serde_json::{Map, Value};

use crate::memory::{Private, Store};
use crate::os::files::{read_bytes, replace_file, shown};
use crate::search::parameters::RunSettings;
use crate::support::error::problem;

/// Giving the first drops the others from the layers below. Above all, a key never follows a run to
/// another server.
const REPLACES: [(&str, &[&str]); 6] = [
    ("executor", &["devices", "partition", "account", "gres", "srun_arg"]),
    ("base_url", &["api_key_env", "protocol"]),
    ("agent", &["model", "base_url", "api_key_env", "protocol"]),
    ("model", &["agent"]),
    ("task", &["example"]),
    ("example", &["task"]),
];

pub fn to_map(settings: &RunSettings) -> Result<Map<String, Value>> {
    Ok(serde_json::from_value(serde_json::to_value(settings)?)?)
}

pub fn save(store: &Store, settings: &RunSettings) -> Result<()> {
    replace_file(&store.path(Private::SearchSettings), &serde_json::to_vec_pretty(settings)?)
}

pub fn was_started(store: &Store) -> bool {
    store.path(Private::SearchSettings).exists()
}

pub fn saved(store: &Store) -> Result<Map<String, Value>> {
    if !was_started(store) {
        return Err(problem(
            format!("no run was started in {}", shown(store.folder())),
            "name the run's folder with --dir",
        ));
    }
    Ok(serde_json::from_slice(&read_bytes(&store.path(Private::SearchSettings))?)?)
}

/// `given` names the settings that the command line set.
pub fn merge(
    mut below: Map<String, Value>,
    own: &RunSettings,
    given: &[String],
    origin: &Path,
) -> Result<RunSettings> {
    let is_given = |key: &str| given.iter().any(|name| name == key);
    let own = to_map(own)?;
    let differs = |key: &str| is_given(key) && own.get(key) != below.get(key);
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
    below.retain(|key, _| !dropped.contains(&key.as_str()));
    below.extend(own.into_iter().filter(|(key, _)| is_given(key)));

    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let task = below.shift_remove("task").filter(|task| !task.is_null());
    let mut words = vec!["run".to_owned()];
    for (key, value) in &below {
        let flag = format!("--{}", key.replace('_', "-"));
        match value {
            Value::Null | Value::Bool(false) => {}
            Value::Bool(true) => words.push(flag),
            Value::Array(items) => {
                words.extend(items.iter().map(|item| format!("{flag}={}", word(item))))
            }
            value => words.push(format!("{flag}={}", word(value))),
        }
    }
    words.extend(task.iter().flat_map(|task| ["--".to_owned(), word(task)]));
    let matches = RunSettings::augment_args(clap::Command::new("run")).try_get_matches_from(words);
    matches.and_then(|matches| RunSettings::from_arg_matches(&matches)).map_err(|cause| {
        let cause = cause.to_string();
        let first_line = cause.lines().next().unwrap_or_default().trim_start_matches("error: ");
        problem(format!("{}: {first_line}", shown(origin)), "correct it there, or give the flag")
    })
}
