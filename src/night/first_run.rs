//! Making sure that the loop has a baseline for the code as it is.

use anyhow::{Result, ensure};

use super::NightContext;
use super::checkout::{Checkout, Edit, baseline};
use super::experiment::Experiment;
use super::experiment::plan::{self, Refusal, RunRequest};
use crate::record::event::Event;
use crate::record::{Record, State};
use crate::support::error::problem;
use crate::support::numbers::some_of;

/// Fails if there is a baseline and changes on top of it that are not committed.
pub fn ensure_committed(cx: NightContext<'_>) -> Result<()> {
    let (checkout, memory) = (cx.checkout, cx.store.read()?);
    let setup = baseline::setup(checkout, &memory.settings, None)?;
    if baseline::find(checkout, &memory, &setup)?.is_none() {
        return Ok(());
    }
    let changed = uncommitted(checkout)?;
    ensure!(
        changed.is_empty(),
        problem(
            format!("{} has changes that are not committed", some_of(&changed)),
            "run them with `duse try`, or commit, stash or restore them",
        )
    );
    Ok(())
}

/// The baseline of the files as they are, which is measured if there is none. Changes that no
/// experiment has measured get one of their own, or a discard would undo them. There is none if
/// duse is interrupted meanwhile.
pub fn ensure_baseline(cx: NightContext<'_>) -> Result<Option<Record>> {
    let (checkout, memory) = (cx.checkout, cx.store.read()?);
    let setup = baseline::setup(checkout, &memory.settings, None)?;
    if let Some(found) = baseline::find(checkout, &memory, &setup)? {
        let commit = found.training.commit.as_deref().unwrap_or_default();
        if Edit::capture(checkout, commit, &[])?.is_empty() {
            return Ok(Some(found.clone()));
        }
    } else if let Some((_, earlier)) = baseline::nearest_keep(checkout, &memory)? {
        // Only a person may decide that the evaluation has changed.
        ensure!(earlier.protected == setup.protected, baseline::missing(checkout, &memory, &setup));
    }
    let request =
        RunRequest { delta: "baseline".to_owned(), new_baseline: true, ..RunRequest::default() };
    let plan = plan::plan(cx, &memory, request)?.map_err(Refusal::into_error)?;
    let record = Experiment::open(cx, plan)?.complete(cx)?;
    let memory = cx.store.read()?;
    cx.emit(Event::RunEnded(&memory.report_of(memory.get(record.id)?)));
    if cx.cancel.is_cancelled() && record.state() == State::Unfinished {
        return Ok(None);
    }
    let ending = if record.state().has_verdict() { "failed" } else { "ended with no verdict" };
    ensure!(
        record.state() == State::Keep,
        problem(
            format!("the baseline run {ending}"),
            format!("`duse show {}` has its log", record.id)
        )
    );
    let written = uncommitted(checkout)?;
    ensure!(
        written.is_empty(),
        problem(
            format!("the tracked {} changed during the baseline run", some_of(&written)),
            "if the trainer writes it, take it out of git with `git rm --cached`",
        )
    );
    Ok(Some(record))
}

fn uncommitted(checkout: &Checkout) -> Result<Vec<String>> {
    Ok(Edit::capture(checkout, &checkout.repository.head()?, &[])?.paths)
}
