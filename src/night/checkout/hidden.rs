//! The code that git does not watch: untracked or ignored files that the code names, and files
//! marked `skip-worktree` or `assume-unchanged`. A change to one could be neither kept nor undone.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Code;
use super::hashing::FileHasher;
use super::state::StateFile;

type Hashes = BTreeMap<String, u64>;

/// The hash of each such file, including those of the `before` that are gone.
fn hash(code: Code<'_>, tree: &str, before: &Hashes) -> Result<Hashes> {
    let checkout = code.checkout;
    let gone = before.keys().filter(|path| !checkout.root().join(path).exists()).cloned().collect();
    let mut paths = code.among(tree, checkout.repository.unwatched()?)?;
    paths.extend(code.untracked_inputs(tree, gone)?);
    let mut hasher = FileHasher::new(&checkout.state);
    let hash = |path: String| (path.clone(), hasher.hash(&checkout.root().join(path)));
    Ok(checkout.editable(paths).into_iter().map(hash).collect())
}

/// Notes these files as a baseline has measured them.
pub fn remember(code: Code<'_>, tree: &str) -> Result<()> {
    let mut hashes: Hashes = code.checkout.state.read(StateFile::Hidden).unwrap_or_default();
    hashes.extend(hash(code, tree, &hashes)?);
    code.checkout.state.write(StateFile::Hidden, &hashes)
}

pub fn is_remembered(code: Code<'_>) -> bool {
    code.checkout.state.path(StateFile::Hidden).exists()
}

/// Those that are new or have changed since the last baseline, apart from the `edited` ones.
pub fn changed(code: Code<'_>, tree: &str, edited: &[String]) -> Result<Vec<String>> {
    let Some(before) = code.checkout.state.read::<Hashes>(StateFile::Hidden) else {
        return Ok(Vec::new());
    };
    let mut now = hash(code, tree, &before)?;
    now.retain(|path, hash| before.get(path) != Some(hash) && !edited.contains(path));
    Ok(now.into_keys().collect())
}
