//! What duse has to tell while it works. The library emits these, and `commands` renders them.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Error;
use serde::{Deserialize, Serialize};

use super::{Metric, Noise, Record};

/// Something that has happened, with the facts that it is told by.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    // The memory.
    /// A file was edited by hand. The edit stands, and the version before it is `saved`.
    HandEditKept {
        file: &'a Path,
        entries_gone: usize,
        saved: &'a Path,
    },
    /// A file was put back from its copy.
    FileRestored {
        file: &'a Path,
        cause: RestoreCause,
    },
    /// A command could not repair what an earlier one, or the user, had left in disagreement.
    RepairFailed(&'a Error),
    /// Another host had left this lock behind.
    LockTakenOver(&'a Path),
    /// The user's own `results.tsv` made way for duse's. It had grown if duse wrote it before.
    StockFileSetAside {
        file: &'a Path,
        saved: &'a Path,
        had_grown: bool,
    },
    /// A result could not be written, and waits for this long at most.
    WriteDelayed {
        error: &'a Error,
        limit: Duration,
    },

    // Importing.
    /// A file has bytes that are not UTF-8, first on this line.
    NotUtf8 {
        file: &'a Path,
        line: usize,
    },
    /// Nothing stated a metric's direction.
    DirectionGuessed {
        metric: &'a Metric,
        evidence: DirectionEvidence,
    },
    /// A file's verdicts plainly follow the other direction than the metric's.
    DirectionContradicted {
        metric: &'a Metric,
    },
    /// These lines of a file have a verdict that is not understood.
    VerdictUnknown {
        word: &'a str,
        lines: &'a [usize],
    },

    // The night.
    AgentAsked {
        dimension: &'a str,
    },
    /// The agent had no idea. Whatever it changed all the same is `saved`.
    AgentPassed {
        dimension: &'a str,
        why: Option<&'a str>,
        saved: Option<&'a Path>,
    },
    /// An edit gets no run as it is: it failed the check, or the code has moved on.
    EditSentBack {
        delta: &'a str,
        cause: &'a str,
    },
    /// The agent goes on without the tuner, because of this.
    TunerStaysOut(&'a Error),
    /// A device's checkout beat the baseline with its own code, so that is measured again.
    BaselineDoubted(&'a Error),
    /// A device's checkout gave the baseline's code a result that is this much worse.
    DeviceTrails {
        device: &'a str,
        by: f64,
    },
    /// The loop was asked to drop a keep, and this commit did so, or this stood in the way.
    KeepDropped {
        id: u64,
        commit: Result<&'a str, &'a Error>,
    },
    NotificationFailed(&'a str),
    /// The night is over, and its gain could not be verified.
    NightNotVerified(&'a Error),
    /// The loop starts a trainer, on an edit that changes `paths`.
    RunStarted {
        id: u64,
        device: Option<&'a str>,
        dimension: Option<&'a str>,
        delta: &'a str,
        paths: &'a [String],
        rerun_of: Option<u64>,
    },
    /// The agent's turn led to no experiment, and it is asked again after the pause.
    TurnFailed {
        cause: &'a str,
        pause: Duration,
    },
    /// The loop waits for the user to clear an obstacle.
    NightPaused(&'a Error),
    NightResumed,
    /// An edit of the agent's gets no run.
    EditSetAside {
        saved: &'a Path,
    },
    /// Nothing is uncommitted, so `try` takes this commit for the edit.
    CommitIsEdit(&'a str),
    /// An entry of `protected` names no file.
    ProtectedMissing(&'a str),
    /// How far a run has come. It is emitted at least once a second.
    RunProgressed(RunProgress),
    /// A run of the loop has its record, and git is in line with it.
    RunEnded(&'a RecordReport<'a>),
    /// A run's supervisor was found dead, so its record was closed.
    RunAbandoned {
        id: u64,
    },
    /// Git was brought into line with the record of a dead supervisor.
    RunSettled {
        record: &'a Record,
        is_undone: bool,
        remarks: &'a [String],
    },
    /// `verify` begins to run so many codes on each of so many seeds.
    VerifyStarted {
        night: u64,
        codes: usize,
        seeds: usize,
    },
    /// One of its runs has a value, or has failed for a reason.
    VerifyRunEnded {
        metric: &'a Metric,
        code: &'a str,
        seed: u64,
        result: Result<f64, &'a str>,
    },

    // The search.
    /// A search begins. `finished` holds what an earlier start of it has a verdict on.
    SearchStarted {
        name: &'a str,
        folder: &'a Path,
        budget: usize,
        seed: u64,
        finished: &'a [&'a Record],
    },
    /// A task's record is closed, and on disk.
    TaskEnded(&'a Record),
    /// The last task has ended. The finals follow.
    SearchEnded,
    /// A task's result could not be written. One that failed has no time.
    ResultLost {
        id: u64,
        time: Option<f64>,
    },
    /// The task or the device has changed since the search last ran.
    ConditionsChanged,
    /// Something that duse did not write was in the way of a result file.
    OutputSetAside {
        path: &'a Path,
        saved: &'a Path,
    },
    /// A search failed from the start, while its candidates were confined.
    SandboxSuspected,
    /// A batch goes on without one of its tasks.
    TaskSkipped {
        name: &'a str,
        error: &'a Error,
    },

    // Judging, models and Slurm.
    /// What the user should know about a task before its first result.
    TaskWarning(&'a str),
    /// A whole model is about to be measured with the kernels of these tasks.
    MeasuringModel(&'a [String]),
    WaitingForDevice(&'a str),
    /// A kernel could not be timed beside another form of its reference.
    ComparisonFailed {
        with: &'a str,
        reason: &'a str,
    },
    /// A finalist is correct, but the file made of it is not.
    ExportFailed {
        id: u64,
        reason: &'a str,
    },
    /// A request to a model or an agent failed, and is sent again after the pause.
    RequestRetried {
        cause: &'a str,
        pause: Duration,
    },
    WaitingForCluster,
    ClusterReady {
        hardware: &'a str,
    },
    JobResubmitted {
        cause: &'a str,
    },
}

/// Why a file of the memory had to be put back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestoreCause {
    Missing,
    RolledBackByGit,
}

/// What a guess at a metric's direction goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectionEvidence {
    Keeps,
    Name,
    /// The name under which the descriptions quote the values.
    QuotedName,
}

/// How far a training run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunProgress {
    pub id: u64,
    /// Whether its job waits in Slurm's queue.
    pub is_queued: bool,
    /// None until the supervisor has first looked at the log.
    pub seconds: Option<f64>,
    /// The share of the budget that is spent.
    pub share: Option<f64>,
    pub loss: Option<f64>,
}

/// A record, with all else that its verdict is told with.
#[derive(Debug)]
pub struct RecordReport<'a> {
    pub metric: &'a Metric,
    pub record: &'a Record,
    /// The mechanism of the rescue entry that was made from it.
    pub rescued: Option<&'a str>,
    /// For a repeat, the noise with that repeat counted.
    pub noise: Option<Noise>,
}

/// Where events go. Its clones share one listener, and the default has none.
#[derive(Clone, Default)]
pub struct Events(Option<Arc<Listener>>);

type Listener = dyn Fn(Event<'_>) + Send + Sync;

impl Events {
    pub fn to(listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    pub fn emit(&self, event: Event<'_>) {
        if let Some(listener) = &self.0 {
            listener(event);
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Events")
    }
}
