//! Telling a hand edit, which stands, from a rollback by git, which is undone.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::PRIVATE;
use super::batch::{Batch, unwritable};
use crate::error::{notice, problem};
use crate::git::Git;
use crate::text::{decode, read_bytes_if_present, shown, unused_dated_path};

/// A JSON file in the user's folder, with its copy and the hashes of its versions in `.duse/`.
pub struct GuardedFile<'a> {
    folder: &'a Path,
    name: &'static str,
}

/// The content that counts, and how it was arrived at.
pub struct Version {
    bytes: Vec<u8>,
    origin: Origin,
}

enum Origin {
    Absent,
    /// The file and its copy agree.
    Settled,
    /// The copy is missing, or a writer was killed before it moved the copy into place.
    Uncopied,
    HandEdit {
        replaced: Vec<u8>,
    },
    Restored {
        because: &'static str,
    },
}

impl Version {
    pub fn is_absent(&self) -> bool {
        matches!(self.origin, Origin::Absent)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl<'a> GuardedFile<'a> {
    pub fn new(folder: &'a Path, name: &'static str) -> Self {
        Self { folder, name }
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
        let file = read_bytes_if_present(&self.path())?;
        let (bytes, origin) = match (file, read_bytes_if_present(&self.copy())?) {
            (None, None) => (Vec::new(), Origin::Absent),
            (Some(file), None) => (file, Origin::Uncopied),
            (None, Some(copy)) => (copy, Origin::Restored { because: "it was missing" }),
            (Some(file), Some(copy)) if file == copy => (file, Origin::Settled),
            (Some(file), Some(copy)) => self.choose(file, copy),
        };
        Ok(Version { bytes, origin })
    }

    fn choose(&self, file: Vec<u8>, copy: Vec<u8>) -> (Vec<u8>, Origin) {
        let seen = fs::read_to_string(self.hashes()).unwrap_or_default();
        let hash = hash(&file);
        let git = Git::at(self.folder);
        if git.is_tracked_and_unmodified(self.name)
            && (seen.lines().any(|line| line == hash) || self.predates_copy(&git))
        {
            (copy, Origin::Restored { because: "git had put an earlier version in its place" })
        } else if seen.lines().next_back() == Some(&hash) {
            (file, Origin::Uncopied)
        } else {
            (file, Origin::HandEdit { replaced: copy })
        }
    }

    /// Catches versions that duse never saw, such as those in the history of a fresh clone.
    fn predates_copy(&self, git: &Git) -> bool {
        let written = fs::metadata(self.copy()).and_then(|copy| copy.modified()).ok();
        let written = written.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let committed = git.last_commit_time(self.name);
        committed.zip(written).is_some_and(|(committed, written)| committed < written.as_secs())
    }

    pub fn parse<T>(
        &self,
        version: &Version,
        parse: impl FnOnce(&str) -> serde_json::Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let path = match version.origin {
            Origin::Restored { .. } => self.copy(),
            _ => self.path(),
        };
        let text = decode(&version.bytes, &path)?;
        let has_good_copy = matches!(version.origin, Origin::HandEdit { .. });
        if text.trim().is_empty() && !has_good_copy {
            return Ok(Vec::new());
        }
        parse(&text).map_err(|cause| {
            let way_back = if has_good_copy {
                format!("move the file away: duse then restores {}", shown(&self.copy()))
            } else {
                "run `duse reset`, which archives the file and starts again".to_owned()
            };
            problem(
                format!("{} is damaged: {cause}", shown(&path)),
                format!("correct that line, or {way_back}"),
            )
        })
    }

    /// Makes both the file and its copy hold `bytes`.
    pub fn stage(&self, batch: &mut Batch, before: &Version, bytes: &[u8]) -> Result<()> {
        let changed = bytes != before.bytes;
        match &before.origin {
            Origin::Absent | Origin::Settled if !changed => return Ok(()),
            Origin::Absent | Origin::Settled => {}
            Origin::Uncopied => self.note_hash(&before.bytes)?,
            Origin::HandEdit { replaced } => {
                let folder = self.folder.join(PRIVATE).join("replaced");
                let saved = unused_dated_path(&folder, "", &format!("-{}", self.name));
                batch.stage(&saved, replaced)?;
                self.note_hash(&before.bytes)?;
                notice(format_args!(
                    "{} was edited by hand, and the edit stands; the version before it is {}",
                    shown(&self.path()),
                    shown(&saved)
                ));
            }
            Origin::Restored { because } => {
                notice(format_args!("restored {}: {because}", shown(&self.path())));
            }
        }
        if changed || matches!(before.origin, Origin::Restored { .. }) {
            batch.stage(&self.path(), bytes)?;
        }
        batch.stage(&self.copy(), bytes)?;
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
