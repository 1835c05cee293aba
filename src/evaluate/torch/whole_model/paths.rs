//! How a file that duse writes names the model's file.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;

/// The path with its links resolved, as far as it exists.
pub fn resolved(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(_), Some((folder, name))) => Ok(resolved(folder)?.join(name)),
        (outcome, _) => Ok(outcome?),
    }
}

/// The way from a folder to a path. Both are resolved.
pub fn relative_to(path: &Path, folder: &Path) -> PathBuf {
    let shared =
        path.components().zip(folder.components()).take_while(|(one, other)| one == other).count();
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(path.components().skip(shared)).collect()
}

/// The model's path with its folder resolved. The file itself may be a link, with code beside it.
pub fn in_resolved_folder(model: &Path) -> Result<PathBuf> {
    Ok(resolved(model.parent().unwrap_or(model))?.join(model.file_name().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_is_named_from_the_files_folder() {
        let way = |folder: &str| relative_to(Path::new("/a/b/m.py"), Path::new(folder));
        assert_eq!(
            ["/a/b", "/a", "/a/c/d"].map(way),
            ["m.py", "b/m.py", "../../b/m.py"].map(PathBuf::from)
        );
    }
}
