//! The file in which SOL-ExecBench and flashinfer-bench take a kernel.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{Definition, invalid};
use crate::os::files::{read_source, shown};
use crate::support::error::problem;

const SOURCE: &str = "kernel.py";

#[derive(Deserialize)]
struct Solution {
    definition: String,
    spec: Spec,
    sources: Vec<SourceFile>,
}

#[derive(Deserialize)]
struct Spec {
    entry_point: String,
}

#[derive(Deserialize)]
struct SourceFile {
    path: String,
    content: String,
}

/// Gives the code of a solution that is one Python file, as a candidate that defines `run`.
pub fn read_solution(file: &Path, solved: &Definition) -> Result<String> {
    let Solution { definition, spec, sources } =
        serde_json::from_str(&read_source(file)?).map_err(|cause| invalid(file, cause))?;
    if definition != solved.name {
        return Err(invalid(file, format!("it solves `{definition}`, not `{}`", solved.name)));
    }
    match (&sources[..], spec.entry_point.rsplit("::").next()) {
        ([only], Some("run")) if only.path.ends_with(".py") => Ok(only.content.clone()),
        ([only], Some(entry)) if only.path.ends_with(".py") => {
            Ok(format!("{}\nrun = {entry}\n", only.content))
        }
        _ => Err(problem(
            format!("{} is not a solution of one Python file", shown(file)),
            "give one Python file that defines `run`; it can build CUDA with load_inline",
        )),
    }
}

/// A solution that both benchmarks accept. They name the language under different keys.
pub fn write_solution(
    definition: &Definition,
    code: &str,
    is_triton: bool,
    takes_outputs: bool,
    description: &str,
) -> String {
    let solution = json!({
        "name": format!("{}_duse", definition.name),
        "definition": definition.name,
        "author": "duse",
        "description": description,
        "spec": {
            "language": if is_triton { "triton" } else { "python" },
            "languages": [if is_triton { "triton" } else { "pytorch" }],
            "target_hardware": ["LOCAL"],
            "entry_point": format!("{SOURCE}::run"),
            "destination_passing_style": takes_outputs,
            "dependencies": [],
        },
        "sources": [{"path": SOURCE, "content": code}],
    });
    format!("{solution:#}\n")
}
