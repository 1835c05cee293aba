//! The last stage: write a run's result to the memory, and then take it into git.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::plan::RunPlan;
use super::run::RunResult;
use super::settle::{self, Occasion};
use super::{artifacts, outcome};
use crate::decide::remarks::{self, LogFacts};
use crate::decide::rescue;
use crate::memory::describe::headline;
use crate::memory::{Memory, Refunds};
use crate::night::NightContext;
use crate::night::checkout::Checkout;
use crate::policy::outlier;
use crate::record::{Record, State};
use crate::support::text::one_line;

/// Records a result, and brings git into line with it. The memory comes first, so that the next
/// command can finish the rest if this one is killed.
pub fn integrate(
    cx: NightContext<'_>,
    plan: &RunPlan,
    id: u64,
    result: &RunResult,
    is_overtaken: bool,
) -> Result<Record> {
    let record = cx
        .store
        .update_with_retries(cx.cancel, |memory| {
            close(memory, plan, id, result)?;
            let has_won = memory.get(id)?.state() == State::Keep;
            if has_won && is_overtaken {
                memory.overtake(id)?;
            } else if has_won {
                commit_keep(memory, cx.checkout, plan, id)?;
                note_files(memory, id, result)?;
                artifacts::note(memory, id)?;
                flag_overrun(memory, id)?;
                flag_outlier(memory, id)?;
            }
            memory.get(id).cloned()
        })
        .with_context(|| {
            let value = result.outcome.value.map(|value| format!(", {value},")).unwrap_or_default();
            format!("the result of #{id}{value} is not recorded")
        })?;
    // Whoever changed the user's edit, or the code around it, is still at work on it.
    if !plan.is_placed && result.changes.reason_for_no_verdict(plan.baseline.is_none()).is_some() {
        return Ok(record);
    }
    settle::settle(cx.store, cx.checkout, plan, &record, Occasion::Verdict).with_context(|| {
        let state = record.label();
        format!(
            "#{id} is recorded as {state}, but git did not follow; `duse wait {id}` tries again"
        )
    })?;
    Ok(record)
}

/// Undoes an edit, and then removes its record. A kill in between leaves that `unfinished`.
pub fn withdraw(cx: NightContext<'_>, plan: &RunPlan, id: u64) -> Result<()> {
    let record = cx.store.update(|memory| {
        memory.leave_unfinished(id, "it failed the check".to_owned())?;
        memory.get(id).cloned()
    })?;
    settle::settle(cx.store, cx.checkout, plan, &record, Occasion::Verdict)?;
    cx.store.update(|memory| memory.remove(id).map(drop))
}

fn close(memory: &mut Memory, plan: &RunPlan, id: u64, result: &RunResult) -> Result<()> {
    // Another host takes a supervisor that was suspended for dead.
    if memory.get(id)?.state() == State::Unfinished {
        memory.reopen(id)?;
    }
    // A file that was taken for an output of the baseline has changed under it, too.
    let its_outputs =
        memory.baseline_of(memory.get(id)?).and_then(|own| own.training.rewrites.as_ref());
    let is_flawed = its_outputs
        .into_iter()
        .flatten()
        .any(|path| result.changes.mistaken_outputs.contains(path));
    if let Some((baseline, reason)) =
        plan.baseline.zip(result.outcome.reason.clone()).filter(|_| is_flawed)
    {
        memory.leave_unfinished(baseline, reason)?;
    }
    if let Some(night) = memory.get(id)?.training.night {
        memory.touch_night(night);
    }
    memory.get_mut(id)?.training.wall_seconds = Some(result.wall_seconds);
    memory.close(id, result.outcome.clone(), Refunds::Always)?;
    let record = memory.get_mut(id)?;
    let (state, training) = (record.state(), &mut record.training);
    training.would_stop_at = result.would_stop_at;
    training.maybe_suspended = result.maybe_suspended.then_some(true);
    training.add_remarks(result.remarks.iter().cloned());
    if matches!(state, State::Crash | State::Unfinished) {
        training.last_lines = Some(result.last_lines.clone()).filter(|lines| !lines.is_empty());
    }
    let curves = result.outcome.curve.as_ref().zip(result.gated_against.as_ref());
    if let Some((curve, baseline)) = curves
        && matches!(state, State::Discard | State::Aborted)
        && !plan.request.is_trial
    {
        training.add_remarks(outcome::slowness(curve, baseline, plan.setup.budget_seconds));
    }
    let (digits, was_buffered) = (result.digits, result.was_buffered);
    let log = result.outcome.curve.as_ref().map(|curve| LogFacts { curve, digits, was_buffered });
    remarks::add(memory, id, log)?;
    rescue::add_if_promising(memory, id, curves.map(|(curve, _)| curve))
}

/// Makes the keep's commit, which no branch has until the record is on disk.
fn commit_keep(memory: &mut Memory, checkout: &Checkout, plan: &RunPlan, id: u64) -> Result<()> {
    let record = memory.get(id)?;
    let message = format!(
        "{}\n\nduse #{id} {}\n",
        one_line(&record.delta, 72),
        headline(&memory.metric, record)
    );
    settle::commit_keep(checkout, plan, memory.get_mut(id)?, &message)
}

/// Notes the files that a keep's commit does not account for, so that every worktree knows them.
fn note_files(memory: &mut Memory, id: u64, result: &RunResult) -> Result<()> {
    let inherited =
        memory.baseline_of(memory.get(id)?).and_then(|own| own.training.rewrites.clone());
    memory.get_mut(id)?.training.hidden_inputs =
        Some(result.changes.hidden.clone()).filter(|own| !own.is_empty());
    let mut outputs = BTreeSet::from_iter(result.changes.outputs.keys().cloned());
    outputs.extend(inherited.unwrap_or_default());
    memory.get_mut(id)?.training.rewrites = (!outputs.is_empty()).then(|| Vec::from_iter(outputs));
    Ok(())
}

fn flag_overrun(memory: &mut Memory, id: u64) -> Result<()> {
    let theirs = memory.baseline_of(memory.get(id)?).and_then(|own| own.training.wall_seconds);
    let training = &mut memory.get_mut(id)?.training;
    let remark =
        training.wall_seconds.zip(theirs).and_then(|(own, theirs)| outcome::overrun(own, theirs));
    training.took_longer = remark.is_some().then_some(true);
    training.add_remarks(remark);
    Ok(())
}

/// Flags a gain that is far beyond those of the earlier experiments under the same conditions.
fn flag_outlier(memory: &mut Memory, id: u64) -> Result<()> {
    let record = memory.get(id)?;
    let gain_size = |own: &Record| {
        let size = outlier::size(own.measured()?, own.baseline?);
        let is_gain = own.state() == State::Keep && own.improvement? > 0.0;
        Some(if is_gain { size } else { 0.0 })
    };
    let earlier = memory.records.iter().filter(|own| {
        own.id != id
            && own.training.setup == record.training.setup
            && own.training.suspect_gain.is_none()
            && !own.is_repeat()
    });
    let earlier = Vec::from_iter(earlier.filter_map(gain_size));
    let is_suspect = gain_size(record).is_some_and(|size| outlier::is_far_beyond(size, &earlier));
    memory.get_mut(id)?.training.suspect_gain = is_suspect.then_some(true);
    Ok(())
}
