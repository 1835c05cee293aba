//! A task of any kind.

use std::path::{Path, PathBuf};

use super::c::CTask;
use super::command::CommandTask;
use super::confinement::Origin;
use super::torch::TorchTask;
use super::torch::definition::Definition;
use crate::os::files::read_source;
use crate::record::Sizes;

pub(super) const FILE: &str = "task.toml";
pub(super) const LONGEST_NAME: usize = 100;

#[derive(Debug)]
pub struct Task {
    pub name: String,
    pub description: Option<String>,
    /// What it was loaded from.
    pub path: PathBuf,
    pub folder: PathBuf,
    pub starter: Option<PathBuf>,
    pub kind: TaskKind,
    pub allow_trivial: bool,
    pub sandbox: bool,
    /// What the sandbox opens for this task.
    pub readable: Vec<PathBuf>,
    pub variables: Vec<String>,
}

#[derive(Debug)]
pub enum TaskKind {
    C(CTask),
    Torch(TorchTask),
    Command(CommandTask),
}

impl Task {
    /// Whether candidates are confined by default. Under the user's own evaluator, only a model's are.
    pub fn wants_sandbox(&self, origin: &Origin) -> bool {
        self.sandbox
            && (!matches!(self.kind, TaskKind::Command(_)) || matches!(origin, Origin::Model(_)))
    }

    /// The definition, if the task is in the form of SOL-ExecBench and flashinfer-bench.
    pub(super) fn definition(&self) -> Option<&Definition> {
        match &self.kind {
            TaskKind::Torch(task) => task.definition.as_deref(),
            _ => None,
        }
    }

    /// The macros of each case, if it is a C task.
    pub fn sizes(&self) -> Vec<Sizes> {
        let TaskKind::C(task) = &self.kind else { return Vec::new() };
        task.sizes()
    }

    /// The files that say what is computed.
    pub fn defining_files(&self) -> Vec<PathBuf> {
        let description = if self.path.is_dir() { self.path.join(FILE) } else { self.path.clone() };
        match &self.kind {
            TaskKind::C(task) => vec![description, task.reference.clone()],
            TaskKind::Torch(TorchTask { file, definition: Some(definition), .. }) => {
                vec![file.clone(), definition.workloads_file.clone()]
            }
            TaskKind::Torch(task) => vec![description, task.file.clone()],
            TaskKind::Command(_) => vec![description],
        }
    }

    /// What else the results depend on: a definition's workloads, or the evaluator's commands and
    /// the files in the task's folder that they name.
    pub fn fingerprint(&self) -> Vec<String> {
        if let Some(definition) = self.definition() {
            return Vec::from_iter(read_source(&definition.workloads_file).ok());
        }
        let TaskKind::Command(CommandTask { evaluator, build, .. }) = &self.kind else {
            return Vec::new();
        };
        let commands = [evaluator].into_iter().chain(build);
        let named = commands
            .clone()
            .flat_map(|command| command.split_whitespace())
            .map(|word| self.folder.join(word));
        let is_script = |file: &PathBuf| {
            file.starts_with(&self.folder)
                && file.metadata().is_ok_and(|file| file.is_file() && file.len() < 1 << 20)
        };
        commands
            .cloned()
            .chain(named.filter(is_script).filter_map(|file| read_source(&file).ok()))
            .collect()
    }
}

pub(super) fn is_python(path: &Path) -> bool {
    !path.is_dir() && path.extension().is_some_and(|extension| extension == "py")
}

/// A task's name, which has to fit into file names.
pub fn parse_name(text: &str) -> Result<String, String> {
    let fits = (1..=LONGEST_NAME).contains(&text.len())
        && !text.contains(|c: char| c == '/' || c.is_control());
    fits.then(|| text.to_owned())
        .ok_or_else(|| format!("a task's name needs 1 to {LONGEST_NAME} bytes, and no `/`"))
}
