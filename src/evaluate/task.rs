//! A task of any kind, and how it is found from a path.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::c::CTask;
use super::command::CommandTask;
use super::confinement::Origin;
use super::task_file;
use super::torch::TorchTask;
use crate::os::files::{read_source, shown};
use crate::support::error::problem;

const FILE: &str = "task.toml";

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

    /// The tasks in a folder that is not itself one, with numbered names in numeric order.
    pub fn batch_in(folder: &Path) -> Vec<PathBuf> {
        let entries =
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_task = |path: &PathBuf| {
            path.join(FILE).is_file()
                || (is_python(path)
                    && read_source(path).is_ok_and(|text| text.contains("get_init_inputs")))
        };
        let mut tasks: Vec<PathBuf> =
            entries.filter(|path| !folder.join(FILE).exists() && is_task(path)).collect();
        let number =
            |path: &Path| path.file_name()?.to_str()?.split('_').next()?.parse::<u64>().ok();
        tasks.sort_by_key(|path| (number(path), path.clone()));
        tasks
    }

    /// The files that say what is computed.
    pub fn defining_files(&self) -> Vec<PathBuf> {
        let description = if self.path.is_dir() { self.path.join(FILE) } else { self.path.clone() };
        match &self.kind {
            TaskKind::C(task) => vec![description, task.reference.clone()],
            TaskKind::Torch(task) => vec![description, task.file.clone()],
            TaskKind::Command(_) => vec![description],
        }
    }

    /// The evaluator's commands, and the files in the task's folder that they name.
    pub fn fingerprint(&self) -> Vec<String> {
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

    /// Loads a task from a PyTorch file, its folder, or its `task.toml`.
    pub fn load(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        if is_python(&path) && path.exists() {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let folder = path.parent().unwrap_or(&path).to_owned();
            let kind = TaskKind::Torch(TorchTask::new(path.clone()));
            return Ok(Self {
                name,
                description: None,
                path,
                folder,
                starter: None,
                kind,
                allow_trivial: false,
                sandbox: true,
                readable: Vec::new(),
                variables: Vec::new(),
            });
        }
        let file = if path.is_dir() { path.join(FILE) } else { path.clone() };
        if !file.is_file() || file.extension().is_none_or(|extension| extension != "toml") {
            return Err(problem(
                format!("{} is neither a PyTorch file nor a folder with a {FILE}", shown(&path)),
                "`duse example matmul` writes a task to start from",
            ));
        }
        task_file::read(&file, path)
    }
}

pub(super) fn is_python(path: &Path) -> bool {
    !path.is_dir() && path.extension().is_some_and(|extension| extension == "py")
}

/// A task's name, which has to fit into file names.
pub fn parse_name(text: &str) -> Result<String, String> {
    let fits =
        (1..=100).contains(&text.len()) && !text.contains(|c: char| c == '/' || c.is_control());
    fits.then(|| text.to_owned())
        .ok_or_else(|| "a task's name needs 1 to 100 bytes, and no `/`".to_owned())
}
