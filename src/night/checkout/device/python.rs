//! The module that makes Python import a checkout's code, and its notes of what came from elsewhere.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::os::files::{read_text, shown};

const MODULE: &str = include_str!("sitecustomize.py");

pub(super) struct PythonHook {
    /// The entry for `PYTHONPATH`.
    pub folder: PathBuf,
}

impl PythonHook {
    pub fn install(folder: PathBuf, user_root: &Path, root: &Path) -> Result<Self> {
        let roots = [user_root, root].map(|own| own.as_os_str().as_bytes()).join(&0);
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join("sitecustomize.py"), MODULE))
            .and_then(|()| fs::write(folder.join("roots"), roots))
            .with_context(|| format!("cannot write in {}", shown(&folder)))?;
        Ok(Self { folder })
    }

    /// The files that Python has read from the user's folder, from its root.
    pub fn foreign_reads(&self) -> HashSet<PathBuf> {
        let noted = read_text(&self.folder.join("reads")).unwrap_or_default();
        noted.split_terminator('\0').map(|path| source_of(Path::new(path))).collect()
    }

    pub fn forget_reads(&self) {
        let _ = fs::remove_file(self.folder.join("reads"));
    }
}

/// The source of a file in `__pycache__`, which Python opens in its place. Any other path stays.
pub fn source_of(path: &Path) -> PathBuf {
    let source = || {
        let folder = path.parent().filter(|folder| folder.ends_with("__pycache__"))?.parent()?;
        Some(folder.join(format!("{}.py", path.file_name()?.to_str()?.split('.').next()?)))
    };
    source().unwrap_or(path.to_owned())
}
