//! What a worktree's index lists.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::night::checkout::Repository;

#[derive(Default)]
pub struct Tracked {
    pub files: BTreeSet<PathBuf>,
    /// The folders that hold the files, and the submodules.
    pub folders: HashSet<PathBuf>,
    pub submodules: Vec<PathBuf>,
    /// The files marked `skip-worktree` or `assume-unchanged`.
    pub unwatched: Vec<PathBuf>,
}

impl Tracked {
    pub fn of(repository: &Repository) -> Result<Self> {
        let mut tracked = Self::default();
        for line in paths(repository, &["ls-files", "-z", "-v", "--stage"])? {
            // Each line is `TAG MODE OBJECT STAGE`, a tab and the path.
            let mut parts = line.splitn(2, |&byte| byte == b'\t');
            let (facts, path) = (parts.next().unwrap_or_default(), parts.next().map(as_path));
            let (Some(path), [tag, b' ', mode @ ..]) = (path, facts) else { continue };
            tracked.folders.extend(path.ancestors().skip(1).map(Path::to_owned));
            if mode.starts_with(b"160000") {
                tracked.folders.insert(path.clone());
                tracked.submodules.push(path);
                continue;
            } else if *tag == b'S' || tag.is_ascii_lowercase() {
                tracked.unwatched.push(path.clone());
            }
            tracked.files.insert(path);
        }
        Ok(tracked)
    }
}

/// The untracked and ignored files, and each highest folder that holds no others.
pub fn others(repository: &Repository) -> Result<Vec<PathBuf>> {
    let listed = paths(repository, &["ls-files", "-z", "--others", "--directory"])?;
    Ok(listed.iter().map(|path| as_path(path)).collect())
}

/// What a command with `-z` printed. The names of data files need not be UTF-8.
fn paths(repository: &Repository, arguments: &[&str]) -> Result<Vec<Vec<u8>>> {
    let output = repository.git.feed(arguments, b"")?;
    Ok(output.split(|&byte| byte == 0).filter(|own| !own.is_empty()).map(Vec::from).collect())
}

fn as_path(bytes: &[u8]) -> PathBuf {
    Path::new(OsStr::from_bytes(bytes)).components().collect()
}
