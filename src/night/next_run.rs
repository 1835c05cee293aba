//! Opening the loop's next run: a baseline, a repeat, or the edit that waits.

use anyhow::Result;

use super::NightContext;
use super::checkout::Edit;
use super::experiment::Experiment;
use super::experiment::plan::{self, RunRequest};
use super::experiment::recovery::{DeadEdit, clear_dead};
use super::experiment::refusal::Refusal;
use super::proposal::{self, ProposedEdit};
use super::readiness::{self, Origin, Readiness};
use crate::memory::Memory;
use crate::record::Record;
use crate::record::event::Event;

/// What the loop is to do next.
pub enum Next {
    Run(Box<Experiment>),
    /// Ask for an edit of this commit, whose code this baseline has measured.
    Turn(Box<Record>, String),
    /// The edit that waited gets no run. The text is for the proposer.
    Refused(String),
}

pub struct RunOpener<'a> {
    cx: NightContext<'a>,
    origin: Origin,
    /// An edit that waits for the worktree.
    pub pending: Option<ProposedEdit>,
    /// A record whose repetition was last refused. A proposer that insists may have its run.
    warned_of: Option<u64>,
}

impl<'a> RunOpener<'a> {
    pub fn new(cx: NightContext<'a>) -> Result<Self> {
        Ok(Self {
            cx,
            origin: Origin::of(&cx.checkout.repository)?,
            pending: None,
            warned_of: None,
        })
    }

    /// Looks at the worktree. An error is an obstacle, which the user may clear.
    pub fn look(&self, is_starting: bool) -> Result<(Memory, Readiness)> {
        let NightContext { store, checkout, .. } = self.cx;
        clear_dead(store, Some(checkout), DeadEdit::Undo)?;
        self.origin.ensure_here(&checkout.repository)?;
        let memory = store.read()?;
        readiness::check(checkout, &memory, is_starting).map(|found| (memory, found))
    }

    /// Acts on what `look` has found. An error is an obstacle too, and the edit goes on waiting.
    pub fn next(&mut self, memory: &Memory, found: Readiness) -> Result<Next> {
        let (head, edit) = match (found, &self.pending) {
            (Readiness::Needs(request), _) => {
                return self.open(memory, *request)?.map_err(Refusal::into_error);
            }
            (Readiness::Ready(baseline, head), None) => return Ok(Next::Turn(baseline, head)),
            (Readiness::Ready(_, head), Some(edit)) => (head, edit),
        };
        let (next, warned_of) = match self.open_edit(memory, &head, edit)? {
            Ok(run) => (run, None),
            Err(refusal) => {
                let saved = proposal::set_aside(self.cx.store, &edit.patch)?;
                let earlier = if let Refusal::Repeats { earlier, .. } = refusal {
                    Some(earlier)
                } else {
                    None
                };
                (Next::Refused(proposal::feedback(refusal.describe(), saved.as_deref())), earlier)
            }
        };
        (self.pending, self.warned_of) = (None, warned_of);
        Ok(next)
    }

    /// Saves an edit that the night's end has left waiting.
    pub fn finish(self) -> Result<()> {
        let patch = self.pending.map(|edit| edit.patch).unwrap_or_default();
        if let Some(saved) = proposal::set_aside(self.cx.store, &patch)? {
            self.cx.emit(Event::EditSetAside { saved: &saved });
        }
        Ok(())
    }

    fn open_edit(
        &self,
        memory: &Memory,
        head: &str,
        proposed: &ProposedEdit,
    ) -> Result<Result<Next, Refusal>> {
        let Ok(edit) = Edit::of_patch(&self.cx.checkout.repository, head, &proposed.patch) else {
            return Ok(Err(Refusal::Conflicts));
        };
        let request = RunRequest {
            dimension: Some(proposed.dimension.clone()),
            delta: proposed.delta.clone(),
            recombines: proposed.recombines,
            remarks: proposed.remarks.clone(),
            proposed: Some(edit),
            ..RunRequest::default()
        };
        match self.open(memory, request.clone())? {
            Err(Refusal::Repeats { earlier, on_same_baseline: false, .. })
                if self.warned_of == Some(earlier) =>
            {
                self.open(memory, RunRequest { again: true, ..request })
            }
            opened => Ok(opened),
        }
    }

    /// Plans a run and opens its record, unless it is refused.
    fn open(&self, memory: &Memory, request: RunRequest) -> Result<Result<Next, Refusal>> {
        let plan = match plan::plan(self.cx, memory, request)? {
            Ok(plan) => plan,
            Err(refusal) => return Ok(Err(refusal)),
        };
        self.origin.ensure_here(&self.cx.checkout.repository)?;
        Ok(Ok(Next::Run(Box::new(Experiment::open(self.cx, plan)?))))
    }
}
