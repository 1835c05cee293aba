//! What is known of where a kernel's time goes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the judge found out about a correct kernel, beside its time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Diagnosis {
    /// What one traced call of the slowest case ran, longest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<Launch>,
    /// What the compiler reported, as sentences.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compiler: Vec<String>,
    /// The text that the user's own evaluator added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluator: Option<String>,
    /// The least time that any kernel can take, by the user's own evaluator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_time: Option<f64>,
}

/// A kernel on an accelerator, or an operation on the CPU, with its microseconds in one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Launch {
    pub name: String,
    pub time: f64,
    /// Whether it is the candidate's own code, and not PyTorch's.
    pub is_own: bool,
}
