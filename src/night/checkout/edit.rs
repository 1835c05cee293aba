//! An edit: what the files hold that a commit does not. Capturing, placing and committing it.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Checkout, Repository};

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
        Self::of_paths(repository, base, &now, checkout.editable(repository.changed(base, &now)?))
    }

    /// The edit that changes nothing.
    pub fn none(base: &str) -> Self {
        Self { base: base.to_owned(), tree: base.to_owned(), paths: Vec::new() }
    }

    /// The edit that makes `paths` as they are in the tree `source`.
    pub fn of_paths(
        repository: &Repository,
        base: &str,
        source: &str,
        paths: Vec<String>,
    ) -> Result<Self> {
        Ok(Self { tree: repository.overlay(base, source, &paths)?, base: base.to_owned(), paths })
    }

    /// The edit that a patch makes. It fails on a conflict.
    pub fn of_patch(repository: &Repository, base: &str, patch: &[u8]) -> Result<Self> {
        let tree = repository.patched(base, patch)?;
        Ok(Self { paths: repository.changed(base, &tree)?, base: base.to_owned(), tree })
    }

    /// The part of it that changes `paths`.
    pub fn only(self, repository: &Repository, paths: Vec<String>) -> Result<Self> {
        if paths.len() == self.paths.len() {
            return Ok(self);
        }
        Self::of_paths(repository, &self.base, &self.tree, paths)
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub fn patch(&self, repository: &Repository) -> Result<Vec<u8>> {
        repository.patch(&self.base, &self.tree)
    }

    /// The user's files that placing this edit would overwrite: any that are not as its base has them.
    pub fn obstacles(&self, checkout: &Checkout) -> Result<Vec<String>> {
        let repository = &checkout.repository;
        let tracked = repository.files_of(&self.base)?;
        let (known, mut obstacles): (Vec<_>, Vec<_>) =
            self.paths.iter().cloned().partition(|path| tracked.contains_key(path));
        // The edit may turn a tracked file into a folder, or a tracked folder into a file.
        let (replaced, emptied) =
            (HashSet::<&Path>::from_iter(known.iter().map(Path::new)), folders_of(&known));
        let found = |place: &Path| checkout.root().join(place).symlink_metadata().ok();
        let blocks = |folder: &Path| {
            found(folder).is_some_and(|own| !own.is_dir()) && !replaced.contains(folder)
        };
        obstacles.retain(|path| {
            let path = Path::new(path);
            found(path).is_some() && !emptied.contains(path) || path.ancestors().skip(1).any(blocks)
        });
        // Git refuses to add a file that it was told not to look at.
        let unwatched = repository.unwatched()?;
        let watched = Vec::from_iter(known.iter().filter(|own| !unwatched.contains(own)).cloned());
        let changed = repository.changed(&self.base, &checkout.snapshot(&watched)?)?;
        let differing = [obstacles, changed, unwatched, repository.staged()?].concat();
        let differing: HashSet<String> = HashSet::from_iter(differing);
        Ok(self.paths.iter().filter(|path| differing.contains(*path)).cloned().collect())
    }

    /// Writes the edit into the files. Git fails rather than overwrite one that is not as in the base.
    pub fn place(&self, checkout: &Checkout) -> Result<()> {
        if self.is_empty() { Ok(()) } else { checkout.repository.check_out(&self.base, &self.tree) }
    }

    /// A commit with the edit made: `head` itself, or a child of it that no branch has yet.
    pub fn commit(&self, repository: &Repository, head: &str, message: &str) -> Result<String> {
        let tree = repository.overlay(head, &self.tree, &self.paths)?;
        if repository.changed(head, &tree)?.is_empty() {
            return Ok(head.to_owned());
        }
        repository.commit(&tree, head, message)
    }

    /// Those of its paths at which two trees agree.
    pub fn paths_alike(
        &self,
        repository: &Repository,
        one: &str,
        other: &str,
    ) -> Result<Vec<String>> {
        let differing = repository.changed(one, other)?;
        let files: HashSet<&Path> = differing.iter().map(Path::new).collect();
        let folders = folders_of(&differing);
        let is_alike = |path: &&String| {
            let path = Path::new(path);
            !folders.contains(path) && !path.ancestors().any(|own| files.contains(own))
        };
        Ok(self.paths.iter().filter(is_alike).cloned().collect())
    }
}

/// Every folder that one of the paths lies in.
fn folders_of(paths: &[String]) -> HashSet<&Path> {
    paths.iter().flat_map(|path| Path::new(path).ancestors().skip(1)).collect()
}
