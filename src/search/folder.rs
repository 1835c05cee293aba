//! The folder that a search or a batch runs in.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::memory::{EXPERIMENTS, Private, Store};
use crate::os::files::{claim_dated_path, replace_file, shown};
use crate::os::lock::Lock;
use crate::support::error::problem;
use crate::support::numbers::counted;

pub const RESULT: &str = "result.json";
const RUNS: &str = "duse-runs";

/// Creates a dated folder for a task under `duse-runs/`, which git ignores.
pub fn create(name: &str) -> Result<PathBuf> {
    let runs = Path::new(RUNS);
    if !runs.exists() {
        replace_file(&runs.join(".gitignore"), b"*\n")?;
    }
    claim_dated_path(runs, &format!("{name}-"), "", |path| std::fs::create_dir(path))
}

pub fn was_started(store: &Store) -> bool {
    store.path(Private::SearchSettings).exists()
}

/// Takes a folder for this process. A new search refuses one that holds records or a batch.
pub fn claim(store: &Store, is_new: bool) -> Result<Lock> {
    let held = store.read()?.records.len();
    let holds_batch = was_started(store) && !store.folder().join(EXPERIMENTS).exists();
    if is_new && (held > 0 || holds_batch) {
        let contents = if held > 0 { counted(held, "record") } else { "a run".to_owned() };
        return Err(problem(
            format!("{} already holds {contents}", shown(store.folder())),
            "go on with --resume, or name a new folder with --dir",
        ));
    }
    store.create()?;
    Lock::try_acquire(&store.path(Private::SearchLock))?.ok_or_else(|| {
        problem(
            format!("a search is still running in {}", shown(store.folder())),
            "wait for it, or stop it with Ctrl-C",
        )
    })
}
