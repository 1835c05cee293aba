//! A keep whose change was taken out again, and the values that were measured with it.

use std::collections::HashSet;

use anyhow::Result;

use super::{Amendment, Memory};
use crate::record::{Record, State};

impl Memory {
    /// Makes a keep a discard that `commit` has taken out, and marks every record that builds on it.
    /// The code of those in `without` had lost its change already.
    pub fn drop_keep(
        &mut self,
        id: u64,
        why: &str,
        commit: &str,
        without: &HashSet<u64>,
    ) -> Result<()> {
        self.forget_drop_request(id);
        let (state, reason) = (Some(State::Discard), Some(why.to_owned()));
        self.amend(id, &Amendment { state, reason, ..Amendment::default() })?;
        let is_first_time = self.get_mut(id)?.training.dropped_by.replace(commit.into()).is_none();
        if is_first_time {
            let mut holders = HashSet::from([id]);
            for record in self.records.iter_mut().filter(|own| !without.contains(&own.id)) {
                let source = record.parent.or(record.training.follows);
                if record.id == id || source.is_some_and(|source| holders.contains(&source)) {
                    holders.insert(record.id);
                    record.training.holds_dropped.get_or_insert_default().push(id);
                }
            }
        }
        Ok(())
    }

    pub fn forget_drop_request(&mut self, id: u64) {
        self.nights.iter_mut().for_each(|night| night.to_drop.retain(|own| own.id != id));
    }

    /// The dropped keeps, newest first.
    pub fn dropped(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().rev().filter(|record| record.is_dropped())
    }

    /// Whether a commit is one that took a keep out.
    pub fn is_drop(&self, commit: &str) -> bool {
        self.dropped().any(|record| record.training.dropped_by.as_deref() == Some(commit))
    }
}
