//! An experiment memory for agents, and a kernel search over the same store.
//! The command line is the stable interface; this library is its implementation.

pub mod agent;
pub mod campaign;
pub mod choose;
pub mod commands;
pub mod curve;
pub mod doctor;
pub mod error;
pub mod evaluate;
pub mod examples;
pub mod files;
pub mod gatekeeper;
pub mod git;
pub mod import;
pub mod memory;
pub mod policy;
pub mod process;
pub mod report;
pub mod search;
pub mod secrets;
pub mod settings;
pub mod text;
pub mod values;
