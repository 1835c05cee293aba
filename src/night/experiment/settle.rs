//! After the verdict: moving the branch on to a keep, or undoing anything else.

use std::collections::HashSet;

use anyhow::Result;

use super::plan::RunPlan;
use crate::memory::Store;
use crate::night::checkout::file_kind::may_hold_an_edit;
use crate::night::checkout::{Checkout, Edit, outputs, short_name, undo};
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

/// Whether someone has checked out another branch or commit since the experiment began.
fn has_left(Checkout { repository, .. }: &Checkout, plan: &RunPlan) -> bool {
    repository.branch() != plan.branch
        || plan.branch.is_none() && !repository.is_ancestor_of_head(&plan.head)
}

/// HEAD, if a commit of the edit on top of it would hold the code that ran.
fn head_to_extend(checkout: &Checkout, plan: &RunPlan) -> Result<Option<String>> {
    let (repository, edit, head) = (&checkout.repository, &plan.edit, checkout.repository.head()?);
    if has_left(checkout, plan) {
        return Ok(None);
    } else if head == plan.head {
        return Ok(Some(head));
    }
    let as_ran = edit.paths_alike(repository, &edit.tree, &head)?;
    let since = checkout.code(&plan.setup).differences(&plan.head, &head)?;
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
    // A note that the user has committed meanwhile stays theirs, and an output stays out of git.
    let (mut paths, outputs) =
        (plan.edit.paths_alike(repository, &plan.head, &parent)?, outputs::unedited(checkout));
    paths.retain(|path| !outputs.contains(path) || may_hold_an_edit(path));
    let commit = Edit { paths, ..plan.edit.clone() }.commit(repository, &parent, message)?;
    plan.pins(checkout).keep(&commit)?;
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
    let mut settled = record.clone();
    let remarks = match record.state() {
        State::Keep => take_in(store, checkout, plan, &mut settled)?,
        _ if plan.runs_apart() => return Ok(Vec::new()),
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
        if !plan.runs_apart() {
            undo::in_files(checkout, store, &plan.edit, &HashSet::new())?;
        }
        if let Some(branch) = &plan.branch
            && !repository.is_checked_out(branch)?
            && repository.move_branch(branch, &parent, &commit).is_ok()
        {
            return Ok(Vec::new());
        }
    }
    repository.git.run(&["update-ref", &format!("refs/duse/{commit}"), &commit])?;
    Ok(vec![format!(
        "HEAD has moved on, so the change is on no branch; commit it if the files still hold it, \
         or else `git cherry-pick {commit}`"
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
    let (repository, mut remarks, mut edits) =
        (&checkout.repository, Vec::new(), vec![plan.edit.clone()]);
    // A commit during the run has swept the edit in. One after a kill is the user's decision, and
    // so is a reset to other code, which leaves a run without a verdict.
    let may_commit = match occasion {
        Occasion::Verdict => {
            record.state().has_verdict()
                || repository.is_ancestor_of_head(&plan.head)
                || repository.parent_of("HEAD") == repository.parent_of(&plan.head)
        }
        Occasion::Recovery => repository.head()? == plan.head,
    };
    if may_commit && !has_left(checkout, plan) {
        let message = format!("Undo experiment {}: {}\n", record.id, one_line(&record.delta, 50));
        edits.insert(0, undo::in_branch(checkout, &plan.edit, plan.branch.as_deref(), &message)?);
        remarks
            .extend(naming("the edit was committed, so a new commit undoes it", &edits[0].paths));
    }
    // A file of the user's that `git add -A` swept into the edit becomes untracked again.
    let spared = if plan.is_placed { HashSet::new() } else { checkout.state.untracked() };
    for edit in edits.iter().filter(|edit| !edit.is_empty()) {
        let undone = undo::in_files(checkout, store, edit, &spared)?;
        remarks.extend(naming("the undo removed the edit's new files", &undone.removed));
        remarks.extend(naming(
            "not undone, because the edit's lines have changed since",
            &undone.left,
        ));
        remarks.extend(naming("`git submodule update` finishes the undo", &undone.submodules));
        remarks.extend(undone.saved.map(|saved| {
            format!(
                "the edit's files had changed since; that version is saved in {}",
                shown(&saved)
            )
        }));
    }
    for tip in
        ["HEAD"].into_iter().chain(plan.branch.as_deref().filter(|_| has_left(checkout, plan)))
    {
        let holding = plan.edit.paths_alike(repository, &plan.edit.tree, tip).unwrap_or_default();
        let branch = short_name(tip);
        remarks.extend(naming(
            &format!("not undone, because a commit of yours in {branch} holds the edit"),
            &holding,
        ));
    }
    remarks.dedup();
    Ok(remarks)
}

fn naming(what: &str, paths: &[String]) -> Option<String> {
    (!paths.is_empty()).then(|| format!("{what}: {}", some_of(paths)))
}
