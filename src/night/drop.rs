//! Taking one keep out of a branch, and measuring the code that remains.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::activity::Activity;
use super::checkout::device::Device;
use super::checkout::merge::{self, OnConflict};
use super::checkout::{Checkout, Edit, baseline, reversal};
use super::experiment::Experiment;
use super::experiment::plan::{self, RunRequest};
use super::experiment::refusal::Refusal;
use super::{NightContext, proof};
use crate::memory::Memory;
use crate::record::event::Event;
use crate::record::{DropRequest, Record, State};
use crate::support::error::problem;
use crate::support::numbers::some_of;
use crate::support::text::one_line;

/// A keep that is out of the branch, and a discard in the memory.
pub struct Dropped {
    pub id: u64,
    /// The commit that took it out.
    pub commit: String,
    /// The files that this call changed. There are none if the change was out already.
    pub files: Vec<String>,
    /// The night that a baseline of the remaining code belongs to, and the keep that it follows.
    pub night: u64,
    pub follows: Option<u64>,
}

/// Takes a keep's change out by a new commit, and marks its record. The caller holds the worktree's
/// lock, and no run uses the user's folder. After a kill, the same call finishes the work. A request
/// for it ends with this call, whose error says what stood in the way.
pub fn take_out(cx: NightContext<'_>, id: u64, why: &str) -> Result<Dropped> {
    let dropped = commit_and_mark(cx, id, why);
    if dropped.is_err() && requested(cx.checkout, &cx.store.read()?).iter().any(|own| own.id == id)
    {
        cx.store.update(|memory| {
            memory.forget_drop_request(id);
            Ok(())
        })?;
    }
    dropped
}

fn commit_and_mark(cx: NightContext<'_>, id: u64, why: &str) -> Result<Dropped> {
    let (checkout, repository, memory) = (cx.checkout, &cx.checkout.repository, cx.store.read()?);
    let keep = memory.get(id)?;
    ensure_droppable(keep)?;
    repository.ensure_not_merging()?;
    let head = repository.head()?;
    let (commit, files) = match keep.training.dropped_by.clone().or(commit_of_drop(checkout, id)) {
        Some(commit)
            if repository.is_ancestor_of_head(&commit) && is_still_out(cx, &memory, keep)? =>
        {
            (commit, Vec::new())
        }
        _ => {
            let edit = edit_of_head(checkout, &memory, keep, &head)?;
            let (delta, why) = (one_line(&keep.delta, 60), one_line(why, usize::MAX));
            let message = format!("Drop: {delta}\n\n{why}\n\n{}\n", trailer(id));
            let commit = edit.commit(repository, &head, &message)?;
            if !edit.is_empty() {
                place_beside_uncommitted(checkout, &edit, id)?;
                repository.advance(repository.branch().as_deref(), &head, &commit)?;
            }
            (commit, edit.paths)
        }
    };
    let before = repository.parent_of(&commit).unwrap_or(head);
    let follows = baseline::line_end(checkout, &memory, &before)?.map(|own| own.id);
    let nights =
        memory.records_by_night().filter(|(_, own)| own.id == id || Some(own.id) == follows);
    let night = nights.map(|(night, _)| night).max().unwrap_or_default();
    let without = later_keeps_without(checkout, &memory, keep);
    cx.store.update(|memory| memory.drop_keep(id, why, &commit, &without))?;
    Ok(Dropped { id, commit, files, night, follows })
}

/// The later keeps whose code has lost a keep's change, by a revert or by an edit of their own.
fn later_keeps_without(checkout: &Checkout, memory: &Memory, keep: &Record) -> HashSet<u64> {
    let lacks_it = |later: &&Record| {
        let reverse = |code: &String| reversal::of_keep(checkout, memory, keep, code).ok()?.ok();
        memory.lineage(later).skip(1).any(|own| own.id == keep.id)
            && baseline::object_of(later).and_then(reverse).is_some_and(|edit| edit.is_empty())
    };
    let keeps = memory.records.iter().filter(|own| own.is_measured_keep());
    keeps.filter(lacks_it).map(|own| own.id).collect()
}

fn ensure_droppable(record: &Record) -> Result<()> {
    // Only a record that was once a keep has a tree.
    let (id, was_amended) =
        (record.id, record.measured().is_some() && record.training.tree.is_some());
    ensure!(
        record.state() == State::Keep || record.is_dropped() || was_amended,
        problem(
            format!("#{id} is no keep: its state is {}", record.label()),
            "`duse list --status keep` shows the keeps",
        )
    );
    ensure!(
        record.parent.is_some() || record.training.setup.is_none(),
        problem(
            format!("#{id} is a baseline, which has no change to take out"),
            "`git revert` takes a commit of yours out",
        )
    );
    Ok(())
}

/// The last line of the commit that drops a keep.
fn trailer(id: u64) -> String {
    format!("duse drop #{id}")
}

/// The commit of a drop that was killed before it reached the memory.
fn commit_of_drop(checkout: &Checkout, id: u64) -> Option<String> {
    let search = format!("--grep=^{}$", trailer(id));
    let found = checkout.repository.git.run(&["rev-list", "--max-count=1", &search, "HEAD", "--"]);
    found.ok().filter(|commit| !commit.is_empty())
}

/// Whether an earlier drop still stands. The change may be back as a later keep, which is its own.
fn is_still_out(cx: NightContext<'_>, memory: &Memory, keep: &Record) -> Result<bool> {
    let is_same_change = |own: &Record| own.training.patch_id == keep.training.patch_id;
    let line = baseline::line_end(cx.checkout, memory, "HEAD")?.map(|own| memory.keeps_in(own));
    if line.into_iter().flatten().any(|own| own.id > keep.id && is_same_change(own)) {
        return Ok(true);
    }
    Ok(match reversal::of_keep(cx.checkout, memory, keep, &cx.checkout.repository.head()?)? {
        Ok(edit) => edit.is_empty(),
        Err(_) => keep.is_dropped(),
    })
}

/// The edit that takes the keep out of HEAD. It is empty if the user has done that.
fn edit_of_head(checkout: &Checkout, memory: &Memory, keep: &Record, head: &str) -> Result<Edit> {
    let (id, reversed) = (keep.id, reversal::of_keep(checkout, memory, keep, head)?);
    let line = baseline::line_end(checkout, memory, head)?.map(|own| memory.keeps_in(own));
    let line = line.unwrap_or_default();
    let is_in_history = |commit: &String| checkout.repository.is_ancestor_of_head(commit);
    ensure!(
        reversed.as_ref().is_ok_and(|edit| !edit.is_empty())
            || line.iter().any(|own| own.id == id)
            || keep.training.commit.as_ref().is_some_and(is_in_history),
        problem(
            format!("the code of this branch does not hold #{id}"),
            format!(
                "check out its branch; `duse amend {id} --status discard` changes only the record"
            ),
        )
    );
    reversed.map_err(|files| {
        let conflicts = |later: &&&Record| {
            let reverse = |code: &String| reversal::of_keep(checkout, memory, keep, code).ok();
            later.id > id && matches!(baseline::object_of(later).and_then(reverse), Some(Err(_)))
        };
        let files = some_of(&files);
        match line.iter().find(conflicts).map(|later| later.id) {
            Some(later) => problem(
                format!(
                    "#{later} has changed the lines of #{id} in {files}, so nothing was dropped"
                ),
                format!(
                    "drop #{later} first, or commit a change by hand and measure a new baseline"
                ),
            ),
            None => problem(
                format!(
                    "a commit has changed the lines of #{id} in {files}, so nothing was dropped"
                ),
                format!("take it out by hand, commit, and run `duse amend {id} --status discard`"),
            ),
        }
    })
}

/// Makes an edit of HEAD in the files, which keep whatever else is not committed. If they cannot,
/// nothing changes.
fn place_beside_uncommitted(checkout: &Checkout, edit: &Edit, id: u64) -> Result<()> {
    let repository = &checkout.repository;
    // The index is about to lose what it has for these files, unless a killed drop has put it there.
    let (mut blocked, differing) = (repository.staged()?, repository.staged_against(&edit.tree)?);
    blocked.retain(|path| differing.contains(path));
    blocked.extend(repository.unwatched()?);
    blocked.retain(|path| edit.paths.contains(path));
    let now = checkout.snapshot(&edit.paths)?;
    match merge::rebase(repository, edit, &now, OnConflict::Fail)? {
        Ok(merged) if blocked.is_empty() => return merged.place(checkout),
        Ok(_) => {}
        Err(conflicts) => blocked = conflicts,
    }
    Err(problem(
        format!("your uncommitted change to {} is in the way of dropping #{id}", some_of(&blocked)),
        "set it aside with `git stash`, and run this again",
    ))
}

/// What the next experiment is compared with.
pub enum Remaining {
    /// This record has measured the code that remains.
    Measured(u64),
    Running(Box<Experiment>),
}

/// Finds the baseline of the code that a drop has left, or else begins one. That gets a checkout of
/// its own if the user's folder has uncommitted code.
pub fn remaining(cx: NightContext<'_>, dropped: &Dropped) -> Result<Remaining> {
    let (checkout, memory, head) = (cx.checkout, cx.store.read()?, cx.checkout.repository.head()?);
    let setup = baseline::setup(checkout, &memory.settings, None)?;
    if let Some(found) = baseline::of_commit(checkout, &memory, &setup, &head)? {
        return Ok(Remaining::Measured(found.id));
    }
    baseline::ensure_same_protection(checkout, &memory, &setup)?;
    let changes = Edit::capture(checkout, &head, &[])?;
    let is_clean = checkout.code(&setup).among(&changes.tree, changes.paths)?.is_empty();
    let apart = if is_clean { None } else { proof::devices(cx, &memory, &[])?.pop() };
    let device = Arc::new(apart.unwrap_or_else(|| Device::in_users_folder(checkout, None)));
    let request = RunRequest {
        delta: format!("baseline without #{}", dropped.id),
        night: Some(dropped.night),
        proposed: Some(Edit::none(&head)),
        ..RunRequest::baseline()
    };
    let mut plan = plan::plan(cx, &memory, request)?.map_err(Refusal::into_error)?;
    // After a squash merge, the branch's history no longer leads to that keep.
    plan.follows = plan.follows.max(dropped.follows);
    cx.cancel.check()?;
    let mut experiment = Experiment::open_on(cx, plan, device)?;
    experiment.begin(cx)?;
    Ok(Remaining::Running(Box::new(experiment)))
}

/// Leaves the drop to the loop that runs in this worktree, and says whether one does.
pub fn ask_loop(cx: NightContext<'_>, id: u64, why: &str) -> Result<bool> {
    let is_here = |own: &Activity| own.folder == cx.checkout.work_folder;
    let Some(Activity { night, .. }) = Activity::all(cx.store).into_iter().find(is_here) else {
        return Ok(false);
    };
    let memory = cx.store.read()?;
    let keep = memory.get(id)?;
    ensure_droppable(keep)?;
    edit_of_head(cx.checkout, &memory, keep, &cx.checkout.repository.head()?)?;
    cx.store.update(|memory| {
        let requests = &mut memory.night_mut(night).to_drop;
        requests.retain(|own| own.id != id);
        requests.push(DropRequest { id, why: why.to_owned() });
        Ok(true)
    })
}

/// The drops that were left to a loop on this branch, which may have ended or been killed since.
pub fn requested<'a>(checkout: &Checkout, memory: &'a Memory) -> Vec<&'a DropRequest> {
    let asked = memory.nights.iter().filter(|night| !night.to_drop.is_empty());
    let here = asked.filter(|night| night.branch == checkout.repository.branch_name());
    here.flat_map(|night| &night.to_drop).collect()
}

/// Fails if there is such a drop, since nothing should build on its keep.
pub fn ensure_none_requested(checkout: &Checkout, memory: &Memory) -> Result<()> {
    let Some(DropRequest { id, .. }) = requested(checkout, memory).pop() else { return Ok(()) };
    Err(problem(
        format!("#{id} is still to be dropped"),
        format!("run `duse drop {id} -m WHY` first"),
    ))
}

/// Takes out those keeps, and says whether there were any. It needs what `take_out` does.
pub fn take_out_requested(cx: NightContext<'_>, memory: &Memory) -> Result<bool> {
    let requests = requested(cx.checkout, memory);
    for DropRequest { id, why } in &requests {
        let dropped = take_out(cx, *id, why);
        let commit = dropped.as_ref().map(|dropped| dropped.commit.as_str());
        cx.emit(Event::KeepDropped { id: *id, commit });
    }
    Ok(!requests.is_empty())
}
