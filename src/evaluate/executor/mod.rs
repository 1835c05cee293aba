//! Where candidates are evaluated.

mod local;
pub mod slurm;

use anyhow::Result;

use self::local::LocalExecutor;
use self::slurm::SlurmExecutor;
use super::cutoff::Costs;
use super::{Candidate, EvalContext, ExecutorChoice, Measurement, Profile, Survey, Task, Verdict};

pub(super) enum Executor {
    Local(LocalExecutor),
    Slurm(Box<SlurmExecutor>),
}

impl Executor {
    pub fn prepare(task: &Task, context: &EvalContext) -> Result<(Self, Profile)> {
        match &context.options.executor {
            ExecutorChoice::Local { .. } => LocalExecutor::prepare(task, context, false)
                .map(|(local, profile)| (Self::Local(local), profile)),
            ExecutorChoice::Slurm { srun_options } => {
                SlurmExecutor::prepare(task, context, srun_options)
                    .map(|(slurm, profile)| (Self::Slurm(Box::new(slurm)), profile))
            }
        }
    }

    pub fn survey(&self) -> Result<Survey> {
        match self {
            Self::Local(local) => local.survey(),
            Self::Slurm(slurm) => slurm.survey(),
        }
    }

    pub fn measure(
        &self,
        candidate: &Candidate,
        measurement: Measurement,
        costs: &Costs,
    ) -> Result<Verdict> {
        match self {
            Self::Local(local) => local.measure(candidate, measurement, costs),
            Self::Slurm(slurm) => slurm.measure(candidate, measurement, costs),
        }
    }
}
