//! The files that no experiment may change.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::Xxh3;

use super::Checkout;
use super::hashing::FileHasher;
use crate::os::git::Git;

/// The files under an entry of `protected`, which is a git pathspec. Ignored files count too, apart
/// from Python's caches.
fn files_under(checkout: &Checkout, entry: &str) -> Vec<String> {
    let arguments =
        ["ls-files", "-z", "--exclude=__pycache__", "--cached", "--others", "--", entry];
    let mut listed = Git::at(&checkout.work_folder).paths(&arguments).unwrap_or_default();
    // Git looks neither outside the repository, nor through a link or into another repository.
    if listed.is_empty() {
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

/// The files under all the entries, from the repository's root.
pub fn files<'a>(
    checkout: &Checkout,
    entries: impl Iterator<Item = &'a String>,
) -> BTreeSet<String> {
    let (names, prefix) =
        (entries.flat_map(|entry| files_under(checkout, entry)), checkout.prefix());
    names.map(|name| prefix.join(name).display().to_string()).collect()
}

/// A hash of the files under each entry.
pub fn hash(checkout: &Checkout, entries: &[String]) -> BTreeMap<String, String> {
    let mut files = FileHasher::new(&checkout.state);
    let hash = |entry: &String| {
        let mut hasher = Xxh3::new();
        for name in files_under(checkout, entry) {
            hasher.update(name.as_bytes());
            files.add(&mut hasher, &checkout.work_folder.join(name));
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
