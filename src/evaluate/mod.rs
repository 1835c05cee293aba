//! Judging one candidate: build it, then check and time it on a device.

pub mod c;
mod command;
mod confinement;
mod cutoff;
mod devices;
mod diagnosis;
mod evaluator;
pub mod executor;
mod export;
mod measurement;
mod options;
mod plan;
mod task;
mod task_file;
mod task_search;
mod tolerance;
mod torch;
mod verdict;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::confinement::Origin;
use self::cutoff::Costs;
pub use self::devices::parse_name as parse_device;
use self::executor::Executor;
pub use self::measurement::{Baseline, Measurement};
pub use self::options::{EvalOptions, ExecutorChoice, Precision};
pub use self::task::{Task, TaskKind, parse_name as parse_task_name};
use self::torch::Pythons;
pub use self::torch::{DeviceKind, Machine, Sharing, Shipping, whole_model};
pub use self::verdict::{Measured, Rejection, RejectionKind, Verdict};
use crate::os::files::{read_source, shown};
use crate::os::scratch::Scratch;
use crate::policy::roofline::Roofline;
use crate::policy::timing::Effort;
use crate::record::Diagnosis;
use crate::record::event::{Event, Events};
use crate::support::cancel::Cancel;
use crate::support::error::problem;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub file_name: String,
    pub code: String,
}

/// What a candidate's author is told, and what a result holds for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    /// The kind of task, as the prompt's template knows it: `c`, `torch` or `command`.
    pub kind: String,
    pub language: String,
    /// The files that define the job, by name.
    pub files: IndexMap<String, String>,
    /// The device, shapes, precision and build flags.
    pub conditions: IndexMap<String, String>,
    /// The inputs of each case, unless the task has its own evaluator.
    pub cases: Vec<String>,
    /// A candidate's file name, where the task fixes its type.
    pub file_name: Option<String>,
    /// A rough time of the reference, in microseconds.
    pub base_time: Option<f64>,
    /// Whether a kernel gets one core only, so that threads gain it nothing.
    pub has_one_core: bool,
}

impl Facts {
    /// Whether a C kernel of this task can use several cores through OpenMP.
    pub fn has_c_threads(&self) -> bool {
        let flags = self.conditions.get("build flags").map_or("", String::as_str);
        self.kind == "c"
            && !self.has_one_core
            && flags.contains("-fopenmp")
            && !flags.contains("-fno-openmp")
    }
}

/// What a task's results hold for, and how they are obtained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub facts: Facts,
    /// The kind of processor or card that does the timed work.
    pub hardware: String,
    /// How many candidates can be on a device at once. On a cluster, it is those of one job.
    pub devices: usize,
    pub is_confined: bool,
    /// Where a PyTorch task's tensors pass between processes, if it runs on an accelerator.
    pub sharing: Option<Sharing>,
    /// What a PyTorch winner's file needs of its task.
    pub shipping: Option<Shipping>,
    /// What the user should know before the first result.
    pub warnings: Vec<String>,
}

/// What is measured once for a search, to compare each kernel with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// The reference's diagnosis.
    pub reference: Diagnosis,
    /// One for each case, or none where the device's limits cannot be measured.
    pub rooflines: Vec<Roofline>,
}

/// What the tasks of one command share.
pub struct EvalContext {
    options: EvalOptions,
    origin: Origin,
    pythons: Pythons,
    scratch: Arc<Scratch>,
    events: Events,
    cancel: Cancel,
}

impl EvalContext {
    pub fn new(
        options: &EvalOptions,
        origin: Origin,
        events: &Events,
        cancel: &Cancel,
    ) -> Result<Self> {
        let scratch = Arc::new(Scratch::new()?);
        Ok(Self {
            options: options.clone(),
            origin,
            pythons: Pythons::default(),
            scratch,
            events: events.clone(),
            cancel: cancel.clone(),
        })
    }

    /// Starts Python, and gives what it finds, with the name of each device that it can use.
    pub fn look_at_python(&self) -> Result<(Machine, Vec<String>)> {
        torch::look(self)
    }
}

/// A task that is ready for candidates.
pub struct PreparedTask {
    executor: Executor,
    pub profile: Profile,
    /// The files that may be read again, as they were when the task proved itself.
    reread: Vec<(PathBuf, String)>,
    /// What `--readable` opens.
    readable: Vec<PathBuf>,
    costs: Costs,
    cancel: Cancel,
    events: Events,
}

impl PreparedTask {
    /// Makes the task's evaluator. A C or PyTorch task has proved itself by the time this returns.
    pub fn prepare(task: &Task, context: &EvalContext) -> Result<Self> {
        let is_reread = context.options.is_on_cluster() || matches!(task.kind, TaskKind::Torch(_));
        let files = task.defining_files().into_iter().filter(|_| is_reread);
        let reread =
            files.map(|file| read_source(&file).map(|text| (file, text))).collect::<Result<_>>()?;
        let (executor, profile) = Executor::prepare(task, context)?;
        let readable = context.options.readable.clone();
        let (costs, events) = (Costs::default(), context.events.clone());
        Ok(Self {
            executor,
            profile,
            reread,
            readable,
            costs,
            cancel: context.cancel.clone(),
            events,
        })
    }

    pub fn emit_warnings(self) -> Self {
        self.profile.warnings.iter().for_each(|text| self.events.emit(Event::TaskWarning(text)));
        self
    }

    /// What an author is told. A C task's candidates are in the language of any starter.
    pub fn facts_for(&self, starter: Option<&Candidate>) -> Facts {
        let mut facts = self.profile.facts.clone();
        let language = starter.and_then(|own| c::Language::of(own.file_name.as_ref()));
        if let Some(language) = language.filter(|_| facts.kind == "c") {
            facts.language = language.extension().to_owned();
        }
        facts
    }

    /// The reference as a candidate, unless the task has its own evaluator.
    pub fn reference(&self) -> Option<Candidate> {
        let Facts { file_name, files, .. } = &self.profile.facts;
        Some(Candidate { file_name: file_name.clone()?, code: files.first()?.1.clone() })
    }

    /// Checks and times a candidate. An `Err` is never the candidate's fault: the task or the
    /// machine is broken.
    pub fn measure(&self, candidate: &Candidate, measurement: Measurement) -> Result<Verdict> {
        let verdict = self.executor.measure(candidate, measurement, &self.costs);
        match self.reread.iter().find(|(file, text)| read_source(file).ok().as_ref() != Some(text))
        {
            Some((file, _)) => Err(problem(
                format!(
                    "{} has changed, so new times cannot be compared with the others",
                    shown(file)
                ),
                "`duse run --resume` goes on, and measures the best kernels again if the task differs",
            )),
            None => verdict,
        }
    }

    /// Diagnoses the reference, and measures the device's limits. A search can do without either, so a
    /// failure is only a warning.
    pub fn survey(&self) -> Survey {
        self.executor.survey().unwrap_or_else(|error| {
            if !self.cancel.is_cancelled() {
                let warning = format!("the device's limits could not be measured: {error:#}");
                self.events.emit(Event::TaskWarning(&warning));
            }
            Survey::default()
        })
    }

    /// A candidate's speedup over another form of the reference, or none, with a warning, if the
    /// comparison fails.
    pub fn speedup_over(&self, baseline: Baseline, candidate: &Candidate) -> Option<f64> {
        let measurement = Measurement { baseline, ..Measurement::new(Effort::Careful) };
        let reason = match self.measure(candidate, measurement) {
            Ok(Verdict::Correct(measured)) => return measured.timing.speedup(),
            Ok(Verdict::Rejected(rejection)) => rejection.message,
            Err(error) => format!("{error:#}"),
        };
        self.events.emit(Event::ComparisonFailed { with: baseline.into(), reason: &reason });
        None
    }
}
