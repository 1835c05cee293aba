//! A workload, which is one case of a definition.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Axis, Definition, invalid};
use crate::evaluate::tolerance::{Bounds, StatedTolerance};
use crate::os::files::read_source;

const MOST_WORKLOADS: usize = 256;
/// The specification's values for what a workload's tolerance leaves out.
const DEFAULT_TOLERANCE: f64 = 1e-2;
const DEFAULT_MATCHED: f64 = 0.99;
/// The variable in which SOL-ExecBench looks for the stored tensors' folder.
const TRACE_FOLDER: &str = "FLASHINFER_TRACE_DIR";

#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    axes: IndexMap<String, u64>,
    inputs: IndexMap<String, Source>,
    pub tolerance: Option<Bounds>,
}

#[derive(Deserialize)]
struct Line {
    #[serde(default)]
    axes: IndexMap<String, u64>,
    inputs: IndexMap<String, Source>,
    tolerance: Option<Tolerance>,
}

/// Where an input's values come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Source {
    Random {},
    Scalar { value: Value },
    Safetensors { path: PathBuf, tensor_key: String },
    Custom {},
}

/// A misspelt key would leave a far looser default in its place.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tolerance {
    max_atol: Option<f64>,
    max_rtol: Option<f64>,
    #[serde(alias = "required_match_ratio")]
    required_matched_ratio: Option<f64>,
    max_error_cap: Option<f64>,
    #[serde(rename = "allow_negative_inf")]
    _allows_infinity: Option<bool>,
}

pub(super) fn read_all(file: &Path, definition: &Definition) -> Result<Vec<Workload>> {
    let text = read_source(file)?;
    // A stream of values also takes objects that are spread over several lines, or are in a list.
    let values = serde_json::Deserializer::from_str(&text).into_iter().take(MOST_WORKLOADS + 1);
    let mut values: Vec<Value> =
        values.collect::<Result<_, _>>().map_err(|cause| invalid(file, cause))?;
    if let [Value::Array(listed)] = &mut values[..] {
        values = std::mem::take(listed);
    }
    if values.len() > MOST_WORKLOADS {
        return Err(invalid(file, format!("there are more than {MOST_WORKLOADS} workloads")));
    }
    let mut workloads = Vec::new();
    for (mut value, number) in values.into_iter().zip(1..) {
        // flashinfer-bench wraps each workload in a trace.
        let line = value.get_mut("workload").map(Value::take).unwrap_or(value);
        let workload = Line::deserialize(line)
            .map_err(|cause| cause.to_string())
            .and_then(|line| line.resolve(definition, file));
        workloads
            .push(workload.map_err(|cause| invalid(file, format!("workload {number}: {cause}")))?);
    }
    if workloads.is_empty() { Err(invalid(file, "there is no workload")) } else { Ok(workloads) }
}

impl Line {
    fn resolve(mut self, definition: &Definition, file: &Path) -> Result<Workload, String> {
        if let Some(name) = self.axes.keys().find(|name| !definition.axes.contains_key(*name)) {
            return Err(format!("the definition has no axis `{name}`"));
        }
        for (name, axis) in &definition.axes {
            match (axis, self.axes.get(name)) {
                (Axis::Var {}, None) => return Err(format!("the axis `{name}` has no value")),
                (Axis::Const { value }, Some(given)) if given != value => {
                    return Err(format!("the axis `{name}` is {value} in the definition"));
                }
                _ => {}
            }
        }
        for (name, source) in &mut self.inputs {
            match source {
                _ if !definition.inputs.contains_key(name) => {
                    return Err(format!("the definition has no input `{name}`"));
                }
                Source::Scalar { value } if !(value.is_number() || value.is_boolean()) => {
                    return Err(format!("the value of `{name}` is no number, `true` or `false`"));
                }
                Source::Custom {} if definition.custom_inputs_entrypoint.is_none() => {
                    return Err(format!("`{name}` is custom, with no `custom_inputs_entrypoint`"));
                }
                Source::Safetensors { path, .. } => *path = locate(path, file)?,
                _ => {}
            }
        }
        let mut numbers = definition.inputs.iter().filter(|(_, input)| input.shape.is_none());
        if let Some((name, _)) = numbers.find(|(name, _)| !self.inputs.contains_key(*name)) {
            return Err(format!("the number `{name}` has no value"));
        }
        let tolerance = self.tolerance.map(Tolerance::bounds).transpose()?.flatten();
        Ok(Workload { axes: self.axes, inputs: self.inputs, tolerance })
    }
}

/// Finds a stored tensor's file. Its path may start at a folder above the workloads, or lead through
/// the trace set's own folder.
fn locate(path: &Path, workloads: &Path) -> Result<PathBuf, String> {
    let above = workloads.ancestors().skip(1).map(|folder| folder.join(path));
    let parts = Vec::from_iter(path.components());
    let in_traces = std::env::var_os(TRACE_FOLDER).into_iter().flat_map(|root| {
        let parts = &parts;
        (0..parts.len())
            .map(move |start| Path::new(&root).join(PathBuf::from_iter(&parts[start..])))
    });
    above.chain(in_traces).find_map(|file| file.canonicalize().ok()).ok_or_else(|| {
        format!("{} is not beside this file, above it, or in {TRACE_FOLDER}", path.display())
    })
}

impl Tolerance {
    /// Gives none if it states no number, which leaves the tolerance to duse.
    fn bounds(self) -> Result<Option<Bounds>, String> {
        let Self { max_atol, max_rtol, required_matched_ratio: ratio, max_error_cap: cap, .. } =
            self;
        if max_atol.or(max_rtol).or(ratio).or(cap).is_none() {
            return Ok(None);
        }
        let [rtol, atol] = [max_rtol, max_atol].map(|own| own.unwrap_or(DEFAULT_TOLERANCE));
        let outliers = 1.0 - ratio.unwrap_or(DEFAULT_MATCHED);
        if rtol.min(atol).min(cap.unwrap_or(0.0)) < 0.0 || !(0.0..1.0).contains(&outliers) {
            return Err("a tolerance is 0 or more, and a ratio above 0 and at most 1".to_owned());
        }
        let tolerance = StatedTolerance { rtol, atol };
        Ok(Some(Bounds { tolerance, outliers, frees_outliers: ratio.is_some(), cap }))
    }
}
