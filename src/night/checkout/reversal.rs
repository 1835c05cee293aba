//! The edit that takes a keep's change out of some code.

use anyhow::Result;

use super::merge::{self, OnConflict};
use super::{Checkout, Edit, baseline};
use crate::memory::Memory;
use crate::record::Record;
use crate::support::error::problem;

/// The edit of `onto` that takes out what a keep changed, or else the files in which the keep's
/// lines have changed since. It is empty if `onto` does not hold the change.
pub fn of_keep(
    checkout: &Checkout,
    memory: &Memory,
    keep: &Record,
    onto: &str,
) -> Result<Result<Edit, Vec<String>>> {
    let repository = &checkout.repository;
    let patch = memory.patch_of(keep).ok_or_else(|| {
        problem(
            format!("#{} has no stored edit", keep.id),
            format!("take it out by hand, and run `duse amend {} --status discard`", keep.id),
        )
    })?;
    let reversed = |base: &str| {
        let tree = repository.unpatched(base, &patch).ok()?;
        let paths = checkout.editable(repository.changed(base, &tree).ok()?);
        Edit::of_paths(repository, base, &tree, paths).ok()
    };
    // Git may have pruned the code of a keep after a squash merge.
    match baseline::object_of(keep).and_then(|own| reversed(own)).or_else(|| reversed(onto)) {
        Some(edit) => merge::rebase(repository, &edit, onto, OnConflict::Fail),
        None => Ok(Err(repository.paths_of(&patch)?)),
    }
}
