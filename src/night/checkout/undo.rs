//! Taking an edit back, and nothing else that the files or the branch hold by now.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::file_kind::is_notebook;
use super::{Checkout, Edit, Repository, outputs};
use crate::memory::{Private, Store};

/// What an undo did beyond changing files back.
#[derive(Default)]
pub struct Undone {
    /// The edit's new files, which are deleted.
    pub removed: Vec<String>,
    /// The files in which someone has changed the edit's own lines. They stay as they are.
    pub left: Vec<String>,
    /// The submodules that stay at another commit, since work in them is saved nowhere.
    pub submodules: Vec<String>,
    /// Where the files are saved as they were, if they had changed since the edit.
    pub saved: Option<PathBuf>,
}

/// Takes out of HEAD, by a new commit, as much of the edit as was committed. Gives what was taken
/// out, as an edit of the new HEAD that the files still hold.
pub fn in_branch(
    checkout: &Checkout,
    edit: &Edit,
    branch: Option<&str>,
    message: &str,
) -> Result<Edit> {
    let (repository, head) = (&checkout.repository, checkout.repository.head()?);
    let uncommitted = edit.paths_alike(repository, &edit.base, &head)?;
    let committed =
        Vec::from_iter(edit.paths.iter().filter(|path| !uncommitted.contains(path)).cloned());
    let tree = without(repository, edit, &head, &committed)?.tree;
    let paths = repository.changed(&head, &tree)?;
    if paths.is_empty() {
        return Ok(Edit::none(&head));
    }
    let base = repository.commit(&tree, &head, message)?;
    repository.advance(branch, &head, &base)?;
    Ok(Edit { base, tree: head, paths })
}

/// A tree with an edit taken out of some of its files.
struct Reverted {
    tree: String,
    /// The files that had later changes, which they keep.
    merged: Vec<String>,
    /// The files in which the edit's own lines have changed, and that stay as they are.
    conflicts: Vec<String>,
}

fn without(repository: &Repository, edit: &Edit, tree: &str, paths: &[String]) -> Result<Reverted> {
    let as_ran = edit.paths_alike(repository, &edit.tree, tree)?;
    let (exact, changed_since): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|path| as_ran.contains(path));
    let mut reverted = Reverted {
        tree: repository.overlay(tree, &edit.base, &exact)?,
        merged: Vec::new(),
        conflicts: Vec::new(),
    };
    for path in changed_since {
        let reverse = Edit::of_paths(repository, &edit.tree, &edit.base, vec![path.clone()])?;
        match repository.patched(&reverted.tree, &reverse.patch(repository)?) {
            Ok(merged) => {
                reverted.tree = merged;
                reverted.merged.push(path);
            }
            Err(_) => reverted.conflicts.push(path),
        }
    }
    Ok(reverted)
}

/// Takes the edit out of the files, as far as HEAD has them as its base does. The `spared` files
/// stay on disk. The caller has saved the edit.
pub fn in_files(
    checkout: &Checkout,
    store: &Store,
    edit: &Edit,
    spared: &HashSet<String>,
) -> Result<Undone> {
    let (repository, outputs) = (&checkout.repository, outputs::unedited(checkout));
    let mut uncommitted = edit.paths_alike(repository, &edit.base, &repository.head()?)?;
    uncommitted.retain(|path| !outputs.contains(path) || is_notebook(path));
    let now = checkout.snapshot(&uncommitted)?;
    let as_before = edit.paths_alike(repository, &edit.base, &now)?;
    let to_revert =
        uncommitted.iter().filter(|path| !spared.contains(*path) && !as_before.contains(path));
    // What a run has written into a notebook goes with the edit.
    let (notebooks, others): (Vec<_>, Vec<_>) =
        to_revert.cloned().partition(|path| outputs.contains(path));
    let Reverted { tree, merged, conflicts } = without(repository, edit, &now, &others)?;
    let mut undone = Undone { left: conflicts, ..Undone::default() };
    let later = Edit::of_paths(repository, &edit.base, &now, [&merged[..], &notebooks].concat())?;
    if !later.is_empty() {
        undone.saved =
            Some(store.save_dated(Private::Replaced, "edit.patch", &later.patch(repository)?)?);
    }
    repository.check_out(&now, &repository.overlay(&tree, &edit.base, &notebooks)?)?;
    for path in others {
        let place = checkout.root().join(&path);
        if place.symlink_metadata().is_err() {
            undone.removed.push(path);
        } else if place.join(".git").exists() {
            undone.submodules.push(path);
        }
    }
    uncommitted.retain(|path| !undone.left.contains(path));
    repository.reset_index("HEAD", &uncommitted)?;
    Ok(undone)
}
