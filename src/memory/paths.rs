//! The name of every file and folder of a memory.

pub const EXPERIMENTS: &str = "experiments.json";
pub const RESCUE_POOL: &str = "rescue_pool.json";
/// The table of results as autoresearch writes it.
pub const STOCK_FILE: &str = "results.tsv";
pub const REPORT_FILE: &str = "duse-report.html";
/// The folder of duse's own files. Beside the entries below, it has a copy of the first three files.
pub const PRIVATE: &str = ".duse";

/// An entry of `.duse/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Private {
    /// The lock that every read and write takes.
    Lock,
    /// Keeps git from listing the folder.
    Gitignore,
    /// The format version and the metric.
    Header,
    /// The dimensions that an agent had no idea for.
    Passes,
    /// The user's advice to the agent.
    Notes,
    /// What is known of each night as a whole.
    Nights,
    /// What each running loop is doing.
    Loops,
    /// Each kernel's code, by its record's id.
    Sources,
    /// Each run's losses.
    Curves,
    /// Each trainer's output.
    Logs,
    /// Each experiment's edit.
    Patches,
    /// What each keep's trainer saved, and what the running ones are saving.
    Artifacts,
    /// The plan, lock and progress of each supervised run.
    Leases,
    /// A sign for each folder in which a `try` has begun and has no record.
    Starts,
    /// The dimension that each thinking agent was given.
    Claims,
    /// The prompts and replies of the loop's agent.
    AgentTurns,
    /// An agent's changes that got no run.
    Refused,
    /// Earlier versions of whatever duse has replaced or removed.
    Replaced,
    /// The memories that `reset` has put away.
    Archive,
    /// The settings of a search, for `--resume`.
    SearchSettings,
    /// The lock that a search holds for as long as it runs.
    SearchLock,
    /// The lock that a submission holds while it changes the times of a folder.
    SubmitLock,
    /// The name, the cases and the conditions of a search's task.
    Task,
    /// A batch's tasks, and how far each has got.
    Batch,
    /// A hash of the task and the device that a search's times were measured for.
    Conditions,
    /// A hash of each result file that a search has written.
    Outputs,
}

impl Private {
    /// What `reset` moves to the archive, beside the two JSON files.
    pub(super) const ARCHIVED: [Self; 11] = [
        Self::Header,
        Self::Passes,
        Self::Notes,
        Self::Nights,
        Self::Sources,
        Self::Curves,
        Self::Logs,
        Self::Patches,
        Self::Artifacts,
        Self::Leases,
        Self::Task,
    ];

    /// The entry's path from the memory's folder.
    pub fn relative(self) -> String {
        let name = match self {
            Self::Lock => "lock",
            Self::Gitignore => ".gitignore",
            Self::Header => "state.json",
            Self::Passes => "passes.json",
            Self::Notes => "notes.json",
            Self::Nights => "nights.json",
            Self::Loops => "loops",
            Self::Sources => "sources",
            Self::Curves => "curves",
            Self::Logs => "logs",
            Self::Patches => "patches",
            Self::Artifacts => "artifacts",
            Self::Leases => "supervisors",
            Self::Starts => "starts",
            Self::Claims => "claims",
            Self::AgentTurns => "agent",
            Self::Refused => "refused",
            Self::Replaced => "replaced",
            Self::Archive => "archive",
            Self::SearchSettings => "run.json",
            Self::SearchLock => "run.lock",
            Self::SubmitLock => "submit.lock",
            Self::Task => "task.json",
            Self::Batch => "batch.json",
            Self::Conditions => "conditions",
            Self::Outputs => "outputs",
        };
        format!("{PRIVATE}/{name}")
    }

    /// The path of a file in this entry, as a record stores it.
    pub fn file(self, name: &str) -> String {
        format!("{}/{name}", self.relative())
    }
}
