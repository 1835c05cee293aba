//! What a search leaves behind: `result.json`, the best source and the lineage graph.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::controller::Stop;
use crate::memory::{Memory, Record};
use crate::report::lineage;
use crate::text::{read_bytes, replace_file};

const BEST_SHOWN: usize = 5;

/// The published fields, and `best_source`. Paths are absolute.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub op_name: String,
    pub total_submitted: usize,
    pub total_success: usize,
    pub total_failed: usize,
    pub success_rate: f64,
    pub elapsed_time: f64,
    pub stop_reason: String,
    pub best_implementations: Vec<Implementation>,
    pub best_source: Option<PathBuf>,
    pub storage_dir: PathBuf,
    pub log_dir: PathBuf,
    pub lineage_graph: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct Implementation {
    pub id: u64,
    pub gen_time: Option<f64>,
    pub speedup: Option<f64>,
    pub source: Option<PathBuf>,
}

impl Summary {
    pub fn write(memory: &Memory, op_name: &str, stop: &Stop, elapsed: Duration) -> Result<Self> {
        let folder = &memory.folder;
        let ranked = memory.ranked();
        let implementation = |record: &&Record| Implementation {
            id: record.id,
            gen_time: record.value,
            speedup: record.speedup,
            source: record.source.as_ref().map(|path| folder.join(path)),
        };
        let best_implementations: Vec<_> =
            ranked.iter().take(BEST_SHOWN).map(implementation).collect();
        let mut best_source = None;
        if let Some(stored) = best_implementations.first().and_then(|best| best.source.as_ref()) {
            let copy = folder.join(format!(
                "{op_name}_best.{}",
                stored.extension().unwrap_or_default().display()
            ));
            replace_file(&copy, &read_bytes(stored)?)?;
            best_source = Some(copy);
        }
        let log_dir = folder.join("logs");
        let summary = Self {
            op_name: op_name.to_owned(),
            total_submitted: memory.records.len(),
            total_success: ranked.len(),
            total_failed: memory.records.len() - ranked.len(),
            success_rate: ranked.len() as f64 / memory.records.len().max(1) as f64,
            elapsed_time: elapsed.as_millis() as f64 / 1e3,
            stop_reason: stop.describe(),
            best_implementations,
            best_source,
            storage_dir: folder.clone(),
            lineage_graph: log_dir.join(format!("{op_name}_lineage_graph.md")),
            log_dir,
        };
        replace_file(&summary.lineage_graph, lineage::markdown(memory, op_name).as_bytes())?;
        replace_file(
            &folder.join("result.json"),
            (serde_json::to_string_pretty(&summary)? + "\n").as_bytes(),
        )?;
        Ok(summary)
    }
}
