//! Families: a model's kernel and its variants, which differ from it only in their knobs.

use std::collections::{BTreeMap, HashSet};

use super::Memory;
use crate::record::{Record, State};

/// The records of one family, oldest first. There is at least one.
pub struct Family<'a>(Vec<&'a Record>);

/// The families of a memory. A record without knobs is in none, and stands for itself.
pub struct Families<'a>(BTreeMap<u64, Family<'a>>);

impl Memory {
    pub fn families(&self) -> Families<'_> {
        let mut families = BTreeMap::new();
        for record in &self.records {
            if let Some(id) = record.kernel.family {
                families.entry(id).or_insert(Family(Vec::new())).0.push(record);
            }
        }
        Families(families)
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

impl<'a> Family<'a> {
    pub fn members(&self) -> &[&'a Record] {
        &self.0
    }

    /// The first of its records that ran to its end, which brought the structure into the search.
    pub fn founder(&self) -> Option<&'a Record> {
        self.0.iter().copied().find(|record| record.state().is_complete())
    }

    /// The newest of its records that the model wrote, and that ran to its end.
    pub fn newest_written(&self) -> Option<&'a Record> {
        self.0.iter().copied().rfind(|record| !record.is_trial() && record.state().is_complete())
    }

    /// The measured members, fastest first.
    pub fn ranked(&self) -> Vec<&'a Record> {
        let mut timed = Vec::from_iter(self.timed());
        timed.sort_by(|one, other| one.0.total_cmp(&other.0));
        timed.into_iter().map(|(_, record)| record).collect()
    }

    pub fn best(&self) -> Option<&'a Record> {
        self.timed().min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, record)| record)
    }

    fn timed(&self) -> impl Iterator<Item = (f64, &'a Record)> {
        self.0.iter().filter_map(|record| Some((record.measured()?, *record)))
    }

    /// The trials that run or have a verdict that still holds, oldest first.
    pub fn trials(&self) -> impl DoubleEndedIterator<Item = &'a Record> {
        self.0.iter().copied().filter(|record| record.is_trial() && record.is_current())
    }

    /// How many trials have begun since the last one that gained.
    pub fn trials_since_gain(&self) -> usize {
        self.trials().rev().take_while(|trial| trial.state() != State::Keep).count()
    }
}

impl Record {
    /// Whether it runs, or has a verdict other than a time that was retired.
    pub fn is_current(&self) -> bool {
        self.state().is_try() && !(self.state().is_complete() && self.value.is_none())
    }
}

impl<'a> Families<'a> {
    pub fn iter(&self) -> impl Iterator<Item = &Family<'a>> {
        self.0.values()
    }

    pub fn of(&self, record: &Record) -> Option<&Family<'a>> {
        self.0.get(&record.kernel.family?)
    }

    /// The record that describes a kernel's structure: its family's founder, or else the record itself.
    pub fn founder_of(&self, record: &'a Record) -> &'a Record {
        self.of(record).and_then(Family::founder).unwrap_or(record)
    }

    /// What a record has come to: for a founder the best of its family, and else the record itself.
    pub fn outcome_of(&self, record: &'a Record) -> &'a Record {
        let founded =
            self.of(record).filter(|own| own.founder().is_some_and(|own| own.id == record.id));
        founded.and_then(Family::best).unwrap_or(record)
    }

    /// A founder's gain over its baseline, if its family has improved on it and gains beyond the noise.
    pub fn gain_by_tuning(&self, record: &'a Record) -> Option<f64> {
        let best = Some(self.outcome_of(record)).filter(|best| best.id != record.id)?;
        Some(record.baseline? - best.value?).filter(|gain| *gain > record.noise.unwrap_or(0.0))
    }

    /// How often the record, or any other of its family, was selected.
    pub fn selection_count(&self, record: &'a Record) -> u64 {
        let members = self.of(record).map_or(std::slice::from_ref(&record), Family::members);
        members.iter().filter_map(|member| member.selection_count).fold(0, u64::saturating_add)
    }
}
