//! Replacing several files so that a full disk changes none, and a crash leaves each one whole.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::os::cluster_lock::ClusterLock;
use crate::os::files::{link_target, shown};
use crate::os::system;
use crate::support::error::problem;

/// Several files that are written first, and then moved into place together. The staged files have
/// fixed names, so that killed writers leave no pile of them behind.
pub struct StagedWrite<'a> {
    lock: &'a ClusterLock,
    staging: PathBuf,
    staged: Vec<(PathBuf, PathBuf)>,
}

impl<'a> StagedWrite<'a> {
    pub fn new(lock: &'a ClusterLock, staging: &Path) -> Self {
        Self { lock, staging: staging.to_owned(), staged: Vec::new() }
    }

    /// Writes the next content of a file. A link stays, and the file that it leads to is replaced.
    pub fn stage(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        self.lock.ensure_held()?;
        let target = &link_target(path);
        let staged = if target == path {
            self.staging.join(format!("staged-{}", self.staged.len()))
        } else {
            // It may lie on another disk, to which nothing can be moved.
            let name = target.file_name().unwrap_or_default().to_string_lossy();
            target.with_file_name(format!(".{name}.duse-staged"))
        };
        self.staged.push((staged.clone(), target.to_owned()));
        let write = || -> io::Result<()> {
            let _ = fs::remove_file(&staged);
            let mut file = File::create_new(&staged)?;
            if let Ok(replaced) = fs::metadata(target) {
                file.set_permissions(replaced.permissions())?;
            } else if let Some(folder) = target.parent() {
                fs::create_dir_all(folder)?;
            }
            file.write_all(bytes)?;
            system::sync(&file)
        };
        write().map_err(|cause| unwritable(target, &cause))
    }

    /// Moves the files into place, in the order staged.
    pub fn commit(mut self) -> Result<()> {
        self.lock.ensure_held()?;
        let mut folders = BTreeSet::new();
        for (staged, target) in std::mem::take(&mut self.staged) {
            fs::rename(&staged, &target).map_err(|cause| unwritable(&target, &cause))?;
            folders.extend(target.parent().map(Path::to_owned));
        }
        for folder in folders {
            // Some network file systems cannot sync a folder, and the files are in place by now.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }
}

impl Drop for StagedWrite<'_> {
    fn drop(&mut self) {
        for (staged, _) in self.staged.iter().filter(|_| self.lock.ensure_held().is_ok()) {
            let _ = fs::remove_file(staged);
        }
    }
}

pub fn unwritable(path: &Path, cause: &io::Error) -> anyhow::Error {
    problem(
        format!("cannot write {}: {cause}", shown(path)),
        "the memory is as it was; free some space or allow writing there, then repeat the command",
    )
}
