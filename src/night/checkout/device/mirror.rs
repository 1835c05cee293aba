//! Makes the untracked files in and around a checkout those of a plan. Nothing here follows a link.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::tracked::Tracked;
use crate::night::checkout::file_kind::is_reused_folder;
use crate::os::files::{Stamp, shown, stamp};

/// How a checkout gets one of the user's paths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Share {
    /// As a folder of its own, whose entries are planned one by one.
    Folder,
    Link(PathBuf),
    Copy(PathBuf),
}

/// Each absolute path in or around the checkout. A folder comes before its entries.
pub type Plan = BTreeMap<PathBuf, Share>;

pub struct Mirror {
    /// The highest folder that stands for one of the user's.
    top: PathBuf,
    root: PathBuf,
    /// No copy is newer, so that a build tool never takes one for newer than the checkout's code.
    latest: SystemTime,
    /// The stamps of each copy's source and of the copy.
    copies: HashMap<PathBuf, (Stamp, Stamp)>,
}

impl Mirror {
    pub fn new(top: &Path, root: &Path) -> Self {
        let latest = SystemTime::now() - Duration::from_secs(2);
        Self { top: top.to_owned(), root: root.to_owned(), latest, copies: HashMap::new() }
    }

    pub fn apply(&mut self, plan: &Plan, tracked: &Tracked) -> Result<()> {
        self.clear(&self.top, plan, tracked, false)?;
        for (path, share) in plan {
            self.place(path, share).with_context(|| format!("cannot write {}", shown(path)))?;
        }
        Ok(())
    }

    /// Removes what is neither tracked nor planned, apart from builds and caches.
    fn clear(&self, folder: &Path, plan: &Plan, tracked: &Tracked, is_reused: bool) -> Result<()> {
        let unreadable = || format!("cannot read {}", shown(folder));
        for entry in fs::read_dir(folder).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let (path, is_folder) = (entry.path(), entry.file_type()?.is_dir());
            let inside = path.strip_prefix(&self.root).ok();
            let is_tracked = inside.is_some_and(|own| tracked.folders.contains(own));
            let reuses = is_folder && is_reused_folder(&entry.file_name().to_string_lossy());
            if inside.is_some_and(|own| own == Path::new(".git") || tracked.files.contains(own)) {
                continue;
            } else if is_folder && (is_tracked || self.root.starts_with(&path)) {
                self.clear(&path, plan, tracked, false)?;
            } else if is_folder && plan.get(&path) == Some(&Share::Folder) {
                self.clear(&path, plan, tracked, is_reused || reuses)?;
            } else if !plan.contains_key(&path) && !is_reused && !reuses {
                remove(&path).with_context(|| format!("cannot remove {}", shown(&path)))?;
            }
        }
        Ok(())
    }

    fn place(&mut self, path: &Path, share: &Share) -> io::Result<()> {
        let found = path.symlink_metadata().ok();
        match share {
            Share::Folder if found.as_ref().is_some_and(Metadata::is_dir) => Ok(()),
            Share::Folder => remove(path).and_then(|()| fs::create_dir(path)),
            Share::Link(target) if path.read_link().is_ok_and(|own| own == *target) => Ok(()),
            Share::Link(target) => remove(path).and_then(|()| symlink(target, path)),
            Share::Copy(source) => {
                let Ok(original) = source.metadata() else { return remove(path) };
                let now = found.map(|copy| (stamp(&original), stamp(&copy)));
                if now.is_some() && now.as_ref() == self.copies.get(path) {
                    return Ok(());
                }
                remove(path)?;
                match fs::copy(source, path) {
                    // The trainer could not read such a file in the user's folder either.
                    Err(_) if File::open(source).is_err() => return remove(path),
                    copied => copied?,
                };
                File::open(path)?.set_modified(original.modified()?.min(self.latest))?;
                self.copies.insert(path.to_owned(), (stamp(&original), stamp(&path.metadata()?)));
                Ok(())
            }
        }
    }
}

/// Removes whatever is at a path. Of a link, only the link goes.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            // A trainer may have made a folder read-only.
            let folders =
                WalkDir::new(path).into_iter().flatten().filter(|own| own.file_type().is_dir());
            for folder in folders {
                fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
            }
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
