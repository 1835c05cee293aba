//! The files that the trainer itself rewrites. They are no part of an edit, and are never copied.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Checkout;
use super::file_kind::{FileKind, is_notebook};
use super::hashing::FileHasher;
use super::state::StateFile;

/// Each output, with the hash that the trainer left it with if a person may edit it too.
type Noted = BTreeMap<String, Option<u64>>;

fn noted(checkout: &Checkout) -> Noted {
    checkout.state.read(StateFile::Outputs).unwrap_or_default()
}

fn hash(checkout: &Checkout, path: &str) -> u64 {
    FileHasher::new(&checkout.state).hash(&checkout.root().join(path))
}

/// Every file that a run here has rewritten.
pub fn known(checkout: &Checkout) -> BTreeSet<String> {
    noted(checkout).into_keys().collect()
}

/// Those of them that hold no edit.
pub fn unedited(checkout: &Checkout) -> BTreeSet<String> {
    let is_unedited =
        |(path, left): &(String, Option<u64>)| left.is_none_or(|left| left == hash(checkout, path));
    noted(checkout).into_iter().filter(is_unedited).map(|(path, _)| path).collect()
}

/// Notes what a run has written. In a notebook, a program or a settings file, a change between two
/// runs is an edit. So it is in any file that is not yet `certain` to be the trainer's.
pub fn remember(
    checkout: &Checkout,
    paths: &BTreeSet<String>,
    is_certain: impl Fn(&String) -> bool,
) -> Result<()> {
    let mut outputs = noted(checkout);
    for path in paths {
        let may_be_edited =
            is_notebook(path) || FileKind::of(path).is_source() || !is_certain(path);
        outputs.insert(path.clone(), may_be_edited.then(|| hash(checkout, path)));
    }
    if paths.is_empty() { Ok(()) } else { checkout.state.write(StateFile::Outputs, &outputs) }
}

/// Takes a file for code again.
pub fn forget(checkout: &Checkout, paths: &[String]) -> Result<()> {
    let mut outputs = noted(checkout);
    outputs.retain(|path, _| !paths.contains(path));
    if paths.is_empty() { Ok(()) } else { checkout.state.write(StateFile::Outputs, &outputs) }
}
