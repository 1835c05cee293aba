//! What `init` takes over from a repository's own `results.tsv`.

use anyhow::Result;

use super::{ImportOptions, Results};
use crate::memory::{Memory, STOCK_FILE, Store};

/// Reads the `results.tsv` beside a memory, unless it is empty or duse already writes it.
pub fn read_stock_file(
    store: &Store,
    memory: &Memory,
    higher_is_better: Option<bool>,
) -> Result<Option<Results>> {
    let file = store.folder().join(STOCK_FILE);
    if store.keeps_stock_file() || !file.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(None);
    }
    let options = ImportOptions { higher_is_better, ..ImportOptions::of(memory) };
    Results::read(&file, &options, &store.events).map(Some)
}
