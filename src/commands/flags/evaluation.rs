//! The flags that `run` and `eval` share.

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::checked::{AbsolutePath, DeviceName, Positive, Program, Seconds, SrunOption, Text};
use super::values::choice;
use crate::commands::Context;
use crate::evaluate::{EvalOptions, ExecutorChoice, Origin, Precision, Task, TaskKind};
use crate::support::error::misuse;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ExecutorKind {
    /// On this machine
    #[default]
    Local,
    /// In a job of its own, through srun
    Slurm,
}

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Evaluation")]
pub struct EvalFlags {
    /// The candidates' language: triton_cuda, cuda_c, cpp or triton_ascend for a PyTorch task [default: by the device]
    #[arg(long, value_name = "NAME")]
    pub dsl: Option<Text>,
    /// The arithmetic of a PyTorch task: it sets the reference and the tolerance together
    #[arg(long, value_parser = choice::<Precision>(), default_value_t)]
    pub precision: Precision,
    /// Check and time a training step of a PyTorch task: its outputs, and the gradients of its inputs and weights
    #[arg(long)]
    pub backward: bool,
    /// The devices to use, such as 0,1; each runs one candidate at a time [default: the first]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub devices: Vec<DeviceName>,
    /// Time limit for building a candidate, and again for checking and timing it [default: 60, or 600 for PyTorch]
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<Seconds>,
    /// Limit on a candidate's resident memory [default: half of the machine's]
    #[arg(long, value_name = "GIB")]
    pub memory_limit: Option<Positive>,
    /// A Python that has PyTorch [default: python3]
    #[arg(long, value_name = "PATH", env = "DUSE_PYTHON", hide_env_values = true)]
    pub python: Option<Program>,
    /// Also give the speedup over torch.compile
    #[arg(long)]
    pub torch_compile: bool,
    /// Go on with a task that accepts a trivial answer, such as zeros
    #[arg(long)]
    pub allow_trivial: bool,
    /// Let the sandbox read this path too
    #[arg(long, value_name = "PATH")]
    pub readable: Vec<AbsolutePath>,
    /// Run candidates with your own rights
    #[arg(long)]
    pub no_sandbox: bool,
    /// Where each candidate is built, checked and timed
    #[arg(long, value_enum, default_value_t)]
    pub executor: ExecutorKind,
    #[command(flatten)]
    #[serde(flatten)]
    pub slurm: SlurmFlags,
}

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Slurm")]
pub struct SlurmFlags {
    /// The jobs' partition
    #[arg(long, value_name = "NAME")]
    pub partition: Option<Text>,
    /// The account that the jobs are charged to
    #[arg(long, value_name = "NAME")]
    pub account: Option<Text>,
    /// Each job's GPU, such as gpu:1 or gpu:h100:1 [default: none]
    #[arg(long, value_name = "REQUEST")]
    pub gres: Option<Text>,
    /// Any other option for srun, such as --srun-arg=--mem=32G; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    pub srun_arg: Vec<SrunOption>,
}

impl SlurmFlags {
    fn srun_options(&self) -> Vec<String> {
        let named =
            [("partition", &self.partition), ("account", &self.account), ("gres", &self.gres)];
        let named = named.map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?.0)));
        named.into_iter().flatten().chain(self.srun_arg.iter().map(|own| own.0.clone())).collect()
    }
}

impl EvalFlags {
    pub fn resolve(self) -> Result<EvalOptions> {
        let devices = Vec::from_iter(self.devices.into_iter().map(|name| name.0));
        let srun_options = self.slurm.srun_options();
        let executor = match self.executor {
            ExecutorKind::Local if !srun_options.is_empty() => {
                return Err(misuse(
                    "--partition, --account, --gres and --srun-arg are for Slurm",
                    "add --executor slurm",
                ));
            }
            ExecutorKind::Slurm if !devices.is_empty() => {
                return Err(misuse(
                    "Slurm chooses each job's device",
                    "leave out --devices, and ask for a GPU with --gres gpu:1",
                ));
            }
            ExecutorKind::Local => ExecutorChoice::Local { devices },
            ExecutorKind::Slurm => ExecutorChoice::Slurm { srun_options },
        };
        Ok(EvalOptions {
            dsl: self.dsl.map(|name| name.0),
            precision: self.precision,
            backward: self.backward,
            timeout_seconds: self.timeout.map(|seconds| seconds.0),
            memory_gib: self.memory_limit.map(|size| size.0),
            python: self.python.map(|program| program.0),
            torch_compile: self.torch_compile,
            allow_trivial: self.allow_trivial,
            readable: self.readable.into_iter().map(|path| path.0).collect(),
            no_sandbox: self.no_sandbox,
            executor,
        })
    }
}

/// Names the flags that mean nothing for this kind of task, or outside the sandbox.
pub fn warn_unused(cx: &Context, task: &Task, options: &EvalOptions, origin: &Origin) {
    let is_own_evaluator = matches!(task.kind, TaskKind::Command(_));
    if !matches!(task.kind, TaskKind::Torch(_)) {
        cx.warn_unused(&["python", "allow_framework"], "except on a PyTorch task");
        if !(is_own_evaluator && matches!(origin, Origin::Model(_))) {
            cx.warn_unused(&["dsl"], "except on a PyTorch task, or on a model's prompt");
        }
    }
    if is_own_evaluator {
        cx.warn_unused(&["allow_trivial"], "with your own evaluator");
    }
    if !task.wants_sandbox(origin) {
        cx.warn_unused(&["no_sandbox"], "on a task that runs outside the sandbox anyway");
    }
    if !task.wants_sandbox(origin) || options.no_sandbox {
        cx.warn_unused(&["readable"], "outside the sandbox");
        if is_own_evaluator {
            cx.warn_unused(&["memory_limit"], "on your own evaluator outside the sandbox");
        }
    }
}
