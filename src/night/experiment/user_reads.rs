//! Whether a trainer in a checkout opens the code in the user's folder. The system tells that a file
//! was opened and not by whom, so an editor is told from the trainer by starting that again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::night::checkout::device::python;
use crate::os::system::OpenedFiles;
use crate::support::cancel::Cancel;

/// The time that a trainer gets to open a file again, beyond twice what it first took.
const ALLOWANCE: Duration = Duration::from_secs(1);

/// Says whether to stop a run.
type Stop<'a> = &'a mut dyn FnMut() -> bool;

pub struct UserReads<'a> {
    root: &'a Path,
    code: BTreeSet<String>,
    opened: Option<OpenedFiles>,
    began: Instant,
    /// Each opened file of the code, with the time until it first was.
    seen: BTreeMap<String, Duration>,
}

impl<'a> UserReads<'a> {
    /// Begins to watch some files of the user's, if the system can.
    pub fn watch(root: &'a Path, code: Vec<String>) -> Self {
        let opened = (!code.is_empty()).then(|| OpenedFiles::in_folders(&folders_of(root, &code)));
        let (code, began) = (BTreeSet::from_iter(code), Instant::now());
        Self { root, code, opened: opened.flatten(), began, seen: BTreeMap::new() }
    }

    /// Takes in what has been opened, and says whether any code has.
    pub fn poll(&mut self) -> bool {
        let opened = self.opened.as_ref().map(OpenedFiles::take).unwrap_or_default();
        let paths = opened.iter().filter_map(|path| path.strip_prefix(self.root).ok());
        let sources = paths.map(|path| python::source_of(path).display().to_string());
        for path in sources.filter(|path| self.code.contains(path)) {
            self.seen.entry(path).or_insert(self.began.elapsed());
        }
        !self.seen.is_empty()
    }

    /// The opened files that the trainer opens on two more starts, and nothing does between those.
    pub fn by_trainer(
        mut self,
        cancel: &Cancel,
        mut run: impl FnMut(Stop<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let mut suspects = self.seen.clone();
        for is_last in [false, true] {
            let Some(limit) = suspects.values().max().map(|took| *took * 2 + ALLOWANCE) else {
                break;
            };
            self.restart();
            run(&mut || {
                self.poll();
                suspects.keys().all(|path| self.seen.contains_key(path))
                    || self.began.elapsed() > limit
            })?;
            self.poll();
            suspects = BTreeMap::from_iter(
                self.seen.clone().into_iter().filter(|(path, _)| suspects.contains_key(path)),
            );
            if let Some(took) = suspects.values().max().filter(|_| !is_last) {
                self.restart();
                cancel.sleep((*took * 2 + ALLOWANCE) * 2);
                self.poll();
                suspects.retain(|path, _| !self.seen.contains_key(path));
            }
            cancel.check()?;
        }
        Ok(suspects.into_keys().collect())
    }

    fn restart(&mut self) {
        self.poll();
        (self.began, self.seen) = (Instant::now(), BTreeMap::new());
    }
}

/// The folders that hold some files, or their bytecode.
pub fn folders_of(root: &Path, files: &[String]) -> Vec<PathBuf> {
    let folders = BTreeSet::from_iter(files.iter().filter_map(|file| Path::new(file).parent()));
    let with_bytecode = |folder: &Path| [root.join(folder), root.join(folder).join("__pycache__")];
    folders.into_iter().flat_map(with_bytecode).collect()
}
