//! The code that no edit holds: the outside inputs that the code names, changed files in submodules,
//! and files marked `skip-worktree` or `assume-unchanged`. A keep's record has a hash of each.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::hashing::FileHasher;
use super::{Checkout, Code, Edit};
use crate::os::secrets::is_dotenv;
use crate::record::Record;

pub type Hashes = BTreeMap<String, String>;

/// The hash of each such file as it is now.
pub fn hash(code: Code<'_>, tree: &str) -> Result<Hashes> {
    let repository = &code.checkout.repository;
    let mut paths =
        code.among(tree, [repository.unwatched()?, repository.changed_in_submodules()?].concat())?;
    paths.extend(code.outside_inputs(tree)?);
    Ok(hash_files(code.checkout, paths))
}

/// The same without the files of an edit, which its commit will hold.
pub fn beside(code: Code<'_>, edit: &Edit) -> Result<Hashes> {
    let mut hashes = hash(code, &edit.tree)?;
    hashes.retain(|path, _| !edit.paths.contains(path) || is_dotenv(path));
    Ok(hashes)
}

fn hash_files(checkout: &Checkout, paths: Vec<String>) -> Hashes {
    let mut hasher = FileHasher::new(&checkout.state);
    let hash =
        |path: String| (path.clone(), format!("{:016x}", hasher.hash(&checkout.root().join(path))));
    checkout.editable(paths).into_iter().map(hash).collect()
}

/// The files that a keep was measured with, and that have changed since.
pub fn changed_since(checkout: &Checkout, keep: &Record) -> BTreeSet<String> {
    let Some(before) = &keep.training.hidden_inputs else { return BTreeSet::new() };
    let mut now = hash_files(checkout, before.keys().cloned().collect());
    now.retain(|path, hash| before[path] != *hash);
    now.into_keys().collect()
}

/// The same, with the files that are new. A record with no `tree` has noted none of them.
pub fn new_or_changed(code: Code<'_>, tree: &str, keep: &Record) -> Result<Vec<String>> {
    let mut paths = changed_since(code.checkout, keep);
    if keep.training.tree.is_some() {
        let is_new = |path: &String| {
            keep.training.hidden_inputs.as_ref().is_none_or(|own| !own.contains_key(path))
        };
        paths.extend(hash(code, tree)?.into_keys().filter(is_new));
    }
    Ok(Vec::from_iter(paths))
}
