//! The kernel search: a controller that keeps a pool of generate-and-evaluate tasks full.

pub mod controller;

pub mod generate;
pub mod parameters;
pub mod progress;
mod slot;
pub mod summary;
