//! Which night is verified, and which of its records are its first and its best.

use std::collections::HashSet;

use anyhow::Result;

use crate::memory::Memory;
use crate::night::checkout::{Checkout, baseline};
use crate::record::Record;
use crate::support::error::problem;

/// A night's line of keeps.
pub struct Line<'a> {
    pub night: u64,
    /// The records that measured its code, from the first to the best. Empty if none has.
    pub records: Vec<&'a Record>,
}

impl<'a> Line<'a> {
    /// The line of the night that is named, or else of the worktree's latest. It ends in the code
    /// of HEAD, unless that holds none of the night's keeps.
    pub fn of(checkout: &Checkout, memory: &'a Memory, named: Option<u64>) -> Result<Self> {
        let end = baseline::line_end(checkout, memory, "HEAD")?;
        let branch = checkout.repository.branch_name();
        let has_records = |id: &u64| memory.records_of_night(*id).next().is_some();
        let on_branch = memory.nights.iter().filter(|own| own.id > 0 && own.branch == branch);
        let on_branch = Vec::from_iter(on_branch.map(|own| own.id).filter(has_records));
        let of_end =
            memory.records_by_night().find(|(_, own)| Some(own.id) == end.map(|end| end.id));
        let has_change =
            |id: u64| memory.records_of_night(id).any(|own| !own.is_only_measurement());
        let nights = on_branch.iter().copied().chain(of_end.map(|(night, _)| night));
        let night = memory.named_night(named.or(nights.max_by_key(|id| (has_change(*id), *id))))?;

        let ids: HashSet<u64> = memory.records_of_night(night).map(|own| own.id).collect();
        let is_in_night = |own: &&Record| ids.contains(&own.id);
        let is_supervised = |own: &Record| own.training.setup.is_some();
        if !memory.records_of_night(night).any(is_supervised) {
            return Err(problem(
                format!("night {night} has no run of `duse try` or `duse loop`"),
                "only those store the code that ran; --night names another night",
            ));
        }
        let here = end.and_then(|end| memory.lineage(end).find(is_in_night));
        let has_its_keep = here.is_some_and(|own| memory.keeps_in(own).iter().any(is_in_night));
        let best = here.filter(|_| has_its_keep).or_else(|| {
            let keeps = memory.records_of_night(night).filter(|own| is_supervised(own));
            keeps.filter(|own| own.is_kept_change()).last().or(here)
        });
        let records = best.map(|best| memory.line_of_night(night, best)).unwrap_or_default();
        Ok(Self { night, records })
    }

    /// The night's kept experiments that the best code holds, oldest first.
    pub fn keeps(&self) -> impl Iterator<Item = &'a Record> {
        let later = self.records.iter().skip(1).copied();
        later.filter(|own| own.is_kept_change())
    }
}
