//! The first stage: where an edit comes from.

pub mod agent;
mod agent_checkout;
pub mod answer;
mod claim;
mod context_files;
pub mod tuner;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::claim::{Claim, choose_dimension};
use super::NightContext;
use crate::decide::dimension::DimensionChoice;
use crate::memory::{Memory, Private, Store};
use crate::os::files::shown;
use crate::record::{Record, State};
use crate::support::text::as_data;

/// What a proposer is asked for: one change to the baseline, in the dimension that was chosen.
pub struct Assignment {
    /// The memory as the choice saw it.
    pub memory: Memory,
    pub choice: DimensionChoice,
    pub baseline: Record,
    /// The commit to change, which has the code of the baseline.
    pub head: String,
    /// What went wrong with the proposal before.
    pub feedback: Option<String>,
}

/// What a turn came to.
pub enum Proposal {
    Edit(ProposedEdit),
    /// The proposer has no idea for the dimension. Whatever it changed all the same is `saved`.
    Pass {
        why: Option<String>,
        saved: Option<PathBuf>,
    },
    /// It broke a rule, and may be asked again at once. The text is for its next prompt.
    Refused(String),
    /// It gave nothing, so it is asked again after a pause.
    Failed(Failure, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It ended well, and changed nothing.
    Idle,
    /// It exited with an error, or hung.
    Error,
    UsageLimit,
}

/// An edit with what its record is to say. As a patch, it can wait for as long as it has to.
pub struct ProposedEdit {
    pub patch: Vec<u8>,
    pub dimension: String,
    pub delta: String,
    pub recombines: Option<u64>,
    pub remarks: Vec<String>,
}

/// A source of edits. It is called on a thread of its own.
pub trait Proposer: Sync {
    /// Proposes an edit of the assignment's commit, and changes none of the user's files. An error
    /// ends the night.
    fn propose(&self, cx: NightContext<'_>, assignment: &Assignment) -> Result<Proposal>;
}

/// Saves the patch of an edit that gets no run, unless it is empty.
pub fn set_aside(store: &Store, patch: &[u8]) -> Result<Option<PathBuf>> {
    (!patch.is_empty()).then(|| store.save_dated(Private::Refused, "edit.patch", patch)).transpose()
}

/// Why an edit was not run, and where it is saved, as the proposer is told.
pub fn feedback(cause: String, saved: Option<&Path>) -> String {
    match saved {
        Some(saved) => format!("{cause}\nThe edit is saved in {}", shown(saved)),
        None => cause,
    }
}

/// What the proposer is told of a run of its edit that gave no result.
pub fn feedback_on(record: &Record) -> Option<String> {
    let (id, dimension) = (record.id, record.dimension.as_deref().unwrap_or_default());
    match record.state() {
        State::Crash => Some(format!(
            "#{id} crashed, and was undone. If that was a slip, you may make the change again, \
             corrected, under its own dimension ({dimension}). The log ended with:\n\n{}",
            as_data(&record.training.last_lines.as_ref()?.join("\n"))
        )),
        State::Unfinished => Some(format!(
            "#{id} got no verdict. Unless the change itself caused that, you may make it again, \
             under its own dimension ({dimension}). The reason was:\n\n{}",
            as_data(record.reason.as_ref()?)
        )),
        _ => None,
    }
}
