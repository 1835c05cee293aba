//! What a worker with kernels may read: only what the unchanged model has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os::secrets::may_be_secret;

/// Where one of the user's modules is. A namespace package has no file.
#[derive(Serialize, Deserialize)]
pub struct Import {
    file: Option<PathBuf>,
    folders: Option<Vec<PathBuf>>,
}

/// What the unchanged model has read.
#[derive(Deserialize)]
pub struct Needs {
    files: Vec<PathBuf>,
    /// The folders that it has listed, such as a checkpoint's.
    pub folders: Vec<PathBuf>,
    pub imports: BTreeMap<String, Import>,
}

impl Needs {
    /// The paths to open beyond those that are `open` already. A model in the Hugging Face `cache`
    /// is opened as a whole, as it is for a candidate, since its files are links to each other.
    pub fn paths(&self, model: &Path, cache: Option<&Path>, open: &[PathBuf]) -> BTreeSet<PathBuf> {
        let cache = cache.and_then(|cache| cache.canonicalize().ok());
        let folder = model.parent().and_then(|folder| folder.canonicalize().ok());
        let cached_model = |file: &Path| {
            let is_cached = |own: &&Path| own.parent() == cache.as_deref() && own.is_dir();
            cache.as_ref().and(file.ancestors().find(is_cached)).map(Path::to_owned)
        };
        // The names of the folders above the model say nothing about its files.
        let is_secret = |file: &Path| {
            let near = [folder.as_deref(), model.parent()].into_iter().flatten();
            let near = near.filter_map(|folder| file.strip_prefix(folder).ok()).next();
            may_be_secret(&near.unwrap_or(file).to_string_lossy())
        };
        let path_for = |file: &PathBuf| {
            let real = file.canonicalize().ok()?;
            if open.iter().any(|own| real.starts_with(own)) {
                return None;
            }
            cached_model(&real).or_else(|| (!is_secret(file) && !is_secret(&real)).then_some(real))
        };
        self.files.iter().filter_map(path_for).chain([model.to_owned()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_is_opened_and_of_the_cache_only_the_model_that_was_read() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("secret-project");
        let names = "net.py w.bin .env lib/a.py hub/models--a/blobs/1 hub/token";
        let mut files = Vec::from_iter(names.split(' ').map(|name| root.join(name)));
        for file in &files {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        files.push(root.join("settings.txt"));
        std::os::unix::fs::symlink(".env", root.join("settings.txt")).unwrap();
        let needs = Needs { files, folders: Vec::new(), imports: BTreeMap::new() };
        assert_eq!(
            needs.paths(&root.join("net.py"), Some(&root.join("hub")), &[root.join("lib")]),
            ["hub/models--a", "net.py", "w.bin"].map(|name| root.join(name)).into()
        );
    }
}
