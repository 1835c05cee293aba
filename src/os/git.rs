//! The user's `git` program.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::files::{read_bytes_if_present, replace_file};
use super::process::shield_from_interrupt;
use super::system;
use crate::support::backoff::retry;

/// How long to wait for one of git's locks, which an editor or an agent may hold for a moment.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_PAUSE: Duration = Duration::from_millis(100);

/// The settings of every call. No hook may alter what was measured, no monitor may report a change
/// late, and the output is always UTF-8.
const SETTINGS: [&str; 4] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.safecrlf=false",
    "i18n.logOutputEncoding=UTF-8",
];
/// The variables that git does not get. They would point it at another repository than the
/// folder's, or change what a path means.
const IGNORED_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_LITERAL_PATHSPECS",
    "GIT_GLOB_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
];

/// Makes git, if the command runs it, work on the repository of the command's own folder.
pub fn clear_variables(command: &mut Command) {
    for variable in IGNORED_VARIABLES {
        command.env_remove(variable);
    }
}

#[derive(Clone, Debug)]
pub struct Git {
    folder: PathBuf,
    environment: Vec<(&'static str, std::ffi::OsString)>,
}

impl Git {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), environment: Vec::new() }
    }

    pub fn with(&self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        let mut git = self.clone();
        git.environment.push((variable, value.as_ref().to_owned()));
        git
    }

    /// The same, with duse as the author of its commits.
    pub fn as_duse(&self) -> Self {
        self.with("GIT_AUTHOR_NAME", "duse")
            .with("GIT_AUTHOR_EMAIL", "duse@localhost")
            .with("GIT_COMMITTER_NAME", "duse")
            .with("GIT_COMMITTER_EMAIL", "duse@localhost")
    }

    /// What git printed, without the closing newline.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = self.feed(arguments, b"")?;
        Ok(String::from_utf8_lossy(&output).trim_end_matches('\n').to_owned())
    }

    /// The paths that a command with `-z` printed.
    pub fn paths(&self, arguments: &[&str]) -> Result<Vec<String>> {
        Ok(self.run(arguments)?.split_terminator('\0').map(str::to_owned).collect())
    }

    /// Runs git with `input` on its stdin, and gives what it printed.
    pub fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let attempt = || {
            let output = self.output(arguments, input).context("cannot start git")?;
            if output.status.success() {
                return Ok(output.stdout);
            }
            let name = arguments.iter().find(|word| !word.starts_with('-') && !word.contains('='));
            let complaint = String::from_utf8_lossy(&output.stderr);
            bail!("git {} failed: {}", name.unwrap_or(&""), complaint.trim())
        };
        // Git tells a held lock from other failures only in its message.
        retry(LOCK_PAUSE, LOCK_TIMEOUT, attempt, |error| {
            error.to_string().contains(".lock': File exists")
        })
    }

    fn output(&self, arguments: &[&str], input: &[u8]) -> std::io::Result<Output> {
        let mut command = Command::new("git");
        clear_variables(&mut command);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        command.args(arguments).current_dir(&self.folder).envs(self.environment.iter().cloned());
        command.env("GIT_OPTIONAL_LOCKS", "0").env("LC_ALL", "C");
        // Git outlives a killed duse. From a pipe it could then read no paths, and take that for all.
        let mut stdin = system::shared_memory(input.len() as u64)?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        shield_from_interrupt(command.stdin(stdin)).output()
    }

    /// Each file of a tree and line in it that has one of the `words`, which stand one on a line.
    pub fn grep(
        &self,
        tree: &str,
        words: &str,
        pathspecs: &[String],
    ) -> Result<Vec<(String, String)>> {
        let options =
            "grep -I -z -w -F --no-color --no-line-number --no-column --no-recurse-submodules -f -";
        let pathspecs = pathspecs.iter().map(String::as_str);
        let arguments = Vec::from_iter(options.split(' ').chain([tree, "--"]).chain(pathspecs));
        let output = self.output(&arguments, words.as_bytes()).context("cannot start git")?;
        // Git exits with 1 if it finds nothing.
        if !matches!(output.status.code(), Some(0 | 1)) {
            bail!("git grep failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        let found = |line: &str| {
            let (file, text) = line.strip_prefix(tree)?.strip_prefix(':')?.split_once('\0')?;
            Some((file.to_owned(), text.to_owned()))
        };
        Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(found).collect())
    }

    /// Adds patterns to `.git/info/exclude`, which is no part of the user's history.
    pub fn exclude(&self, patterns: &[String]) -> Result<()> {
        let file = self.folder.join(self.run(&["rev-parse", "--git-path", "info/exclude"])?);
        let mut listed = read_bytes_if_present(&file)?.unwrap_or_default();
        let before = listed.len();
        for pattern in patterns {
            if !listed.split(|&byte| byte == b'\n').any(|line| line == pattern.as_bytes()) {
                listed.extend(listed.last().filter(|&&byte| byte != b'\n').map(|_| b'\n'));
                listed.extend(pattern.bytes().chain([b'\n']));
            }
        }
        if listed.len() == before { Ok(()) } else { replace_file(&file, &listed) }
    }

    /// The id of this content of the file, if git has ever stored it.
    pub fn stored_blob(&self, file: &str, content: &[u8]) -> Result<Option<String>> {
        let blob =
            String::from_utf8(self.feed(&["hash-object", "--stdin", "--path", file], content)?)?;
        let found = self.feed(&["cat-file", "--batch-check"], blob.as_bytes())?;
        Ok((!found.ends_with(b" missing\n")).then(|| blob.trim().to_owned()))
    }

    /// When a commit first gave the file this content, in seconds since 1970.
    pub fn first_committed(&self, file: &str, blob: &str) -> Option<u64> {
        let wanted = format!("--find-object={blob}");
        let times = self
            .run(&["log", "--all", "--reflog", "--no-patch", "--format=%ct", &wanted, "--", file])
            .ok()?;
        times.lines().filter_map(|time| time.parse().ok()).min()
    }
}
