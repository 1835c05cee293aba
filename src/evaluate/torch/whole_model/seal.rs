//! A first line by which duse knows a file as its own, and as unedited.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use crate::os::files::read_source;

/// What is at a path.
#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    /// What the command wrote, with the text after its first line.
    Intact(String),
    Edited,
    /// Anything that the command did not write.
    Foreign,
}

fn opening(command: &str) -> String {
    format!("# Written by `duse {command}`, checksum ")
}

/// The text under its seal.
pub fn sealed(command: &str, text: &str) -> String {
    format!("{}{:016x}.\n{text}", opening(command), xxh3_64(text.as_bytes()))
}

pub fn look_at(path: &Path, command: &str) -> Found {
    if path.symlink_metadata().is_err() {
        return Found::Nothing;
    }
    let whole = path.is_file().then(|| read_source(path).ok()).flatten().unwrap_or_default();
    match whole.split_once('\n') {
        Some((_, text)) if whole == sealed(command, text) => Found::Intact(text.to_owned()),
        _ if whole.contains(&opening(command)) => Found::Edited,
        _ => Found::Foreign,
    }
}
