//! File locks, which the system releases however their holder dies.

use std::fs::{File, OpenOptions};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fs2::FileExt;

use super::files::shown;
use crate::support::cancel::TICK;
use crate::support::error::problem;

/// A file lock, which is held until it is dropped.
#[derive(Debug)]
pub struct Lock {
    _file: File,
}

impl Lock {
    pub fn acquire(path: &Path, timeout: Duration) -> Result<Self> {
        let deadline = Instant::now() + timeout;
        Self::acquire_unless(path, || Instant::now() > deadline)?
            .ok_or_else(|| locked_too_long(path, timeout))
    }

    pub fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file = open(path)?;
        match file.try_lock_exclusive() {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(error) if error.kind() == fs2::lock_contended_error().kind() => Ok(None),
            Err(error) => Err(problem(
                format!("cannot lock {}: {error}", shown(path)),
                "work on a file system that has flock",
            )),
        }
    }

    /// Whether another process holds the lock. It creates no file.
    pub fn is_held(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| FileExt::try_lock_shared(&file).is_err())
    }

    /// Waits for the lock until `give_up` holds. It waits in the system's queue, on a thread of its
    /// own, because polling starves some waiters.
    pub fn acquire_unless(path: &Path, give_up: impl Fn() -> bool) -> Result<Option<Self>> {
        if let Some(lock) = Self::try_acquire(path)? {
            return Ok(Some(lock));
        }
        let file = open(path)?;
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            sender.send(file.lock_exclusive().map(|()| Self { _file: file }))
        });
        loop {
            match receiver.recv_timeout(TICK) {
                Ok(lock) => {
                    return lock.map(Some).with_context(|| format!("cannot lock {}", shown(path)));
                }
                Err(RecvTimeoutError::Timeout) if !give_up() => {}
                Err(_) => return Ok(None),
            }
        }
    }
}

pub(super) fn locked_too_long(path: &Path, timeout: Duration) -> anyhow::Error {
    problem(
        format!("{} has been locked for {} s", shown(path), timeout.as_secs()),
        "another duse is stopped or stuck; resume or end it",
    )
}

fn open(path: &Path) -> Result<File> {
    let file = OpenOptions::new().create(true).append(true).open(path);
    file.with_context(|| format!("cannot open the lock {}", shown(path)))
}
