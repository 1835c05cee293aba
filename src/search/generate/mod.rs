//! Where candidates come from.

pub mod model;
pub mod prompt;
pub mod reply;
mod revision;
pub mod template;
pub mod tuner;

use anyhow::Result;
use rand::rngs::StdRng;
use serde_json::{Map, Value};

use self::reply::Notes;
use crate::evaluate::Candidate;
use crate::memory::Memory;
use crate::policy::inspiration::Tier;
use crate::record::Record;

/// What the two bandits chose. With no parent, it asks for an initial task.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub parent: Option<u64>,
    pub inspirations: Vec<(u64, Tier)>,
    pub dimension: Option<String>,
    /// The search is on a plateau, which no small change to the parent is likely to end.
    pub wants_new_structure: bool,
}

pub enum Draft {
    /// A candidate, with its author's description and lesson.
    Code(Candidate, Notes),
    /// A reply that holds no candidate, with the reason.
    Unusable(String, Notes),
    /// The same, where asking again cannot help.
    Refused(String),
    /// The run is stopping, so nothing was asked for.
    Withheld,
}

/// Writes a task's next draft. Gets the failure of the draft before, if there was one. An error
/// ends the run.
pub type Drafter = Box<dyn FnMut(Option<&str>) -> Result<Draft> + Send>;

/// Produces a task's candidate on the task's own thread.
pub struct Writer {
    pub draft: Drafter,
    pub repairs: usize,
    /// Where the tuner made the candidate, the time of the best kernel that it varies.
    pub best_time: Option<f64>,
}

impl Writer {
    pub fn of(candidate: Candidate) -> Self {
        Self {
            draft: Box::new(move |_| Ok(Draft::Code(candidate.clone(), Notes::default()))),
            repairs: 0,
            best_time: None,
        }
    }
}

/// A generator's answer to an offer, with the parent and the dimension that it really used.
pub struct TaskProposal {
    pub parent: Option<u64>,
    pub dimension: Option<String>,
    pub delta: String,
    /// Further keys for the record.
    pub facts: Map<String, Value>,
    pub write: Writer,
}

/// Where a search's candidates come from.
///
/// Proposing runs while the memory is locked, so slow work belongs in the [`Writer`]. It changes
/// nothing, because the write that opens the record may fail. A generator learns in `observe`.
pub trait Generator {
    /// The first task, if the user gave a starter.
    fn starter(&self) -> Option<TaskProposal>;

    /// The next task, or none when there is nothing left to try. `memory` already holds the tasks
    /// that were proposed earlier in the same write.
    fn propose(
        &self,
        offer: &Offer,
        memory: &Memory,
        rng: &mut StdRng,
    ) -> Result<Option<TaskProposal>>;

    /// Takes up a task that an earlier start of the run left unfinished.
    fn resume(&self, record: &Record, memory: &Memory, rng: &mut StdRng) -> Result<Writer>;

    /// Hears of a task's record once it is on disk: when it is opened, and again with its result.
    fn observe(&mut self, _record: &Record) {}
}
