//! Putting an earlier edit back in the work tree.

use anyhow::Result;

use super::{Checkout, StateFile};
use crate::memory::Memory;
use crate::os::files::{read_bytes, shown};
use crate::support::error::problem;

/// Merges the edit into the files as they are, or changes nothing. Gives the paths it changed.
pub fn restore(checkout: &Checkout, memory: &Memory, id: u64) -> Result<Vec<String>> {
    let file = memory
        .get(id)?
        .training
        .patch
        .as_ref()
        .and_then(|path| memory.stored_file(path))
        .ok_or_else(|| {
            problem(
                format!("record {id} has no stored edit"),
                "only `duse try` and `duse loop` store one",
            )
        })?;

    let patch = read_bytes(&file)?;
    let repository = &checkout.repository;
    let touched = repository.paths_of(&patch)?;
    // An untracked file in the patch's way takes part in the merge, and so is not overwritten.
    let now = checkout.snapshot(&touched)?;
    let restored = repository.patched(&now, &patch).map_err(|cause| {
        problem(
            format!("the edit of #{id} conflicts with the files as they are now: {cause}"),
            format!("make the change by hand; the diff is {}", shown(&file)),
        )
    })?;
    repository.check_out(&now, &restored)?;
    let tracked = repository.git.paths(&["ls-files", "-z"])?;
    let new_files: Vec<String> = touched
        .into_iter()
        .filter(|path| !tracked.contains(path) && repository.root.join(path).exists())
        .collect();
    repository.stage(&new_files)?;
    checkout.state.write(StateFile::Restored, &id)?;
    repository.changed(&now, &restored)
}
