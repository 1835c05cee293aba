//! The flags that `run` and `eval` share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::devices;
use crate::commands::values;
use crate::os::machine;
use crate::os::process::limits::Limits;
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    Fp32,
    Tf32,
    Bf16,
    Fp16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Evaluation")]
pub struct EvalOptions {
    /// The candidates' language: triton_cuda, cuda_c, cpp or triton_ascend for a PyTorch task [default: by the device]
    #[arg(long, value_name = "NAME", value_parser = values::text)]
    pub dsl: Option<String>,
    /// The arithmetic of a PyTorch task: it sets the reference and the tolerance together
    #[arg(long, value_enum, default_value_t)]
    pub precision: Precision,
    /// The devices to use, such as 0,1; each runs one candidate at a time [default: the first]
    #[arg(long, value_delimiter = ',', value_name = "LIST", value_parser = devices::parse_name)]
    pub devices: Vec<String>,
    /// Time limit for building a candidate, and again for checking and timing it [default: 60, or 600 for PyTorch]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    pub timeout: Option<f64>,
    /// Limit on a candidate's resident memory [default: half of the machine's]
    #[arg(long, value_name = "GIB", value_parser = values::positive)]
    pub memory_limit: Option<f64>,
    /// A Python that has PyTorch [default: python3]
    #[arg(long, value_name = "PATH", env = "DUSE_PYTHON", hide_env_values = true, value_parser = values::program)]
    pub python: Option<PathBuf>,
    /// Also give the speedup over torch.compile
    #[arg(long)]
    pub torch_compile: bool,
    /// Go on with a task that accepts a trivial answer, such as zeros
    #[arg(long)]
    pub allow_trivial: bool,
    /// Let the sandbox read this path too
    #[arg(long, value_name = "PATH", value_parser = values::absolute)]
    pub readable: Vec<PathBuf>,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Slurm")]
pub struct SlurmFlags {
    /// The jobs' partition
    #[arg(long, value_name = "NAME", value_parser = values::text)]
    partition: Option<String>,
    /// The account that the jobs are charged to
    #[arg(long, value_name = "NAME", value_parser = values::text)]
    account: Option<String>,
    /// Each job's GPU, such as gpu:1 or gpu:h100:1 [default: none]
    #[arg(long, value_name = "REQUEST", value_parser = values::text)]
    gres: Option<String>,
    /// Any other option for srun, such as --srun-arg=--mem=32G; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, value_parser = parse_srun_option)]
    srun_arg: Vec<String>,
}

impl SlurmFlags {
    pub(super) fn srun_options(&self) -> Vec<String> {
        let named =
            [("partition", &self.partition), ("account", &self.account), ("gres", &self.gres)];
        let named = named.map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        named.into_iter().flatten().chain(self.srun_arg.iter().cloned()).collect()
    }
}

/// srun would take any other word for the program to run.
fn parse_srun_option(text: &str) -> Result<String, String> {
    let name = text.split('=').next().unwrap_or_default();
    if ["--input", "--output", "--error"].contains(&name) {
        return Err("duse needs the job's input and output itself".to_owned());
    }
    let has_gap = name.contains(' ');
    (text.starts_with('-') && !has_gap)
        .then(|| text.to_owned())
        .ok_or_else(|| "expected one option, with `=` before its value, as in --time=10".to_owned())
}

impl EvalOptions {
    pub(super) fn limits(&self, is_torch: bool) -> Limits {
        let seconds = self.timeout.unwrap_or(if is_torch { 600.0 } else { 60.0 });
        let given = self.memory_limit.map(|size| (size * f64::from(1 << 30)) as u64);
        let memory = given.unwrap_or_else(|| machine::memory_bytes() / 2);
        Limits { time: Duration::from_secs_f64(seconds), memory: Some(memory) }
    }

    pub fn check(&self) -> Result<()> {
        match self.executor {
            ExecutorKind::Local if !self.slurm.srun_options().is_empty() => Err(misuse(
                "--partition, --account, --gres and --srun-arg are for Slurm",
                "add --executor slurm",
            )),
            ExecutorKind::Slurm if !self.devices.is_empty() => Err(misuse(
                "Slurm chooses each job's device",
                "leave out --devices, and ask for a GPU with --gres gpu:1",
            )),
            _ => Ok(()),
        }
    }
}
