//! Families: a model's kernel and its variants, which differ from it only in their knobs.

use std::collections::{BTreeMap, HashSet};

use super::Memory;
use crate::record::{Record, State};

/// The records of one family, oldest first. There is at least one.
pub struct Family<'a>(Vec<&'a Record>);

/// The families of a memory. A record without knobs is in none, and stands for itself.
pub struct Families<'a> {
    memory: &'a Memory,
    by_id: BTreeMap<u64, Family<'a>>,
}

impl Memory {
    pub fn families(&self) -> Families<'_> {
        let mut families = BTreeMap::new();
        for record in &self.records {
            if let Some(id) = record.kernel.family {
                families.entry(id).or_insert(Family(Vec::new())).0.push(record);
            }
        }
        Families { memory: self, by_id: families }
    }

    /// The records that count towards a search's budget, which are all but the trials.
    pub fn tasks(&self) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.iter().filter(|record| !record.is_trial())
    }
}

/// Leaves each family only the first of its records.
pub fn one_per_family(mut records: Vec<&Record>) -> Vec<&Record> {
    let mut seen = HashSet::new();
    records.retain(|record| record.kernel.family.is_none_or(|family| seen.insert(family)));
    records
}

fn with_time(record: &Record) -> Option<(f64, &Record)> {
    Some((record.measured()?, record))
}

fn fastest<'a>(records: impl Iterator<Item = &'a Record>) -> Option<&'a Record> {
    let best = records.filter_map(with_time).min_by(|one, other| one.0.total_cmp(&other.0));
    best.map(|(_, record)| record)
}

impl<'a> Family<'a> {
    pub fn members(&self) -> &[&'a Record] {
        &self.0
    }

    /// The first that the model wrote and that ran to its end, which brought the structure into the
    /// search.
    pub fn founder(&self) -> Option<&'a Record> {
        self.0.iter().copied().find(|record| record.is_written_and_complete())
    }

    /// The newest such record, whose comments list the family's knobs.
    pub fn newest_written(&self) -> Option<&'a Record> {
        self.0.iter().copied().rfind(|record| record.is_written_and_complete())
    }

    /// The measured members, fastest first.
    pub fn ranked(&self) -> Vec<&'a Record> {
        let mut timed = Vec::from_iter(self.0.iter().copied().filter_map(with_time));
        timed.sort_by(|one, other| one.0.total_cmp(&other.0));
        timed.into_iter().map(|(_, record)| record).collect()
    }

    pub fn best(&self) -> Option<&'a Record> {
        fastest(self.0.iter().copied())
    }

    /// The members that run or have a verdict that still holds.
    pub fn current(&self) -> impl DoubleEndedIterator<Item = &'a Record> {
        self.0.iter().copied().filter(|record| record.is_current())
    }

    /// The trials among those.
    pub fn trials(&self) -> impl Iterator<Item = &'a Record> {
        self.current().filter(|record| record.is_trial())
    }

    /// Those of them that vary one of the model's kernels, which was the family's newest at the time.
    pub fn trials_of(&self, record: &Record) -> impl Iterator<Item = &'a Record> {
        self.current().filter(|own| own.kernel.trial_of == Some(record.id))
    }

    /// How many trials have begun since the last one that gained, or since the model last added to it.
    pub fn trials_since_gain(&self) -> usize {
        let trials = self.newest_written().into_iter().flat_map(|own| self.trials_of(own));
        trials.fold(0, |count, trial| if trial.state() == State::Keep { 0 } else { count + 1 })
    }
}

impl Record {
    fn is_written_and_complete(&self) -> bool {
        !self.is_trial() && self.state().is_complete()
    }

    /// Whether it runs, or has a verdict other than a time that was retired.
    pub fn is_current(&self) -> bool {
        self.state().is_try() && !(self.state().is_complete() && self.value.is_none())
    }
}

impl<'a> Families<'a> {
    pub fn iter(&self) -> impl Iterator<Item = &Family<'a>> {
        self.by_id.values()
    }

    pub fn of(&self, record: &Record) -> Option<&Family<'a>> {
        self.by_id.get(&record.kernel.family?)
    }

    /// The record that describes a kernel's structure: its family's founder, or else the record itself.
    pub fn founder_of(&self, record: &'a Record) -> &'a Record {
        self.of(record).and_then(Family::founder).unwrap_or(record)
    }

    /// What a correct kernel of the model's has come to: the fastest of it and its trials.
    pub fn outcome_of(&self, record: &'a Record) -> &'a Record {
        let trials = self.of(record).into_iter().flat_map(|family| family.trials_of(record));
        fastest([record].into_iter().chain(trials)).unwrap_or(record)
    }

    /// A child's gain over its parent's family as both are now, if tuning has moved either.
    pub fn gain_after_tuning(&self, record: &'a Record) -> Option<f64> {
        let parent =
            record.parent.filter(|_| !self.by_id.is_empty() && record.baseline.is_some())?;
        let parent = self.memory.get(parent).ok()?;
        let is_apart = |own: &&Family<'_>| own.0[0].kernel.family != record.kernel.family;
        let rival = self.of(parent).filter(is_apart).and_then(Family::best).unwrap_or(parent);
        let own = self.outcome_of(record);
        let gain = rival.measured()? - own.measured()?;
        (own.id != record.id || rival.id != parent.id).then_some(gain)
    }

    /// Whether a record is kept, or would be by that gain.
    pub fn has_gained(&self, record: &'a Record) -> bool {
        let exceeds_noise = |gain| gain > record.noise.unwrap_or(0.0);
        self.gain_after_tuning(record).map_or(record.state() == State::Keep, exceeds_noise)
    }

    /// Each of these records, and after it its family's newest from the model, if that is another. The
    /// model's own values are the likeliest to work where tuned ones no longer do.
    pub fn with_written(&self, records: impl IntoIterator<Item = &'a Record>) -> Vec<&'a Record> {
        let written = |record: &Record| {
            self.of(record)?
                .newest_written()
                .filter(|own| own.id != record.id && own.measured().is_some())
        };
        records.into_iter().flat_map(|record| [Some(record), written(record)]).flatten().collect()
    }

    /// How often the record, or any other of its family, was selected.
    pub fn selection_count(&self, record: &'a Record) -> u64 {
        let members = self.of(record).map_or(std::slice::from_ref(&record), Family::members);
        members.iter().filter_map(|member| member.selection_count).fold(0, u64::saturating_add)
    }
}
