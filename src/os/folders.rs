//! Folders whose meaning depends on Unix permissions.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::support::error::problem;

/// Whether every user may write there, as in /tmp.
pub fn is_shared_folder(folder: &Path) -> bool {
    fs::metadata(folder).is_ok_and(|folder| folder.mode() & 0o1002 == 0o1002)
}

/// A folder that all of this user's duse processes on this machine agree on.
pub fn user_lock_folder() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    // Not TMPDIR, which differs between one user's shells and jobs.
    let folder = Path::new(&std::env::var_os("DUSE_LOCK_DIR").unwrap_or("/tmp".into()))
        .join(format!("duse-{user}"));
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    let owner = created.and_then(|()| fs::symlink_metadata(&folder));
    if owner.with_context(|| format!("cannot create {}", folder.display()))?.uid() != user {
        return Err(problem(
            format!("{} belongs to another user", folder.display()),
            "set DUSE_LOCK_DIR to a folder of your own",
        ));
    }
    Ok(folder)
}
