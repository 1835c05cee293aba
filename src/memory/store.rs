//! Reading and writing a memory's files, under its lock.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::header::{self, Header};
use super::recovery::{GuardedFile, Version};
use super::settings::{self, Settings};
use super::staged_write::{StagedWrite, unwritable};
use super::stored::{StoredForm, stray_metric};
use super::{
    EXPERIMENTS, Location, Memory, Note, PRIVATE, Private, RESCUE_POOL, STOCK_FILE, git_clean,
    stock_file,
};
use crate::os::cluster_lock::{self, ClusterLock};
use crate::os::files::{claim_dated_path, read_bytes_if_present, replace_file, shown};
use crate::record::event::{Event, Events};
use crate::record::{Metric, Night, State};
use crate::support::backoff::retry;
use crate::support::cancel::Cancel;
use crate::support::error::problem;

const LOCK_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a result waits for a full disk or a half-saved hand edit to pass.
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);
const WRITE_PAUSE: Duration = Duration::from_millis(500);

/// The files of one memory, through which it is read and updated.
#[derive(Clone, Debug)]
pub struct Store {
    pub location: Location,
    /// Hears of what the store repairs, and of what its users have to tell.
    pub events: Events,
    /// Whether higher is better, if the user has just said so. It overrules the files.
    direction: Option<bool>,
}

/// The files as they were found.
struct Found {
    experiments: Version,
    rescue_pool: Version,
    header: Option<Header>,
    passes: usize,
    notes: Vec<Note>,
    nights: Vec<Night>,
}

impl Store {
    pub fn new(location: Location, events: Events) -> Self {
        Self { location, events, direction: None }
    }

    /// The same store, whose memory is corrected to a direction whenever it is loaded.
    pub fn with_direction(self, higher_is_better: Option<bool>) -> Self {
        Self { direction: higher_is_better, ..self }
    }

    pub fn folder(&self) -> &Path {
        &self.location.folder
    }

    /// Where an entry of `.duse/` is.
    pub fn path(&self, entry: Private) -> PathBuf {
        self.folder().join(entry.relative())
    }

    fn private(&self) -> PathBuf {
        self.folder().join(PRIVATE)
    }

    pub fn exists(&self) -> bool {
        self.private().exists() || self.experiments().path().exists()
    }

    /// Whether duse writes `results.tsv`, of which `.duse/` then has a copy.
    pub fn keeps_stock_file(&self) -> bool {
        self.private().join(STOCK_FILE).exists()
    }

    /// Saves something that would otherwise be lost, under a dated name in a folder of `.duse/`.
    pub fn save_dated(&self, folder: Private, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let folder = self.path(folder);
        let path = claim_dated_path(&folder, "", &format!("-{name}"), |path| {
            fs::File::create_new(path).map(drop)
        })?;
        replace_file(&path, bytes).map(|()| path)
    }

    /// Moves the artifacts of a record, whose id another may take, among the replaced files.
    pub fn set_artifacts_aside(&self, id: u64) -> Result<Option<PathBuf>> {
        let folder = self.path(Private::Artifacts).join(id.to_string());
        let (replaced, suffix) = (self.path(Private::Replaced), format!("-artifacts-{id}"));
        let move_there =
            |path: &Path| fs::create_dir(path).and_then(|()| fs::rename(&folder, path));
        folder.is_dir().then(|| claim_dated_path(&replaced, "", &suffix, move_there)).transpose()
    }

    fn experiments(&self) -> GuardedFile<'_> {
        GuardedFile::new(self.folder(), EXPERIMENTS, &self.events)
    }

    fn rescue_pool(&self) -> GuardedFile<'_> {
        GuardedFile::new(self.folder(), RESCUE_POOL, &self.events)
    }

    /// Reads the memory. It never creates one, and answers even from a folder that cannot be
    /// written.
    pub fn read(&self) -> Result<Memory> {
        let writable = fs::OpenOptions::new().append(true).open(self.path(Private::Lock)).is_ok();
        let lock = writable.then(|| self.acquire()).transpose()?;
        let (memory, found) = self.load()?;
        if let Some(lock) = &lock
            && let Err(cause) = self.settle(lock, &found)
        {
            self.events.emit(Event::RepairFailed(&cause));
        }
        Ok(memory)
    }

    /// Locks, reads, changes and writes. An error from `change` leaves every file as it was.
    ///
    /// Where there is no memory yet, `change` is tried once beforehand on a throwaway, so that a
    /// mistake does not create one.
    pub fn update<T>(&self, mut change: impl FnMut(&mut Memory) -> Result<T>) -> Result<T> {
        let mut change = |memory: &mut Memory| {
            change(memory).and_then(|result| memory.ensure_direction().map(|()| result))
        };
        if !self.private().exists() {
            // Another writer may have come first, in which case the real attempt decides.
            let rehearsal = self.load().and_then(|(mut memory, _)| change(&mut memory));
            if rehearsal.is_err() && !self.private().exists() {
                return rehearsal;
            }
        }
        let lock = self.lock()?;
        let (mut memory, found) = self.load()?;
        let result = change(&mut memory)?;
        self.save(&lock, &memory, &found)?;
        Ok(result)
    }

    /// An update for a result that took long to get. `change` runs again whenever the store fails.
    pub fn update_with_retries<T>(
        &self,
        cancel: &Cancel,
        mut change: impl FnMut(&mut Memory) -> Result<T>,
    ) -> Result<T> {
        let was_refused = Cell::new(false);
        let attempt =
            || self.update(|memory| change(memory).inspect_err(|_| was_refused.set(true)));
        self.retry_write(attempt, || !was_refused.get() && !cancel.is_cancelled())
    }

    /// Repeats a write that a result depends on, for as long as its failure `may_pass`.
    pub fn retry_write<T>(
        &self,
        attempt: impl FnMut() -> Result<T>,
        may_pass: impl Fn() -> bool,
    ) -> Result<T> {
        let mut has_warned = false;
        retry(WRITE_PAUSE, WRITE_TIMEOUT, attempt, |error| {
            if may_pass() && !std::mem::replace(&mut has_warned, true) {
                self.events.emit(Event::WriteDelayed { error, limit: WRITE_TIMEOUT });
            }
            may_pass()
        })
    }

    /// Moves everything into a dated folder that is itself a memory. Works on damaged files too.
    pub fn reset(&self) -> Result<PathBuf> {
        if !self.exists() {
            return Err(problem(
                format!("there is no memory in {}", shown(self.folder())),
                "name its folder with --dir",
            ));
        }
        let lock = &self.lock()?;
        let archive =
            claim_dated_path(&self.path(Private::Archive), "", "", |path| fs::create_dir(path))?;
        let mut saving = StagedWrite::new(lock, &self.private());
        let mut versions = Vec::new();
        for name in [EXPERIMENTS, RESCUE_POOL] {
            let file = GuardedFile::new(self.folder(), name, &self.events);
            let version = file.current()?;
            if !version.is_absent() {
                saving.stage(&archive.join(name), version.bytes())?;
                versions.push((file, version));
            }
        }
        if let Some(settings) = read_bytes_if_present(&self.location.settings_file)? {
            saving.stage(&archive.join(settings::FILE), &settings)?;
        }
        saving.stage(&archive.join(Private::Gitignore.relative()), b"*\n")?;
        saving.commit()?;

        let mut emptying = StagedWrite::new(lock, &self.private());
        for (file, version) in &versions {
            file.stage(&mut emptying, version, b"[]\n")?;
        }
        for entry in Private::ARCHIVED {
            let (from, to) = (self.path(entry), archive.join(entry.relative()));
            if from.exists() {
                fs::rename(&from, &to).map_err(|cause| unwritable(&to, &cause))?;
            }
        }
        emptying.commit()?;
        Ok(archive)
    }

    /// Creates `.duse/`, hidden from git.
    pub fn create(&self) -> Result<()> {
        let ignore = self.path(Private::Gitignore);
        if fs::metadata(&ignore).is_ok_and(|file| file.len() > 0) {
            return Ok(());
        }
        fs::create_dir_all(self.private())
            .and_then(|()| fs::write(&ignore, "*\n"))
            .map_err(|cause| unwritable(&ignore, &cause))
    }

    fn lock(&self) -> Result<ClusterLock> {
        self.create()?;
        self.acquire()
    }

    fn acquire(&self) -> Result<ClusterLock> {
        let lock = ClusterLock::acquire(&self.path(Private::Lock), LOCK_TIMEOUT)?;
        if let Some(link) = lock.taken_over() {
            self.events.emit(Event::LockTakenOver(link));
        }
        // A memory also works where git is missing, or `.git` cannot be written.
        let _ = git_clean::protect(&self.private());
        Ok(lock)
    }

    fn load(&self) -> Result<(Memory, Found)> {
        cluster_lock::refresh(self.folder());
        let settings = Settings::load(&self.location.settings_file)?;
        let header = self.read_private::<Header>(Private::Header)?;
        if let Some(header) = &header {
            header.check_format()?;
        }
        let wanted = header::metric_asked_for(&settings, header.as_ref())?;
        let stored = header.as_ref().map_or(&wanted, |header| &header.metric).clone();

        let experiments = self.experiments().current()?;
        let rescue_pool = self.rescue_pool().current()?;
        let mut memory = Memory::empty(self.folder(), stored, settings);
        let form = StoredForm::of(&memory.metric);
        memory.records = self.experiments().parse(&experiments, |text| form.parse(text))?;
        memory.rescue =
            self.rescue_pool().parse(&rescue_pool, |text| serde_json::from_str(text))?;
        memory.keeps_stock_file = self.keeps_stock_file();
        memory.passes = self.read_private(Private::Passes)?.unwrap_or_default();
        memory.notes = self.read_private(Private::Notes)?.unwrap_or_default();
        memory.nights = self.read_private(Private::Nights)?.unwrap_or_default();
        let is_named_anew = header.as_ref().is_none_or(|own| own.metric.name != wanted.name);
        if memory.metric.name != wanted.name {
            self.refuse_another_metric(&memory, &wanted)?;
            let form = StoredForm::of(&wanted);
            memory.records = self.experiments().parse(&experiments, |text| form.parse(text))?;
            let old = StoredForm::of(&memory.metric);
            for record in &mut memory.records {
                record.extra.retain(|key, value| !(value.is_null() && old.uses_key(key)));
            }
            memory.metric = wanted.clone();
        }
        if is_named_anew && memory.settings.higher_is_better.is_none() {
            memory.infer_direction();
        }
        if let Some(higher_is_better) = self.direction.or(memory.settings.higher_is_better) {
            if self.direction.is_none() && !is_named_anew {
                self.refuse_another_metric(&memory, &wanted)?;
            }
            memory.set_direction(higher_is_better);
        }
        if header.is_none() {
            self.check_for_stray_metric(&memory)?;
        }
        let (passes, nights) = (memory.passes.len(), memory.nights.clone());
        let notes = memory.notes.clone();
        Ok((memory, Found { experiments, rescue_pool, header, passes, notes, nights }))
    }

    /// Fails if the settings ask for a metric that the stored results rule out.
    fn refuse_another_metric(&self, memory: &Memory, wanted: &Metric) -> Result<()> {
        if !memory.holds_results_in_another(wanted) {
            return Ok(());
        }
        let hint = if memory.metric.name == wanted.name {
            "settle it with `duse metric --higher-is-better` or `--lower-is-better`"
        } else {
            "change the setting back, or run `duse reset` to start a new memory"
        };
        Err(problem(
            format!(
                "{} asks for {}, but the memory holds {}",
                shown(&self.location.settings_file),
                wanted.describe(),
                memory.metric.describe()
            ),
            hint,
        ))
    }

    fn check_for_stray_metric(&self, memory: &Memory) -> Result<()> {
        if memory.records.iter().any(|record| record.value.is_some()) {
            return Ok(());
        }
        match memory
            .records
            .iter()
            .filter(|record| record.state() == State::Keep)
            .find_map(stray_metric)
        {
            None => Ok(()),
            Some(name) => Err(problem(
                format!(
                    "{} holds {name}, not {}",
                    shown(&self.experiments().path()),
                    memory.metric.name
                ),
                format!(
                    "write metric = {name:?} in duse.toml, with higher_is_better = true or false"
                ),
            )),
        }
    }

    fn read_private<T: DeserializeOwned>(&self, entry: Private) -> Result<Option<T>> {
        let path = self.path(entry);
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes);
        read_bytes_if_present(&path)?.map(parse).transpose().map_err(|cause| {
            problem(
                format!("{} is damaged: {cause}", shown(&path)),
                "correct that line, or delete the file; it holds no result",
            )
        })
    }

    /// Brings each file and its copy back into agreement, without reformatting a hand edit.
    fn settle(&self, lock: &ClusterLock, found: &Found) -> Result<()> {
        let mut staged = StagedWrite::new(lock, &self.private());
        self.experiments().stage(&mut staged, &found.experiments, found.experiments.bytes())?;
        self.rescue_pool().stage(&mut staged, &found.rescue_pool, found.rescue_pool.bytes())?;
        staged.commit()
    }

    /// Writes every file that has changed. Whatever a record points to moves into place before the
    /// record does.
    fn save(&self, lock: &ClusterLock, memory: &Memory, found: &Found) -> Result<()> {
        let mut staged = StagedWrite::new(lock, &self.private());
        let unnoted = memory.settings.metric.is_none() && memory.metric != Metric::val_bpb();
        if unnoted || memory.settings_changed || memory.dimensions_changed {
            let file = &self.location.settings_file;
            let dimensions =
                memory.settings.dimensions.as_ref().filter(|_| memory.dimensions_changed);
            staged.stage(file, settings::amended(file, &memory.metric, dimensions)?.as_bytes())?;
        }
        let header = Header::of(&memory.metric);
        if found.header.as_ref() != Some(&header) {
            staged.stage(&self.path(Private::Header), &pretty(&header, 0)?)?;
        }
        for (path, bytes) in &memory.attachments {
            staged.stage(&self.folder().join(path), bytes)?;
        }
        let form = StoredForm::of(&memory.metric);
        let records: Vec<_> = memory.records.iter().map(|record| form.stored(record)).collect();
        let bytes = pretty(&records, found.experiments.bytes().len())?;
        self.experiments().stage(&mut staged, &found.experiments, &bytes)?;
        if !memory.rescue.is_empty() || !found.rescue_pool.is_absent() {
            self.rescue_pool().stage(
                &mut staged,
                &found.rescue_pool,
                &pretty(&memory.rescue, 0)?,
            )?;
        }
        if memory.passes.len() != found.passes {
            staged.stage(&self.path(Private::Passes), &pretty(&memory.passes, 0)?)?;
        }
        if memory.notes != found.notes {
            staged.stage(&self.path(Private::Notes), &pretty(&memory.notes, 0)?)?;
        }
        if memory.nights != found.nights {
            staged.stage(&self.path(Private::Nights), &pretty(&memory.nights, 0)?)?;
        }
        if memory.keeps_stock_file {
            self.stage_stock_file(&mut staged, memory)?;
        }
        staged.commit()
    }

    fn stage_stock_file(&self, staged: &mut StagedWrite<'_>, memory: &Memory) -> Result<()> {
        let (file, copy) = (self.folder().join(STOCK_FILE), self.private().join(STOCK_FILE));
        let wanted = stock_file::render(memory, &memory.records)?.into_bytes();
        let (present, written) = (read_bytes_if_present(&file)?, read_bytes_if_present(&copy)?);
        if let Some(theirs) = present
            .as_ref()
            .filter(|present| **present != wanted && Some(*present) != written.as_ref())
        {
            let saved = self.save_dated(Private::Replaced, STOCK_FILE, theirs)?;
            let had_grown = written.is_some();
            self.events.emit(Event::StockFileSetAside { file: &file, saved: &saved, had_grown });
        }
        for (path, _) in [(file, present), (copy, written)]
            .iter()
            .filter(|(_, bytes)| bytes.as_ref() != Some(&wanted))
        {
            staged.stage(path, &wanted)?;
        }
        Ok(())
    }
}

fn pretty(value: &impl Serialize, size_before: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size_before + 4096);
    serde_json::to_writer_pretty(&mut bytes, value).context("cannot encode the memory")?;
    bytes.push(b'\n');
    Ok(bytes)
}
