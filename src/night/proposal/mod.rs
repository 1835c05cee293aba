//! Where an edit comes from.

pub mod agent;
pub mod claim;
pub mod guard;
