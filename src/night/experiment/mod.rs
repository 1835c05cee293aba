//! One supervised experiment: plan it, open its record, run the trainer, and integrate the result.

mod comparison;
mod fault;
mod integrate;
mod lease;
pub mod measure;
mod outcome;
pub mod plan;
pub mod recovery;
pub mod refusal;
mod run;
pub mod seed;
mod settle;
pub mod starting;
mod trainer;
pub mod wait;

use anyhow::Result;

pub use self::lease::{RunLease, lock_worktree};
use self::plan::RunPlan;
pub use self::run::RunResult;
use super::NightContext;
use super::checkout::watch::Watch;
use super::checkout::{StateFile, patch, pin, short_name};
use crate::memory::{Baseline, Change, Private};
use crate::os::lock::Lock;
use crate::record::Record;

/// A planned edit that has a running record, and a lease that is held.
pub struct Experiment {
    plan: RunPlan,
    pub lease: RunLease,
    watch: Option<Watch>,
    _lock: Lock,
}

impl Experiment {
    /// Opens the running record. The edit is saved with it, before duse writes it into the files or
    /// takes it out.
    pub fn open(cx: NightContext<'_>, plan: RunPlan) -> Result<Self> {
        let (request, checkout) = (&plan.request, cx.checkout);
        pin::edit(&checkout.repository, &plan.edit)?;
        let commit = plan.edit.commit(&checkout.repository, &plan.head, &request.delta)?;
        cx.store.create()?;
        let (lease, lock) = cx.store.update(|memory| {
            let id = memory.open(Change {
                dimension: request.dimension.clone(),
                delta: request.delta.clone(),
                parent: plan.baseline,
                baseline: match plan.baseline {
                    None => Baseline::Nothing,
                    Some(_) if request.repeat => Baseline::Inherited,
                    Some(_) => Baseline::MeanOfRuns,
                },
                recombines: request.recombines,
            })?;
            let patch = (!plan.patch.is_empty()).then(|| {
                memory.attach(Private::Patches, &format!("{id}.patch"), plan.patch.clone())
            });
            let branch = plan.branch.as_deref().map(short_name);
            let night = request.night.unwrap_or_else(|| memory.join_night(branch));
            memory.touch_night(night);
            let record = memory.get_mut(id)?;
            record.lesson.clone_from(&request.lesson);
            let training = &mut record.training;
            (training.night, training.follows) = (Some(night), plan.follows);
            training.hypothesis.clone_from(&request.hypothesis);
            training.limits = Some(plan.limits.clone()).filter(|limits| !limits.is_empty());
            training.commit = Some(commit.clone());
            training.setup = Some(Box::new(plan.setup.clone()));
            training.patch = patch;
            training.patch_id = request.dimension.as_ref().map(|_| patch::id(&plan.patch));
            training.repeat_of = plan.baseline.filter(|_| request.repeat);
            training.log = Some(Private::Logs.file(&format!("{id}.log")));
            let lease = RunLease::of(cx.store, id);
            let lock = lease.take(memory, &plan)?;
            checkout.state.write(StateFile::Latest, &id)?;
            starting::clear(cx.store);
            Ok((lease, lock))
        })?;
        checkout.state.remove(StateFile::Restored);
        Ok(Self { plan, lease, watch: None, _lock: lock })
    }

    /// Brings the files into the state that is to run, and begins to watch them. `run` does this
    /// unless it is done.
    pub fn begin(&mut self, cx: NightContext<'_>) -> Result<()> {
        let Self { plan, lease, .. } = self;
        let start = || {
            let memory = cx.store.read()?;
            let baseline = plan.baseline.map(|id| memory.get(id)).transpose()?;
            if plan.is_placed {
                plan.edit.place(cx.checkout)?;
            }
            Watch::start(cx.checkout.code(&plan.setup), &plan.edit, &plan.setup, baseline)
        };
        if self.watch.is_none() {
            self.watch = Some(start().inspect_err(|error| lease.note_failure(error))?);
        }
        Ok(())
    }

    /// The run stage. It trains and judges, and changes neither the memory nor any branch.
    pub fn run(&mut self, cx: NightContext<'_>) -> Result<RunResult> {
        self.begin(cx)?;
        let watch = self.watch.as_mut().expect("the watch has begun");
        run::run(cx, &self.plan, &self.lease, watch)
            .inspect_err(|error| self.lease.note_failure(error))
    }

    /// The last stage. It closes the record, and then commits or undoes the edit.
    pub fn integrate(self, cx: NightContext<'_>, result: &RunResult) -> Result<Record> {
        let record = integrate::integrate(cx, &self.plan, self.lease.id, result)
            .inspect_err(|error| self.lease.note_failure(error))?;
        pin::release(&cx.checkout.repository);
        self.lease.release();
        Ok(record)
    }

    /// Both stages, one after the other.
    pub fn complete(mut self, cx: NightContext<'_>) -> Result<Record> {
        let result = self.run(cx)?;
        self.integrate(cx, &result)
    }
}
