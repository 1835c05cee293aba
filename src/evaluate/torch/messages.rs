//! What duse and the Python harness say to each other. Its `messages.py` mirrors these types.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::definition::Definition;
use crate::evaluate::plan::Plan;
use crate::evaluate::tolerance::Bounds;
use crate::evaluate::{Precision, Rejection};
use crate::os::sandbox::Rules;

pub type Environment = BTreeMap<String, String>;

/// A request to the fork server.
#[derive(Serialize)]
pub struct Fork {
    pub role: Role,
    pub environment: Environment,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The server itself imports Triton.
    Preload,
    Machine,
    Judge,
    Runner,
    WholeModel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceKind {
    #[default]
    Cpu,
    Cuda,
    Npu,
}

impl DeviceKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Npu => "npu",
        }
    }
}

/// Whose memory the judge shares with its runners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    Device,
    Host,
}

/// The question to a worker in the role `Machine`.
#[derive(Serialize)]
pub struct Look<'a> {
    pub dsl: Option<&'a str>,
}

/// What Python finds.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Machine {
    pub kind: DeviceKind,
    /// The name of the first accelerator.
    pub name: Option<String>,
    pub details: Option<String>,
    pub capability: Option<String>,
    /// The number of visible accelerators.
    #[serde(default)]
    pub count: usize,
    pub python: String,
    pub torch: String,
    pub triton: Option<String>,
    pub threads: usize,
    pub has_headers: bool,
    /// Where it imports from.
    pub paths: Vec<PathBuf>,
    /// The interpreter's folder.
    pub programs: PathBuf,
}

/// What a judge and its runners have in common.
#[derive(Clone, Serialize)]
pub struct Setting {
    pub kind: DeviceKind,
    pub precision: Precision,
    pub sharing: Sharing,
    pub backward: bool,
    pub compiles_triton: bool,
    /// The folder of the weights, which the first judge writes and the runners read.
    pub folder: PathBuf,
}

#[derive(Serialize)]
pub struct Start<'a> {
    pub setting: &'a Setting,
    pub task: &'a Path,
    pub definition: Option<&'a Definition>,
    pub tolerance: Option<Bounds>,
    /// Whether stated tolerances hold. They do not against a reference in another arithmetic.
    pub keeps_tolerances: bool,
    pub plan: &'a Plan,
}

/// A runner's first message. Its later ones come from a judge.
#[derive(Serialize)]
pub struct Build<'a> {
    pub setting: &'a Setting,
    pub path: &'a Path,
    pub is_reference: bool,
    pub is_compiled: bool,
    pub scratch: &'a Path,
    pub rules: Option<Rules>,
}

/// A request to a judge. `Learn` and `Attach` come with a runner's channel.
#[derive(Serialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request<'a> {
    Start { start: Start<'a> },
    Learn { pid: u32 },
    FindTrivial,
    Attach { pid: u32 },
    Check { case: usize },
    Time { case: usize },
    ClockRate,
    Trace { case: usize },
    DescribeKernels { case: usize },
    Roofline { case: usize },
    CheckExport,
    Detach,
}

/// The answer to `Learn`.
#[derive(Clone, Debug, Deserialize)]
pub struct TaskFacts {
    pub cases: Vec<CaseFacts>,
    pub weights: Vec<String>,
    /// The inputs and the state that the reference writes to.
    pub updates: Vec<String>,
    /// The inputs and the weights whose gradients are checked.
    pub gradients: Vec<String>,
    /// False if a low precision's whole error has no bound, for want of a higher precision.
    pub bounds_whole_errors: bool,
    /// Whether a shape or a plain argument differs from one draw to the next.
    pub has_varying_forms: bool,
    pub sharing: Sharing,
    pub shipping: Shipping,
}

impl TaskFacts {
    pub fn labels(&self) -> Vec<String> {
        self.cases.iter().map(|case| case.label.clone()).collect()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct CaseFacts {
    /// A workload's sizes, or else the forms of all arguments.
    pub label: String,
    /// The forms of the tensors among them.
    pub inputs: String,
    pub outputs: String,
    pub base_time: f64,
}

/// What a winner's file needs of its task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shipping {
    /// The harness's `Verified`, which the file's guard goes by.
    pub verified: serde_json::Value,
    /// The text of each module that the reference imports from its own folder.
    pub modules: BTreeMap<String, String>,
    /// Whether the reference has float32 products on a card, which TF32 would speed up.
    pub has_products: bool,
}

/// The answer to `Check`.
#[derive(Debug, Deserialize)]
pub struct Checked {
    pub has_kernel: bool,
    pub uses_framework: bool,
}

/// Why a request has no answer.
#[derive(Debug, Deserialize)]
#[serde(tag = "fault", rename_all = "snake_case")]
pub enum Fault {
    Rejected(Rejection),
    /// The candidate's process has ended.
    CandidateLost,
    /// The reference died, hung or broke its device, on the named pattern if there is one.
    ReferenceLost {
        pattern: Option<String>,
    },
    Task {
        message: String,
    },
    /// A step of sharing the device's memory failed.
    Sharing {
        message: String,
    },
    /// The device cannot be opened, or Triton cannot use it.
    Device {
        message: String,
    },
}
