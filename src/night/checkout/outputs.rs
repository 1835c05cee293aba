//! The files that the trainer itself rewrites, as far as this worktree's runs have shown them. They
//! are no part of an edit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Checkout;
use super::file_kind::may_hold_an_edit;
use super::hashing::FileHasher;
use super::state::StateFile;

/// How well it is known that the trainer, and not a person, wrote a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Certainty {
    Sure,
    /// The next run that finishes has to write it too.
    Provisional,
}

pub type Outputs = BTreeMap<String, Certainty>;

/// Each output, with the hash that the trainer left it with if a change to it would be an edit.
type Noted = BTreeMap<String, (Certainty, Option<u64>)>;

fn noted(checkout: &Checkout) -> Noted {
    checkout.state.read(StateFile::Outputs).unwrap_or_default()
}

fn hash(checkout: &Checkout, path: &str) -> u64 {
    FileHasher::new(&checkout.state).hash(&checkout.root().join(path))
}

pub fn known(checkout: &Checkout) -> Outputs {
    noted(checkout).into_iter().map(|(path, (certainty, _))| (path, certainty)).collect()
}

/// The outputs that hold no edit.
pub fn unedited(checkout: &Checkout) -> BTreeSet<String> {
    let mut outputs = noted(checkout);
    outputs.retain(|path, (_, left)| left.is_none_or(|left| left == hash(checkout, path)));
    outputs.into_keys().collect()
}

/// Notes that a run has left these files as they are now.
pub fn remember(checkout: &Checkout, written: &Outputs) -> Result<()> {
    let mut outputs = noted(checkout);
    for (path, certainty) in written {
        let is_hashed = may_hold_an_edit(path) || *certainty == Certainty::Provisional;
        outputs.insert(path.clone(), (*certainty, is_hashed.then(|| hash(checkout, path))));
    }
    if written.is_empty() { Ok(()) } else { checkout.state.write(StateFile::Outputs, &outputs) }
}

/// Takes files for code again.
pub fn forget(checkout: &Checkout, paths: &[String]) -> Result<()> {
    let mut outputs = noted(checkout);
    outputs.retain(|path, _| !paths.contains(path));
    if paths.is_empty() { Ok(()) } else { checkout.state.write(StateFile::Outputs, &outputs) }
}
