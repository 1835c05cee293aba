//! The edits that wait for a device.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;

use crate::decide::rescue;
use crate::night::NightContext;
use crate::night::proposal::{self, Claim, ProposedEdit};
use crate::record::event::Event;

/// An edit on its way to a verdict.
pub struct Waiting {
    pub edit: ProposedEdit,
    /// The agent's turn that made it. A trial of the tuner's has none.
    pub turn: Option<FromTurn>,
    /// A run of the same change, whose verdict it waits for.
    pub behind: Option<u64>,
}

pub struct FromTurn {
    pub began: Instant,
    /// The first id that the agent had not heard of.
    pub first_unknown: u64,
    /// Stands in for the edit's record until there is one.
    pub claim: Option<Claim>,
}

impl Waiting {
    /// The overtaken win that it runs again.
    pub fn rerun_of(&self) -> Option<u64> {
        self.edit.request.rerun_of
    }

    /// Sees to it that the edit is not lost, though it gets no run.
    pub fn set_aside(&self, cx: NightContext<'_>) -> Result<()> {
        if let Some(id) = self.rerun_of() {
            cx.store.update(|memory| rescue::add_for_overtaken(memory, id))?;
        } else if self.turn.is_some()
            && let Some(saved) = proposal::set_aside(cx.store, &self.edit.patch)?
        {
            cx.emit(Event::EditSetAside { saved: &saved });
        }
        Ok(())
    }
}

/// Reruns come first, since the others would be overtaken by them.
#[derive(Default)]
pub struct Queue(VecDeque<Waiting>);

impl Queue {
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
