//! The kernel search: a controller that keeps a pool of generate-and-evaluate tasks full.

pub mod aikg;
pub mod batch;
pub mod batch_plan;
mod closing;
pub mod context;
pub mod controller;
pub mod ending;
mod finalists;
pub mod finished;
pub mod folder;
mod limit;
pub mod receipt;
mod refill;
mod renewal;
pub mod session;
pub mod stop;
pub mod submission;
pub mod task_info;

pub mod generate;
mod judge;
mod outputs;
pub mod parameters;
mod slot;
pub mod summary;
mod trials;
mod winner;
