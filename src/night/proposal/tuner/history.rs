//! What the records say about the knobs, as read from their commits.

use std::collections::HashMap;

use anyhow::Result;

use super::files;
use crate::memory::Memory;
use crate::night::checkout::{Checkout, Code, baseline};
use crate::policy::knob_model::Ending;
use crate::record::{Record, State, TUNING};
use crate::tune::trainer::{KnobValues, Run};

/// How many of the latest records are read.
const MOST_RECORDS: usize = 2000;
const COMMITS_AT_ONCE: usize = 100;

/// The knobs' files in one commit.
struct Version {
    values: KnobValues,
    structure: u128,
}

/// It holds only what git would say again.
#[derive(Default)]
pub struct History {
    paths: Vec<String>,
    versions: HashMap<String, Version>,
    /// Whether two commits have the same code outside those files.
    same_elsewhere: HashMap<(String, String), bool>,
}

/// The records that can be compared with a baseline.
pub struct Runs<'a> {
    /// Each with its record's id.
    pub all: Vec<(u64, Run<'a>)>,
    /// Those that had no verdict, and get one more run.
    pub unfinished: Vec<(u64, Run<'a>)>,
    /// The baseline's code, as the id of the first record that ran it.
    pub code: u64,
}

impl History {
    /// The runs under a baseline's conditions, with the values that they had in the files `paths`.
    pub fn runs(
        &mut self,
        checkout: &Checkout,
        memory: &Memory,
        baseline: &Record,
        paths: &[String],
    ) -> Result<Runs<'_>> {
        if self.paths != paths {
            *self = Self { paths: paths.to_owned(), ..Self::default() };
        }
        let setup = &baseline.training.setup;
        let is_read = |(age, own): &(usize, &Record)| {
            own.training.setup == *setup && (*age < MOST_RECORDS || own.id == baseline.id)
        };
        let records = memory.records.iter().rev().enumerate().filter(is_read).rev();
        let records = Vec::from_iter(
            records.filter_map(|(_, own)| Some((own, baseline::object_of(own)?.as_str()))),
        );
        self.read(checkout, records.iter().map(|(_, commit)| *commit))?;

        let code = Code { checkout, command: setup.as_ref().map_or("", |own| &own.command) };
        let mut known: HashMap<u64, (u64, &str)> = HashMap::new();
        for &(record, commit) in &records {
            let before = record.parent.or(record.training.follows).and_then(|id| known.get(&id));
            let own = match before.copied() {
                Some(repeated) if record.training.repeat_of.is_some() => repeated,
                Some((first, before)) if self.is_same_code(code, before, commit, record) => {
                    (first, commit)
                }
                _ => (record.id, commit),
            };
            known.insert(record.id, own);
        }

        let (mut all, mut unfinished) = (Vec::new(), Vec::<(u64, Run<'_>)>::new());
        for (record, _) in records {
            let (code, commit) = known[&record.id];
            let values = &self.versions[commit].values;
            let is_again =
                || unfinished.iter().any(|(_, own)| own.code == code && own.values == values);
            let may_run_again = record.state() == State::Unfinished && !is_again();
            let list = if may_run_again { &mut unfinished } else { &mut all };
            list.push((record.id, Run { values, code, ending: ending(memory, record) }));
        }
        let code = known.get(&baseline.id).map_or(baseline.id, |(code, _)| *code);
        Ok(Runs { all, unfinished, code })
    }

    fn read<'a>(
        &mut self,
        checkout: &Checkout,
        commits: impl Iterator<Item = &'a str>,
    ) -> Result<()> {
        let unread = Vec::from_iter(commits.filter(|own| !self.versions.contains_key(*own)));
        for commits in unread.chunks(COMMITS_AT_ONCE) {
            let versions = files::knobs_in(checkout, commits, &self.paths)?;
            for (commit, knobs) in commits.iter().zip(versions) {
                let values = knobs.values(&knobs.space.starting());
                let version = Version { values, structure: knobs.space.structure() };
                self.versions.insert((*commit).to_owned(), version);
            }
        }
        Ok(())
    }

    /// Whether a record's commit differs from an earlier one in nothing but the knobs.
    fn is_same_code(&mut self, code: Code<'_>, before: &str, own: &str, record: &Record) -> bool {
        let (earlier, later) = (&self.versions[before], &self.versions[own]);
        let is_other_edit = earlier.values == later.values && record.state() != State::Keep;
        if earlier.structure != later.structure || is_other_edit {
            return false;
        }
        // The tuner's losses are most of the records, and git need not be asked about them.
        let is_trial = record.is_in(TUNING) && record.state() != State::Keep;
        is_trial
            || *self.same_elsewhere.entry((before.to_owned(), own.to_owned())).or_insert_with(
                || {
                    let changed = code.differences(before, own);
                    changed.is_ok_and(|paths| paths.iter().all(|path| self.paths.contains(path)))
                },
            )
    }
}

/// A stopped run is taken to end as far behind its baseline as its loss was. One that broke a limit
/// or was dropped has failed, whatever its value.
fn ending(memory: &Memory, record: &Record) -> Ending {
    let cost = |value| memory.metric.cost(value);
    let heading_for = || {
        let (baseline, gap) = (record.baseline?, record.training.gate_gap?);
        let estimate = cost(baseline) + gap * baseline.abs();
        (estimate > cost(baseline) && estimate.is_finite()).then_some(estimate)
    };
    match (record.state(), record.measured()) {
        (State::Running | State::Unfinished, _) => Ending::Running,
        (State::Aborted, _) => heading_for().map_or(Ending::Failed, Ending::Stopped),
        (State::Discard, _) if record.is_dropped() || memory.broken_limit(record).is_some() => {
            Ending::Failed
        }
        (_, value) => value.map(cost).map_or(Ending::Failed, Ending::Measured),
    }
}
