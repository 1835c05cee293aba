//! The first stage: where an edit comes from.

pub mod agent;
pub mod answer;
mod claim;
mod guard;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::claim::{Claim, choose_dimension};
use super::NightContext;
use super::checkout::Edit;
use crate::decide::dimension::DimensionChoice;
use crate::memory::Memory;
use crate::os::files::shown;
use crate::record::Record;

/// What a proposer is asked for: one change to the baseline, in the dimension that was chosen.
pub struct Assignment {
    /// The memory as the choice saw it.
    pub memory: Memory,
    pub choice: DimensionChoice,
    pub baseline: Record,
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
    /// It gave nothing, perhaps because of an outage, so it is asked again after a pause.
    Failed(String),
}

/// An edit that is in the files, with what its record is to say.
pub struct ProposedEdit {
    pub edit: Edit,
    /// The edit's files that git does not track yet.
    pub new_files: Vec<String>,
    pub dimension: String,
    pub delta: String,
    pub recombines: Option<u64>,
}

/// A source of edits. It is called on a thread of its own.
pub trait Proposer: Sync {
    /// Cleans up after a proposal during which an earlier loop was killed.
    fn recover(&self, cx: NightContext<'_>) -> Result<()>;

    /// Leaves the files as the baseline has them, unless it gives an edit. An error ends the night.
    fn propose(&self, cx: NightContext<'_>, assignment: &Assignment) -> Result<Proposal>;
}

/// Why an edit was not run, and where it is saved, as the proposer is told.
pub fn feedback(cause: String, saved: Option<&Path>) -> String {
    match saved {
        Some(saved) => format!("{cause}\nThe edit was undone, and is saved in {}", shown(saved)),
        None => cause,
    }
}
