//! What the repeats of a baseline say: the noise, and the value to beat.

use std::collections::BTreeMap;

use super::Memory;
use crate::policy::noise;
use crate::record::{Noise, Record, Setup};

impl Memory {
    /// The runs that repeated a keep's code.
    pub fn repeats_of(&self, id: u64) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| record.training.repeat_of == Some(id))
    }

    /// How long a run of a keep's code takes: the median, since a first run may also compile.
    pub fn usual_seconds(&self, keep: &Record) -> f64 {
        let runs = self.repeats_of(keep.id).filter(|own| own.is_repeat()).chain([keep]);
        let mut seconds = Vec::from_iter(runs.filter_map(|own| own.training.wall_seconds));
        seconds.sort_by(f64::total_cmp);
        seconds.get(seconds.len() / 2).copied().unwrap_or_default()
    }

    /// The mean of a record's value and of its repeats'.
    pub fn value_to_beat(&self, record: &Record) -> Option<f64> {
        let mut values = vec![record.value?];
        values.extend(self.repeats_of(record.id).filter_map(Record::measured));
        Some(noise::mean(&values))
    }

    /// The noise that a comparison with this record has.
    pub fn noise_around(&self, record: &Record) -> Option<Noise> {
        self.noise(record.training.setup.as_deref(), self.value_to_beat(record)?)
    }

    /// The noise at a value, from the repeats that were measured under `setup`, or from all of them.
    pub(super) fn noise(&self, setup: Option<&Setup>, level: f64) -> Option<Noise> {
        let mut groups: BTreeMap<u64, Vec<f64>> = BTreeMap::new();
        for record in &self.records {
            if let (Some(id), Some(value), Some(baseline)) =
                (record.training.repeat_of, record.measured(), record.baseline)
                && setup.is_none_or(|setup| record.training.setup.as_deref() == Some(setup))
            {
                groups.entry(id).or_insert_with(|| vec![baseline]).push(value);
            }
        }
        let groups = Vec::from_iter(groups.into_values());
        Some(Noise {
            size: noise::estimate(&groups, level)?,
            repeats: groups.iter().map(|group| group.len() - 1).sum(),
        })
    }
}
