//! An experiment memory for agents, and a kernel search over the same store.
//! The command line is the stable interface; this library is its implementation.

pub mod commands;
pub mod decide;
pub mod doctor;
pub mod evaluate;
pub mod import;
pub mod llm;
pub mod memory;
pub mod night;
pub mod os;
pub mod policy;
pub mod record;
pub mod report;
pub mod search;
pub mod support;
pub mod trainlog;
pub mod tune;
