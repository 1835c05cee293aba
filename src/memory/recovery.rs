//! Telling a hand edit, which stands, from a rollback by git, which is undone.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use serde::de::IgnoredAny;
use xxhash_rust::xxh3::xxh3_64;

use super::staged_write::{StagedWrite, unwritable};
use super::{PRIVATE, Private};
use crate::os::files::{
    LARGEST_FILE, claim_dated_path, decode, decode_lossy, read_bytes_if_present, shown,
};
use crate::os::git::Git;
use crate::record::event::{Event, Events, RestoreCause};
use crate::support::backoff::retry;
use crate::support::error::problem;
use crate::support::python_json;
use crate::support::text::quote_near;

const REREAD_PAUSE: Duration = Duration::from_millis(20);
const REREAD_TIMEOUT: Duration = Duration::from_millis(200);

/// A JSON file in the user's folder, with its copy and the hashes of its versions in `.duse/`.
pub struct GuardedFile<'a> {
    folder: &'a Path,
    name: &'static str,
    events: &'a Events,
}

/// The content that counts, and how it was arrived at.
pub struct Version {
    bytes: Vec<u8>,
    origin: Provenance,
}

enum Provenance {
    Absent,
    /// The file and its copy agree.
    Settled,
    /// The copy is missing, or a writer was killed before it moved the copy into place.
    Uncopied,
    HandEdit {
        replaced: Vec<u8>,
    },
    Restored(RestoreCause),
}

impl Version {
    pub fn is_absent(&self) -> bool {
        matches!(self.origin, Provenance::Absent)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl<'a> GuardedFile<'a> {
    pub fn new(folder: &'a Path, name: &'static str, events: &'a Events) -> Self {
        Self { folder, name, events }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(self.name)
    }

    pub fn copy(&self) -> PathBuf {
        self.folder.join(PRIVATE).join(self.name)
    }

    fn hashes(&self) -> PathBuf {
        self.copy().with_extension("hashes")
    }

    pub fn current(&self) -> Result<Version> {
        let file = self.read_file()?;
        let (bytes, origin) = match (file, read_bytes_if_present(&self.copy())?) {
            (None, None) => (Vec::new(), Provenance::Absent),
            (Some(file), None) => (file, Provenance::Uncopied),
            (None, Some(copy)) => (copy, Provenance::Restored(RestoreCause::Missing)),
            (Some(file), Some(copy)) if file == copy => (file, Provenance::Settled),
            (Some(file), Some(copy)) => self.choose(file, copy),
        };
        Ok(Version { bytes, origin })
    }

    /// Reads the user's file. Git rewrites a file in place, so one that is cut short is read again.
    fn read_file(&self) -> Result<Option<Vec<u8>>> {
        let is_whole = |bytes: &Vec<u8>| bytes.iter().rev().take(64).any(|&byte| byte == b']');
        let attempt = || match read_bytes_if_present(&self.path()) {
            Ok(bytes) if bytes.as_ref().is_none_or(is_whole) => Ok(bytes),
            doubtful => Err(doubtful),
        };
        retry(REREAD_PAUSE, REREAD_TIMEOUT, attempt, |_| true).or_else(|last_read| last_read)
    }

    fn choose(&self, file: Vec<u8>, copy: Vec<u8>) -> (Vec<u8>, Provenance) {
        let hashes = fs::read_to_string(self.hashes()).unwrap_or_default();
        let hash = hash(&file);
        if self.came_from_git(&file, hashes.lines().any(|line| line == hash)) {
            (copy, Provenance::Restored(RestoreCause::RolledBackByGit))
        } else if hashes.lines().next_back() == Some(&hash) {
            (file, Provenance::Uncopied)
        } else {
            (file, Provenance::HandEdit { replaced: copy })
        }
    }

    /// Whether git put this version of the file in place. That goes by git's objects and not by its
    /// index, which lags behind the files while git runs.
    fn came_from_git(&self, file: &[u8], was_seen: bool) -> bool {
        if !self.folder.ancestors().any(|folder| folder.join(".git").exists()) {
            return false;
        }
        let git = Git::at(self.folder);
        match git.stored_blob(self.name, file) {
            Err(_) => was_seen,
            Ok(None) => false,
            Ok(Some(_)) if was_seen => true,
            // A version that duse never saw, as in a fresh clone's history, counts by its age.
            Ok(Some(blob)) => {
                let written = fs::metadata(self.copy()).and_then(|copy| copy.modified()).ok();
                let written = written.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
                git.first_committed(self.name, &blob)
                    .zip(written)
                    .is_some_and(|(committed, written)| committed < written.as_secs())
            }
        }
    }

    pub fn parse<T>(
        &self,
        version: &Version,
        parse: impl Fn(&str) -> serde_json::Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let path = match version.origin {
            Provenance::Restored(_) => self.copy(),
            _ => self.path(),
        };
        let text = decode(&version.bytes, &path)?;
        let has_good_copy = matches!(version.origin, Provenance::HandEdit { .. });
        if text.trim().is_empty() && !has_good_copy {
            return Ok(Vec::new());
        }
        python_json::parse(&text, parse).map_err(|cause| {
            let way_back = if has_good_copy {
                format!("move the file away: duse then restores {}", shown(&self.copy()))
            } else {
                "run `duse reset`, which archives the file and starts again".to_owned()
            };
            problem(
                format!(
                    "{} is damaged: {cause}{}",
                    shown(&path),
                    quote_near(&text, cause.line, cause.column)
                ),
                format!("correct that line, or {way_back}"),
            )
        })
    }

    /// Makes both the file and its copy hold `bytes`.
    pub fn stage(
        &self,
        staged: &mut StagedWrite<'_>,
        before: &Version,
        bytes: &[u8],
    ) -> Result<()> {
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(problem(
                format!("{} would grow past {} MiB", shown(&self.path()), LARGEST_FILE >> 20),
                "`duse reset` archives the memory and starts another",
            ));
        }
        let changed = bytes != before.bytes;
        match &before.origin {
            Provenance::Absent | Provenance::Settled if !changed => return Ok(()),
            Provenance::Absent | Provenance::Settled => {}
            Provenance::Uncopied => self.note_hash(&before.bytes)?,
            Provenance::HandEdit { replaced } => {
                let folder = self.folder.join(Private::Replaced.relative());
                let saved = claim_dated_path(&folder, "", &format!("-{}", self.name), |path| {
                    fs::File::create_new(path).map(drop)
                })?;
                staged.stage(&saved, replaced)?;
                self.note_hash(&before.bytes)?;
                let entries_gone = entries(replaced).saturating_sub(entries(&before.bytes));
                self.events.emit(Event::HandEditKept {
                    file: &self.path(),
                    entries_gone,
                    saved: &saved,
                });
            }
            Provenance::Restored(cause) => {
                self.events.emit(Event::FileRestored { file: &self.path(), cause: *cause });
            }
        }
        if changed || matches!(before.origin, Provenance::Restored(_)) {
            staged.stage(&self.path(), bytes)?;
        }
        staged.stage(&self.copy(), bytes)?;
        if changed { self.note_hash(bytes) } else { Ok(()) }
    }

    fn note_hash(&self, bytes: &[u8]) -> Result<()> {
        // The leading newline closes any line that a full disk cut short.
        let line = format!("\n{}", hash(bytes));
        let file = OpenOptions::new().create(true).append(true).open(self.hashes());
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(|cause| unwritable(&self.hashes(), &cause))
    }
}

fn hash(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

fn entries(bytes: &[u8]) -> usize {
    python_json::parse(&decode_lossy(bytes).0, |text| serde_json::from_str::<Vec<IgnoredAny>>(text))
        .map_or(0, |entries| entries.len())
}
