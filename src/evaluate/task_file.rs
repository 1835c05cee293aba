//! `task.toml`.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::Deserialize;

use super::c::{BufferEntry, CTask};
use super::command::CommandTask;
use super::task::{Task, TaskKind, is_python, parse_name};
use super::tolerance::StatedTolerance;
use super::torch::TorchTask;
use crate::os::files::{read_toml, shown};
use crate::support::error::problem;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskFile {
    name: String,
    description: Option<String>,
    starter: Option<PathBuf>,
    reference: Option<PathBuf>,
    #[serde(default)]
    sizes: IndexMap<String, u64>,
    #[serde(default)]
    inputs: Vec<BufferEntry>,
    #[serde(default)]
    outputs: Vec<BufferEntry>,
    #[serde(default)]
    allow_trivial: bool,
    dsl: Option<String>,
    #[serde(default)]
    interpret: bool,
    evaluator: Option<String>,
    build: Option<String>,
    #[serde(default)]
    context: Vec<PathBuf>,
    #[serde(default)]
    writable: Vec<PathBuf>,
    #[serde(default)]
    readable: Vec<PathBuf>,
    #[serde(default)]
    env: Vec<String>,
    sandbox: Option<bool>,
    tolerance: Option<StatedTolerance>,
}

impl TaskFile {
    fn kind(&self, folder: &Path) -> Result<TaskKind, String> {
        let is_c = !(self.sizes.is_empty() && self.inputs.is_empty() && self.outputs.is_empty());
        let is_torch = self.dsl.is_some() || self.interpret;
        let is_command = self.build.is_some() || !self.writable.is_empty();
        let reference = self.reference.as_ref().map(|file| folder.join(file));
        match (reference, &self.evaluator) {
            (Some(file), None) if is_python(&file) && !is_c && !is_command => {
                Ok(TaskKind::Torch(TorchTask {
                    dsl: self.dsl.clone(),
                    interpret: self.interpret,
                    tolerance: self.tolerance,
                    ..TorchTask::new(file)
                }))
            }
            (Some(file), None) if !is_python(&file) && !is_torch && !is_command => {
                CTask::new(file, self.sizes.clone(), &self.inputs, &self.outputs).map(TaskKind::C)
            }
            (None, Some(evaluator)) if !is_torch => {
                let is_entry = |path: &&PathBuf| {
                    matches!(Vec::from_iter(path.components())[..], [Component::Normal(_)])
                };
                if let Some(path) = self.writable.iter().find(|path| !is_entry(path)) {
                    let path = path.display();
                    return Err(format!(
                        "`{path}`, in `writable`, is no name directly in this folder"
                    ));
                }
                Ok(TaskKind::Command(CommandTask {
                    evaluator: evaluator.clone(),
                    build: self.build.clone(),
                    context: self.context.clone(),
                    writable: self
                        .writable
                        .iter()
                        .map(|name| name.components().collect())
                        .collect(),
                }))
            }
            _ => Err("give either a `reference` in C with `inputs` and `outputs`, a `reference` \
                      in Python with an optional `dsl`, or `evaluator` with an optional `build` \
                      and `writable`"
                .to_owned()),
        }
    }
}

/// Reads the task in `file`, which the user named by `path`.
pub fn read(file: &Path, path: PathBuf) -> Result<Task> {
    let folder = file.parent().unwrap_or(&path).to_owned();
    let entries: TaskFile = read_toml(file)?;
    let invalid = |message| {
        problem(format!("{}: {message}", shown(file)), "correct the file and run the command again")
    };
    parse_name(&entries.name).map_err(invalid)?;
    let locate = |path: &PathBuf| {
        path.strip_prefix("~")
            .ok()
            .zip(std::env::home_dir())
            .map_or(folder.join(path), |(rest, home)| home.join(rest))
    };
    let kind = entries.kind(&folder).map_err(invalid)?;
    let starter = entries.starter.map(|starter| folder.join(starter));
    Ok(Task {
        name: entries.name,
        description: entries.description,
        path,
        starter,
        kind,
        allow_trivial: entries.allow_trivial,
        sandbox: entries.sandbox.unwrap_or(true),
        readable: entries.readable.iter().map(locate).collect(),
        variables: entries.env,
        folder,
    })
}
