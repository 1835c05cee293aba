//! The decision rules. They are pure: no files, clock or processes.

pub mod dimension;
pub mod gate;
pub mod gaussian;
pub mod inspiration;
pub mod knob_model;
pub mod lead;
pub mod noise;
pub mod outlier;
pub mod paired;
pub mod parent;
pub mod plateau;
pub mod roofline;
pub mod suggestion;
pub mod surrogate;
pub mod timing;
pub mod tuning;
