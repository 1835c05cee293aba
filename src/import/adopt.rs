//! What `init` takes over from a repository's own `results.tsv`.

use anyhow::Result;

use super::{ImportOptions, Results};
use crate::memory::{Memory, STOCK_FILE, Store};
use crate::record::Metric;

/// Reads the `results.tsv` beside a memory, unless it is empty or duse already writes it.
pub fn read_stock_file(
    store: &Store,
    memory: &Memory,
    metric: Option<&Metric>,
) -> Result<Option<Results>> {
    let file = store.folder().join(STOCK_FILE);
    if store.keeps_stock_file() || !file.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(None);
    }
    let mut options = ImportOptions::of(memory);
    if let Some(metric) = metric {
        options.settled = Some(metric.clone());
        options.higher_is_better = Some(metric.higher_is_better);
    }
    Results::read(&file, &options, &store.events).map(Some)
}
