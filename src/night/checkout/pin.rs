//! Refs that keep a running experiment's objects from `git gc`.

use std::path::Path;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::Repository;

/// The refs of whichever experiment runs in one folder. They are shared ones, because gc overlooks
/// another worktree's own refs.
pub struct Pins<'a> {
    pub repository: &'a Repository,
    pub folder: &'a Path,
}

impl Pins<'_> {
    fn name(&self, what: &str) -> String {
        let folder = xxh3_64(self.folder.as_os_str().as_encoded_bytes());
        format!("refs/duse/running/{folder:016x}-{what}")
    }

    pub fn edit(&self, commit: &str) -> Result<()> {
        self.repository.git.run(&["update-ref", &self.name("edit"), commit]).map(drop)
    }

    pub fn keep(&self, commit: &str) -> Result<()> {
        self.repository.git.run(&["update-ref", &self.name("keep"), commit]).map(drop)
    }

    /// Deletes the refs. Any that stay behind are overwritten by the next experiment.
    pub fn release(&self) {
        let commands = ["edit", "keep"].map(|what| format!("delete {}\n", self.name(what)));
        let _ = self.repository.git.feed(&["update-ref", "--stdin"], commands.concat().as_bytes());
    }
}
