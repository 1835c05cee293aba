//! The folder that a model's tasks are written to, which then runs as a batch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::messages::ModuleTask;
use super::names::list_modules;
use super::seal::{self, Found};
use crate::os::files::{read_source, replace_file, shown};
use crate::support::error::problem;
use crate::support::text::one_line;

const COMMAND: &str = "extract";
/// The most characters of a class's name in a file's.
const LONGEST_NAME: usize = 60;

pub struct TaskFolder {
    path: PathBuf,
    /// The line by which the tasks name their model.
    origin: String,
}

/// What writing the tasks came to.
pub struct Written {
    /// Each task's file.
    pub paths: Vec<PathBuf>,
    /// The model's earlier tasks that have no successor of the same name.
    pub removed: Vec<PathBuf>,
    /// The folder's other tasks, which a batch would run too.
    pub others: Vec<PathBuf>,
}

impl TaskFolder {
    /// Fails if writing there could lose an edit.
    pub fn new(path: &Path, model: &Path) -> Result<Self> {
        ensure!(
            !path.exists() || path.is_dir(),
            problem(format!("{} is not a folder", shown(path)), "name a new folder with --out")
        );
        let name = model.file_name().unwrap_or_default().to_string_lossy();
        let origin = format!("# A part of the model in {}.\n", one_line(&name, 200));
        let folder = Self { path: std::path::absolute(path)?, origin };
        folder.tasks().map(|_| folder)
    }

    /// The tasks that an earlier extraction of this model wrote, and the others.
    fn tasks(&self) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let (mut earlier, mut others) = (Vec::new(), Vec::new());
        let entries = std::fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut files = Vec::from_iter(entries.map(|entry| entry.path()));
        files.retain(|path| path.is_file() && path.extension().is_some_and(|own| own == "py"));
        files.sort();
        for path in files {
            match seal::look_at(&path, COMMAND) {
                Found::Intact(text) if text.contains(&self.origin) => earlier.push(path),
                Found::Edited => bail!(in_the_way(&path, "has been edited since duse wrote it")),
                _ if read_source(&path).is_ok_and(|text| text.contains("get_init_inputs")) => {
                    others.push(path)
                }
                _ => {}
            }
        }
        Ok((earlier, others))
    }

    pub fn write(&self, tasks: &[ModuleTask]) -> Result<Written> {
        let (mut removed, others) = self.tasks()?;
        let file = |(task, number): (&ModuleTask, usize)| {
            let letters = task.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_');
            self.path.join(format!("{number}_{}.py", String::from_iter(letters.take(LONGEST_NAME))))
        };
        let paths = Vec::from_iter(tasks.iter().zip(1..).map(file));
        let is_taken = |path: &&PathBuf| path.symlink_metadata().is_ok() && !removed.contains(path);
        if let Some(path) = paths.iter().find(is_taken) {
            bail!(in_the_way(path, "is not a task that duse wrote for this model"));
        }
        for (task, path) in tasks.iter().zip(&paths) {
            // Python looks for the name of an encoding in the first two lines, so they are duse's own.
            let head =
                format!("# It stands for {}.\n", one_line(&list_modules(&task.modules), 500));
            let text = format!("#\n{}{head}\n{}", self.origin, task.text);
            replace_file(path, seal::sealed(COMMAND, &text).as_bytes())?;
        }
        removed.retain(|path| !paths.contains(path));
        for path in &removed {
            std::fs::remove_file(path).with_context(|| format!("cannot remove {}", shown(path)))?;
        }
        Ok(Written { paths, removed, others })
    }
}

fn in_the_way(path: &Path, why: &str) -> anyhow::Error {
    problem(format!("{} {why}", shown(path)), "move it away, or name another folder with --out")
}
