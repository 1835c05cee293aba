//! Drives the binary from outside, in empty folders and a cleared environment.

mod amend;
mod brief;
mod common;
mod docs;
mod durability;
mod eval;
mod gate;
mod import;
mod init;
mod list;
mod location;
mod log;
mod r#loop;
mod night;
mod remove;
mod report;
mod rescue;
mod reset;
mod run;
mod select;
mod r#try;
mod ucb;
mod wait;
