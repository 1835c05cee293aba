//! The files of a commit that hold knobs.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::memory::Memory;
use crate::night::checkout::file_kind::FileKind;
use crate::night::checkout::{Checkout, Code, protection};
use crate::support::error::problem;
use crate::tune::knobs;
use crate::tune::trainer::TrainerKnobs;

/// A larger file is data.
const MOST_BYTES: u64 = 1 << 20;
const PATHS_AT_ONCE: usize = 500;
const WORDS: &str = "tune\nTune\nTUNE\ntune_if\nTUNE_IF\n";

/// The knobs in the programs and settings of a commit that an experiment may change.
pub fn knobs_of(checkout: &Checkout, memory: &Memory, commit: &str) -> Result<TrainerKnobs> {
    let paths = paths_with_knobs(checkout, memory, commit)?;
    let contents = checkout.repository.contents(&[commit], &paths)?;
    let text = |(path, bytes): (&String, Vec<u8>)| {
        String::from_utf8(bytes).map_err(|_| {
            problem(
                format!("{path} has knobs, and is not in UTF-8"),
                "save it as UTF-8, and commit",
            )
        })
    };
    let sources = paths.iter().zip(contents).map(text).collect::<Result<_>>()?;
    Ok(TrainerKnobs::read(paths, sources))
}

/// The knobs that some files have in each of some trees.
pub fn knobs_in(
    checkout: &Checkout,
    trees: &[&str],
    paths: &[String],
) -> Result<Vec<TrainerKnobs>> {
    let read = |files: &[Vec<u8>]| {
        let sources = files.iter().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        TrainerKnobs::read(paths.to_owned(), sources.collect())
    };
    Ok(checkout.repository.contents(trees, paths)?.chunks(paths.len()).map(read).collect())
}

fn paths_with_knobs(checkout: &Checkout, memory: &Memory, commit: &str) -> Result<Vec<String>> {
    let (git, command) = (&checkout.repository.git, memory.settings.command.as_deref());
    let command = command.unwrap_or_default();
    let is_in_command = |path: &str| {
        let mut words = command.split(|c: char| c.is_whitespace() || "=;&|<'\"".contains(c));
        words.any(|word| Path::new(word).file_name() == Path::new(path).file_name())
    };
    let mut files = checkout.repository.files_of(commit)?;
    files.retain(|path, size| {
        *size <= MOST_BYTES && (FileKind::of(path).is_source() || is_in_command(path))
    });
    let pathspecs = Vec::from_iter(files.keys().map(|path| format!(":(literal){path}")));
    let mut found = BTreeSet::new();
    for some in pathspecs.chunks(PATHS_AT_ONCE) {
        let lines = git.grep(commit, WORDS, some)?.into_iter();
        found.extend(lines.filter(|(_, line)| knobs::has_comment(line)).map(|(path, _)| path));
    }
    for path in checkout.repository.unwatched()? {
        found.remove(&path);
    }
    let entries = &memory.settings.protected;
    if !found.is_empty() && !entries.is_empty() {
        let nothing = git.run(&["hash-object", "-t", "tree", "--stdin"])?;
        for path in protection::changed_between(checkout, &nothing, commit, entries)? {
            found.remove(&path);
        }
    }
    Code { checkout, command }.among(commit, found.into_iter().collect())
}
