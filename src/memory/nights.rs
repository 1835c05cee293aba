//! Which night a run belongs to, and which keeps make up a record's code.

use std::collections::HashSet;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};

use super::Memory;
use crate::record::{Night, Record, State, Verification};
use crate::support::error::problem;
use crate::support::text::now;

/// Work on a branch that has rested for longer than this is another night.
const LONGEST_REST: TimeDelta = TimeDelta::hours(4);

/// Each record with its night. One that names none, as from `log`, is in that of the record before
/// it. Those before any night, and those from a table, are night 0.
pub fn by_night(records: &[Record]) -> impl Iterator<Item = (u64, &Record)> {
    records.iter().scan(0, |night, record| {
        *night = record.training.night.unwrap_or(*night);
        let is_from_table = record.training.night.is_none() && record.import.import_key.is_some();
        Some((if is_from_table { 0 } else { *night }, record))
    })
}

impl Memory {
    /// The night that work on a branch would now continue.
    pub fn open_night(&self, branch: Option<&str>) -> Option<&Night> {
        let has_rested = |night: &Night| {
            let last = night.last_active.as_deref().map(DateTime::parse_from_rfc3339);
            last.and_then(Result::ok).is_some_and(|last| Utc::now() - last.to_utc() > LONGEST_REST)
        };
        let latest = self.nights.iter().rfind(|night| night.branch.as_deref() == branch);
        latest.filter(|night| !night.is_closed && !has_rested(night))
    }

    /// The id of a branch's open night, which is begun if there is none.
    pub fn join_night(&mut self, branch: Option<&str>) -> u64 {
        if let Some(night) = self.open_night(branch) {
            return night.id;
        }
        let id = self.next_night();
        self.nights.push(Night { id, branch: branch.map(str::to_owned), ..Night::default() });
        id
    }

    /// The number of the next night to begin.
    pub fn next_night(&self) -> u64 {
        let of_records = self.records.iter().filter_map(|record| record.training.night);
        self.nights.iter().map(|night| night.id).chain(of_records).max().unwrap_or(0) + 1
    }

    pub fn night(&self, id: u64) -> Option<&Night> {
        self.nights.iter().find(|night| night.id == id)
    }

    /// A night to change. One that only its records name gets an entry.
    pub fn night_mut(&mut self, id: u64) -> &mut Night {
        let index = self.nights.iter().position(|night| night.id == id).unwrap_or_else(|| {
            self.nights.push(Night { id, is_closed: true, ..Night::default() });
            self.nights.len() - 1
        });
        &mut self.nights[index]
    }

    /// Notes that a run of the night has just begun or ended.
    pub fn touch_night(&mut self, id: u64) {
        self.night_mut(id).last_active = Some(now());
    }

    pub fn records_by_night(&self) -> impl Iterator<Item = (u64, &Record)> {
        by_night(&self.records)
    }

    pub fn records_of_night(&self, id: u64) -> impl Iterator<Item = &Record> {
        self.records_by_night().filter(move |(night, _)| *night == id).map(|(_, record)| record)
    }

    /// The ids of a night's keeps and baselines.
    pub fn keeps_of_night(&self, id: u64) -> Vec<u64> {
        let keeps = self.records_of_night(id).filter(|record| record.is_measured_keep());
        keeps.map(|record| record.id).collect()
    }

    /// What fresh runs said of a night, unless its keeps have changed since, or are about to.
    pub fn verification_of(&self, night: u64) -> Option<&Verification> {
        let verification =
            self.night(night).filter(|own| own.to_drop.is_empty())?.verification.as_ref();
        verification.filter(|own| own.keeps == self.keeps_of_night(night))
    }

    /// Whether a number is shown as a night. The records from before any are, once they are verified.
    pub fn is_night(&self, id: u64) -> bool {
        id > 0 || self.verification_of(0).is_some()
    }

    /// The night that the user has named, or else the latest. A baseline or a repeat that has
    /// ended does not make a night the latest.
    pub fn named_night(&self, id: Option<u64>) -> Result<u64> {
        match id {
            None => {
                let counts =
                    |own: &Record| !own.is_only_measurement() || own.state() == State::Running;
                let latest = self
                    .records_by_night()
                    .max_by_key(|(night, own)| (counts(own), *night > 0, own.id));
                Ok(latest.map_or(0, |(night, _)| night))
            }
            Some(id) if self.records_of_night(id).next().is_some() => Ok(id),
            Some(id) => {
                Err(problem(format!("night {id} has no record"), "`duse report` lists the nights"))
            }
        }
    }

    /// A record and those whose code it builds on, newest first.
    pub fn lineage<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Record> {
        std::iter::successors(Some(record), |own| {
            let earlier = own.parent.or(own.compared_with).or(own.training.follows);
            self.get(earlier.filter(|id| *id < own.id)?).ok()
        })
    }

    /// The kept experiments whose changes a record's code holds, oldest first.
    pub fn keeps_in<'a>(&'a self, record: &'a Record) -> Vec<&'a Record> {
        let mut keeps = Vec::from_iter(self.lineage(record).filter(|own| own.is_kept_change()));
        keeps.reverse();
        keeps
    }

    /// The records that measured a night's code, from the first to `last`. A night that needed no
    /// baseline began with the code of an earlier one.
    pub fn line_of_night<'a>(&'a self, night: u64, last: &'a Record) -> Vec<&'a Record> {
        let ids = HashSet::<u64>::from_iter(self.records_of_night(night).map(|own| own.id));
        let mut line = Vec::new();
        for record in self.lineage(last) {
            let is_start = line.last().is_none_or(|later: &&Record| later.baseline.is_some());
            if ids.contains(&record.id) || is_start {
                line.push(record);
            }
            if !ids.contains(&record.id) {
                break;
            }
        }
        // A measurement that was replaced before the night kept anything is not its first.
        while let [.., next, first] = line[..]
            && next.baseline.is_none()
            && (first.valid_value().is_none() || first.has_code_of(next))
        {
            line.pop();
        }
        line.reverse();
        line
    }
}
