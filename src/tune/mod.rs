//! Knobs in a source file, and the search over their values.

pub mod knobs;
pub mod tuner;
mod untried;
