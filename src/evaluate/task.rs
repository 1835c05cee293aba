//! `task.toml`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::Deserialize;

use super::c::{BufferEntry, CTask};
use super::command::CommandTask;
use crate::error::problem;
use crate::text::{read_toml, shown};

const FILE: &str = "task.toml";

#[derive(Debug)]
pub struct Task {
    pub name: String,
    pub description: Option<String>,
    pub folder: PathBuf,
    pub starter: Option<PathBuf>,
    pub kind: TaskKind,
}

#[derive(Debug)]
pub enum TaskKind {
    C(CTask),
    Command(CommandTask),
}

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
    evaluator: Option<String>,
    build: Option<String>,
}

impl Task {
    /// `path` is the task's folder, or its `task.toml`.
    pub fn load(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let file = if path.is_dir() { path.join(FILE) } else { path.clone() };
        if !file.is_file() || file.extension().is_none_or(|extension| extension != "toml") {
            return Err(problem(
                format!("{} is not a folder with a {FILE}", shown(&path)),
                "`duse example matmul` writes a task to start from",
            ));
        }
        let folder = file.parent().unwrap_or(&path).to_owned();
        let entries: TaskFile = read_toml(&file)?;
        let invalid = |message| {
            problem(
                format!("{}: {message}", shown(&file)),
                "correct the file and run the command again",
            )
        };
        if entries.name.is_empty()
            || entries.name.len() > 100
            || entries.name.contains(|c: char| c == '/' || c.is_control())
        {
            return Err(invalid(
                "`name` becomes part of file names, so it needs 1 to 100 bytes and no `/`"
                    .to_owned(),
            ));
        }
        let kind = match (entries.reference, entries.evaluator) {
            (Some(reference), None) if entries.build.is_none() => TaskKind::C(
                CTask::new(
                    folder.join(reference),
                    entries.sizes,
                    &entries.inputs,
                    &entries.outputs,
                    entries.allow_trivial,
                )
                .map_err(invalid)?,
            ),
            (None, Some(evaluator)) => {
                TaskKind::Command(CommandTask { evaluator, build: entries.build })
            }
            _ => return Err(invalid(
                "give either `reference`, for a C task, or `evaluator` with an optional `build`"
                    .to_owned(),
            )),
        };
        let starter = entries.starter.map(|starter| folder.join(starter));
        Ok(Self { name: entries.name, description: entries.description, folder, starter, kind })
    }
}
