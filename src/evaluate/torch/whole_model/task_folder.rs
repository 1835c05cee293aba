//! The folder that a model's tasks are written to, which then runs as a batch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::messages::ModuleTask;
use super::names::list_modules;
use super::paths::{in_resolved_folder, relative_to, resolved};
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
    /// The model's earlier tasks that have no successor.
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
        let near = relative_to(&in_resolved_folder(model)?, &resolved(path)?);
        let origin =
            format!("# A part of the model in {}.\n", one_line(&near.to_string_lossy(), 4096));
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

    /// A batch knows a search by its task's file. So the same modules keep their file, and others
    /// get a number above all that are there.
    fn paths_for(
        &self,
        tasks: &[ModuleTask],
        earlier: &[PathBuf],
        others: &[PathBuf],
    ) -> Vec<PathBuf> {
        let number_of =
            |path: &PathBuf| path.file_name()?.to_str()?.split_once('_')?.0.parse().ok();
        let highest: Option<u32> = earlier.iter().chain(others).filter_map(number_of).max();
        let mut number = u64::from(highest.unwrap_or(0));
        let path_for = |task: &ModuleTask| {
            let has_key =
                |path: &&PathBuf| read_source(path).is_ok_and(|text| text.contains(&key_of(task)));
            if let Some(path) = earlier.iter().find(has_key) {
                return path.clone();
            }
            let letters = task.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_');
            let name = String::from_iter(letters.take(LONGEST_NAME));
            loop {
                number += 1;
                let path = self.path.join(format!("{number}_{name}.py"));
                if path.symlink_metadata().is_err() {
                    return path;
                }
            }
        };
        tasks.iter().map(path_for).collect()
    }

    pub fn write(&self, tasks: &[ModuleTask]) -> Result<Written> {
        let (mut removed, others) = self.tasks()?;
        let paths = self.paths_for(tasks, &removed, &others);
        for (task, path) in tasks.iter().zip(&paths) {
            // Python looks for the name of an encoding in the first two lines, so they are duse's own.
            let head =
                format!("# It stands for {}.\n", one_line(&list_modules(&task.modules), 500));
            let text = format!("{}{}{head}\n{}", key_of(task), self.origin, task.text);
            replace_file(path, seal::sealed(COMMAND, &text).as_bytes())?;
        }
        removed.retain(|path| !paths.contains(path));
        for path in &removed {
            std::fs::remove_file(path).with_context(|| format!("cannot remove {}", shown(path)))?;
        }
        Ok(Written { paths, removed, others })
    }
}

/// The line by which a later extraction knows the file of these modules.
fn key_of(task: &ModuleTask) -> String {
    let names = format!("{} {}", task.name, task.modules.join(" "));
    format!("# Its modules have the key {:016x}.\n", xxh3_64(names.as_bytes()))
}

fn in_the_way(path: &Path, why: &str) -> anyhow::Error {
    problem(format!("{} {why}", shown(path)), "move it away, or name another folder with --out")
}
