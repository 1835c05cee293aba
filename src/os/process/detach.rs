//! Carrying on in the background after the command has answered.

use std::fs::File;

use anyhow::{Context, Result};

pub enum Side {
    Caller,
    Background,
}

/// Forks. The background process keeps the caller's locks, and leaves its session and its pipes, so
/// that a shell tool neither waits for it nor ends it. No other thread may be running.
pub fn detach() -> Result<Side> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let (mut left_session, signal) = std::io::pipe()?;
    // SAFETY: with one thread, the child gets a consistent copy of the process.
    match unsafe { libc::fork() } {
        -1 => Err(std::io::Error::last_os_error()).context("cannot start a background process"),
        0 => {
            rustix::process::setsid()?;
            rustix::stdio::dup2_stdin(&null)?;
            rustix::stdio::dup2_stdout(&null)?;
            rustix::stdio::dup2_stderr(&null)?;
            Ok(Side::Background)
        }
        _ => {
            drop(signal);
            std::io::copy(&mut left_session, &mut std::io::sink())?;
            Ok(Side::Caller)
        }
    }
}
