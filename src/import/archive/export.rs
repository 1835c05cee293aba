//! Writing a memory into an archive.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::container::{Writer, first_name};
use super::{FORMAT, MANIFEST, Manifest, OF_A_SEARCH, file_name, files_of};
use crate::memory::{EXPERIMENTS, Memory, Private, RESCUE_POOL, StoredForm};
use crate::night::checkout::patch;
use crate::os::files::{read_bytes, read_bytes_if_present, replace_file, shown};
use crate::record::{Record, State};
use crate::support::error::problem;

const WITHOUT_SECRETS: &str =
    "its edit also changed a file that is named like a secret, which the export left out";

#[derive(Clone, Copy, Debug)]
pub struct ExportOptions {
    pub logs: bool,
    /// Whether patches keep the lines of files that are named like secrets.
    pub secrets: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Exported {
    pub path: String,
    pub bytes: usize,
    pub records: usize,
    /// The patches, curves, sources and logs.
    pub files: usize,
    /// The ids of the records that were left out, because they have not ended.
    pub running: Vec<u64>,
    /// The ids of the records whose patch lacks a file that is named like a secret.
    pub without_secrets: Vec<u64>,
}

pub fn export(memory: &Memory, path: &Path, options: ExportOptions) -> Result<Exported> {
    if path.metadata().is_ok_and(|file| file.len() > 0)
        && first_name(path).as_deref() != Some(MANIFEST)
    {
        return Err(problem(
            format!("{} exists, and is no earlier export", shown(path)),
            "name a new file, such as night.tar.gz",
        ));
    }
    let mut exporter =
        Exporter { memory, options, writer: Writer::new(), report: Exported::default() };
    exporter.add_json(MANIFEST, &Manifest { format: FORMAT, metric: memory.metric.clone() })?;
    let mut records = Vec::new();
    for record in &memory.records {
        match record.state() {
            State::Running => exporter.report.running.push(record.id),
            _ => records.push(exporter.add_files(record.clone())?),
        }
    }
    if records.is_empty() {
        return Err(problem(
            format!("the memory in {} has no finished record", shown(&memory.folder)),
            "name a memory's folder with --dir",
        ));
    }
    let form = StoredForm::of(&memory.metric);
    exporter.add_json(EXPERIMENTS, &Vec::from_iter(records.iter().map(|own| form.stored(own))))?;
    exporter.add_json(RESCUE_POOL, &memory.rescue)?;
    exporter.add_json(&Private::Passes.relative(), &memory.passes)?;
    exporter.add_json(&Private::Nights.relative(), &memory.nights)?;
    exporter.add_json(&Private::Notes.relative(), &memory.notes)?;
    for name in OF_A_SEARCH.map(Private::relative) {
        if let Some(bytes) = read_bytes_if_present(&memory.folder.join(&name))? {
            exporter.writer.add(&name, &bytes)?;
        }
    }
    let bytes = exporter.writer.finish()?;
    replace_file(path, &bytes)?;
    Ok(Exported {
        path: shown(path),
        bytes: bytes.len(),
        records: records.len(),
        ..exporter.report
    })
}

struct Exporter<'a> {
    memory: &'a Memory,
    options: ExportOptions,
    writer: Writer,
    report: Exported,
}

impl Exporter<'_> {
    fn add_json(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.writer.add(name, &serde_json::to_vec(value)?)
    }

    /// Adds a record's files, and gives the record so that it names only those.
    fn add_files(&mut self, mut record: Record) -> Result<Record> {
        let (id, mut had_secret) = (record.id, false);
        for (folder, stored) in files_of(&mut record) {
            let is_wanted = folder != Private::Logs || self.options.logs;
            let Some(name) = stored.take().filter(|_| is_wanted) else { continue };
            let Some(file) = self.memory.stored_file(&name) else { continue };
            let mut bytes = read_bytes(&file)?;
            if folder == Private::Patches && !self.options.secrets {
                let (secret, rest): (Vec<_>, Vec<_>) =
                    patch::by_file(&bytes).into_iter().partition(|own| patch::is_of_secret(own));
                had_secret = !secret.is_empty();
                if rest.is_empty() {
                    continue;
                }
                bytes = rest.concat();
            }
            let name = stored.insert(folder.file(&file_name(folder, id, &name)));
            self.writer.add(name, &bytes)?;
            self.report.files += 1;
        }
        // The reason for a crash ends with a line of the log.
        if !self.options.logs && record.training.last_lines.take().is_some() {
            let own_words = |reason: &String| reason.split("; ").next().map(str::to_owned);
            record.reason = record.reason.as_ref().and_then(own_words);
        }
        if had_secret {
            self.report.without_secrets.push(id);
            record.training.add_remarks([WITHOUT_SECRETS.to_owned()]);
        }
        Ok(record)
    }
}
