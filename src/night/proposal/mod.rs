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
use super::checkout::{Edit, Repository};
use super::experiment::plan::RunRequest;
use crate::decide::dimension::DimensionChoice;
use crate::memory::{Memory, Private, Store};
use crate::os::files::shown;
use crate::record::{Record, State};
use crate::support::text::{as_data, excerpt, fenced, one_line};

/// About the most characters of a diff that goes back to the agent.
const DIFF_WIDTH: usize = 6000;

/// What the agent is asked for: one change to the baseline, in the dimension that was chosen.
pub struct Assignment {
    /// The memory as the choice saw it.
    pub memory: Memory,
    pub choice: DimensionChoice,
    pub baseline: Record,
    /// The commit to change, which has the code of the baseline.
    pub head: String,
    /// What went wrong with earlier edits.
    pub feedback: Vec<String>,
    pub in_flight: Vec<InFlight>,
}

/// Other work of the night that has no verdict yet.
pub struct InFlight {
    /// What the agent is told of it. The brief has the records that run.
    line: Option<String>,
    /// The files that it changes, which may be in the user's folder for now.
    paths: Vec<String>,
}

impl InFlight {
    pub fn running(edit: &ProposedEdit) -> Self {
        Self { line: None, paths: edit.made.paths.clone() }
    }

    pub fn waiting(edit: &ProposedEdit) -> Self {
        let dimension = edit.request.dimension.as_deref().unwrap_or_default();
        let line =
            format!("waits for a device [{dimension}] {}", one_line(&edit.request.delta, 200));
        Self { line: Some(line), ..Self::running(edit) }
    }

    pub fn turn(dimension: &str) -> Self {
        Self {
            line: Some(format!("another agent is writing one [{dimension}]")),
            paths: Vec::new(),
        }
    }
}

/// What a turn came to.
pub enum Proposal {
    Edit(Box<ProposedEdit>),
    /// The agent has no idea for the dimension. Whatever it changed all the same is `saved`.
    Pass {
        why: Option<String>,
        lesson: Option<String>,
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
    /// The edit as it was made, of a commit that may be HEAD no longer.
    pub made: Edit,
    pub patch: Vec<u8>,
    pub request: RunRequest,
}

impl ProposedEdit {
    pub fn new(repository: &Repository, made: Edit, request: RunRequest) -> Result<Self> {
        Ok(Self { patch: made.patch(repository)?, made, request })
    }

    /// Tells the agent why the edit got no run, with the diff that it needs to make it again.
    pub fn to_make_again(&self, cause: &str) -> String {
        let dimension = self.request.dimension.as_deref().unwrap_or_default();
        let won = self.request.rerun_of.map(|id| format!(", which won as #{id} on older code,"));
        format!(
            "The edit \"{}\"{} got no run, and is not in this folder. You may make it again, \
             corrected, under its own dimension ({dimension}). The cause: {cause}\n\nIts diff:\n\n{}",
            one_line(&self.request.delta, 200),
            won.unwrap_or_default(),
            fenced(&excerpt(&String::from_utf8_lossy(&self.patch), DIFF_WIDTH))
        )
    }
}

/// Saves the patch of an edit that gets no run, unless it is empty.
pub fn set_aside(store: &Store, patch: &[u8]) -> Result<Option<PathBuf>> {
    (!patch.is_empty()).then(|| store.save_dated(Private::Refused, "edit.patch", patch)).transpose()
}

/// Why an edit was not run, and where it is saved, as the agent is told.
pub fn feedback(cause: String, saved: Option<&Path>) -> String {
    match saved {
        Some(saved) => format!("{cause}\nThe edit is saved in {}", shown(saved)),
        None => cause,
    }
}

/// What the agent is told of a run of its edit that gave no result.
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
