//! From a path to the task, or the batch of tasks, that it names.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Candidate;
use super::c::refuse_cuda;
use super::task::{FILE, LONGEST_NAME, Task, TaskKind, is_python};
use super::task_file;
use super::torch::TorchTask;
use super::torch::definition::{self, DEFINITION, Definition};
use crate::memory::EXPERIMENTS;
use crate::os::files::{read_source, shown, sort_numbered};
use crate::support::error::problem;

/// How many folders may lie between a batch's own and its tasks.
const DEEPEST: usize = 3;

impl Task {
    /// Loads a task from a PyTorch file, a `task.toml` or a definition, or the folder of either.
    pub fn load(path: &Path) -> Result<Self> {
        refuse_cuda(path)?;
        let path = std::path::absolute(path)?;
        let file = description_in(&path).unwrap_or(path.clone());
        let extension = file.extension().filter(|_| file.is_file()).unwrap_or_default();
        match (extension.to_str(), definition::workloads_of(&file)) {
            (Some("toml"), _) => task_file::read(&file, path),
            (Some("py"), _) => {
                let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                Ok(Self::of_pytorch(name, path, TorchTask::new(file)))
            }
            (Some("json"), Some(workloads)) => {
                let definition = Definition::read(&file, workloads)?;
                let (name, description) =
                    (file_name_of(&definition), definition.description.clone());
                let task =
                    TorchTask { definition: Some(definition.into()), ..TorchTask::new(file) };
                Ok(Self { description, ..Self::of_pytorch(name, path, task) })
            }
            _ => Err(problem(
                format!(
                    "{} is neither a PyTorch file nor a folder with a {FILE} or a {DEFINITION}",
                    shown(&path)
                ),
                "`duse example matmul` writes a task to start from",
            )),
        }
    }

    fn of_pytorch(name: String, path: PathBuf, task: TorchTask) -> Self {
        Self {
            name,
            description: None,
            folder: task.file.parent().unwrap_or(&path).to_owned(),
            path,
            starter: None,
            kind: TaskKind::Torch(task),
            allow_trivial: false,
            sandbox: true,
            readable: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// The tasks in a folder that is not itself one, with numbered names in numeric order. If it
    /// has none of its own, they are those of its folders.
    pub fn batch_in(folder: &Path) -> Vec<PathBuf> {
        if description_in(folder).is_some() { Vec::new() } else { tasks_in(folder, DEEPEST) }
    }

    /// Reads a file that the user gives as a candidate or a starter.
    pub fn read_candidate(&self, path: &Path) -> Result<Candidate> {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !matches!(self.kind, TaskKind::Command(_)) {
            refuse_cuda(path)?;
        }
        if let Some(solved) = self.definition().filter(|_| file_name.ends_with(".json")) {
            let code = definition::read_solution(path, solved)?;
            return Ok(Candidate { file_name: "candidate.py".to_owned(), code });
        }
        Ok(Candidate { file_name, code: read_source(path)? })
    }
}

/// The file that makes a folder a task.
fn description_in(folder: &Path) -> Option<PathBuf> {
    [FILE, DEFINITION].into_iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// A definition's name, as far as it fits into a file's.
fn file_name_of(definition: &Definition) -> String {
    let name = definition.name.replace(|c: char| c == '/' || c.is_control(), "_");
    let fits = |(start, own): &(usize, char)| start + own.len_utf8() <= LONGEST_NAME;
    name.char_indices().take_while(fits).map(|(_, own)| own).collect()
}

fn tasks_in(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    sort_numbered(&mut paths);
    let (tasks, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| is_task(path));
    if !tasks.is_empty() || depth == 0 {
        return tasks;
    }
    // The folder of a search may hold a copy of its task.
    let is_entered = |path: &&PathBuf| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
        !is_hidden && !path.join(EXPERIMENTS).exists()
    };
    others.iter().filter(is_entered).flat_map(|path| tasks_in(path, depth - 1)).collect()
}

fn is_task(path: &Path) -> bool {
    // A winner's file holds its task as text.
    let is_model = |text: String| text.contains("get_init_inputs") && !text.contains("\nWINNER = ");
    description_in(path).is_some()
        || (is_python(path) && read_source(path).is_ok_and(is_model))
        || definition::workloads_of(path).is_some_and(|workloads| workloads.is_file())
}
