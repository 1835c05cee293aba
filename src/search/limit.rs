//! The least time that a search's task can take.

use crate::evaluate::Survey;
use crate::memory::Memory;
use crate::policy::roofline::{Bound, Limit};
use crate::record::Record;

/// A kernel's distance from the limit that was measured, or that the user's own evaluator last named.
pub fn limit_for(record: &Record, memory: &Memory, survey: &Survey) -> Option<Limit> {
    let time = record.measured()?;
    let named =
        |record: &Record| record.measured().and(record.kernel.diagnosis.as_ref())?.least_time;
    Limit::of(&survey.rooflines, time).or_else(|| {
        Limit::new(memory.records.iter().rev().find_map(named)?, Bound::Evaluator, time)
    })
}
