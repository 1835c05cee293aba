//! Writing a run's result files without replacing anything that duse did not write.

use std::path::Path;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::memory::{Private, Store};
use crate::os::files::{claim_dated_path, read_bytes, read_text, replace_file, shown};
use crate::record::event::{Event, Events};

fn hash(bytes: &[u8]) -> String {
    format!("{:032x}", xxh3_128(bytes))
}

/// Writes a file in the run's folder. One that is in the way, and that duse did not write or the
/// user has edited, gets a dated name first.
pub fn write(store: &Store, path: &Path, text: &str) -> Result<()> {
    let list = store.path(Private::Outputs);
    let written = read_text(&list).unwrap_or_default();
    let is_replaceable = |old: Vec<u8>| old == text.as_bytes() || written.contains(&hash(&old));
    if path
        .symlink_metadata()
        .is_ok_and(|old| !old.is_file() || !read_bytes(path).is_ok_and(is_replaceable))
    {
        set_aside(path, &store.events)?;
    }
    // The hash comes first, so that a file of duse's is never without one.
    replace_file(&list, format!("{written}{}\n", hash(text.as_bytes())).as_bytes())?;
    replace_file(path, text.as_bytes())
}

/// Gives a file or a folder a dated name.
pub fn set_aside(path: &Path, events: &Events) -> Result<()> {
    let stem = format!("{}-", path.file_stem().unwrap_or_default().display());
    let suffix = path.extension().map(|own| format!(".{}", own.display())).unwrap_or_default();
    let is_folder = path.symlink_metadata()?.is_dir();
    let reserve = |new: &Path| match is_folder {
        true => std::fs::create_dir(new),
        false => std::fs::File::create_new(new).map(drop),
    };
    let new = claim_dated_path(path.parent().unwrap_or(path), &stem, &suffix, reserve)?;
    std::fs::rename(path, &new).with_context(|| format!("cannot move {}", shown(path)))?;
    events.emit(Event::OutputSetAside { path, saved: &new });
    Ok(())
}
