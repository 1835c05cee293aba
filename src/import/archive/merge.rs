//! Adding an archive to a memory, under ids that are free there.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Archive, OF_A_SEARCH, file_name, files_of};
use crate::memory::{Memory, Pass, Private, by_night};
use crate::os::files::read_bytes_if_present;
use crate::record::{Night, Record, RescueEntry, State};
use crate::support::error::problem;

/// The largest id that an import gives out. It leaves room below the largest that a memory reads.
const LARGEST_ID: u64 = i32::MAX as u64;

#[derive(Debug, Default, Serialize)]
pub struct Merged {
    pub imported: usize,
    pub already_present: usize,
    /// The new id of each added record that did not keep its own.
    pub renumbered: BTreeMap<u64, u64>,
    pub rescue_entries: usize,
    pub passes: usize,
    /// The numbers that the nights of the added records have here.
    pub nights: BTreeSet<u64>,
    /// The texts of the notes that were added, and of those for which a brief has no room.
    pub notes: Vec<String>,
    pub notes_left_out: Vec<String>,
}

/// From the archive's numbers to the memory's.
#[derive(Default)]
struct Numbering(BTreeMap<u64, u64>);

impl Numbering {
    /// Numbers what has no number yet, in order. Each keeps its own if that is still free.
    fn assign(&mut self, numbers: BTreeSet<u64>, mut next: u64) -> Result<()> {
        for number in numbers {
            let given = *self.0.entry(number).or_insert(number.max(next));
            ensure!(given <= LARGEST_ID, "cannot import the id {number}, which is too large");
            next = next.max(given + 1);
        }
        Ok(())
    }

    fn get(&self, number: u64) -> Option<u64> {
        self.0.get(&number).copied()
    }
}

impl Archive {
    /// Adds what the memory does not have yet. A record that it has stays as it is, unless it was
    /// dropped since.
    pub fn add_to(&self, memory: &mut Memory) -> Result<Merged> {
        memory.adopt(&self.metric)?;
        self.add_task(memory)?;
        let (mut ids, mut nights, mut added) = self.find_present(memory);
        let mut merged = Merged {
            imported: added.len(),
            already_present: self.records.len() - added.len(),
            ..Merged::default()
        };
        self.repeat_drops(memory, &ids)?;
        let rescue = self.new_rescue_entries(memory, &ids);
        // The id of a removed record gets a number too, so that it names no other record here.
        let mut named = BTreeSet::from_iter(rescue.iter().map(|entry| entry.from_experiment));
        for (_, record) in &mut added {
            named.extend(record.ids_mut().map(|id| *id));
        }
        let last_before = memory.next_id() - 1;
        ids.assign(named, last_before + 1)?;
        nights.assign(added.iter().map(|(night, _)| *night).collect(), memory.next_night())?;

        let mut night_before = memory.records.iter().rev().find_map(|own| own.training.night);
        for (night, mut record) in added {
            let (own_id, night) = (record.id, nights.0[&night]);
            record.ids_mut().for_each(|id| *id = ids.0[id]);
            if record.training.night.is_some() || night != night_before.unwrap_or(0) {
                (record.training.night, night_before) = (Some(night), Some(night));
            }
            merged.nights.extend((night > 0).then_some(night));
            merged.renumbered.extend((record.id != own_id).then_some((own_id, record.id)));
            self.add_record(memory, record)?;
        }
        merged.rescue_entries = rescue.len();
        memory.rescue.extend(rescue.into_iter().map(|entry| RescueEntry {
            from_experiment: ids.0[&entry.from_experiment],
            ..entry.clone()
        }));
        merged.passes = self.add_passes(memory, &ids, &nights, last_before);
        self.add_nights(memory, &ids, &nights);
        for note in &self.notes {
            let before = memory.notes.len();
            match memory.add_note(&note.text) {
                Ok(_) if memory.notes.len() == before => {}
                Ok(_) => merged.notes.push(note.text.clone()),
                Err(_) => merged.notes_left_out.push(note.text.clone()),
            }
        }
        Ok(merged)
    }

    /// The numbers of the records and nights that the memory has, and the other records, each with
    /// its night.
    fn find_present(&self, memory: &Memory) -> (Numbering, Numbering, Vec<(u64, Record)>) {
        // Lists, because two records can be alike in all but their ids.
        let mut present: HashMap<String, Vec<(u64, u64)>> = HashMap::new();
        for (night, record) in Vec::from_iter(memory.records_by_night()).into_iter().rev() {
            present.entry(identity(record)).or_default().push((record.id, night));
        }
        let (mut ids, mut nights) = (Numbering::default(), Numbering([(0, 0)].into()));
        let mut added = Vec::new();
        for (night, record) in
            by_night(&self.records).filter(|(_, own)| own.state() != State::Running)
        {
            match present.get_mut(&identity(record)).and_then(Vec::pop) {
                Some((id, night_here)) => {
                    ids.0.insert(record.id, id);
                    if night_here > 0 {
                        nights.0.entry(night).or_insert(night_here);
                    }
                }
                None => added.push((night, record.clone())),
            }
        }
        (ids, nights, added)
    }

    /// Drops the memory's keeps that the archive has as dropped.
    fn repeat_drops(&self, memory: &mut Memory, present: &Numbering) -> Result<()> {
        for dropped in self.records.iter().filter(|own| own.is_dropped()) {
            let is_keep = |id: &u64| memory.get(*id).is_ok_and(|own| own.state() == State::Keep);
            let Some(id) = present.get(dropped.id).filter(is_keep) else { continue };
            let holds_it = |own: &Record| {
                own.training.holds_dropped.iter().flatten().any(|id| *id == dropped.id)
            };
            let without = self.records.iter().filter(|own| !holds_it(own));
            let without = without.filter_map(|own| present.get(own.id)).collect();
            let [why, commit] = [&dropped.reason, &dropped.training.dropped_by]
                .map(|text| text.as_deref().unwrap_or_default());
            memory.drop_keep(id, why, commit, &without)?;
        }
        Ok(())
    }

    /// Stores what a search's times hold for. Times that hold for something else must not be ranked
    /// with them.
    fn add_task(&self, memory: &mut Memory) -> Result<()> {
        if memory.records.is_empty() {
            for entry in OF_A_SEARCH {
                if let Some(bytes) = self.entries.get(&entry.relative()) {
                    memory.attach_as(entry, bytes.clone());
                }
            }
            return Ok(());
        }
        let name = Private::Conditions.relative();
        if read_bytes_if_present(&memory.folder.join(&name))?.as_ref() != self.entries.get(&name) {
            return Err(problem(
                "the file's kernels were measured for another task or device than this memory's",
                "name an empty folder with --dir",
            ));
        }
        Ok(())
    }

    fn add_record(&self, memory: &mut Memory, mut record: Record) -> Result<()> {
        let id = record.id;
        for (folder, stored) in files_of(&mut record) {
            if let Some(name) = stored {
                let bytes = super::entry(&self.entries, name)?.to_vec();
                *name = memory.attach(folder, &file_name(folder, id, name), bytes);
            }
        }
        memory.records.push(record);
        Ok(())
    }

    fn new_rescue_entries(&self, memory: &Memory, ids: &Numbering) -> Vec<&RescueEntry> {
        let key = |entry: &RescueEntry, from: Option<u64>| {
            (from, entry.dimension.clone(), entry.mechanism.clone(), entry.reuse_signal.clone())
        };
        // An entry whose record was removed is known by its text alone.
        let present = memory
            .rescue
            .iter()
            .flat_map(|entry| [Some(entry.from_experiment), None].map(|from| key(entry, from)));
        let present = HashSet::<_>::from_iter(present);
        let is_new = |entry: &&RescueEntry| {
            let from = entry.from_experiment;
            let has_record = self.records.binary_search_by_key(&from, |own| own.id).is_ok();
            has_record && ids.get(from).is_none() || !present.contains(&key(entry, ids.get(from)))
        };
        self.rescue.iter().filter(is_new).collect()
    }

    fn add_passes(
        &self,
        memory: &mut Memory,
        ids: &Numbering,
        nights: &Numbering,
        last_before: u64,
    ) -> usize {
        let key = |pass: &Pass| (pass.timestamp.clone(), pass.dimension.clone(), pass.why.clone());
        let present = HashSet::<_>::from_iter(memory.passes.iter().map(key));
        let before = memory.passes.len();
        for pass in self.passes.iter().filter(|pass| !present.contains(&key(pass))) {
            let after = ids.0.range(..=pass.after).next_back().map_or(last_before, |(_, id)| *id);
            memory.passes.push(Pass {
                after,
                night: pass.night.and_then(|id| nights.get(id)),
                ..pass.clone()
            });
        }
        memory.passes.sort_by_key(|pass| pass.after);
        memory.passes.len() - before
    }

    fn add_nights(&self, memory: &mut Memory, ids: &Numbering, numbers: &Numbering) {
        let places = memory.nights.iter().enumerate().map(|(place, night)| (night.id, place));
        let (places, mut added) = (HashMap::<_, _>::from_iter(places), Vec::new());
        for night in &self.nights {
            let Some(id) = numbers.get(night.id).filter(|id| *id > 0) else { continue };
            let verification = night.verification.clone().and_then(|mut verification| {
                verification.night = id;
                let renumber = |own: &mut u64| ids.get(*own).map(|id| *own = id);
                let is_whole = verification.ids_mut().all(|own| renumber(own).is_some());
                is_whole.then_some(verification)
            });
            // What was asked of a loop there is no order to one here.
            let (pinned, banned, to_drop) = Default::default();
            let night = Night { id, verification, pinned, banned, to_drop, ..night.clone() };
            match places.get(&id) {
                None => added.push(night),
                Some(place) => update_night(&mut memory.nights[*place], night),
            }
        }
        // Work on a branch continues its last entry, which stays the one that was begun here.
        memory.nights.splice(0..0, added);
    }
}

/// Takes from a later export of a night what has happened in it since.
fn update_night(known: &mut Night, exported: Night) {
    let verified = |night: &Night| night.verification.as_ref().map(|own| own.timestamp.clone());
    if exported.last_active > known.last_active {
        (known.last_active, known.spent) = (exported.last_active.clone(), exported.spent);
    }
    if verified(&exported) > verified(known) {
        known.verification = exported.verification;
    }
}

/// What tells a record from every other, whatever its id. For a supervised run, it holds nothing
/// that `amend` changes.
fn identity(record: &Record) -> String {
    let (timestamp, training) = (&record.timestamp, &record.training);
    match (&training.setup, &record.import.import_key) {
        (Some(_), _) => format!("{:?}", (timestamp, &training.commit, training.wall_seconds)),
        (None, Some(key)) => key.clone(),
        _ => format!("{:?}", (timestamp, &record.delta, record.kernel.first_time.or(record.value))),
    }
}
