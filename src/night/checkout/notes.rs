//! The small files in a worktree's own part of `.git`, which carry state from command to command.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::os::files::{read_text, shown};

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Note {
    /// The lock of whichever experiment or loop owns the files.
    Lock,
    /// The id of the experiment that was last started.
    Latest,
    /// The id of the record whose edit was put back since then, and so is tried again on purpose.
    Restored,
    /// The files that were untracked when the last experiment ended.
    Untracked,
    /// A hash of each file that git was told not to look at.
    Unwatched,
    /// HEAD and the baseline's commit, for as long as an agent is at work.
    Turn,
}

pub struct Notes {
    git_dir: PathBuf,
}

impl Notes {
    pub fn within(git_dir: &Path) -> Self {
        Self { git_dir: git_dir.to_owned() }
    }

    pub fn path(&self, note: Note) -> PathBuf {
        self.git_dir.join(format!("duse-{note}"))
    }

    pub fn read(&self, note: Note) -> Option<String> {
        read_text(&self.path(note)).ok()
    }

    pub fn id(&self, note: Note) -> Option<u64> {
        self.read(note)?.parse().ok()
    }

    pub fn untracked(&self) -> HashSet<String> {
        let listed = self.read(Note::Untracked).unwrap_or_default();
        listed.split_terminator('\0').map(str::to_owned).collect()
    }

    pub fn write(&self, note: Note, text: &str) -> Result<()> {
        let path = self.path(note);
        fs::write(&path, text).with_context(|| format!("cannot write {}", shown(&path)))
    }

    pub fn remove(&self, note: Note) {
        let _ = fs::remove_file(self.path(note));
    }
}
