//! The worktree that experiments run in: which files are an edit's, and which are duse's own.

pub mod baseline;
mod edit;
mod notes;
pub mod protection;
mod repository;
pub mod restore;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::edit::{Edit, patch_id};
pub use self::notes::{Note, Notes};
pub use self::repository::Repository;
use crate::memory::{
    EXPERIMENTS, Location, PRIVATE, REPORT_FILE, RESCUE_POOL, STOCK_FILE, settings,
};

/// The agent's instructions.
pub const PROGRAM: &str = "program.md";
/// Where agents look for skills. Claude Code reads the first; Codex, Gemini CLI and opencode the second.
pub const SKILL_FOLDERS: [&str; 2] = [".claude/skills/duse", ".agents/skills/duse"];

/// A git worktree, seen without duse's own files.
pub struct Checkout {
    pub repository: Repository,
    /// Where the trainer and the agent run.
    pub work_folder: PathBuf,
    pub notes: Notes,
    /// What duse writes, from the repository's root. None of it is ever part of an edit.
    own_paths: Vec<String>,
}

impl Checkout {
    pub fn open(Location { folder, work_folder, .. }: &Location) -> Result<Self> {
        let repository = Repository::containing(work_folder)?;
        let names =
            [EXPERIMENTS, RESCUE_POOL, PRIVATE, STOCK_FILE, REPORT_FILE, settings::FILE, PROGRAM];
        let mut own_paths = Vec::new();
        for folder in [work_folder, folder] {
            let folder = folder.canonicalize().unwrap_or(folder.clone());
            if let Ok(inside) = folder.strip_prefix(&repository.root) {
                let names = names.iter().chain(&SKILL_FOLDERS);
                own_paths.extend(names.map(|name| inside.join(name).display().to_string()));
            }
        }
        let notes = Notes::within(&repository.git_dir);
        Ok(Self { repository, work_folder: work_folder.clone(), notes, own_paths })
    }

    pub fn root(&self) -> &Path {
        &self.repository.root
    }

    /// The paths that are not duse's own.
    pub fn without_own(&self, mut paths: Vec<String>) -> Vec<String> {
        paths.retain(|path| !self.own_paths.iter().any(|own| Path::new(path).starts_with(own)));
        paths
    }

    /// The tree of the tracked files and of `also`, as they are now, without duse's own.
    fn snapshot(&self, also: &[String]) -> Result<String> {
        self.repository.snapshot(also, &self.own_paths)
    }

    /// The untracked files that have appeared since `remember_untracked`.
    pub fn new_untracked(&self) -> Result<Vec<String>> {
        let (known, mut paths) = (self.notes.untracked(), self.repository.untracked()?);
        paths.retain(|path| !known.contains(path));
        Ok(self.without_own(paths))
    }

    /// Notes the files that are untracked now as the user's, so that no undo deletes them.
    pub fn remember_untracked(&self) -> Result<()> {
        self.notes
            .write(Note::Untracked, &self.without_own(self.repository.untracked()?).join("\0"))
    }

    /// Has git ignore the memory. A tracked one would stop `git checkout` and conflict in merges.
    pub fn hide_memory_from_git(&self) -> Result<()> {
        let is_generated = |path: &&String| {
            [EXPERIMENTS, RESCUE_POOL, STOCK_FILE, REPORT_FILE]
                .iter()
                .any(|name| Path::new(path).ends_with(name))
        };
        let pattern = |path: &String| {
            format!("/{}", path.replace('[', "\\[").replace('*', "\\*").replace('?', "\\?"))
        };
        let generated = self.own_paths.iter().filter(is_generated);
        self.repository.git.exclude(&Vec::from_iter(generated.map(pattern)))
    }
}
