//! Taking an edit back, and nothing else that the files or the branch hold by now.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::{Checkout, Edit, outputs};
use crate::memory::{Private, Store};

/// What an undo did beyond changing files back.
#[derive(Default)]
pub struct Undone {
    /// The edit's new files, which are deleted.
    pub removed: Vec<String>,
    /// The files in which someone has changed the edit's own lines. They stay as they are.
    pub left: Vec<String>,
    /// Where the files are saved that had later changes, which stay in them.
    pub saved: Option<PathBuf>,
}

/// Takes those of the edit's files out of HEAD that were committed exactly as they ran, by a new
/// commit. Gives their paths.
pub fn in_branch(
    checkout: &Checkout,
    edit: &Edit,
    branch: Option<&str>,
    message: &str,
) -> Result<Vec<String>> {
    let (repository, head) = (&checkout.repository, checkout.repository.head()?);
    let committed = edit.paths_alike(repository, &edit.tree, &head)?;
    if !committed.is_empty() {
        let tree = repository.overlay(&head, &edit.base, &committed)?;
        repository.advance(branch, &head, &repository.commit(&tree, &head, message)?)?;
    }
    Ok(committed)
}

/// Takes the edit out of the files, as far as HEAD has them as its base does. The `spared` files
/// stay on disk. The caller has saved the edit.
pub fn in_files(
    checkout: &Checkout,
    store: &Store,
    edit: &Edit,
    spared: &HashSet<String>,
) -> Result<Undone> {
    let repository = &checkout.repository;
    let uncommitted = edit.paths_alike(repository, &edit.base, &repository.head()?)?;
    let now = checkout.snapshot(&uncommitted)?;
    let mut as_ran = edit.paths_alike(repository, &edit.tree, &now)?;
    // What the trainer has written over the edit, as into a notebook, goes with it.
    as_ran.extend(outputs::untouched(checkout));
    let as_before = edit.paths_alike(repository, &edit.base, &now)?;
    let to_revert =
        uncommitted.iter().filter(|path| !spared.contains(*path) && !as_before.contains(path));
    let (exact, changed_since): (Vec<_>, Vec<_>) =
        to_revert.cloned().partition(|path| as_ran.contains(path));

    let (mut wanted, mut undone) =
        (repository.overlay(&now, &edit.base, &exact)?, Undone::default());
    for path in &changed_since {
        let reverse = Edit::of_paths(repository, &edit.tree, &edit.base, vec![path.clone()])?;
        match repository.patched(&wanted, &reverse.patch(repository)?) {
            Ok(merged) => wanted = merged,
            Err(_) => undone.left.push(path.clone()),
        }
    }
    if changed_since.len() > undone.left.len() {
        let later =
            Edit::of_paths(repository, &edit.base, &now, changed_since)?.patch(repository)?;
        undone.saved = Some(store.save_dated(Private::Replaced, "edit.patch", &later)?);
    }
    repository.check_out(&now, &wanted)?;
    undone.removed = exact
        .into_iter()
        .filter(|path| checkout.root().join(path).symlink_metadata().is_err())
        .collect();
    let settled = uncommitted.into_iter().filter(|path| !undone.left.contains(path));
    repository.reset_index("HEAD", &Vec::from_iter(settled))?;
    Ok(undone)
}
