//! Which of the changes in a worktree `try` takes for the edit, and what it compares that with.

use anyhow::Result;

use crate::memory::Memory;
use crate::night::checkout::{Checkout, Code, Edit, baseline};
use crate::record::{Record, Setup};
use crate::support::error::misuse;
use crate::support::numbers::some_of;

/// The code among the uncommitted changes. If no code has changed, staged notes are the edit, for a
/// trainer that reads a document without naming it.
pub fn without_notes(code: Code<'_>, changes: Edit, is_experiment: bool) -> Result<Edit> {
    let repository = &code.checkout.repository;
    let mut paths = code.among(&changes.tree, changes.paths.clone())?;
    if paths.is_empty() && is_experiment && !changes.is_empty() {
        paths = repository.staged()?;
        paths.retain(|path| changes.paths.contains(path) && !code.is_stray_secret(path));
    }
    changes.only(repository, paths)
}

/// The baseline of an experiment, with the edit that leads from it to the files. That is the
/// `uncommitted` one, or else HEAD itself if it is the only commit since the baseline.
pub fn for_experiment<'a>(
    checkout: &Checkout,
    memory: &'a Memory,
    setup: &Setup,
    uncommitted: Edit,
    is_repeat: bool,
) -> Result<(&'a Record, Edit)> {
    let (repository, head) = (&checkout.repository, &uncommitted.base);
    if let Some(found) = baseline::of_commit(checkout, memory, setup, head)? {
        return Ok((found, uncommitted));
    }
    baseline::ensure_not_taken_back(checkout.code(setup), memory)?;
    if let Some(parent) = repository
        .parent_of(head)
        .filter(|_| uncommitted.is_empty() && !is_repeat && !memory.is_drop(head))
        && let Some(found) = baseline::of_commit(checkout, memory, setup, &parent)?
    {
        let mut paths = checkout.code(setup).differences(&parent, head)?;
        if paths.is_empty() {
            paths = checkout.editable(repository.changed(&parent, head)?);
        }
        return Ok((found, Edit::of_paths(repository, &parent, head, paths)?));
    }
    Err(baseline::missing(checkout, memory, setup))
}

/// Fails if a baseline is asked for by leaving out the dimension, while there is an edit to compare.
pub fn ensure_no_edit(
    checkout: &Checkout,
    memory: &Memory,
    setup: &Setup,
    edit: &Edit,
) -> Result<()> {
    if edit.is_empty() || !baseline::has_any(checkout, memory, setup)? {
        return Ok(());
    }
    Err(misuse(
        format!("the edit to {} has no dimension", some_of(&edit.paths)),
        "give -d (`duse brief` suggests one), or --new-baseline to compare it with nothing",
    ))
}
