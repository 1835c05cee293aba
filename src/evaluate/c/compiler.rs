//! Starting a compiler, and what it may read of the task's folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use walkdir::WalkDir;

use super::flags::Flags;
use super::language::{Language, NATIVE, is_header};
use crate::evaluate::confinement::Confinement;
use crate::evaluate::verdict::Failure;
use crate::evaluate::{Rejection, RejectionKind};
use crate::os::process::limits::Limits;
use crate::os::process::{self, Ending, keeper};
use crate::os::sandbox::Policy;
use crate::support::cancel::Cancel;
use crate::support::error::problem;

pub const LARGEST_FILE: u64 = 256 << 20;
const MOST_HEADERS: usize = 500;

/// The compilation of one untrusted file, in the folder that holds it.
pub struct Compilation<'a> {
    pub source: &'a Path,
    pub language: Language,
    /// What the compiler may read, beside the toolchain and that folder.
    pub readable: Vec<PathBuf>,
    pub confinement: &'a Confinement,
    pub limits: Limits,
    pub cancel: &'a Cancel,
}

impl Compilation<'_> {
    /// Runs the compiler. The arguments follow the source, as libraries must.
    pub fn run(&self, arguments: &[OsString]) -> Result<(), Failure> {
        let (scratch, language) = (self.source.parent().unwrap_or(self.source), self.language);
        let policy = Policy {
            readable: self.readable.clone(),
            largest_file: LARGEST_FILE,
            ..Policy::default()
        };
        // The lowest priority, so that a compiler never takes a core from a kernel being timed.
        let mut command = self.confinement.command("nice", scratch, policy)?;
        command.args(["-n", "19"]).args(language.compiler().split_whitespace());
        let file = Path::new(".").join(self.source.file_name().unwrap_or_default());
        command.args(["-x", language.name()]).arg(file).args(arguments);
        command.current_dir(scratch).env("TMPDIR", scratch);
        let finished = process::run(command, self.limits, self.cancel)?;
        match finished.ending {
            Ending::Exited(0) => Ok(()),
            Ending::Exited(keeper::NOT_FOUND) => Err(not_found(language).into()),
            ending => {
                let account = finished.account("the compiler");
                Err(Rejection::of_ending(ending, RejectionKind::Build, account).into())
            }
        }
    }
}

fn not_found(language: Language) -> anyhow::Error {
    problem(
        format!(
            "cannot start the {} compiler `{}`",
            language.name().to_uppercase(),
            language.compiler()
        ),
        format!("install gcc or clang, or name one in {}", language.variable()),
    )
}

/// The names of the macros that the compiler defines itself, when it builds for this CPU.
pub fn predefined_macros(language: Language, flags: &Flags) -> Result<Vec<String>> {
    let compiler = language.compiler();
    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command
        .args(words)
        .arg(NATIVE)
        .args(flags.written(language).filter(|flag| flag.starts_with("-m")));
    command.args(["-dM", "-E", "-x", language.name(), "-"]).stdin(Stdio::null());
    let output = command.output().map_err(|_| not_found(language))?;
    let name = |line: &str| Some(line.split(' ').nth(1)?.to_owned());
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(name).collect())
}

/// The headers in a task's folder, and one level down. A candidate may read nothing else there,
/// since it could be the user's whole project.
pub fn headers_in(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).max_depth(2).follow_links(true).into_iter().flatten();
    entries
        .map(|entry| entry.into_path())
        .filter(|path| is_header(path))
        .take(MOST_HEADERS)
        .collect()
}
