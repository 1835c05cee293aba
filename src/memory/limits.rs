//! The `[limits]` of `duse.toml`: the numbers that a run must print, and stay within, to be kept.

use super::Memory;
use crate::record::Record;
use crate::support::numbers::some_of;

impl Memory {
    /// Why a record may not be kept. A supervised run is held to the limits that it began under.
    pub fn broken_limit(&self, record: &Record) -> Option<String> {
        let limits = record.training.limits.as_ref().unwrap_or(&self.settings.limits);
        limits.iter().find_map(|(key, limit)| match self.limited_number(record, key) {
            Some(used) if used <= *limit => None,
            Some(used) => Some(format!("{key} is {used}, over the limit of {limit}")),
            None => Some(unreadable(record, key)),
        })
    }

    fn limited_number(&self, record: &Record, key: &str) -> Option<f64> {
        match key {
            _ if key == self.metric.name => record.value,
            "wall_seconds" => record.training.wall_seconds,
            _ => record.number(key),
        }
    }

    /// Why the limits in the settings need a new baseline: one that held for any run on it was raised
    /// or taken out, or names a number that this baseline does not have.
    pub fn limits_changed_since(&self, baseline: &Record) -> Option<String> {
        let now = &self.settings.limits;
        let since = self.records.iter().filter(|own| own.compared_with == Some(baseline.id));
        let runs = since.chain([baseline]).filter_map(|own| own.training.limits.as_ref());
        let loosened = runs.flatten().find_map(|(key, before)| {
            let after = now.get(key).map_or("gone".to_owned(), f64::to_string);
            let is_loosened = now.get(key).is_none_or(|after| after > before);
            is_loosened.then(|| format!("the limit on {key} was {before} and is {after}"))
        });
        let unknown = || now.keys().find(|key| self.limited_number(baseline, key).is_none());
        loosened.or_else(|| Some(unreadable(baseline, unknown()?)))
    }
}

fn unreadable(record: &Record, key: &str) -> String {
    let printed = record.extra.keys().filter(|name| record.number(name).is_some());
    let mut printed = Vec::from_iter(printed.cloned());
    let likeness = |name: &str| (100.0 * similar::TextDiff::from_chars(name, key).ratio()) as i32;
    printed.sort_by_cached_key(|name| -likeness(name));
    let others =
        if printed.is_empty() { String::new() } else { format!("; it has {}", some_of(&printed)) };
    format!("[limits] names {key}, and the run's summary has no line `{key}: NUMBER`{others}")
}
