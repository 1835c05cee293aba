//! Asks the rules in `policy` about a memory. The small commands and the drivers all decide here.

pub mod choose;
pub mod gate;
pub mod rescue;
