//! The folder that each run gets for its checkpoint. Only a keep's outlasts its verdict.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::memory::{Memory, Private, Store};
use crate::os::files::shown;
use crate::os::lock::Lock;
use crate::os::machine;
use crate::record::{Record, State};

/// The variable that names the folder to a trainer.
pub const VARIABLE: &str = "DUSE_ARTIFACTS";

/// The folder of a record's run.
pub fn folder(store: &Store, id: u64) -> PathBuf {
    store.path(Private::Artifacts).join(id.to_string())
}

/// Makes a folder exist and be empty, and gives its absolute path.
pub fn prepare(folder: &Path) -> Result<PathBuf> {
    let removed = fs::remove_dir_all(folder);
    removed
        .or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
        .and_then(|()| fs::create_dir_all(folder))
        .and_then(|()| std::path::absolute(folder))
        .with_context(|| format!("cannot make the empty folder {}", shown(folder)))
}

/// Names the folder in a keep's record, if the trainer has put anything there.
pub fn note(memory: &mut Memory, id: u64) -> Result<()> {
    let path = Private::Artifacts.file(&id.to_string());
    let is_used = fs::read_dir(memory.folder.join(&path)).is_ok_and(|mut own| own.next().is_some());
    memory.get_mut(id)?.training.artifacts = is_used.then_some(path);
    Ok(())
}

/// Deletes the folder of a run that has ended, unless its record names it.
pub fn remove_unless_kept(store: &Store, record: &Record) {
    if record.state() != State::Running && record.training.artifacts.is_none() {
        let _ = fs::remove_dir_all(folder(store, record.id));
    }
}

/// The folder of a run that has no record of its own. It is deleted when this is dropped.
pub struct Temporary {
    pub folder: PathBuf,
    _lock: Lock,
}

impl Temporary {
    pub fn new(store: &Store) -> Result<Self> {
        let parent = temporaries(store);
        store.create()?;
        fs::create_dir_all(&parent).with_context(|| format!("cannot create {}", shown(&parent)))?;
        // The lock comes before the folder, so that `remove_abandoned` never finds the folder free.
        let folder = parent.join(format!("{:016x}", rand::random::<u64>()));
        let lock = Lock::try_acquire(&lock_of(&folder))?;
        Ok(Self { _lock: lock.with_context(|| format!("{} is in use", shown(&folder)))?, folder })
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        remove_temporary(&self.folder);
    }
}

/// Deletes the temporary folders that a killed duse has left on this host.
pub fn remove_abandoned(store: &Store) {
    let entries = fs::read_dir(temporaries(store)).into_iter().flatten().flatten();
    for folder in entries.map(|entry| entry.path()).filter(|path| path.is_dir()) {
        if !Lock::is_held(&lock_of(&folder)) {
            remove_temporary(&folder);
        }
    }
}

/// Each host has its own, because its locks may not reach another.
fn temporaries(store: &Store) -> PathBuf {
    let host = xxh3_64(machine::name().as_bytes());
    store.path(Private::Artifacts).join(format!("temporary-{host:016x}"))
}

fn lock_of(folder: &Path) -> PathBuf {
    folder.with_extension("lock")
}

fn remove_temporary(folder: &Path) {
    let _ = fs::remove_dir_all(folder);
    let _ = fs::remove_file(lock_of(folder));
}
