//! What a loop is asked to do, and what it gives back.

use std::time::Duration;

use crate::llm::Usage;
use crate::llm::meter::Caps;

pub struct NightOptions {
    /// The number of experiments after which the night ends.
    pub max: Option<usize>,
    pub duration: Option<Duration>,
    /// How often in a row a turn or a run may lead to no verdict.
    pub retries: usize,
    /// The devices' names. With none, the trainer gets what duse was started with.
    pub devices: Vec<String>,
    /// Whether the agent may think while a trainer runs.
    pub overlaps: bool,
    /// Whether the tuner may have a device.
    pub tunes: bool,
    /// The most pairs of runs that verify the gain at the end of the duration.
    pub verify_runs: usize,
    /// The cap on the agent's cost, and the user's prices.
    pub caps: Caps,
    /// Whether to leave the branch's open night, and begin another.
    pub new_night: bool,
    pub pinned: Vec<String>,
    pub banned: Vec<String>,
    /// A shell command to run after each keep.
    pub on_keep: Option<String>,
}

/// Why a night ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum NightEnd {
    #[strum(to_string = "interrupted")]
    Interrupted,
    #[strum(to_string = "the count is reached")]
    CountReached,
    #[strum(to_string = "the time is up")]
    TimeUp,
    #[strum(to_string = "another turn would pass --max-cost")]
    CostReached,
    #[strum(to_string = "the agent passed {passes} times in a row")]
    OutOfIdeas { passes: usize },
    #[strum(to_string = "the tuner has nothing left to try")]
    NothingToTune,
    #[strum(to_string = "tuning is banned, and there is no agent")]
    TunerBanned,
}

/// What a loop has done. Its baselines and repeats are in no list.
#[derive(Default)]
pub struct Tally {
    pub night: u64,
    /// The ids of the experiments that have a verdict, without reruns.
    pub experiments: Vec<u64>,
    /// The ids of the experiments and reruns that were kept, in the order of their commits.
    pub kept: Vec<u64>,
    /// The ids of those that ended with no verdict.
    pub unfinished: Vec<u64>,
    pub passes: usize,
    /// The edits that failed the check.
    pub failed_checks: usize,
    pub usage: Usage,
}
