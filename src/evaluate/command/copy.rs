//! The copy of a task's folder that each candidate's commands work in.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::memory::PRIVATE;
use crate::os::files::shown;
use crate::os::scratch::{self, Scratch};

/// The most files in a copy. The folder's entries are rebuilt up to that, those with the fewest
/// files first.
const MOST_FILES: usize = 5000;
/// The most bytes that are copied, the smallest files first. All the rest is linked.
const MOST_BYTES: u64 = 32 << 20;
/// The entries that are always linked, as is a run's folder, since no build writes to them.
const LINKED: [&str; 4] = [".git", ".venv", "duse-runs", PRIVATE];

pub struct Copier {
    folder: PathBuf,
    writable: Vec<PathBuf>,
    /// A stand-in for the folder's parent, so that a path such as `../data` leads where it always
    /// did.
    parent: PathBuf,
    _mirror: TempDir,
}

impl Copier {
    /// Works out what is copied. `writable` names the entries that every copy shares with the
    /// folder itself.
    pub fn new(folder: &Path, writable: &[PathBuf], scratch: &Scratch) -> Result<Self> {
        let (mirror, folder) = (scratch.folder()?, folder.canonicalize()?);
        for shared in writable.iter().map(|name| folder.join(name)).filter(|path| !path.exists()) {
            fs::create_dir_all(&shared)
                .with_context(|| format!("cannot create {}", shown(&shared)))?;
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
        let (copy, mut trees) = (TempDir::new_in(&self.parent)?, Vec::new());
        let in_copy =
            |path: &Path| copy.path().join(path.strip_prefix(&self.folder).unwrap_or(path));
        for entry in fs::read_dir(&self.folder)? {
            let (name, path) =
                entry.map(|entry| (PathBuf::from(entry.file_name()), entry.path()))?;
            let is_linked = self.writable.contains(&name)
                || LINKED.iter().any(|linked| name == Path::new(linked))
                || path.join(PRIVATE).exists();
            if is_linked {
                symlink(&path, in_copy(&path))?;
            } else {
                trees.push(Vec::from_iter(walk(&path).take(MOST_FILES + 1)));
            }
        }
        trees.retain(|tree| !tree.is_empty());
        trees.sort_by_key(Vec::len);
        let (mut count, mut files) = (0, Vec::new());
        for tree in trees {
            count += tree.len();
            if count > MOST_FILES {
                symlink(&tree[0].0, in_copy(&tree[0].0))?;
                continue;
            }
            for (path, metadata) in tree {
                if metadata.is_dir() {
                    fs::create_dir(in_copy(&path))?;
                } else {
                    files.push((path, metadata));
                }
            }
        }
        files.sort_by_key(|(_, metadata)| metadata.len());
        let mut bytes = 0;
        for (path, metadata) in files {
            bytes += metadata.len();
            place(&path, &metadata, &in_copy(&path), bytes <= MOST_BYTES)?;
        }
        Ok(copy)
    }

    /// The file in a copy that a command has filled with these bytes, if there is one.
    pub fn file_filled_with(&self, copy: &Path, bytes: &[u8]) -> Option<PathBuf> {
        walk(copy).find_map(|(path, metadata)| {
            let name = path.strip_prefix(copy).ok()?;
            let before = self.folder.join(name).metadata().and_then(|own| own.modified()).ok();
            let is_filled = metadata.is_file()
                && metadata.len() == bytes.len() as u64
                && metadata.modified().ok() != before
                && fs::read(&path).is_ok_and(|own| own == bytes);
            is_filled.then(|| name.to_owned())
        })
    }
}

/// A file or folder and all below it, parents first. It leaves out duse's scratch folders, for a
/// `TMPDIR` inside the task's.
fn walk(path: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let entries = WalkDir::new(path).follow_root_links(false).into_iter();
    let entries = entries
        .filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with(scratch::PREFIX));
    entries
        .flatten()
        .filter_map(|entry| Some((entry.path().to_owned(), entry.path().symlink_metadata().ok()?)))
}

fn place(from: &Path, metadata: &Metadata, to: &Path, is_copied: bool) -> io::Result<()> {
    let placed = if metadata.is_symlink() {
        fs::read_link(from).and_then(|target| symlink(target, to))
    } else if metadata.is_file() && is_copied {
        // Without its time, `make` would build everything again.
        fs::copy(from, to).and_then(|_| File::open(to)?.set_modified(metadata.modified()?))
    } else {
        symlink(from, to)
    };
    // A file that has just gone, or that the user may not read, is of no use to the evaluator.
    placed.or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied => Ok(()),
        _ => Err(error),
    })
}
