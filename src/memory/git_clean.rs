//! Keeps `.duse/` from `git clean -x` and `git stash --all`, which spare a repository inside another.
//!
//! The folder's `.git` file names an empty repository inside the user's own `.git`. If that is
//! deleted, the folder is an ordinary one again, which its `.gitignore` hides.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::PRIVATE;
use crate::os::files::replace_file;
use crate::os::git::Git;

const EMPTY_REPOSITORY: &str = "duse-empty";

/// Makes a `.duse/` that lies in a work tree a repository of its own. It is safe to repeat.
pub fn protect(private: &Path) -> Result<()> {
    let git_file = private.join(".git");
    let named = fs::read_to_string(&git_file).unwrap_or_default();
    if named.strip_prefix("gitdir: ").is_some_and(|own| private.join(own.trim_end()).is_dir()) {
        return Ok(());
    }
    let private = private.canonicalize()?;
    let has_git = |(_, folder): &(usize, &Path)| folder.join(".git").exists();
    let around = private.ancestors().enumerate().skip(1).find(has_git);
    // An archive lies in a folder that is protected already.
    let Some((depth, root)) = around.filter(|(_, root)| !root.ends_with(PRIVATE)) else {
        return Ok(());
    };
    let git = Git::at(root);
    git.exclude(&[format!("{PRIVATE}/")])?;
    let empty = Path::new(&git.run(&["rev-parse", "--git-common-dir"])?).join(EMPTY_REPOSITORY);
    if !root.join(&empty).exists() {
        create_empty(&root.join(&empty))?;
    }
    // A relative path still holds after the project is moved or copied.
    let from_private = PathBuf::from_iter(vec![".."; depth]).join(empty);
    replace_file(&git_file, format!("gitdir: {}\n", from_private.display()).as_bytes())
}

/// Creates a repository with one empty commit, without which `git add --force .` would fail.
fn create_empty(path: &Path) -> Result<()> {
    let staged = tempfile::TempDir::with_prefix_in("duse-", path.parent().unwrap_or(path))?;
    let git = Git::at(staged.path()).with("GIT_DIR", staged.path()).as_duse();
    git.run(&["init", "--quiet", "--bare", "--template="])?;
    let commit =
        git.run(&["commit-tree", "--no-gpg-sign", "-m", "duse", &git.run(&["mktree"])?])?;
    git.run(&["update-ref", "HEAD", &commit])?;
    git.run(&["config", "core.bare", "false"])?;
    fs::set_permissions(&staged, fs::metadata(staged.path().join("refs"))?.permissions())?;
    Ok(fs::rename(&staged, path)?)
}
