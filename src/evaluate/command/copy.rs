//! The copy of a task's folder that each candidate's commands work in.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::files::shown;
use crate::memory::PRIVATE;
use crate::process::scratch::Scratch;

/// The entries of the folder are copied, smallest first, within these totals. The rest are linked.
const MOST_BYTES: u64 = 32 << 20;
const MOST_FILES: u64 = 2000;
/// These are always linked, as is a run's folder, since no build writes to them.
const LINKED: [&str; 4] = [".git", ".venv", "duse-runs", PRIVATE];

pub struct Copier {
    folder: PathBuf,
    writable: Vec<PathBuf>,
    /// Stands for the folder's parent, so that a path such as `../data` leads where it always did.
    parent: PathBuf,
    _mirror: TempDir,
}

impl Copier {
    /// `writable` names the entries that every copy shares with the folder itself.
    pub fn new(folder: &Path, writable: &[PathBuf], scratch: &Scratch) -> Result<Self> {
        let (mirror, folder) = (scratch.folder()?, folder.canonicalize()?);
        for shared in writable.iter().map(|name| folder.join(name)).filter(|path| !path.exists()) {
            fs::create_dir(&shared).with_context(|| format!("cannot create {}", shown(&shared)))?;
        }
        let in_mirror = |path: &Path| mirror.path().join(path.strip_prefix("/").unwrap_or(path));
        let parent = in_mirror(folder.parent().unwrap_or(&folder));
        fs::create_dir_all(&parent)?;
        for ancestor in folder.ancestors().skip(1) {
            for entry in fs::read_dir(ancestor).into_iter().flatten().flatten() {
                // This fails for the next ancestor, which is a folder there.
                let _ = symlink(entry.path(), in_mirror(&entry.path()));
            }
        }
        Ok(Self { folder, writable: writable.to_vec(), parent, _mirror: mirror })
    }

    pub fn shared_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.writable.iter().map(|name| self.folder.join(name))
    }

    pub fn copy(&self) -> Result<TempDir> {
        self.try_copy().with_context(|| format!("cannot copy {} to work in", shown(&self.folder)))
    }

    fn try_copy(&self) -> io::Result<TempDir> {
        let (copy, mut entries) = (TempDir::new_in(&self.parent)?, Vec::new());
        for entry in fs::read_dir(&self.folder)? {
            let (name, path) =
                entry.map(|entry| (PathBuf::from(entry.file_name()), entry.path()))?;
            let is_linked = self.writable.contains(&name)
                || LINKED.iter().any(|linked| name == Path::new(linked))
                || path.join(PRIVATE).exists();
            entries.push((if is_linked { f64::INFINITY } else { weight(&path) }, name));
        }
        entries.sort_by(|one, other| one.0.total_cmp(&other.0));
        let mut total = 0.0;
        for (weight, name) in entries {
            let (from, to) = (self.folder.join(&name), copy.path().join(&name));
            total += weight;
            if total <= 1.0 { copy_tree(&from, &to)? } else { symlink(from, to)? }
        }
        Ok(copy)
    }
}

/// The share of the totals that a file or folder takes. The walk ends once that is over 1.
fn weight(path: &Path) -> f64 {
    let mut total = 0.0;
    for entry in WalkDir::new(path).follow_root_links(false).into_iter().flatten() {
        let bytes = entry.metadata().map_or(0, |metadata| metadata.len());
        total += (bytes as f64 / MOST_BYTES as f64).max(1.0 / MOST_FILES as f64);
        if total > 1.0 {
            break;
        }
    }
    total
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let copy = || {
        let metadata = from.symlink_metadata()?;
        if metadata.is_symlink() {
            symlink(fs::read_link(from)?, to)
        } else if metadata.is_dir() {
            let mut entries = fs::read_dir(from)?;
            fs::create_dir(to)?;
            entries.try_for_each(|entry| {
                entry.and_then(|entry| copy_tree(&entry.path(), &to.join(entry.file_name())))
            })
        } else if metadata.is_file() {
            fs::copy(from, to)?;
            // `make` would otherwise build everything again.
            File::open(to)?.set_modified(metadata.modified()?)
        } else {
            symlink(from, to)
        }
    };
    // A file that has just gone, or that the user may not read, is of no use to the evaluator.
    copy().or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied => Ok(()),
        _ => Err(error),
    })
}
