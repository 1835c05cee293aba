//! What duse and a whole model's workers say to each other. Their `messages.py` mirrors these types.

use std::collections::BTreeMap;
use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::needs::Import;
use crate::evaluate::plan::Plan;
use crate::evaluate::torch::messages::Setting;
use crate::os::sandbox::Rules;

/// A worker's first message.
#[derive(Serialize)]
pub struct Open<'a> {
    pub setting: &'a Setting,
    pub model: &'a Path,
    /// The user's current folder, from which the model may load its files.
    pub user_folder: &'a Path,
    pub scratch: &'a Path,
    pub rules: Option<Rules>,
    pub plan: &'a Plan,
    /// Whether it will be asked for its `Needs`.
    pub watches_files: bool,
    pub imports: Option<&'a BTreeMap<String, Import>>,
}

#[derive(Serialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request<'a> {
    Open { open: Open<'a> },
    Extract { selection: &'a Selection },
    SaveWeights,
    Build { text: Option<&'a str>, path: &'a Path },
    Needs,
    Place { winner: &'a str },
    Draw { case: usize },
    Step { warms_up: bool },
    Pin { core: Option<usize> },
    SaveResults,
    Compare { scratch: &'a Path },
    WhyUnused { modules: Vec<&'a String> },
}

/// Which modules are to become tasks.
#[derive(Debug, Serialize)]
pub struct Selection {
    pub top: Option<usize>,
    pub least_share: f64,
    /// Patterns for dotted names or classes. With none, duse chooses.
    pub modules: Vec<String>,
}

/// The task of some equal modules.
#[derive(Debug, Deserialize)]
pub struct ModuleTask {
    /// The modules' class.
    pub name: String,
    pub text: String,
    pub modules: Vec<String>,
    pub cases: usize,
    /// Its share of the time in each of the model's cases.
    pub shares: Vec<f64>,
}

/// Modules that could not be made a task.
#[derive(Debug, Serialize, Deserialize)]
pub struct Skipped {
    pub modules: Vec<String>,
    pub reason: String,
}

#[derive(Debug, Deserialize)]
pub struct Extraction {
    /// The largest share comes first.
    pub tasks: Vec<ModuleTask>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
}

/// The modules that compute what a winner's task does.
#[derive(Debug, Deserialize)]
pub struct Placement {
    /// Their fingerprints, by dotted name.
    pub modules: IndexMap<String, u32>,
    /// The task's tensors that are neither learned nor random.
    pub constants: Vec<String>,
    pub needs_dense_inputs: bool,
}

impl ModuleTask {
    /// Its mean share of the time.
    pub fn share(&self) -> f64 {
        self.shares.iter().sum::<f64>() / self.shares.len() as f64
    }

    /// The whole model's speedup if these tasks took no time, by Amdahl's law. Like a measured
    /// speedup, it is the geometric mean of the cases'. It has no bound if they are the whole model.
    pub fn most_speedup(tasks: &[Self]) -> Option<f64> {
        let cases = tasks.first().map_or(0, |task| task.shares.len());
        let rest = |case: usize| 1.0 - tasks.iter().map(|task| task.shares[case]).sum::<f64>();
        let logarithm = |case| Some(rest(case)).filter(|rest| *rest > 1e-6).map(f64::ln);
        let sum = (0..cases).map(logarithm).sum::<Option<f64>>()?;
        Some((-sum / cases.max(1) as f64).exp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_speedup_follows_amdahls_law() {
        let task = |shares: &[f64]| ModuleTask {
            name: String::new(),
            text: String::new(),
            modules: Vec::new(),
            cases: 1,
            shares: shares.to_vec(),
        };
        let most =
            |tasks: &[ModuleTask]| ModuleTask::most_speedup(tasks).map(|own| format!("{own:.3}"));
        assert_eq!(most(&[task(&[0.5]), task(&[0.25])]).unwrap(), "4.000");
        assert_eq!(most(&[task(&[0.5, 0.875])]).unwrap(), "4.000");
        assert_eq!((most(&[]).unwrap(), most(&[task(&[1.0])])), ("1.000".to_owned(), None));
    }
}
