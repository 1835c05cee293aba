//! The worktree that experiments run in: which files are an edit's, and which are duse's own.

mod answers;
pub mod baseline;
mod code;
pub mod device;
mod edit;
pub mod file_kind;
mod hashing;
pub mod hidden;
mod mention;
pub mod merge;
pub mod outputs;
pub mod patch;
pub mod pin;
pub mod protection;
mod repository;
pub mod restore;
pub mod reversal;
mod state;
pub mod undo;
pub mod watch;
mod writer;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::code::Code;
pub use self::edit::Edit;
pub use self::repository::{Repository, short_name};
pub use self::state::{StateFile, WorktreeState};
use crate::memory::{
    EXPERIMENTS, Location, PRIVATE, REPORT_FILE, RESCUE_POOL, STOCK_FILE, settings,
};
use crate::record::Setup;

/// The agent's instructions.
pub const PROGRAM: &str = "program.md";
/// Where agents look for skills. Claude Code reads the first; Codex, Gemini CLI and opencode the second.
pub const SKILL_FOLDERS: [&str; 2] = [".claude/skills/duse", ".agents/skills/duse"];

/// A git worktree, seen without duse's own files.
pub struct Checkout {
    pub repository: Repository,
    /// Where the trainer runs.
    pub work_folder: PathBuf,
    pub state: WorktreeState,
    /// Where its memory is.
    pub location: Location,
    /// What duse writes, from the repository's root. None of it is ever part of an edit.
    pub own_paths: Vec<String>,
}

impl Checkout {
    pub fn open(location: &Location) -> Result<Self> {
        let Location { folder, work_folder, .. } = location;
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
        let state = WorktreeState::within(&repository.git_dir);
        let (work_folder, location) = (work_folder.clone(), location.clone());
        Ok(Self { repository, work_folder, state, location, own_paths })
    }

    pub fn root(&self) -> &Path {
        &self.repository.root
    }

    /// The work folder's path from the repository's root.
    pub fn prefix(&self) -> PathBuf {
        let folder = self.work_folder.canonicalize().unwrap_or(self.work_folder.clone());
        folder.strip_prefix(self.root()).unwrap_or(Path::new("")).to_owned()
    }

    pub fn code<'a>(&'a self, setup: &'a Setup) -> Code<'a> {
        Code { checkout: self, command: &setup.command }
    }

    pub fn is_own(&self, path: &str) -> bool {
        self.own_paths.iter().any(|own| Path::new(path).starts_with(own))
    }

    /// The paths that are not duse's own.
    pub fn without_own(&self, mut paths: Vec<String>) -> Vec<String> {
        paths.retain(|path| !self.is_own(path));
        paths
    }

    /// The paths that an edit can have: neither duse's own nor the trainer's outputs.
    pub fn editable(&self, mut paths: Vec<String>) -> Vec<String> {
        let outputs = outputs::unedited(self);
        paths.retain(|path| !outputs.contains(path));
        self.without_own(paths)
    }

    /// The tree of the tracked files and of `also` as they are now, as far as an edit can have them.
    pub fn snapshot(&self, also: &[String]) -> Result<String> {
        let mut except = self.own_paths.clone();
        except.extend(outputs::unedited(self));
        self.repository.snapshot(also, &except)
    }

    /// The untracked files that have appeared since `remember_untracked`.
    pub fn new_untracked(&self) -> Result<Vec<String>> {
        let (known, mut paths) = (self.state.untracked(), self.repository.untracked()?);
        paths.retain(|path| !known.contains(path));
        Ok(self.without_own(paths))
    }

    /// Notes the files that are untracked now as the user's, so that no undo deletes them.
    pub fn remember_untracked(&self) -> Result<()> {
        self.state.set_untracked(&self.without_own(self.repository.untracked()?))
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
