//! Knobs in a source file, and the search over their values.

mod condition;
pub mod knobs;
mod line;
pub mod tuner;
mod untried;
mod values;
