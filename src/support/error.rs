//! Errors that carry a way out, and the exit codes.

use std::fmt::{self, Display};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

/// The exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// An error on its way from another process.
#[derive(Serialize, Deserialize)]
pub struct SerializedError {
    message: String,
    way_out: Option<(String, Exit)>,
}

impl SerializedError {
    pub fn of(error: anyhow::Error) -> Self {
        let way_out = error.downcast_ref().map(|own: &Problem| (own.hint.clone(), own.exit));
        Self { message: format!("{error:#}"), way_out }
    }

    pub fn into_error(self) -> anyhow::Error {
        match self.way_out {
            Some((hint, exit)) => with_exit(self.message, hint, exit),
            None => anyhow::Error::msg(self.message),
        }
    }
}

/// What the user can do about an error, if it says so.
pub fn hint_of(error: &anyhow::Error) -> Option<&str> {
    error.downcast_ref().map(|problem: &Problem| problem.hint.as_str())
}

/// The exit code that an error leads to.
pub fn exit_of(error: &anyhow::Error) -> Exit {
    error.downcast_ref().map_or(Exit::Error, |problem: &Problem| problem.exit)
}
