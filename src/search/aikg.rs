//! AIKG's YAML, as settings under the names of duse's flags.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

use crate::os::files::{read_settings, shown};
use crate::support::error::problem;

const FLAGS: [(&str, &str); 17] = [
    ("task.op_name", "op_name"),
    ("task.task_desc", "task"),
    ("batch.task_dir", "task"),
    ("environment.dsl", "dsl"),
    ("environment.device_list", "devices"),
    ("batch.device_pool", "devices"),
    ("concurrency.max_concurrent", "max_concurrent"),
    ("concurrency.initial_task_count", "initial_task_count"),
    ("concurrency.tasks_per_parent", "tasks_per_parent"),
    ("stopping.max_total_tasks", "max_total_tasks"),
    ("ucb_selection.exploration_coef", "exploration_coef"),
    ("ucb_selection.random_factor", "random_factor"),
    ("ucb_selection.use_softmax", "softmax"),
    ("ucb_selection.softmax_temperature", "softmax_temperature"),
    ("inspiration.sample_num", "inspirations"),
    ("handwrite.sample_num", "handwrite_sample_num"),
    ("handwrite.decay_rate", "handwrite_decay_rate"),
];

#[derive(Debug, Default)]
pub struct Config {
    pub settings: Map<String, Value>,
    /// The keys that have no effect.
    pub unused: Vec<String>,
}

/// Reads a config. Where two keys give one setting, the first in `FLAGS` counts.
pub fn read(path: &Path) -> Result<Config> {
    // Text that is pasted from a web page has no-break spaces, which YAML takes for letters.
    let text = read_settings(path)?.replace('\u{a0}', " ");
    let root: Map<String, Value> = serde_saphyr::from_str(&text).map_err(|cause| {
        problem(format!("{}: {cause}", shown(path)), "correct the file and run the command again")
    })?;
    let mut leaves = Map::new();
    for (section, value) in root {
        match value {
            Value::Object(keys) => leaves
                .extend(keys.into_iter().map(|(key, value)| (format!("{section}.{key}"), value))),
            value => _ = leaves.insert(section, value),
        }
    }
    leaves.retain(|_, value| !value.is_null());
    let mut config = Config::default();
    for (key, flag) in FLAGS {
        if !config.settings.contains_key(flag) {
            config.settings.extend(leaves.shift_remove(key).map(|value| (flag.to_owned(), value)));
        }
    }
    if let Some(Value::String(task)) = config.settings.get_mut("task") {
        let beside = path.with_file_name(&*task);
        *task = std::path::absolute(if beside.exists() { &beside } else { Path::new(task) })?
            .display()
            .to_string();
    }
    if let Some(devices) = config.settings.get_mut("devices") {
        let entries = devices.as_array().map_or(std::slice::from_ref(&*devices), Vec::as_slice);
        let text = |entry: &Value| entry.as_str().map_or_else(|| entry.to_string(), str::to_owned);
        let lists = Vec::from_iter(entries.iter().map(text));
        *devices = lists.iter().flat_map(|list| list.split(',')).collect();
    }
    // These ask for what duse does anyway.
    let usual = [
        ("environment.framework", Value::from("torch")),
        ("inspiration.use_tiered_sampling", true.into()),
        ("use_evolution_controller", false.into()),
    ];
    leaves.retain(|key, value| {
        !usual.iter().any(|(own, usual)| {
            own == key && usual.to_string().eq_ignore_ascii_case(&value.to_string())
        })
    });
    config.unused = leaves.into_iter().map(|(key, _)| key).collect();
    Ok(config)
}
