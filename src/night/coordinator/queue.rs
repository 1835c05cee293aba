//! The edits that wait for a device.

use std::collections::{HashSet, VecDeque};
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use crate::decide::rescue;
use crate::memory::Memory;
use crate::night::NightContext;
use crate::night::checkout::{Edit, Repository};
use crate::night::experiment::plan::RunRequest;
use crate::night::proposal::{Claim, ProposedEdit};
use crate::record::event::Event;
use crate::record::{Record, TUNING};

/// An edit on its way to a verdict.
pub struct Waiting {
    pub edit: ProposedEdit,
    /// The agent's turn that made it. A trial of the tuner's has none.
    pub turn: Option<FromTurn>,
    /// A run of the same change, whose verdict it waits for.
    pub behind: Option<u64>,
    pub failed_openings: usize,
}

pub struct FromTurn {
    pub began: Instant,
    /// The first id that the agent had not heard of.
    pub first_unknown: u64,
    /// These stand in for the edit's record until there is one. The patch is saved against a kill.
    pub claim: Option<Claim>,
    pub saved: Option<PathBuf>,
}

impl Waiting {
    pub fn new(edit: ProposedEdit, turn: Option<FromTurn>) -> Self {
        Self { edit, turn, behind: None, failed_openings: 0 }
    }

    /// The rerun of a win that an earlier loop has left, if git still has the code that it changed.
    fn of_win(repository: &Repository, memory: &Memory, win: &Record) -> Option<Self> {
        let (base, patch) =
            (memory.baseline_of(win)?.training.commit.as_ref()?, memory.patch_of(win)?);
        let has_entry = memory.rescue.iter().any(|entry| entry.from_experiment == win.id);
        let request = RunRequest {
            dimension: win.dimension.clone(),
            delta: win.delta.clone(),
            recombines: has_entry.then_some(win.id).or(win.recombines),
            hypothesis: win.training.hypothesis.clone(),
            lesson: win.lesson.clone(),
            is_trial: win.is_in(TUNING),
            rerun_of: Some(win.id),
            again: true,
            ..RunRequest::default()
        };
        let turn = FromTurn { began: Instant::now(), first_unknown: 0, claim: None, saved: None };
        let (made, is_trial) = (Edit::of_patch(repository, base, &patch).ok()?, request.is_trial);
        Some(Self::new(ProposedEdit { made, patch, request }, (!is_trial).then_some(turn)))
    }

    pub fn is_trial(&self) -> bool {
        self.turn.is_none()
    }

    /// The overtaken win that it runs again.
    pub fn rerun_of(&self) -> Option<u64> {
        self.edit.request.rerun_of
    }

    pub fn saved(&self) -> Option<&PathBuf> {
        self.turn.as_ref()?.saved.as_ref()
    }

    /// Removes the saved patch of an edit that has its record.
    pub fn remove_saved(&mut self) {
        if let Some(saved) = self.turn.as_mut().and_then(|turn| turn.saved.take()) {
            let _ = fs::remove_file(saved);
        }
    }

    /// Notes on the win that it runs again, if any, that no later loop need try.
    pub fn give_up_rerun(&self, cx: NightContext<'_>) -> Result<()> {
        let Some(id) = self.rerun_of() else { return Ok(()) };
        cx.store.update(|memory| {
            memory.get_mut(id)?.training.rerun_refused = Some(true);
            Ok(())
        })
    }

    /// Sees to it that the edit is not overlooked, though it gets no run.
    pub fn set_aside(&self, cx: NightContext<'_>) -> Result<()> {
        if let Some(id) = self.rerun_of() {
            cx.store.update(|memory| rescue::add_for_overtaken(memory, id))?;
        } else if let Some(saved) = self.saved() {
            cx.emit(Event::EditSetAside { saved });
        }
        Ok(())
    }
}

/// Reruns come first, since the others would be overtaken by them.
#[derive(Default)]
pub struct Queue(VecDeque<Waiting>);

impl Queue {
    /// The overtaken wins of a night that are still to get their second run.
    pub fn of_night(repository: &Repository, memory: &Memory, night: u64, tunes: bool) -> Self {
        let decided = memory.records_of_night(night).filter(|own| own.state().has_verdict());
        let run_again = HashSet::<u64>::from_iter(decided.filter_map(|own| own.training.rerun_of));
        let is_left = |own: &&Record| {
            own.is_overtaken()
                && own.training.rerun_refused.is_none()
                && !run_again.contains(&own.id)
                && (tunes || !own.is_in(TUNING))
        };
        let wins = memory.records_of_night(night).filter(is_left);
        Self(wins.filter_map(|win| Waiting::of_win(repository, memory, win)).collect())
    }

    pub fn push(&mut self, waiting: Waiting) {
        let reruns = self.0.iter().take_while(|own| own.rerun_of().is_some()).count();
        self.0.insert(if waiting.rerun_of().is_some() { reruns } else { self.0.len() }, waiting);
    }

    pub fn take(&mut self, may_run: impl Fn(&Waiting) -> bool) -> Option<Waiting> {
        self.0.remove(self.0.iter().position(may_run)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiting> {
        self.0.iter()
    }
}
