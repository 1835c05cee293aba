//! A worktree together with its memory: which files are the experiment's, and which are duse's.

pub mod baseline;
pub mod edit;
pub mod protection;
pub mod repository;
pub mod restore;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::repository::Repository;
use super::experiment::lease::RunLease;
use super::init::{PROGRAM, SKILL_FOLDERS};
use crate::memory::settings::{self, Settings};
use crate::memory::{EXPERIMENTS, PRIVATE, REPORT_FILE, RESCUE_POOL, STOCK_FILE, Store};
use crate::os::device;
use crate::os::files::{read_text, shown};
use crate::os::lock::Lock;
use crate::record::Setup;
use crate::support::error::problem;

pub struct Workspace {
    pub store: Store,
    pub repository: Repository,
    /// What duse writes, from the repository's root. None of it is ever part of an edit.
    pub own_paths: Vec<String>,
}

impl Workspace {
    pub fn open(store: Store) -> Result<Self> {
        let repository = Repository::containing(&store.location.work_folder)?;
        let names =
            [EXPERIMENTS, RESCUE_POOL, PRIVATE, STOCK_FILE, REPORT_FILE, settings::FILE, PROGRAM];
        let mut own_paths = Vec::new();
        for folder in [store.location.work_folder.as_path(), store.folder()] {
            let folder = folder.canonicalize().unwrap_or(folder.to_owned());
            if let Ok(inside) = folder.strip_prefix(&repository.root) {
                own_paths.extend(
                    names
                        .iter()
                        .chain(&SKILL_FOLDERS)
                        .map(|name| inside.join(name).display().to_string()),
                );
            }
        }
        Ok(Self { store, repository, own_paths })
    }

    /// Where the trainer and the agent run.
    pub fn work_folder(&self) -> &Path {
        &self.store.location.work_folder
    }

    pub fn root(&self) -> &Path {
        &self.repository.root
    }

    /// One experiment at a time can own a worktree's files.
    pub fn lock(&self) -> Result<Lock> {
        let mut elsewhere =
            RunLease::all(&self.store).into_iter().filter_map(|lease| lease.plan_on_another_host());
        let is_free = elsewhere.all(|plan| plan.worktree != self.root());
        Lock::try_acquire(&self.state_file("lock"))?.filter(|_| is_free).ok_or_else(|| {
            problem(
                "an experiment or a loop is already running in this worktree",
                "`duse wait` waits for it; for another GPU, use `git worktree add`",
            )
        })
    }

    /// A small note that belongs to this worktree alone.
    pub fn state_file(&self, name: &str) -> PathBuf {
        self.repository.git_dir.join(format!("duse-{name}"))
    }

    pub fn without_own(&self, mut paths: Vec<String>) -> Vec<String> {
        paths.retain(|path| !self.own_paths.iter().any(|own| Path::new(path).starts_with(own)));
        paths
    }

    pub fn untracked(&self) -> Result<Vec<String>> {
        Ok(self.without_own(self.repository.untracked()?))
    }

    /// The files that were untracked when the last experiment ended.
    pub fn known_untracked(&self) -> HashSet<String> {
        let listed = read_text(&self.state_file("untracked")).unwrap_or_default();
        listed.split_terminator('\0').map(str::to_owned).collect()
    }

    pub fn new_untracked(&self) -> Result<Vec<String>> {
        let known = self.known_untracked();
        Ok(self.untracked()?.into_iter().filter(|path| !known.contains(path)).collect())
    }

    pub fn remember_untracked(&self) -> Result<()> {
        let file = self.state_file("untracked");
        fs::write(&file, self.untracked()?.join("\0"))
            .with_context(|| format!("cannot write {}", shown(&file)))
    }

    /// `command` overrules the settings'.
    pub fn setup(&self, settings: &Settings, command: Option<&str>) -> Result<Setup> {
        let command = command.or(settings.command.as_deref()).ok_or_else(|| {
            problem(
                "duse does not know how to start the trainer",
                "run `duse init`, or give the command after `--`",
            )
        })?;
        Ok(Setup {
            command: command.to_owned(),
            budget_seconds: settings.budget(),
            device: device::kind().to_owned(),
            protected: self.hash_protected(&settings.protected),
        })
    }
}
