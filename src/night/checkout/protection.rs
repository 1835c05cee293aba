//! The files that no experiment may change: the protected ones, and those hidden from git.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::Xxh3;

use super::{Checkout, Note};
use crate::os::git::Git;
use crate::support::error::problem;

/// The most bytes of a file that are hashed. A protected data set is known by its sizes and beginnings.
const LONGEST_HASHED: u64 = 16 << 20;

/// The files under an entry of `protected`, which is a git pathspec. `kinds` are options of
/// `git ls-files`. Ignored files count too, apart from Python's caches.
pub fn files_under(checkout: &Checkout, entry: &str, kinds: &[&str]) -> Vec<String> {
    let arguments = [&["ls-files", "-z", "--exclude=__pycache__"], kinds, &["--", entry]].concat();
    let mut listed = Git::at(&checkout.work_folder).paths(&arguments).unwrap_or_default();
    // Git looks neither outside the repository, nor through a link or into another repository.
    if listed.is_empty() && kinds.contains(&"--cached") {
        listed.push(entry.to_owned());
    }
    let is_wanted =
        |found: &DirEntry| found.file_name() != ".git" && found.file_name() != "__pycache__";
    let mut files = Vec::new();
    for name in listed {
        let top = checkout.work_folder.join(&name);
        let found =
            WalkDir::new(&top).follow_links(true).into_iter().filter_entry(is_wanted).flatten();
        files.extend(found.filter(|found| found.file_type().is_file()).map(|found| {
            match found.depth() {
                0 => name.clone(),
                _ => Path::new(&name)
                    .join(found.path().strip_prefix(&top).unwrap_or(found.path()))
                    .display()
                    .to_string(),
            }
        }));
    }
    files.sort();
    files
}

/// A hash of the files under each entry.
pub fn hash(checkout: &Checkout, entries: &[String]) -> BTreeMap<String, String> {
    let hash = |entry: &String| {
        let mut hasher = Xxh3::new();
        for name in files_under(checkout, entry, &["--cached", "--others"]) {
            hasher.update(name.as_bytes());
            add_content(&mut hasher, &checkout.work_folder.join(name));
        }
        (entry.clone(), format!("{:016x}", hasher.digest()))
    };
    entries.iter().map(hash).collect()
}

/// The protected files that differ between two trees.
pub fn changed_between(
    checkout: &Checkout,
    from: &str,
    to: &str,
    entries: &[String],
) -> Result<Vec<String>> {
    let mut changed = BTreeSet::new();
    for entry in BTreeSet::from_iter(entries) {
        let arguments =
            ["diff-tree", "-r", "-z", "--name-only", "--no-renames", from, to, "--", entry];
        match Git::at(&checkout.work_folder).paths(&arguments) {
            Err(cause) if cause.to_string().contains("outside repository") => {}
            paths => changed.extend(paths?),
        }
    }
    Ok(checkout.without_own(changed.into_iter().collect()))
}

fn hash_unwatched(checkout: &Checkout) -> Result<BTreeMap<String, u64>> {
    let hash = |path: String| {
        let mut hasher = Xxh3::new();
        add_content(&mut hasher, &checkout.root().join(&path));
        (path, hasher.digest())
    };
    Ok(checkout.without_own(checkout.repository.unwatched()?).into_iter().map(hash).collect())
}

/// Notes the content of the files that are hidden from git. This follows a run, since the trainer
/// may write such a file itself.
pub fn remember_unwatched(checkout: &Checkout) -> Result<()> {
    checkout.notes.write(Note::Unwatched, &serde_json::to_string(&hash_unwatched(checkout)?)?)
}

/// Fails if a file that is hidden from git has changed since the last run.
pub fn ensure_no_hidden_edit(checkout: &Checkout) -> Result<()> {
    let noted = checkout.notes.read(Note::Unwatched).unwrap_or_default();
    let before: BTreeMap<String, u64> = serde_json::from_str(&noted).unwrap_or_default();
    match hash_unwatched(checkout)?
        .iter()
        .find(|(path, now)| before.get(*path).is_some_and(|own| own != *now))
    {
        Some((path, _)) => Err(problem(
            format!(
                "{path} has changed, and its skip-worktree or assume-unchanged mark hides that from git"
            ),
            "put it back, take the mark off with `git update-index`, or measure a --new-baseline",
        )),
        None => Ok(()),
    }
}

/// Hashes a file's size and beginning. One that cannot be read adds nothing, which differs from any content.
fn add_content(hasher: &mut Xxh3, path: &Path) {
    let _ = fs::File::open(path).and_then(|file| {
        hasher.update(&file.metadata()?.len().to_le_bytes());
        std::io::copy(&mut file.take(LONGEST_HASHED), hasher)
    });
}
