//! An edit: what the files hold that the baseline's commit does not. Capturing, keeping, undoing.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::{Checkout, Repository};
use crate::memory::{Private, Store};

/// A change to a commit, held as a git tree. It stays the same whatever happens to the files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    /// The commit that it changes.
    pub base: String,
    /// The base's tree with the edit made.
    pub tree: String,
    pub paths: Vec<String>,
}

impl Edit {
    /// How the files differ from `base`. `new_files` are untracked, and belong to it all the same.
    pub fn capture(checkout: &Checkout, base: &str, new_files: &[String]) -> Result<Self> {
        let (repository, now) = (&checkout.repository, checkout.snapshot(new_files)?);
        let paths = checkout.without_own(repository.changed(base, &now)?);
        Ok(Self { tree: repository.overlay(base, &now, &paths)?, base: base.to_owned(), paths })
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn patch(&self, checkout: &Checkout) -> Result<Vec<u8>> {
        checkout.repository.patch(&self.base, &self.tree)
    }

    /// Whether the files still hold exactly this edit.
    pub fn is_in_place(&self, checkout: &Checkout) -> Result<bool> {
        Ok(Self::capture(checkout, &self.base, &self.paths)?.tree == self.tree)
    }

    /// A commit with the edit made: `head` itself, or a child of it that no branch has yet. The run
    /// `began` at a commit, and other files that were committed since then stay as they are.
    pub fn commit(
        &self,
        checkout: &Checkout,
        began: &str,
        head: &str,
        message: &str,
    ) -> Result<String> {
        let mut paths = checkout.without_own(checkout.repository.changed(began, &self.tree)?);
        paths.extend(self.paths.iter().cloned());
        commit_paths(&checkout.repository, head, &self.tree, &paths, message)
    }

    /// Puts the edit's files back as the base has them, in a new commit where they were committed.
    /// The caller has saved the edit. If they changed again since, that is saved to the path returned.
    pub fn undo(
        &self,
        checkout: &Checkout,
        store: &Store,
        message: &str,
    ) -> Result<Option<PathBuf>> {
        let (repository, now) = (&checkout.repository, checkout.snapshot(&self.paths)?);
        let overlaps =
            |path: &String| self.paths.iter().any(|edited| Path::new(path).starts_with(edited));
        let changed_since: Vec<String> =
            repository.changed(&self.tree, &now)?.into_iter().filter(overlaps).collect();
        let mut saved = None;
        if !changed_since.is_empty() {
            let later = repository.overlay(&self.tree, &now, &changed_since)?;
            let patch = repository.patch(&self.base, &later)?;
            saved = Some(store.save_dated(Private::Replaced, "edit.patch", &patch)?);
        }
        // A file of the user's that `git add -A` swept into the edit becomes untracked again.
        let known = checkout.notes.untracked();
        let to_revert: Vec<String> =
            self.paths.iter().filter(|path| !known.contains(*path)).cloned().collect();
        repository.check_out(&now, &repository.overlay(&now, &self.base, &to_revert)?)?;
        let head = repository.head()?;
        repository
            .advance(&head, &commit_paths(repository, &head, &self.base, &self.paths, message)?)?;
        repository.unstage(&self.paths)?;
        Ok(saved)
    }

    /// Saves and undoes an edit that will not be run. Gives where it is saved, unless it is empty.
    pub fn withdraw(&self, checkout: &Checkout, store: &Store) -> Result<Option<PathBuf>> {
        if self.is_empty() {
            return Ok(None);
        }
        let saved = store.save_dated(Private::Refused, "edit.patch", &self.patch(checkout)?)?;
        self.undo(checkout, store, "Undo an edit that was not run\n")?;
        Ok(Some(saved))
    }
}

/// A child of `head` that has `paths` as `source` has them, or `head` itself if it has them so already.
fn commit_paths(
    repository: &Repository,
    head: &str,
    source: &str,
    paths: &[String],
    message: &str,
) -> Result<String> {
    let tree = repository.overlay(head, source, paths)?;
    if repository.changed(head, &tree)?.is_empty() {
        return Ok(head.to_owned());
    }
    repository.commit(&tree, head, message)
}

/// A hash that is the same for the same changed lines of the same files, wherever in them they now
/// stand. A line that replaces none is placed by the line above it.
pub fn patch_id(patch: &[u8]) -> String {
    let mut hasher = Xxh3::new();
    let (mut is_binary, mut above) = (false, &b""[..]);
    for line in patch.split(|&byte| byte == b'\n') {
        is_binary = line == b"GIT binary patch" || (is_binary && !line.starts_with(b"diff "));
        if line.starts_with(b"+") && above.starts_with(b" ") {
            hasher.update(above);
        }
        if is_binary
            || line.starts_with(b"+")
            || line.starts_with(b"-")
            || line.starts_with(b"diff ")
        {
            hasher.update(line.trim_ascii_end());
        }
        above = line;
    }
    format!("{:016x}", hasher.digest())
}
