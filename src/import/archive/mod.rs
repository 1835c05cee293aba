//! A memory in one file, to carry it to another clone.

mod container;
mod export;
mod merge;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::container::is_archive;
pub use self::export::{ExportOptions, Exported, export};
pub use self::merge::Merged;
use crate::memory::{EXPERIMENTS, Note, Pass, Private, RESCUE_POOL, StoredForm, storable_metric};
use crate::os::files::shown;
use crate::record::{Metric, Night, Record, RescueEntry};
use crate::support::error::problem;

const FORMAT: u32 = 1;
const MANIFEST: &str = "duse-export.json";
/// What says which task and device a search's times hold for.
const OF_A_SEARCH: [Private; 2] = [Private::Task, Private::Conditions];

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    #[serde(flatten)]
    metric: Metric,
}

/// An exported memory, read and checked, but not yet in a memory.
pub struct Archive {
    pub metric: Metric,
    records: Vec<Record>,
    rescue: Vec<RescueEntry>,
    passes: Vec<Pass>,
    nights: Vec<Night>,
    notes: Vec<Note>,
    /// Every entry, by its name. No name is ever used as a path.
    entries: BTreeMap<String, Vec<u8>>,
}

impl Archive {
    pub fn read(path: &Path) -> Result<Self> {
        container::read(path).and_then(Self::parse).map_err(|cause| {
            problem(
                format!("cannot import {}: {cause:#}", shown(path)),
                "nothing was changed; write the file again with `duse export`, and copy all of it",
            )
        })
    }

    fn parse(entries: BTreeMap<String, Vec<u8>>) -> Result<Self> {
        let Manifest { format, metric } = json(&entries, MANIFEST)?;
        ensure!(format <= FORMAT, "it has format {format}, which needs a newer duse");
        storable_metric(&metric.name)?;
        let text = String::from_utf8_lossy(entry(&entries, EXPERIMENTS)?);
        let parsed = StoredForm::of(&metric).parse(&text);
        let mut records = parsed.with_context(|| format!("its {EXPERIMENTS} is damaged"))?;
        records.sort_by_key(|record| record.id);
        for record in &mut records {
            let id = record.id;
            ensure!(id > 0, "a record has the id 0");
            // No archive holds a checkpoint, and this path would name another record's.
            record
                .training
                .artifacts
                .take_if(|path| path.starts_with(&Private::Artifacts.relative()));
            for (folder, stored) in files_of(record) {
                let Some(name) = stored else { continue };
                let is_its_own = *name == folder.file(&file_name(folder, id, name));
                ensure!(is_its_own, "record {id} names a file that is not its own");
                entry(&entries, name)?;
            }
        }
        Ok(Self {
            metric,
            records,
            rescue: json(&entries, RESCUE_POOL)?,
            passes: json(&entries, &Private::Passes.relative())?,
            nights: json(&entries, &Private::Nights.relative())?,
            notes: json(&entries, &Private::Notes.relative())?,
            entries,
        })
    }
}

fn entry<'a>(entries: &'a BTreeMap<String, Vec<u8>>, name: &str) -> Result<&'a [u8]> {
    entries.get(name).map(Vec::as_slice).with_context(|| format!("it has no {name}"))
}

fn json<T: DeserializeOwned>(entries: &BTreeMap<String, Vec<u8>>, name: &str) -> Result<T> {
    serde_json::from_slice(entry(entries, name)?).with_context(|| format!("its {name} is damaged"))
}

/// The keys by which a record names its files, each with the folder that the file belongs in.
fn files_of(record: &mut Record) -> [(Private, &mut Option<String>); 4] {
    [
        (Private::Patches, &mut record.training.patch),
        (Private::Curves, &mut record.training.curve),
        (Private::Logs, &mut record.training.log),
        (Private::Sources, &mut record.kernel.source),
    ]
}

/// The name that a record's file has under an id. Of its earlier name only a plain extension stays.
fn file_name(folder: Private, id: u64, earlier: &str) -> String {
    let is_plain =
        |own: &&str| own.len() <= 16 && own.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    let extension = match folder {
        Private::Patches => "patch",
        Private::Curves => "json",
        Private::Logs => "log",
        _ => earlier.rsplit_once('.').map(|(_, own)| own).filter(is_plain).unwrap_or("txt"),
    };
    format!("{id}.{extension}")
}
