//! A task's result on its way into its record.

use anyhow::Result;

use super::judge::note_measurement;
use crate::decide::rescue;
use crate::evaluate::{Candidate, Measured};
use crate::memory::{Memory, Outcome, Refunds, Source};
use crate::record::State;
use crate::support::text::excerpt;

/// How many failed selections in a row are taken back. Without a bound, a parent that only breeds
/// failures would be chosen for ever.
const REFUNDS: Refunds = Refunds::InARow(3);
pub const REASON_WIDTH: usize = 2000;

/// What a record is to be closed with. It outlives a write that fails.
#[derive(Default)]
pub struct Closing {
    pub candidate: Option<Candidate>,
    /// The description, if the candidate's author gave one.
    pub delta: Option<String>,
    pub lesson: Option<String>,
    pub measured: Option<Measured>,
    /// Why there is no measurement.
    pub reason: Option<String>,
    /// The state to end in, unless the measurement or its lack decides.
    pub state: Option<State>,
}

impl Closing {
    pub fn apply(&self, memory: &mut Memory, id: u64) -> Result<()> {
        let record = memory.get_mut(id)?;
        record.delta = self.delta.clone().unwrap_or(record.delta.clone());
        record.lesson.clone_from(&self.lesson);
        if let Some(measured) = &self.measured {
            note_measurement(record, measured);
        }
        let source = |Candidate { file_name, code }| Source { file_name, bytes: code.into_bytes() };
        let timing = self.measured.as_ref().map(|measured| measured.timing);
        let outcome = Outcome {
            value: timing.map(|timing| timing.gen_time),
            base_time: timing.and_then(|timing| timing.base_time),
            reason: self.reason.as_ref().map(|reason| excerpt(reason, REASON_WIDTH)),
            state: self.state,
            source: self.candidate.clone().map(source),
            ..Outcome::default()
        };
        memory.close(id, outcome, REFUNDS)?;
        rescue::add_if_it_won_a_case(memory, id)
    }
}
