//! Asks the rules in `policy` about a memory. The small commands and the drivers all decide here.

pub mod dimension;
pub mod gate;
pub mod parent;
pub mod remarks;
pub mod rescue;
mod rescue_advice;
pub mod unsupervised;
