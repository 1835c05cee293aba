//! Errors that carry a way out, the exit codes, and the one place that prints to stderr.

use std::fmt::{self, Display};
use std::io::Write;
use std::process::ExitCode;

use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Error = 1,
    Usage = 2,
    Abort = 3,
    NoCorrectKernel = 4,
    StillRunning = 5,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

#[derive(Debug)]
struct Problem {
    message: String,
    hint: String,
    exit: Exit,
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// An error, and what the user can do about it.
pub fn problem(message: impl Display, hint: impl Display) -> anyhow::Error {
    with_exit(message, hint, Exit::Error)
}

/// Wrong usage that shows only once the memory or the settings are known.
pub fn misuse(message: impl Display, hint: impl Display) -> anyhow::Error {
    with_exit(message, hint, Exit::Usage)
}

fn with_exit(message: impl Display, hint: impl Display, exit: Exit) -> anyhow::Error {
    anyhow::Error::new(Problem { message: message.to_string(), hint: hint.to_string(), exit })
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    notice(format_args!("error: {error:#}"));
    let Some(problem) = error.downcast_ref::<Problem>() else {
        return Exit::Error.into();
    };
    notice(format_args!("hint: {}", problem.hint));
    problem.exit.into()
}

/// Unlike `eprintln!`, this survives a closed or full stderr.
pub fn notice(message: impl Display) {
    let line = printable(&message.to_string()) + "\n";
    let _ = std::io::stderr().write_all(line.as_bytes());
}
