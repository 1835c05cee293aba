//! Where candidates come from.

pub mod knobs;
pub mod tuner;

use rand::rngs::StdRng;
use serde_json::{Map, Value};

use crate::memory::Memory;
use crate::policy::inspiration::Tier;

/// What the two bandits chose. With no parent, it asks for an initial task.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub parent: Option<u64>,
    pub inspirations: Vec<(u64, Tier)>,
    pub dimension: Option<String>,
}

/// Produces the candidate's code on the task's own thread, or the reason why there is none.
pub type Writer = Box<dyn FnOnce() -> Result<String, String> + Send>;

/// A generator's answer to an offer, with the parent and the dimension that it really used.
pub struct Proposal {
    pub parent: Option<u64>,
    pub dimension: Option<String>,
    pub delta: String,
    /// Further keys for the record.
    pub facts: Map<String, Value>,
    pub write: Writer,
}

/// Both methods run while the memory is locked, so slow work belongs in the [`Writer`].
pub trait Generator {
    fn starter(&mut self) -> Option<Proposal>;

    /// None when there is nothing left to try.
    fn propose(&mut self, offer: &Offer, memory: &Memory, rng: &mut StdRng) -> Option<Proposal>;
}
