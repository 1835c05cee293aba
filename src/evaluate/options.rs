//! How candidates are to be evaluated.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, IntoStaticStr, VariantArray};

use crate::os::machine;
use crate::os::process::limits::Limits;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    Fp32,
    Tf32,
    Bf16,
    Fp16,
}

/// Where each candidate is built, checked and timed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ExecutorChoice {
    /// On this machine. With no devices named, it is the first one.
    Local { devices: Vec<String> },
    /// In a job of its own.
    Slurm { srun_options: Vec<String> },
}

impl Default for ExecutorChoice {
    fn default() -> Self {
        Self::Local { devices: Vec::new() }
    }
}

/// The user's choices. Whatever is `None` has a default that depends on the task or the machine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EvalOptions {
    /// The candidates' language.
    pub dsl: Option<String>,
    pub precision: Precision,
    /// Whether the gradients of a PyTorch task are checked and timed too.
    pub backward: bool,
    /// The limit for building a candidate, and again for checking and timing it.
    pub timeout_seconds: Option<f64>,
    pub memory_gib: Option<f64>,
    pub python: Option<PathBuf>,
    /// Whether the winner is also compared with `torch.compile`.
    pub torch_compile: bool,
    /// Whether a task that accepts a trivial answer is searched all the same.
    pub allow_trivial: bool,
    /// What the sandbox may read, beside what the task opens.
    pub readable: Vec<PathBuf>,
    pub no_sandbox: bool,
    pub executor: ExecutorChoice,
}

impl EvalOptions {
    /// The devices that the user named.
    pub fn devices(&self) -> &[String] {
        match &self.executor {
            ExecutorChoice::Local { devices } => devices,
            ExecutorChoice::Slurm { .. } => &[],
        }
    }

    /// The same options for other devices of this machine.
    pub fn on_devices(&self, devices: Vec<String>) -> Self {
        Self { executor: ExecutorChoice::Local { devices }, ..self.clone() }
    }

    pub fn is_on_cluster(&self) -> bool {
        matches!(self.executor, ExecutorChoice::Slurm { .. })
    }

    pub(super) fn limits(&self, is_torch: bool) -> Limits {
        let seconds = self.timeout_seconds.unwrap_or(if is_torch { 600.0 } else { 60.0 });
        let given = self.memory_gib.map(|size| (size * f64::from(1 << 30)) as u64);
        let memory = given.unwrap_or_else(|| machine::memory_bytes() / 2);
        Limits { time: Duration::from_secs_f64(seconds), memory: Some(memory) }
    }
}
