//! Child processes, signals and locks: every call that needs Unix.

mod capture;
pub mod detach;
pub mod fork_server;
pub mod keeper;
pub mod limits;
pub mod tree;
pub mod usage;
pub mod worker;

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

pub use self::capture::{Ending, Finished, run};
use super::system;

/// This program, started again for a hidden subcommand.
pub fn myself(subcommand: &str) -> Command {
    let mut command = Command::new(system::own_program());
    command.arg0(subcommand).arg(subcommand);
    command
}

/// The exit code as a shell gives it: 128 plus the signal, if one ended the process.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

pub fn describe_exit(code: i32) -> String {
    match signal_hook::low_level::signal_name(code - 128) {
        Some(signal) => format!("was ended by {signal}"),
        None => format!("exited with code {code}"),
    }
}

/// Keeps Ctrl-C from a short helper, which must finish what it has begun.
pub fn shield_from_interrupt(command: &mut Command) -> &mut Command {
    command.process_group(0)
}
