//! The values of `--status`.

use crate::record::State;

/// A published status, with the runs that have no verdict apart from the crashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum StatusFlag {
    Keep,
    Discard,
    Crash,
    Running,
    Unfinished,
}

impl StatusFlag {
    pub fn state(self) -> State {
        match self {
            Self::Keep => State::Keep,
            Self::Discard => State::Discard,
            Self::Crash => State::Crash,
            Self::Running => State::Running,
            Self::Unfinished => State::Unfinished,
        }
    }

    /// Whether a state goes by this word. An aborted run is a discard.
    pub fn covers(self, state: State) -> bool {
        state == self.state() || (state, self) == (State::Aborted, Self::Discard)
    }
}
