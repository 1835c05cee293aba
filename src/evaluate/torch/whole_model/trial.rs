//! A model with some kernels against the unchanged one, each in a fresh process.

use std::time::Instant;

use anyhow::Result;

use super::messages::{Placement, Request};
use super::model_file::{Kernel, ModelFile};
use super::needs::Needs;
use super::worker::{Worker, into_error};
use crate::evaluate::confinement::blame_sandbox;
use crate::evaluate::devices::Devices;
use crate::evaluate::torch::messages::DeviceKind;
use crate::evaluate::torch::workers::Workers;
use crate::evaluate::verdict::Failure;
use crate::evaluate::{Measurement, Rejection, RejectionKind};
use crate::os::machine;
use crate::policy::timing::{self, Effort, Round, Sample, Timing};
use crate::record::event::Event;
use crate::support::error::problem;
use crate::support::text::one_line;

/// How often each case is checked on new inputs before it is timed.
const CHECKS: usize = 3;
/// The most measurements that are pooled while the verdict is open.
const MOST_MEASUREMENTS: usize = 4;
/// An uncertainty that more measurements would hardly lower.
const CERTAIN: f64 = 0.025;
/// A slower step, in microseconds, gains nothing from a warm-up.
const LONGEST_WARMED: f64 = 20_000.0;

pub struct Trials<'a> {
    workers: &'a Workers,
    device: &'a Devices,
    pub file: &'a ModelFile,
    /// The inputs of each of the model's cases.
    cases: Vec<String>,
    needs: Needs,
}

/// Whether a speedup is more than chance would give.
pub fn is_gain(timing: &Timing) -> bool {
    timing.speedup_interval(None).is_some_and(|[low, _]| low > 1.0)
}

impl<'a> Trials<'a> {
    /// Draws the weights, and shows that the file with no kernel passes as the model.
    pub fn prepare(workers: &'a Workers, device: &'a Devices, file: &'a ModelFile) -> Result<Self> {
        let turn = device.acquire()?;
        let learn = || -> Result<_, Failure> {
            let mut worker = Worker::watched(workers, turn.name())?;
            let cases = worker.ask(&Request::SaveWeights)?;
            worker.ask::<()>(&Request::Build { text: None, path: &file.path })?;
            Ok((cases, worker.ask(&Request::Needs)?))
        };
        let (cases, needs) = learn().map_err(into_error)?;
        let trials = Self { workers, device, file, cases, needs };
        match trials.checked_pair(&[], turn.name()).map(drop) {
            Ok(()) => Ok(trials),
            Err(Failure::Error(error)) => Err(error),
            Err(Failure::Rejected(Rejection { kind: RejectionKind::Mismatch, message })) => {
                Err(problem(
                    format!("the unchanged model does not agree with itself: {message}"),
                    "draw its random numbers with torch, which duse seeds",
                ))
            }
            Err(Failure::Rejected(rejection)) if workers.resources.confinement.is_on => {
                Err(blame_sandbox(&rejection.message))
            }
            Err(failure) => Err(into_error(failure)),
        }
    }

    /// What the results hold for.
    pub fn conditions(&self) -> Vec<(&'static str, String)> {
        let machine = &self.workers.python.machine;
        let mode = if self.workers.setting.backward {
            "train(), forward and backward"
        } else {
            "eval(), with no gradients"
        };
        let mut conditions = vec![
            ("device", machine.name.clone().unwrap_or_else(machine::cpu_name)),
            ("software", format!("torch {}", machine.torch)),
            ("precision", self.workers.setting.precision.to_string()),
            ("mode", mode.to_owned()),
        ];
        conditions.extend(self.cases.iter().map(|inputs| ("inputs", inputs.clone())));
        conditions
    }

    /// Finds the modules that compute what a winner's task does.
    pub fn place(&self, winner: &str) -> Result<Placement, Failure> {
        let turn = self.device.acquire()?;
        let mut worker = Worker::confined(self.workers, turn.name(), &self.needs)?;
        worker.ask::<()>(&Request::Build { text: None, path: &self.file.path })?;
        worker.ask(&Request::Place { winner })
    }

    /// Checks and times the file with these kernels.
    pub fn measure(&self, kernels: &[&Kernel]) -> Result<Timing, Failure> {
        let tasks = Vec::from_iter(kernels.iter().map(|kernel| kernel.task.clone()));
        self.workers.resources.events.emit(Event::MeasuringModel(&tasks));
        let turn = self.device.acquire()?;
        let mut pair = self.checked_pair(kernels, turn.name())?;
        for kernel in kernels {
            let modules = kernel.placement.modules.keys().collect();
            if let Some(reason) =
                pair.changed.ask::<Option<String>>(&Request::WhyUnused { modules })?
            {
                let message = format!("it is never called, because {}", one_line(&reason, 500));
                return Err(Rejection::new(RejectionKind::Unusable, message).into());
            }
        }
        let machine = &self.workers.python.machine;
        if machine.kind == DeviceKind::Cpu && machine.threads == 1 {
            let core = Some(pair.unchanged.ask(&Request::Pin { core: None })?);
            pair.changed.ask::<usize>(&Request::Pin { core })?;
        }
        let mut all = Vec::new();
        loop {
            all.push(
                Measurement::new(Effort::Careful)
                    .time(&self.cases, |case| pair.round(case))?
                    .timing,
            );
            pair.compare()?;
            let timing = timing::combine(&all);
            let is_open =
                timing.speedup_interval(None).is_some_and(|[low, high]| low <= 1.0 && 1.0 < high)
                    && timing.uncertainty > Some(CERTAIN);
            if !is_open || all.len() == MOST_MEASUREMENTS {
                return Ok(timing);
            }
        }
    }

    fn checked_pair(&self, kernels: &[&Kernel], device: &str) -> Result<Pair<'a>, Failure> {
        let (text, path) = (self.file.code(kernels), &self.file.path);
        let mut unchanged = Worker::trusted(self.workers, device)?;
        unchanged.ask::<()>(&Request::Build { text: None, path })?;
        let mut changed = Worker::confined(self.workers, device, &self.needs)?;
        changed.ask::<()>(&Request::Build { text: Some(&text), path })?;
        let mut pair = Pair { unchanged, changed, rounds: 0, warms_up: false };
        for case in (0..self.cases.len()).flat_map(|case| [case; CHECKS]) {
            pair.round(case)?;
            pair.compare()?;
        }
        Ok(pair)
    }
}

/// Both sides make the same steps, so a model that keeps a state has the same in each.
struct Pair<'a> {
    unchanged: Worker<'a>,
    changed: Worker<'a>,
    rounds: usize,
    warms_up: bool,
}

impl Pair<'_> {
    /// A step of each side on the same new inputs. They take turns to go first.
    fn round(&mut self, case: usize) -> Result<Round, Failure> {
        self.unchanged.ask::<()>(&Request::Draw { case })?;
        let request = Request::Step { warms_up: self.warms_up };
        let step = |worker: &mut Worker<'_>| -> Result<Sample, Failure> {
            let began = Instant::now();
            let sample: Sample = worker.ask(&request)?;
            // The worker gave the negative of the time that it can account for.
            Ok(Sample { overhead: sample.overhead + 1e6 * began.elapsed().as_secs_f64(), ..sample })
        };
        self.rounds += 1;
        let round = if self.rounds % 2 == 1 {
            Round { reference: step(&mut self.unchanged)?, candidate: step(&mut self.changed)? }
        } else {
            Round { candidate: step(&mut self.changed)?, reference: step(&mut self.unchanged)? }
        };
        self.warms_up = round.reference.time < LONGEST_WARMED;
        Ok(round)
    }

    /// Compares the results of the last round.
    fn compare(&mut self) -> Result<(), Failure> {
        self.changed.ask::<()>(&Request::SaveResults)?;
        match self
            .unchanged
            .ask::<Option<String>>(&Request::Compare { scratch: self.changed.scratch() })?
        {
            Some(difference) => Err(Rejection::new(RejectionKind::Mismatch, difference).into()),
            None => Ok(()),
        }
    }
}
