//! The files that the trainer itself rewrites. They are no part of an edit, and are never copied.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Checkout;
use super::file_kind::is_document;
use super::hashing::FileHasher;
use super::state::StateFile;

/// The most bytes of an output that a person might edit, unless it is a notebook or other document.
const LONGEST_EDITABLE: u64 = 1 << 20;

fn noted(checkout: &Checkout) -> BTreeMap<String, u64> {
    checkout.state.read(StateFile::Outputs).unwrap_or_default()
}

fn fingerprint(checkout: &Checkout, path: &str) -> u64 {
    let file = checkout.root().join(path);
    let is_large = file.metadata().is_ok_and(|file| file.len() > LONGEST_EDITABLE);
    if is_large && !is_document(path) { 0 } else { FileHasher::new(&checkout.state).hash(&file) }
}

/// Every file that a run here has rewritten.
pub fn known(checkout: &Checkout) -> BTreeSet<String> {
    noted(checkout).into_keys().collect()
}

/// Those of them that are still as the trainer left them. One that has changed since is an edit.
pub fn untouched(checkout: &Checkout) -> BTreeSet<String> {
    let is_same = |(path, hash): &(String, u64)| *hash == fingerprint(checkout, path);
    noted(checkout).into_iter().filter(is_same).map(|(path, _)| path).collect()
}

/// Notes that the trainer has left these files as they are now.
pub fn remember(checkout: &Checkout, paths: &BTreeSet<String>) -> Result<()> {
    let mut hashes = noted(checkout);
    hashes.extend(paths.iter().map(|path| (path.clone(), fingerprint(checkout, path))));
    if paths.is_empty() { Ok(()) } else { checkout.state.write(StateFile::Outputs, &hashes) }
}
