//! Finding the memory's folder and the settings that go with it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{EXPERIMENTS, PRIVATE, settings};
use crate::os::folders::is_shared_folder;

/// Where a memory is, and where its experiments run.
#[derive(Clone, Debug)]
pub struct Location {
    pub folder: PathBuf,
    /// The `duse.toml` that applies. In a linked worktree it lies outside `folder`.
    pub settings_file: PathBuf,
    /// The counterpart of `folder` in this worktree, or the current folder if `folder` was named.
    pub work_folder: PathBuf,
}

impl Location {
    pub fn at(folder: &Path) -> Result<Self> {
        let work_folder = std::env::current_dir().context("cannot find the current folder")?;
        let folder: PathBuf = work_folder.join(folder).components().collect();
        Ok(Self { settings_file: folder.join(settings::FILE), folder, work_folder })
    }

    /// The nearest folder that holds a memory, up to the repository's root; else `here`.
    pub fn near(here: &Path) -> Self {
        let root = here.ancestors().find(|folder| folder.join(".git").exists());
        let main = root.and_then(main_worktree);
        let shared = |folder: &Path| match (root, &main) {
            (Some(root), Some(main)) => main.join(folder.strip_prefix(root).unwrap_or(folder)),
            _ => folder.to_owned(),
        };
        // Outside a repository, stop below /tmp and its like, where anyone can leave a file.
        let in_reach = |folder: &&Path| match root {
            Some(root) => folder.starts_with(root),
            None => !is_shared_folder(folder),
        };
        let own = here
            .ancestors()
            .take_while(in_reach)
            .find(|folder| holds_memory(folder) || holds_memory(&shared(folder)))
            .unwrap_or(here);
        let folder = shared(own).components().collect::<PathBuf>();
        let settings_file = Some(own.join(settings::FILE))
            .filter(|file| file.exists())
            .unwrap_or_else(|| folder.join(settings::FILE));
        Self { folder, settings_file, work_folder: own.to_owned() }
    }
}

fn holds_memory(folder: &Path) -> bool {
    [EXPERIMENTS, settings::FILE, PRIVATE].iter().any(|name| folder.join(name).exists())
}

/// The main worktree of a linked one. This follows the files that gitrepository-layout(5)
/// describes, because starting git would double the cost of a small command. A submodule has no
/// `commondir`, and so keeps its own memory.
fn main_worktree(root: &Path) -> Option<PathBuf> {
    let link = fs::read_to_string(root.join(".git")).ok()?;
    let git_dir = root.join(link.strip_prefix("gitdir:")?.trim());
    let common = fs::read_to_string(git_dir.join("commondir")).ok()?;
    let common = git_dir.join(common.trim()).canonicalize().ok()?;
    if common.ends_with(".git") {
        common.parent().map(Path::to_owned)
    } else {
        // A bare repository has no main worktree.
        Some(common.join("duse"))
    }
}
