//! Drives the binary from outside, in empty folders and a cleared environment.

mod amend;
mod common;
mod docs;
mod durability;
mod eval;
mod gate;
mod import;
mod list;
mod location;
mod log;
mod rescue;
mod reset;
mod run;
mod select;
mod ucb;
