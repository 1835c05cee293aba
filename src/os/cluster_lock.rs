//! A lock that also holds between hosts. On GPFS, BeeGFS, and Lustre or NFS with some mount options,
//! a file lock holds only within one host. Making a symbolic link is atomic on all of them.

use std::fs;
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::files::shown;
use super::lock::{Lock, locked_too_long};
use super::machine;
use crate::support::error::problem;

/// The age at which another host's link counts as left by a dead process. A write takes well under
/// a second.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);

const NO_LINK: [i32; 7] = [
    libc::ENOSPC,
    libc::EDQUOT,
    libc::ENOSYS,
    libc::ENOTSUP,
    libc::EOPNOTSUPP,
    libc::EPERM,
    libc::EACCES,
];

/// A lock within this host and between hosts, which is held until it is dropped.
pub struct ClusterLock {
    link: PathBuf,
    /// The link's target, `HOST/TOKEN`. None where no link can be made.
    mark: Option<PathBuf>,
    /// Whether another host had left the lock behind.
    was_taken_over: bool,
    _within_host: Lock,
}

impl ClusterLock {
    pub fn acquire(path: &Path, timeout: Duration) -> Result<Self> {
        Self::acquire_as(&machine::name(), path, timeout, ABANDONED_AFTER)
    }

    fn acquire_as(
        host: &str,
        path: &Path,
        timeout: Duration,
        abandoned_after: Duration,
    ) -> Result<Self> {
        let (began, _within_host) = (Instant::now(), Lock::acquire(path, timeout)?);
        let link = path.with_extension("host");
        let mark = Path::new(host).join(format!("{:016x}", rand::random::<u64>()));
        let mut was_taken_over = false;
        let mut last_seen = (PathBuf::new(), Instant::now());
        loop {
            match symlink(&mark, &link) {
                Ok(()) => return Ok(Self { link, mark: Some(mark), was_taken_over, _within_host }),
                Err(error) if error.kind() == AlreadyExists => {}
                // A full disk must stay readable, and a file system without links is no cluster's.
                Err(error) if error.raw_os_error().is_some_and(|code| NO_LINK.contains(&code)) => {
                    return Ok(Self { link, mark: None, was_taken_over, _within_host });
                }
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot create {}", shown(&link)));
                }
            }
            let theirs = read_mark(&link).unwrap_or_default();
            if theirs != last_seen.0 {
                last_seen = (theirs.clone(), Instant::now());
            }
            // A live holder on this host would have the file lock.
            let is_own = theirs.parent() == Some(Path::new(host));
            if is_own || last_seen.1.elapsed() > abandoned_after {
                was_taken_over |= !is_own;
                let _ = fs::remove_file(&link);
                last_seen.1 = Instant::now();
            } else {
                std::thread::sleep(Duration::from_millis(rand::random_range(1..20)));
            }
            ensure!(began.elapsed() <= timeout, locked_too_long(&link, timeout));
        }
    }

    /// The link, if another host had left it behind.
    pub fn taken_over(&self) -> Option<&Path> {
        self.was_taken_over.then_some(&self.link)
    }

    fn is_marked(&self) -> bool {
        self.mark.is_some() && read_mark(&self.link) == self.mark
    }

    /// Fails if this process stalled for so long that another host took the lock over.
    pub fn ensure_held(&self) -> Result<()> {
        ensure!(
            self.mark.is_none() || self.is_marked(),
            problem(
                format!("another host took over {}", shown(&self.link)),
                "nothing was written; repeat the command"
            )
        );
        Ok(())
    }
}

fn read_mark(link: &Path) -> Option<PathBuf> {
    refresh(link.parent()?);
    fs::read_link(link).ok()
}

/// Opens a folder, which makes an NFS client forget the names that another host has replaced in it.
pub fn refresh(folder: &Path) {
    let _ = fs::File::open(folder);
}

impl Drop for ClusterLock {
    fn drop(&mut self) {
        if self.is_marked() {
            let _ = fs::remove_file(&self.link);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host gets a lock file of its own, beside the same link.
    fn acquire(host: &str, folder: &Path, abandoned_after: Duration) -> ClusterLock {
        let path = folder.join("lock").with_extension(format!("on-{host}"));
        ClusterLock::acquire_as(host, &path, Duration::from_secs(60), abandoned_after).unwrap()
    }

    #[test]
    fn hosts_whose_file_locks_do_not_meet_lose_no_update() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, counter) = (folder.path(), &folder.path().join("counter"));
        fs::write(counter, "").unwrap();
        std::thread::scope(|scope| {
            for host in ["a", "a", "b", "b", "c"] {
                scope.spawn(move || {
                    for _ in 0..20 {
                        let _lock = acquire(host, folder, ABANDONED_AFTER);
                        let before = fs::read_to_string(counter).unwrap();
                        std::thread::sleep(Duration::from_millis(1));
                        fs::write(counter, before + "x").unwrap();
                    }
                });
            }
        });
        assert_eq!(fs::read(counter).unwrap().len(), 100);
    }

    #[test]
    fn a_stalled_holder_is_overtaken_and_finds_out() {
        let folder = tempfile::tempdir().unwrap();
        let stalled = acquire("a", folder.path(), ABANDONED_AFTER);
        let next = acquire("b", folder.path(), Duration::from_millis(50));
        assert!(stalled.ensure_held().is_err());
        drop(stalled);
        assert!(next.ensure_held().is_ok());
    }
}
