//! Before new kernels are judged, a folder's times are made comparable with theirs.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::finalists::Finals;
use super::task_info::TaskInfo;
use crate::evaluate::{Profile, Task};
use crate::memory::{Memory, Private, Store};
use crate::os::files::{read_text, replace_file};
use crate::record::event::Event;

/// A hash of all that a time depends on: the task, the conditions and the device.
#[derive(PartialEq)]
pub struct Digest(String);

impl Digest {
    pub fn new(task: &Task, Profile { facts, hardware, .. }: &Profile) -> Result<Self> {
        let described = (&facts.files, &facts.conditions, task.fingerprint(), hardware);
        Ok(Self(format!("{:016x}", xxh3_64(&serde_json::to_vec(&described)?))))
    }

    fn stored(store: &Store) -> Option<Self> {
        read_text(&store.path(Private::Conditions)).ok().map(Self)
    }

    /// Whether the folder's times were measured for something else.
    pub fn differs_in(&self, store: &Store) -> bool {
        Self::stored(store).is_some_and(|stored| stored != *self)
    }
}

/// Measures the leaders again if the task or the device has changed, or if today's judge has not
/// passed them. Stores what the times now hold for, and gives the memory.
pub fn bring_up_to_date(finals: &Finals<'_>, digest: &Digest, info: &TaskInfo) -> Result<Memory> {
    let Finals { store, judge, .. } = *finals;
    let mut memory = store.read()?;
    if digest.differs_in(store) && !memory.records.is_empty() {
        store.events.emit(Event::ConditionsChanged);
        finals.renew()?;
        memory = store.read()?;
    }
    if Digest::stored(store).as_ref() != Some(digest) {
        replace_file(&store.path(Private::Conditions), digest.0.as_bytes())?;
    }
    info.save(store)?;
    if memory.ranked().iter().any(|record| !judge.has_current_checks(record)) {
        finals.recheck()?;
        memory = store.read()?;
    }
    judge.expect_reference_times(memory.reference_times(|_| true));
    Ok(memory)
}
