//! Experiments that duse supervises in a git repository, and the loop that drives an agent.

pub mod brief;
pub mod checkout;
pub mod coordinator;
pub mod experiment;
pub mod init;
pub mod proposal;
