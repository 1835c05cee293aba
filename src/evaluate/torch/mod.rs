//! PyTorch tasks in KernelBench's form. Python starts once, and forks a resident judge and its
//! reference for each device, and a confined runner for each candidate.

mod attribution;
pub mod definition;
pub mod export;
mod facts;
mod language;
mod loops;
mod messages;
mod model_cache;
mod proof;
mod python;
mod trial;
pub mod whole_model;
mod workers;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};

use self::definition::Definition;
use self::language::TRITON_CUDA;
pub use self::messages::{DeviceKind, Machine, Sharing, Shipping};
use self::messages::{Fault, Setting, TaskFacts};
pub use self::python::Pythons;
use self::python::{Python, Wanted};
use self::trial::Trial;
use self::workers::{Model, ResidentJudge, StepFailure, Workers, crash};
use super::confinement::Confinement;
use super::devices::{Devices, Pool};
use super::evaluator::{Evaluator, Job, Proof, Resources};
use super::plan::Plan;
use super::tolerance::StatedTolerance;
use super::verdict::Failure;
use super::{
    Baseline, EvalContext, Measured, Precision, Profile, Rejection, RejectionKind, Survey,
};
use crate::os::files::read_source;
use crate::os::machine;
use crate::support::error::{misuse, problem};
use crate::support::sync::lock;

/// The most runners for one device. Each runner that is built, or waits for its turn, has a context
/// on the device.
const MOST_WAITING: usize = 8;

#[derive(Clone, Debug)]
pub struct TorchTask {
    /// The file that defines `Model`, `get_inputs` and `get_init_inputs`, or the definition's.
    pub file: PathBuf,
    pub definition: Option<Arc<Definition>>,
    /// The candidates' language, unless `--dsl` names another.
    pub dsl: Option<String>,
    /// Whether Triton's interpreter stands in where there is no card.
    pub interpret: bool,
    pub tolerance: Option<StatedTolerance>,
}

impl TorchTask {
    /// The task that a file alone gives.
    pub fn new(file: PathBuf) -> Self {
        Self { file, definition: None, dsl: None, interpret: false, tolerance: None }
    }
}

/// One device, with its judge once a candidate has needed it.
struct DeviceSlot {
    name: String,
    turns: Devices,
    judge: Mutex<Option<ResidentJudge>>,
    /// The number of candidates that are bound for this device.
    load: AtomicUsize,
}

/// How an attempt at judging ended, short of a rejection.
enum Attempt {
    Correct(Measured),
    /// The judge or the reference failed beside the candidate, and has been ended.
    JudgeLost(String),
    /// The device or the reference failed before any of the candidate's code was involved.
    NoDevice(String),
}

pub struct TorchEvaluator {
    slots: Vec<DeviceSlot>,
    builders: Pool<()>,
    facts: TaskFacts,
    warnings: Vec<String>,
    workers: Workers,
}

/// Starts Python only to see what it finds.
pub fn look(context: &EvalContext) -> Result<(Machine, Vec<String>)> {
    let resources = Resources {
        confinement: Confinement::new(false, &context.origin)?,
        limits: context.options.limits(true),
        scratch: Arc::clone(&context.scratch),
        events: context.events.clone(),
        cancel: context.cancel.clone(),
    };
    let python = Python::start(&Wanted::default(), &context.options, &resources)?;
    Ok((python.machine.clone(), python.usable_devices()?))
}

impl TorchEvaluator {
    pub fn new(
        task: &TorchTask,
        context: &EvalContext,
        resources: Resources,
        proof: Proof,
    ) -> Result<Self> {
        let options = &context.options;
        if task.definition.is_some()
            && matches!(options.precision, Precision::Bf16 | Precision::Fp16)
        {
            return Err(misuse("a definition sets its own dtypes", "leave out --precision"));
        }
        let wanted =
            Wanted { dsl: options.dsl.clone().or(task.dsl.clone()), interpret: task.interpret };
        let python = context.pythons.get(wanted, options, &resources)?;
        let names = python.usable_devices()?.into_iter().take(options.devices().len().max(1));
        let slot = |name: String| -> Result<_> {
            let turns = Devices::new(std::slice::from_ref(&name), &resources)?;
            Ok(DeviceSlot { name, turns, judge: Mutex::default(), load: AtomicUsize::new(0) })
        };
        let mut slots = names.map(slot).collect::<Result<Vec<_>>>()?;
        let mut warnings = Vec::new();
        if python.is_interpreted {
            warnings.push(
                "Triton's interpreter gives right values, and times that mean nothing".into(),
            );
        }
        let folder = resources.scratch.folder()?;
        let setting = Setting {
            kind: python.machine.kind,
            precision: options.precision,
            sharing: Sharing::Device,
            backward: options.backward,
            compiles_triton: python.language == TRITON_CUDA && !python.is_interpreted,
            folder: folder.path().to_owned(),
        };
        let mut reference = task.file.clone();
        if let Some(definition) = &task.definition {
            reference = folder.path().join("reference.py");
            std::fs::write(&reference, &definition.reference)?;
        }
        let mut workers = Workers {
            python,
            source: read_source(&reference)?,
            task: reference,
            definition: task.definition.clone(),
            tolerance: task.tolerance,
            setting,
            plan: Mutex::new(Plan::default().with_stored_tensors()),
            _folder: folder,
            resources,
        };
        let turn = slots[0].turns.acquire()?;
        let judge = proof::prove(&mut workers, &task.file, turn.name(), proof, &mut warnings)?;
        drop(turn);
        let facts = judge.facts.clone();
        if !facts.bounds_whole_errors {
            let warning = "the reference does not run in a higher precision, so a result that is a few percent off throughout may pass";
            warnings.push(warning.to_owned());
        }
        if facts.has_varying_forms {
            let warning = "a shape or a plain argument differs from draw to draw, so no winner can be exported: make each a case, or a tensor";
            warnings.push(warning.to_owned());
        }
        slots[0].judge = Mutex::new(Some(judge));
        // One core stays free for whatever is being timed.
        let builders = (machine::cores() - 1).clamp(1, MOST_WAITING * slots.len());
        Ok(Self { slots, builders: Pool::new(vec![(); builders]), facts, warnings, workers })
    }

    /// Builds and judges a candidate once. A second attempt holds the device while it builds, in
    /// case the first found it crowded.
    fn attempt(&self, job: &Job, slot: &DeviceSlot, is_second: bool) -> Result<Attempt, Failure> {
        let workers = &self.workers;
        let builder = self.builders.borrow();
        let early_turn = is_second.then(|| slot.turns.acquire()).transpose()?;
        let model = match job.measurement.is_reference {
            true => Model::Reference(Baseline::Plain),
            false => Model::Candidate(&job.candidate),
        };
        let built = match workers.start_runner(model, &job.scratch, &slot.name, job.limits) {
            Err(StepFailure::Fault(Fault::Device { message })) => {
                return Ok(Attempt::NoDevice(message));
            }
            built => built.map_err(StepFailure::into_failure)?,
        };
        if self.reports_loops(job) {
            loops::request(&built, &workers.resources);
        }
        let _turn = early_turn.map_or_else(|| slot.turns.acquire(), Ok)?;
        drop(builder);
        // The runner is ended within the turn, since that frees its part of the device.
        let runner = built;
        let mut resident = lock(&slot.judge);
        let baseline = job.measurement.baseline;
        let judge = match workers.keep_or_start_judge(resident.take(), &slot.name, baseline) {
            Ok(judge) => judge,
            Err(failure) if baseline != Baseline::Plain => return Err(failure.into_failure()),
            Err(failure) => return Ok(Attempt::NoDevice(failure.describe())),
        };
        let mut trial = Trial::new(&judge, &runner, job.limits);
        let outcome = trial.attach().and_then(|()| {
            trial.measure(&job.measurement, &job.cutoff, workers.python.is_interpreted)
        });
        let (place, has_lost_judge) = (trial.place(), trial.has_lost_judge);
        let exit = runner.end();
        let verdict = match outcome {
            Ok(measured) => Ok(Attempt::Correct(measured)),
            Err(StepFailure::Fault(Fault::Rejected(rejection))) => {
                Err(Failure::from(rejection.with_output(&exit.output)).after(&place))
            }
            Err(StepFailure::Fault(Fault::CandidateLost)) => {
                Err(Failure::from(crash("the candidate", &exit)).after(&place))
            }
            // The judge is in the middle of a request, so it is ended too.
            Err(failure @ (StepFailure::Stopped(_) | StepFailure::Error(_))) => {
                return Err(failure.into_failure().after(&place));
            }
            Err(failure) => return Ok(Attempt::JudgeLost(judge.explain(failure).describe())),
        };
        if !has_lost_judge {
            *resident = judge.detached(job.limits);
        }
        verdict
    }

    fn reports_loops(&self, job: &Job) -> bool {
        job.measurement.diagnoses && self.workers.setting.kind == DeviceKind::Cpu
    }

    /// Surveys the task in a new runner of the reference. The resident one is never traced, since
    /// the profiler would slow down its later calls, and so raise every speedup.
    fn try_survey(&self, slot: &DeviceSlot) -> Result<Survey, StepFailure> {
        let (workers, limits) = (&self.workers, self.workers.resources.limits);
        let (scratch, builder) = (workers.resources.scratch.folder()?, self.builders.borrow());
        let model = Model::Reference(Baseline::Plain);
        let built = workers.start_runner(model, scratch.path(), &slot.name, limits)?;
        let _turn = slot.turns.acquire()?;
        drop(builder);
        // The runner is ended within the turn.
        let (runner, mut resident) = (built, lock(&slot.judge));
        let judge = workers.keep_or_start_judge(resident.take(), &slot.name, Baseline::Plain)?;
        let mut trial = Trial::new(&judge, &runner, limits);
        let survey = trial.attach().and_then(|()| trial.survey(workers.python.is_interpreted))?;
        let has_lost_judge = trial.has_lost_judge;
        runner.end();
        if !has_lost_judge {
            *resident = judge.detached(limits);
        }
        Ok(survey)
    }
}

impl StepFailure {
    fn describe(self) -> String {
        match self {
            Self::Fault(Fault::Rejected(rejection)) => rejection.message,
            Self::Fault(
                Fault::Task { message } | Fault::Sharing { message } | Fault::Device { message },
            ) => message,
            Self::Fault(Fault::CandidateLost) => "the candidate's process ended".to_owned(),
            Self::Fault(Fault::ReferenceLost { .. }) => "the reference's process ended".to_owned(),
            Self::JudgeLost => "the judge's process ended".to_owned(),
            Self::Stopped(ending) => format!("the evaluation {}", ending.describe()),
            Self::Error(error) => format!("{error:#}"),
        }
    }

    /// Puts the failure down to the candidate, unless duse itself failed.
    fn into_failure(self) -> Failure {
        match self {
            Self::Error(error) => error.into(),
            Self::Fault(Fault::Rejected(rejection)) => rejection.into(),
            Self::Stopped(ending) => {
                Rejection::of_ending(ending, RejectionKind::Crash, self.describe()).into()
            }
            _ => Rejection::new(RejectionKind::Crash, self.describe()).into(),
        }
    }
}

impl Evaluator for TorchEvaluator {
    /// Judges a candidate. After a fault of the judge or the reference, both start again for a
    /// second attempt. If that ends alike, though they have just worked alone, the candidate crowds
    /// them off the device.
    fn judge(&self, job: &Job) -> Result<Measured, Failure> {
        let least_loaded = self.slots.iter().min_by_key(|slot| slot.load.load(Ordering::Relaxed));
        let slot = least_loaded.ok_or_else(|| anyhow!("there is no device"))?;
        slot.load.fetch_add(1, Ordering::Relaxed);
        let outcome = match self.attempt(job, slot, false) {
            Ok(Attempt::JudgeLost(_) | Attempt::NoDevice(_)) => self.attempt(job, slot, true),
            first => first,
        };
        slot.load.fetch_sub(1, Ordering::Relaxed);
        match outcome? {
            Attempt::Correct(mut measured) => {
                if self.reports_loops(job) {
                    measured.diagnosis.compiler = loops::read(&job.scratch);
                }
                Ok(measured)
            }
            Attempt::JudgeLost(reason) => {
                let message = format!("beside this candidate, {reason}");
                Err(Rejection::new(RejectionKind::Crash, message).into())
            }
            Attempt::NoDevice(reason) => Err(Failure::Error(problem(
                format!("the task no longer runs on device {}: {reason}", slot.name),
                "`duse doctor` tests the device; `duse run --resume` then goes on",
            ))),
        }
    }

    fn survey(&self) -> Result<Survey> {
        self.try_survey(&self.slots[0]).map_err(|failure| anyhow!(failure.describe()))
    }

    fn profile(&self) -> Result<Profile> {
        let Workers { python, resources, .. } = &self.workers;
        let hardware = python.machine.name.clone().unwrap_or_else(machine::cpu_name);
        let mut profile = resources.profile(facts::of(&self.workers, &self.facts), hardware);
        profile.devices = self.slots.len();
        profile.sharing = (python.machine.kind != DeviceKind::Cpu).then_some(self.facts.sharing);
        profile.shipping = Some(self.facts.shipping.clone());
        profile.warnings.extend_from_slice(&self.warnings);
        Ok(profile)
    }
}
