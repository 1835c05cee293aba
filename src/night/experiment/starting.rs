//! The sign that a `try` has begun and has no record yet. It stays if that `try` is refused or
//! killed, so that `wait` does not give the verdict of the experiment before.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::memory::{Private, Store};
use crate::os::lock::Lock;
use crate::support::cancel::sleep_unless;

/// The longest that planning a run may take, as when it hashes a protected data set.
const LONGEST_START: Duration = Duration::from_secs(600);

fn file(store: &Store) -> PathBuf {
    let folder = xxh3_64(store.location.work_folder.as_os_str().as_encoded_bytes());
    store.path(Private::Starts).join(format!("{folder:016x}"))
}

/// Sets the sign, in a memory that exists. The lock says that its `try` is alive.
pub fn mark(store: &Store) -> Option<Lock> {
    let _ = fs::create_dir(store.path(Private::Starts));
    Lock::try_acquire(&file(store)).ok()?
}

pub fn clear(store: &Store) {
    let _ = fs::remove_file(file(store));
}

/// Whether the last `try` ended without a record. It waits for one that is still starting.
pub fn has_failed(store: &Store) -> bool {
    let path = file(store);
    sleep_unless(LONGEST_START, || !Lock::is_held(&path));
    path.exists()
}
