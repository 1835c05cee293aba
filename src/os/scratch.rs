//! A command's temporary folder, which is removed however the command ends.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::{Builder, TempDir};

use super::lock::Lock;
use super::machine;
use crate::support::error::problem;

pub const PREFIX: &str = "duse-scratch-";
/// The free bytes below which a disk counts as full, since not even a small kernel builds.
const LEAST_ROOM: u64 = 256 << 10;
/// A script that removes the folder. It waits for duse's end, and then for the keepers to end what
/// still writes there.
const CLEANER: &str = r#"read _; [ -e "$1" ] && sleep 1 && rm -rf -- "$1""#;

pub struct Scratch {
    root: PathBuf,
    /// Removes the folder if duse is killed.
    cleaner: Child,
    /// Tells later commands that the folder is in use. They remove one whose cleaner was killed too.
    _lock: Lock,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        Self::within(&std::env::temp_dir())
    }

    pub fn within(parent: &Path) -> Result<Self> {
        // A lock says nothing about another host that shares the disk.
        let lock_name = format!("{}.lock", machine::name());
        remove_abandoned(parent, &lock_name);
        // It holds copies of the user's files, which other users must not read.
        let private = Permissions::from_mode(0o700);
        let root = Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent).map_err(
            |cause| {
                let message =
                    format!("cannot create a scratch folder in {}: {cause}", parent.display());
                problem(message, "free some space there, or name another folder in TMPDIR")
            },
        )?;
        let unnamed = root.path().join("lock");
        let lock = Lock::try_acquire(&unnamed)?.context("a new scratch folder is locked")?;
        std::fs::rename(unnamed, root.path().join(lock_name))?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", CLEANER, "sh"]).arg(root.path()).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let cleaner = command.spawn().context("cannot start /bin/sh")?;
        Ok(Self { root: root.keep(), cleaner, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    /// A new folder inside this one, which is removed when it is dropped.
    pub fn folder(&self) -> Result<TempDir> {
        let folder = TempDir::with_prefix_in("", &self.root);
        folder.or_else(|cause| {
            self.ensure_room()?;
            Err(cause).context("cannot create a scratch folder")
        })
    }

    pub fn free_bytes(&self) -> Result<u64> {
        fs2::available_space(&self.root).context("the scratch folder is gone")
    }

    /// Fails if the disk is full, which explains any failure of a candidate.
    pub fn ensure_room(&self) -> Result<()> {
        let parent = self.root.parent().unwrap_or(&self.root).display();
        ensure!(
            self.free_bytes()? >= LEAST_ROOM,
            problem(
                format!("the disk of the scratch folders, {parent}, is full"),
                "free some space there, or name another folder in TMPDIR",
            )
        );
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.root);
        let _ = self.cleaner.wait();
    }
}

fn remove_abandoned(parent: &Path, lock_name: &str) {
    let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let lock = entry.path().join(lock_name);
        if lock.is_file() && matches!(Lock::try_acquire(&lock), Ok(Some(_))) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
