//! After the verdict: moving the branch on to a keep, or undoing anything else.

use std::collections::HashSet;

use anyhow::Result;

use super::plan::RunPlan;
use crate::memory::Store;
use crate::night::checkout::{Checkout, Edit, hidden, pin, undo};
use crate::os::files::shown;
use crate::record::{Record, State};
use crate::support::numbers::some_of;
use crate::support::text::one_line;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The run has just ended.
    Verdict,
    /// Its supervisor died, and the user may have worked on since.
    Recovery,
}

/// Whether someone has checked out other code since the experiment began.
fn has_left(Checkout { repository, .. }: &Checkout, plan: &RunPlan) -> bool {
    repository.branch() != plan.branch || !repository.is_ancestor_of_head(&plan.head)
}

/// HEAD, if a commit of the edit on top of it would hold the code that ran.
fn head_to_extend(checkout: &Checkout, plan: &RunPlan) -> Result<Option<String>> {
    let (repository, edit, head) = (&checkout.repository, &plan.edit, checkout.repository.head()?);
    if has_left(checkout, plan) {
        return Ok(None);
    } else if head == plan.head {
        return Ok(Some(head));
    }
    let mut since = checkout.code(&plan.setup).differences(&plan.head, &head)?;
    since.extend(
        repository.changed(&plan.head, &head)?.into_iter().filter(|path| edit.paths.contains(path)),
    );
    let as_ran = edit.paths_alike(repository, &edit.tree, &head)?;
    Ok(since.iter().all(|path| as_ran.contains(path)).then_some(head))
}

/// Makes a keep's commit, which no branch has yet, and notes it in the record.
pub fn commit_keep(
    checkout: &Checkout,
    plan: &RunPlan,
    record: &mut Record,
    message: &str,
) -> Result<()> {
    let repository = &checkout.repository;
    let parent = head_to_extend(checkout, plan)?.unwrap_or(plan.head.clone());
    let commit = plan.edit.commit(repository, &parent, message)?;
    pin::keep(repository, &commit)?;
    record.training.tree = Some(repository.tree_of(&commit)?);
    record.training.commit = Some(commit);
    Ok(())
}

/// Brings git into line with a record's state. It is safe to repeat. Gives any new remarks.
pub fn settle(
    store: &Store,
    checkout: &Checkout,
    plan: &RunPlan,
    record: &Record,
    occasion: Occasion,
) -> Result<Vec<String>> {
    let (mut settled, code) = (record.clone(), checkout.code(&plan.setup));
    let remarks = match record.state() {
        State::Keep => take_in(store, checkout, plan, &mut settled)?,
        // A failed baseline is the user's own work, with nothing to go back to.
        _ if plan.baseline.is_none() || plan.edit.is_empty() => Vec::new(),
        _ if !plan.is_placed && has_left(checkout, plan) => {
            vec!["HEAD has moved elsewhere, so the edit was not undone".to_owned()]
        }
        _ => take_back(store, checkout, plan, record, occasion)?,
    };
    settled.training.add_remarks(remarks.iter().cloned());
    if settled != *record {
        store.update(|memory| {
            memory.get_mut(record.id)?.training.clone_from(&settled.training);
            Ok(())
        })?;
    }
    if !hidden::is_remembered(code) || plan.baseline.is_none() && record.state() == State::Keep {
        hidden::remember(code, &plan.edit.tree)?;
    }
    checkout.remember_untracked().map(|()| remarks)
}

/// Moves the branch on to a keep's commit, or else gives the commit a ref. Gives any remarks.
fn take_in(
    store: &Store,
    checkout: &Checkout,
    plan: &RunPlan,
    record: &mut Record,
) -> Result<Vec<String>> {
    let repository = &checkout.repository;
    let Some(mut commit) =
        record.training.commit.clone().filter(|own| !repository.is_ancestor_of_head(own))
    else {
        return Ok(Vec::new());
    };
    let parent = repository.parent_of(&commit).unwrap_or_default();
    if let Some(head) = head_to_extend(checkout, plan)? {
        if parent != head {
            let message = repository.git.run(&[
                "show",
                "--no-patch",
                "--no-show-signature",
                "--format=%B",
                &commit,
            ])?;
            commit_keep(checkout, plan, record, &message)?;
            commit = record.training.commit.clone().unwrap_or(commit);
        }
        // A file that was put back meanwhile would look like an edit that undoes the keep.
        let kept = Edit {
            paths: checkout.editable(repository.changed(&head, &commit)?),
            base: head.clone(),
            tree: commit.clone(),
        };
        let put_back = kept.paths_alike(repository, &head, &checkout.snapshot(&kept.paths)?)?;
        Edit::of_paths(repository, &head, &commit, put_back)?.place(checkout)?;
        return repository.advance(plan.branch.as_deref(), &head, &commit).map(|()| Vec::new());
    }
    if plan.is_placed {
        undo::in_files(checkout, store, &plan.edit, &HashSet::new())?;
        if let Some(branch) = &plan.branch
            && !repository.is_checked_out(branch)?
            && repository.move_branch(branch, &parent, &commit).is_ok()
        {
            return Ok(Vec::new());
        }
    }
    repository.git.run(&["update-ref", &format!("refs/duse/{commit}"), &commit])?;
    Ok(vec![format!(
        "HEAD has moved on, so the change is on no branch; `git cherry-pick {commit}` adds it"
    )])
}

/// Undoes the edit, and gives a remark on each thing that this did beyond changing files back.
fn take_back(
    store: &Store,
    checkout: &Checkout,
    plan: &RunPlan,
    record: &Record,
    occasion: Occasion,
) -> Result<Vec<String>> {
    let mut remarks = Vec::new();
    // A commit during the run has swept the edit in. One after a kill is the user's decision.
    let may_commit = occasion == Occasion::Verdict || checkout.repository.head()? == plan.head;
    if may_commit && !has_left(checkout, plan) {
        let message = format!("Undo experiment {}: {}\n", record.id, one_line(&record.delta, 50));
        let committed = undo::in_branch(checkout, &plan.edit, plan.branch.as_deref(), &message)?;
        if !committed.is_empty() {
            remarks.push(format!(
                "the edit was committed, so a new commit undoes it: {}",
                some_of(&committed)
            ));
        }
    }
    // A file of the user's that `git add -A` swept into the edit becomes untracked again.
    let spared = if plan.is_placed { HashSet::new() } else { checkout.state.untracked() };
    let undone = undo::in_files(checkout, store, &plan.edit, &spared)?;
    if !undone.removed.is_empty() {
        remarks
            .push(format!("the undo removed the edit's new files: {}", some_of(&undone.removed)));
    }
    if let Some(saved) = undone.saved {
        remarks.push(format!(
            "later changes to the edit's files stay; both together are in {}",
            shown(&saved)
        ));
    }
    if !undone.left.is_empty() {
        remarks.push(format!(
            "not undone, because the edit's lines have changed since: {}",
            some_of(&undone.left)
        ));
    }
    Ok(remarks)
}
