//! The flags that several subcommands share, and the checks on flags' values.

pub mod checked;
pub mod direction;
pub mod evaluation;
pub mod parent;
pub mod prices;
pub mod result;
pub mod status;
pub mod values;
pub mod whole_model;
