//! The small files in a worktree's own part of `.git`, which carry state from command to command.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::os::files::{read_bytes, read_text, replace_file};

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum StateFile {
    /// The lock of whichever experiment or loop owns the files.
    Lock,
    /// The id of the experiment that was last started.
    Latest,
    /// The id of the record whose edit was put back since then, and so is tried again on purpose.
    Restored,
    /// The files that were untracked when the last experiment ended.
    Untracked,
    /// The files that the trainer rewrites.
    Outputs,
    /// The hashes of large files, which are not read again while they stay the same.
    Hashes,
}

pub struct WorktreeState {
    git_dir: PathBuf,
}

impl WorktreeState {
    pub fn within(git_dir: &Path) -> Self {
        Self { git_dir: git_dir.to_owned() }
    }

    pub fn path(&self, file: StateFile) -> PathBuf {
        self.git_dir.join(format!("duse-{file}"))
    }

    pub fn read<T: DeserializeOwned>(&self, file: StateFile) -> Option<T> {
        serde_json::from_slice(&read_bytes(&self.path(file)).ok()?).ok()
    }

    pub fn write(&self, file: StateFile, value: &impl Serialize) -> Result<()> {
        self.write_bytes(file, &serde_json::to_vec(value)?)
    }

    pub fn untracked(&self) -> HashSet<String> {
        let listed = read_text(&self.path(StateFile::Untracked)).unwrap_or_default();
        listed.split_terminator('\0').map(str::to_owned).collect()
    }

    pub fn set_untracked(&self, paths: &[String]) -> Result<()> {
        self.write_bytes(StateFile::Untracked, paths.join("\0").as_bytes())
    }

    pub(super) fn write_bytes(&self, file: StateFile, bytes: &[u8]) -> Result<()> {
        let path = self.path(file);
        if fs::read(&path).is_ok_and(|before| before == bytes) {
            return Ok(());
        }
        replace_file(&path, bytes)
    }

    pub fn remove(&self, file: StateFile) {
        let _ = fs::remove_file(self.path(file));
    }
}
