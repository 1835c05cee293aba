//! The diffs that a report shows: of bounded size, and without the lines of secret files.

use std::fs::File;
use std::io::Read;

use super::night::NightSummary;
use crate::memory::Memory;
use crate::night::checkout::baseline::object_of;
use crate::night::checkout::patch;
use crate::os::files::decode_lossy;
use crate::os::git::Git;
use crate::record::Record;
use crate::support::text::{excerpt, line_diff};

const LONGEST_OF_RECORD: usize = 32 << 10;
const LONGEST_OF_NIGHT: usize = 256 << 10;
/// Git calls a larger file binary, and so prints none of its lines.
const LARGEST_COMPARED: &str = "core.bigFileThreshold=1m";

/// An experiment's stored patch, or how a kernel's source differs from its parent's.
pub fn of_record(memory: &Memory, record: &Record) -> Option<String> {
    let read = |stored: &Option<String>, most: usize| {
        let mut bytes = Vec::new();
        File::open(memory.stored_file(stored.as_ref()?)?)
            .ok()?
            .take(most as u64)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(bytes)
    };
    let patch = read(&record.training.patch, 4 * LONGEST_OF_RECORD);
    let diff = patch.map(|patch| without_secret_files(&patch)).or_else(|| {
        let (before, after) = (
            read(&memory.get(record.parent?).ok()?.kernel.source, 1 << 18)?,
            read(&record.kernel.source, 1 << 18)?,
        );
        Some(line_diff(&decode_lossy(&before).0, &decode_lossy(&after).0))
    })?;
    Some(excerpt(&diff, LONGEST_OF_RECORD))
}

/// All that a night has changed.
pub struct NightDiff {
    pub text: String,
    /// Whether it is the keeps' patches one after another, because git lacks one of the two codes
    /// or no record has the last.
    pub is_from_patches: bool,
}

pub fn of_night(memory: &Memory, night: &NightSummary) -> Option<NightDiff> {
    let from_git = || {
        let (first, best) = (memory.get(night.first?.id).ok()?, memory.get(night.best?.id).ok()?);
        let (from, to) = (object_of(first)?, object_of(best)?);
        let arguments =
            ["-c", LARGEST_COMPARED, "diff-tree", "-r", "--patch", "--no-renames", from, to];
        Some(without_secret_files(&Git::at(&memory.folder).feed(&arguments, b"").ok()?))
    };
    let from_patches = || {
        let keeps = night.keeps.iter().filter_map(|id| memory.get(*id).ok());
        keeps.filter_map(|keep| of_record(memory, keep)).collect()
    };
    let (text, is_from_patches) = match from_git() {
        Some(text) => (text, false),
        None => (from_patches(), true),
    };
    (!text.is_empty())
        .then(|| NightDiff { text: excerpt(&text, LONGEST_OF_NIGHT), is_from_patches })
}

fn without_secret_files(patch: &[u8]) -> String {
    let shown = |part: &[u8]| {
        let text = String::from_utf8_lossy(part);
        match text.lines().next().filter(|_| patch::is_of_secret(part)) {
            Some(header) => format!("{header}\n(left out: the file is named like a secret)\n"),
            None => text.into_owned(),
        }
    };
    patch::by_file(patch).into_iter().map(shown).collect()
}
