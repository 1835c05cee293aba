//! Tasks in the form of SOL-ExecBench and flashinfer-bench: a definition and its workloads.

mod solution;
mod workload;

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::solution::{read_solution, write_solution};
pub use self::workload::Workload;
use crate::os::files::{read_source, shown};
use crate::support::error::problem;
use crate::support::text::one_line;

pub const DEFINITION: &str = "definition.json";
const WORKLOADS: &str = "workload.jsonl";
const DTYPES: [&str; 14] = [
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1",
    "float4_e2m1fn_x2",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub description: Option<String>,
    /// The Python source that defines `run`.
    #[serde(skip_serializing)]
    pub reference: String,
    #[serde(default)]
    axes: IndexMap<String, Axis>,
    inputs: IndexMap<String, Tensor>,
    outputs: IndexMap<String, Tensor>,
    custom_inputs_entrypoint: Option<String>,
    #[serde(skip_deserializing)]
    pub workloads: Vec<Workload>,
    #[serde(skip)]
    pub workloads_file: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Axis {
    Const { value: u64 },
    Var {},
    Expr { expression: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Tensor {
    /// A Python number has none.
    shape: Option<Vec<Extent>>,
    dtype: String,
    description: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a shape holds names of axes and whole numbers")]
enum Extent {
    Fixed(u64),
    Named(String),
}

/// The workloads of a definition: beside it, or at its place in the other half of a trace set, where
/// `definitions/gemm/a.json` has `workloads/gemm/a.jsonl`.
pub fn workloads_of(file: &Path) -> Option<PathBuf> {
    if file.file_name()? == DEFINITION {
        return Some(file.with_file_name(WORKLOADS));
    }
    let root = file.ancestors().find(|folder| folder.ends_with("definitions"))?;
    let within =
        file.strip_prefix(root).ok().filter(|_| file.extension() == Some("json".as_ref()))?;
    Some(root.with_file_name("workloads").join(within).with_extension("jsonl"))
}

fn invalid(file: &Path, message: impl std::fmt::Display) -> anyhow::Error {
    problem(format!("{}: {message}", shown(file)), "correct the file and run the command again")
}

impl Definition {
    pub fn read(file: &Path, workloads_file: PathBuf) -> Result<Self> {
        let mut definition: Self =
            serde_json::from_str(&read_source(file)?).map_err(|cause| invalid(file, cause))?;
        definition.check().map_err(|message| invalid(file, message))?;
        definition.workloads = workload::read_all(&workloads_file, &definition)?;
        Ok(Self { workloads_file, ..definition })
    }

    fn check(&self) -> Result<(), String> {
        for (name, Tensor { shape, dtype, .. }) in self.inputs.iter().chain(&self.outputs) {
            if !DTYPES.contains(&dtype.as_str()) {
                return Err(format!("`{name}` has the dtype `{dtype}`, not {}", DTYPES.join(", ")));
            }
            for extent in shape.iter().flatten() {
                if let Extent::Named(axis) = extent
                    && !(self.axes.contains_key(axis) || axis.parse::<u64>().is_ok())
                {
                    return Err(format!("`{axis}`, in the shape of `{name}`, is not in `axes`"));
                }
            }
        }
        Ok(())
    }

    /// What a candidate's author is told of the function, by name.
    pub fn conditions(&self) -> [(&'static str, String); 4] {
        let names = Vec::from_iter(self.inputs.keys().map(String::as_str));
        let list = |tensors: &IndexMap<String, Tensor>| {
            let described = tensors.iter().map(|(name, own)| format!("{name}: {}", own.describe()));
            Vec::from_iter(described).join("; ")
        };
        let axes = self.axes.iter().map(|(name, axis)| match axis {
            Axis::Const { value } => format!("{name} = {value}"),
            Axis::Var {} => format!("{name} varies"),
            Axis::Expr { expression } => format!("{name} = {expression}"),
        });
        [
            ("function", format!("run({})", names.join(", "))),
            ("inputs", list(&self.inputs)),
            ("outputs", list(&self.outputs)),
            ("axes", Vec::from_iter(axes).join("; ")),
        ]
    }
}

impl Tensor {
    fn describe(&self) -> String {
        let extents = self.shape.iter().flatten().map(|extent| match extent {
            Extent::Fixed(size) => size.to_string(),
            Extent::Named(axis) => axis.clone(),
        });
        let mut text = match self.shape {
            Some(_) => format!("{}[{}]", self.dtype, Vec::from_iter(extents).join(", ")),
            None => format!("a Python number ({})", self.dtype),
        };
        text.extend(self.description.iter().map(|own| format!(" ({})", one_line(own, 200))));
        text
    }
}
