//! The user's `git` program.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

#[derive(Clone, Debug)]
pub struct Git {
    folder: PathBuf,
}

impl Git {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    /// What git printed, without the closing newline.
    pub fn run<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<String> {
        let output = Command::new("git")
            .args(arguments)
            .current_dir(&self.folder)
            .env("GIT_OPTIONAL_LOCKS", "0")
            .stdin(Stdio::null())
            .output()
            .context("cannot start git")?;
        if !output.status.success() {
            bail!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
    }

    pub fn is_tracked_and_unmodified(&self, file: &str) -> bool {
        self.run(["ls-files", "--error-unmatch", "--", file]).is_ok()
            && self.run(["diff", "--quiet", "--", file]).is_ok()
    }

    /// When the file's present content was committed, in seconds since 1970.
    pub fn last_commit_time(&self, file: &str) -> Option<u64> {
        self.run(["diff", "--quiet", "HEAD", "--", file]).ok()?;
        self.run(["rev-list", "-1", "--timestamp", "HEAD", "--", file])
            .ok()?
            .split(' ')
            .next()?
            .parse()
            .ok()
    }
}
