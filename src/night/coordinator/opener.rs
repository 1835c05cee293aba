//! Opening the loop's next run: a baseline, a repeat, or an edit that has waited.

use std::sync::Arc;

use anyhow::Result;

use super::readiness::{self, Origin, Readiness};
use crate::memory::Memory;
use crate::night::NightContext;
use crate::night::checkout::Edit;
use crate::night::checkout::device::Device;
use crate::night::checkout::merge::{self, OnConflict};
use crate::night::experiment::Experiment;
use crate::night::experiment::plan::{self, RunRequest};
use crate::night::experiment::recovery::clear_dead_beside;
use crate::night::experiment::refusal::Refusal;
use crate::night::proposal::ProposedEdit;

/// An experiment whose record is open, or why there is none.
pub type Opened = Result<Box<Experiment>, Refusal>;

pub struct RunOpener<'a> {
    cx: NightContext<'a>,
    pub origin: Origin,
    pub night: u64,
    /// A record whose repetition was last refused. An agent that insists may have its run.
    warned_of: Option<u64>,
}

impl<'a> RunOpener<'a> {
    pub fn new(cx: NightContext<'a>) -> Result<Self> {
        Ok(Self { cx, origin: Origin::of(&cx.checkout.repository)?, night: 0, warned_of: None })
    }

    /// Looks at the worktree, beside the loop's own `running` records. An error is an obstacle, which
    /// the user may clear.
    pub fn look(&self, is_starting: bool, running: &[u64]) -> Result<(Memory, Readiness)> {
        let NightContext { store, checkout, .. } = self.cx;
        clear_dead_beside(store, checkout, running)?;
        self.origin.ensure_here(&checkout.repository)?;
        let memory = store.read()?;
        readiness::check(checkout, &memory, is_starting).map(|found| (memory, found))
    }

    /// An edit as one of `head`.
    pub fn merge(
        &self,
        head: &str,
        proposed: &ProposedEdit,
        on_conflict: OnConflict,
    ) -> Result<Result<Edit, Refusal>> {
        let repository = &self.cx.checkout.repository;
        // Git may have pruned the edit's tree while it waited, and even its commit.
        let made = Edit::of_patch(repository, &proposed.made.base, &proposed.patch)
            .or_else(|_| Edit::of_patch(repository, head, &proposed.patch));
        let merged = made.map(|made| merge::rebase(repository, &made, head, on_conflict));
        Ok(match merged.unwrap_or_else(|_| Ok(Err(proposed.made.paths.clone())))? {
            Ok(edit) if edit.is_empty() => Err(Refusal::AlreadyMade),
            merged => merged.map_err(Refusal::Conflicts),
        })
    }

    /// Opens the record of an edit of HEAD. An error is an obstacle too.
    pub fn open_edit(
        &mut self,
        memory: &Memory,
        edit: Edit,
        asked: &RunRequest,
        device: &Arc<Device>,
    ) -> Result<Opened> {
        let request = RunRequest { proposed: Some(edit), ..asked.clone() };
        let opened = match self.open(memory, request.clone(), device)? {
            Err(Refusal::Repeats { earlier, on_same_baseline: false, .. })
                if self.warned_of == Some(earlier) =>
            {
                self.open(memory, RunRequest { again: true, ..request }, device)?
            }
            opened => opened,
        };
        match opened {
            _ if asked.again => {}
            Err(Refusal::Repeats { earlier, .. }) => self.warned_of = Some(earlier),
            _ => self.warned_of = None,
        }
        Ok(opened)
    }

    /// Plans a run and opens its record, unless it is refused.
    pub fn open(
        &self,
        memory: &Memory,
        request: RunRequest,
        device: &Arc<Device>,
    ) -> Result<Opened> {
        let request = RunRequest { night: Some(self.night), ..request };
        let plan = match plan::plan(self.cx, memory, request)? {
            Ok(plan) => plan,
            Err(refusal) => return Ok(Err(refusal)),
        };
        self.origin.ensure_here(&self.cx.checkout.repository)?;
        Ok(Ok(Box::new(Experiment::open_on(self.cx, plan, Arc::clone(device))?)))
    }
}
