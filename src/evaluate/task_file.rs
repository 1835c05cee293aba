//! `task.toml`.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::c::{BufferEntry, CKeys, CTask, Extent, refuse_cuda};
use super::command::CommandTask;
use super::task::{Task, TaskKind, is_python, parse_name};
use super::tolerance::StatedTolerance;
use super::torch::TorchTask;
use crate::os::files::{read_toml, shown};
use crate::record::Sizes;
use crate::support::error::problem;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskFile {
    name: String,
    description: Option<String>,
    starter: Option<PathBuf>,
    reference: Option<PathBuf>,
    #[serde(default)]
    sizes: Sizes,
    cases: Option<Vec<Sizes>>,
    flops: Option<Extent>,
    #[serde(default)]
    flags: Vec<String>,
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
    /// The first key that only a C task takes.
    fn c_key(&self) -> Option<&'static str> {
        let keys = [
            ("sizes", !self.sizes.is_empty()),
            ("cases", self.cases.is_some()),
            ("inputs", !self.inputs.is_empty()),
            ("outputs", !self.outputs.is_empty()),
            ("flops", self.flops.is_some()),
            ("flags", !self.flags.is_empty()),
        ];
        keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key))
    }

    fn kind(&self, folder: &Path) -> Result<TaskKind, String> {
        let is_c = self.reference.as_ref().is_some_and(|file| !is_python(&folder.join(file)));
        if let Some(key) = self.c_key().filter(|_| !is_c) {
            return Err(format!("`{key}` is only for a task whose `reference` is in C or C++"));
        }
        if self.evaluator.is_some() && self.tolerance.is_some() {
            return Err(
                "`tolerance` has no effect beside an `evaluator`, which gives the verdict itself"
                    .to_owned(),
            );
        }
        let is_torch = self.dsl.is_some() || self.interpret;
        let is_command = self.build.is_some() || !self.writable.is_empty();
        let reference = self.reference.as_ref().map(|file| folder.join(file));
        match (reference, &self.evaluator) {
            (Some(file), None) if !is_c && !is_command => Ok(TaskKind::Torch(TorchTask {
                dsl: self.dsl.clone(),
                interpret: self.interpret,
                tolerance: self.tolerance,
                ..TorchTask::new(file)
            })),
            (Some(file), None) if is_c && !is_torch && !is_command => {
                let keys = CKeys {
                    sizes: &self.sizes,
                    cases: self.cases.as_deref(),
                    inputs: &self.inputs,
                    outputs: &self.outputs,
                    flops: self.flops.as_ref(),
                    flags: &self.flags,
                    tolerance: self.tolerance,
                    starter: self.starter.as_deref(),
                };
                CTask::new(file, &keys).map(TaskKind::C)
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
    if entries.evaluator.is_none() {
        entries.reference.iter().chain(&entries.starter).try_for_each(|file| refuse_cuda(file))?;
    }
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
