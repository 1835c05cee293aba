//! Knobs in a source file, and the search over their values.

mod condition;
pub mod effects;
pub mod family;
pub mod knobs;
mod line;
mod prior;
mod slow_values;
pub mod trainer;
pub mod tuner;
mod untried;
mod values;
