//! After the verdict: moving the branch on to a keep, or undoing anything else.

use anyhow::Result;

use super::plan::RunPlan;
use crate::memory::Store;
use crate::night::checkout::{Checkout, protection};
use crate::os::files::shown;
use crate::record::{Record, State};
use crate::support::numbers::some_of;
use crate::support::text::one_line;

/// Whether someone has checked out other code since the experiment began.
pub fn has_left(Checkout { repository, .. }: &Checkout, plan: &RunPlan) -> bool {
    repository.branch() != plan.branch || !repository.is_ancestor_of_head(&plan.head)
}

/// Brings git into line with a record's state. It is safe to repeat.
pub fn settle(store: &Store, checkout: &Checkout, plan: &RunPlan, record: &Record) -> Result<()> {
    let remarks = match &record.training.commit {
        Some(commit) if record.state() == State::Keep => advance(checkout, plan, commit)?,
        // A failed baseline is the user's own work, with nothing to go back to.
        _ if plan.baseline.is_none() => Vec::new(),
        _ if has_left(checkout, plan) => {
            vec!["HEAD moved elsewhere during the run, so the edit was not undone".to_owned()]
        }
        _ => undo(store, checkout, plan, record)?,
    };
    if !remarks.is_empty() {
        store.update(|memory| {
            memory.get_mut(record.id)?.training.add_remarks(remarks.iter().cloned());
            Ok(())
        })?;
    }
    protection::remember_unwatched(checkout)?;
    checkout.remember_untracked()
}

/// Moves the branch on to a keep's commit, or else gives the commit a ref. Gives any remarks.
fn advance(checkout: &Checkout, plan: &RunPlan, commit: &str) -> Result<Vec<String>> {
    let (repository, head) = (&checkout.repository, checkout.repository.head()?);
    let parent = repository.git.run(&["rev-parse", &format!("{commit}^")]);
    if parent.is_ok_and(|parent| parent == head) && !has_left(checkout, plan) {
        repository.advance(&head, commit)?;
    } else if !repository.is_ancestor_of_head(commit) {
        repository.git.run(&["update-ref", &format!("refs/duse/{commit}"), commit])?;
        return Ok(vec![format!(
            "HEAD has moved on, so the change is on no branch; `git cherry-pick {commit}` adds it"
        )]);
    }
    Ok(Vec::new())
}

/// Undoes the edit, and gives a remark on each thing that this did beyond changing files back.
fn undo(
    store: &Store,
    checkout: &Checkout,
    plan: &RunPlan,
    record: &Record,
) -> Result<Vec<String>> {
    let (repository, edit) = (&checkout.repository, &plan.edit);
    let exists = |path: &String| checkout.root().join(path).exists();
    let mut removed: Vec<String> = edit.paths.iter().filter(|path| exists(path)).cloned().collect();
    let head = repository.head()?;
    let message = format!("Undo experiment {}: {}\n", record.id, one_line(&record.delta, 50));
    let mut remarks = Vec::new();
    if let Some(saved) = edit.undo(checkout, store, &message)? {
        let saved = shown(&saved);
        remarks.push(format!("the edit's files changed during the run; that is saved in {saved}"));
    }
    removed.retain(|path| !exists(path));
    if !removed.is_empty() {
        remarks.push(format!("the undo removed the edit's new files: {}", some_of(&removed)));
    }
    if repository.head()? != head {
        let names = some_of(&checkout.without_own(repository.changed(&edit.base, &head)?));
        remarks.push(format!("a new commit undoes what was committed since the baseline: {names}"));
    }
    Ok(remarks)
}
