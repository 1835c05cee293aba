//! An edit: what the files hold that the baseline's commit does not. Capturing, keeping, undoing.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::Workspace;
use crate::memory::Private;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    /// The commit that it changes.
    pub base: String,
    /// The base's tree with the edit made.
    pub tree: String,
    pub paths: Vec<String>,
}

impl Workspace {
    /// `new_files` are untracked, and belong to the edit all the same.
    pub fn capture(&self, base: &str, new_files: &[String]) -> Result<Edit> {
        let now = self.repository.snapshot(new_files, &self.own_paths)?;
        let paths = self.without_own(self.repository.changed(base, &now)?);
        Ok(Edit {
            tree: self.repository.overlay(base, &now, &paths)?,
            base: base.to_owned(),
            paths,
        })
    }

    pub fn patch(&self, edit: &Edit) -> Result<Vec<u8>> {
        self.repository.patch(&edit.base, &edit.tree)
    }

    pub fn is_in_place(&self, edit: &Edit) -> Result<bool> {
        Ok(self.capture(&edit.base, &edit.paths)?.tree == edit.tree)
    }

    /// A commit of what was measured, which began at `began`: `head` itself, or a child that no branch
    /// has yet. Other files that were committed since stay as they are.
    pub fn commit_of(&self, edit: &Edit, began: &str, head: &str, message: &str) -> Result<String> {
        let mut paths = self.without_own(self.repository.changed(began, &edit.tree)?);
        paths.extend(edit.paths.iter().cloned());
        self.commit_paths(head, &edit.tree, &paths, message)
    }

    fn commit_paths(
        &self,
        head: &str,
        source: &str,
        paths: &[String],
        message: &str,
    ) -> Result<String> {
        let tree = self.repository.overlay(head, source, paths)?;
        if self.repository.changed(head, &tree)?.is_empty() {
            return Ok(head.to_owned());
        }
        self.repository.commit(&tree, head, message)
    }

    /// Puts the edit's files back as the base has them, in a new commit where they were committed.
    /// The caller has saved the edit. If they changed again since, that is saved to the path given.
    pub fn undo(&self, edit: &Edit, message: &str) -> Result<Option<PathBuf>> {
        let repository = &self.repository;
        let now = repository.snapshot(&edit.paths, &self.own_paths)?;
        let overlaps =
            |path: &String| edit.paths.iter().any(|edited| Path::new(path).starts_with(edited));
        let changed_since: Vec<String> =
            repository.changed(&edit.tree, &now)?.into_iter().filter(overlaps).collect();
        let saved = match changed_since.is_empty() {
            true => None,
            false => {
                let later = repository.overlay(&edit.tree, &now, &changed_since)?;
                Some(self.store.save_dated(
                    Private::Replaced,
                    "edit.patch",
                    &repository.patch(&edit.base, &later)?,
                )?)
            }
        };
        // A file of the user's that `git add -A` swept into the edit becomes untracked again.
        let known = self.known_untracked();
        let to_revert: Vec<String> =
            edit.paths.iter().filter(|path| !known.contains(*path)).cloned().collect();
        repository.check_out(&now, &repository.overlay(&now, &edit.base, &to_revert)?)?;

        let head = repository.head()?;
        repository.advance(&head, &self.commit_paths(&head, &edit.base, &edit.paths, message)?)?;
        repository.unstage(&edit.paths)?;
        Ok(saved)
    }
}

/// The same for the same changed lines of the same files, wherever in them they now stand. A line
/// that replaces none is placed by the line above it.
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
