//! One supervised experiment: plan it, open its record, run the trainer, and integrate the result.

mod artifacts;
pub mod check;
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
pub(super) mod user_reads;
pub mod wait;

use std::sync::Arc;

use anyhow::Result;

use self::check::FailedCheck;
pub use self::lease::{RunLease, lock_worktree};
use self::plan::RunPlan;
pub use self::run::RunResult;
use super::NightContext;
use super::checkout::device::Device;
use super::checkout::watch::Watch;
use super::checkout::{StateFile, patch, short_name};
use crate::memory::{Baseline, Change, Private};
use crate::os::lock::Lock;
use crate::record::Record;
use crate::record::event::Event;

/// A planned edit that has a running record, and a lease that is held.
pub struct Experiment {
    plan: RunPlan,
    pub lease: RunLease,
    device: Arc<Device>,
    watch: Option<Watch>,
    _lock: Lock,
}

impl Experiment {
    /// Opens a run in the user's folder.
    pub fn open(cx: NightContext<'_>, plan: RunPlan) -> Result<Self> {
        Self::open_on(cx, plan, Arc::new(Device::in_users_folder(cx.checkout, None)))
    }

    /// Opens the running record. The edit is saved with it, before duse writes it into the files or
    /// takes it out.
    pub fn open_on(cx: NightContext<'_>, mut plan: RunPlan, device: Arc<Device>) -> Result<Self> {
        plan.apart = device.own.as_ref().map(|own| own.checkout.root().to_owned());
        let (request, edit, checkout) = (&plan.request, &plan.edit, cx.checkout);
        let commit = edit.commit(&checkout.repository, &plan.head, &request.delta)?;
        // The edit's tree is that commit's, unless the edit is of an earlier one.
        plan.pins(checkout).edit(&if edit.base == plan.head {
            commit.clone()
        } else {
            checkout.repository.commit(&edit.tree, &edit.base, "A running experiment\n")?
        })?;
        cx.store.create()?;
        let (lease, lock) = cx.store.update(|memory| {
            let id = memory.open(Change {
                dimension: None,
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
            record.dimension.clone_from(&request.dimension);
            record.lesson.clone_from(&request.lesson);
            let training = &mut record.training;
            (training.night, training.follows) = (Some(night), plan.follows);
            training.hypothesis.clone_from(&request.hypothesis);
            (training.agent_turn, training.rerun_of) = (request.agent_turn, request.rerun_of);
            training.device_name.clone_from(&device.name);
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
        Ok(Self { plan, lease, device, watch: None, _lock: lock })
    }

    pub fn plan(&self) -> &RunPlan {
        &self.plan
    }

    /// What the loop tells its user as the trainer starts.
    pub fn announcement(&self) -> Event<'_> {
        let RunPlan { request, edit, .. } = &self.plan;
        Event::RunStarted {
            id: self.lease.id,
            device: self.device.name.as_deref(),
            dimension: request.dimension.as_deref(),
            delta: &request.delta,
            paths: if request.repeat { &[] } else { &edit.paths },
            rerun_of: request.rerun_of,
        }
    }

    /// Brings the files into the state that is to run, and begins to watch them. `run` does this
    /// unless it is done.
    pub fn begin(&mut self, cx: NightContext<'_>) -> Result<()> {
        let Self { plan, lease, device, .. } = self;
        let start = || {
            let memory = cx.store.read()?;
            let baseline = plan.baseline.map(|id| memory.get(id)).transpose()?;
            device.own.as_ref().map(|own| own.reset(&plan.head)).transpose()?;
            let checkout = device.checkout(cx.checkout);
            if plan.is_placed {
                plan.edit.place(checkout)?;
            }
            Watch::start(checkout.code(&plan.setup), &plan.edit, &plan.setup, baseline)
        };
        if self.watch.is_none() {
            self.watch = Some(start().inspect_err(|error| lease.note_failure(error))?);
        }
        Ok(())
    }

    pub fn has_check(&self) -> bool {
        self.plan.check.is_some()
    }

    /// Runs the user's check on the very files that the trainer would get.
    pub fn check(&mut self, cx: NightContext<'_>) -> Result<Option<FailedCheck>> {
        self.begin(cx)?;
        self.plan.check.as_ref().map_or(Ok(None), |check| check.run(&self.device, cx.cancel))
    }

    /// Undoes an edit that has had no run, and takes its record out of the memory.
    pub fn withdraw(self, cx: NightContext<'_>) -> Result<()> {
        integrate::withdraw(cx, &self.plan, self.lease.id)
            .inspect_err(|error| self.lease.note_failure(error))?;
        self.release(cx);
        Ok(())
    }

    fn release(self, cx: NightContext<'_>) {
        self.plan.pins(cx.checkout).release();
        self.lease.release();
    }

    /// The run stage. It trains and judges, and changes neither the memory nor any branch.
    pub fn run(&mut self, cx: NightContext<'_>) -> Result<RunResult> {
        self.begin(cx)?;
        let watch = self.watch.as_mut().expect("the watch has begun");
        run::run(cx, &self.plan, &self.lease, &self.device, watch)
            .inspect_err(|error| self.lease.note_failure(error))
    }

    /// The last stage. It closes the record, and then commits or undoes the edit. A win that
    /// `is_overtaken` is not kept.
    pub fn integrate(
        self,
        cx: NightContext<'_>,
        result: &RunResult,
        is_overtaken: bool,
    ) -> Result<Record> {
        let record = integrate::integrate(cx, &self.plan, self.lease.id, result, is_overtaken)
            .inspect_err(|error| self.lease.note_failure(error))?;
        artifacts::remove_unless_kept(cx.store, &record);
        self.release(cx);
        Ok(record)
    }

    /// Both stages, one after the other.
    pub fn complete(mut self, cx: NightContext<'_>) -> Result<Record> {
        let result = self.run(cx)?;
        self.integrate(cx, &result, false)
    }
}
