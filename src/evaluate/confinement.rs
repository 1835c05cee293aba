//! Whether a task's candidates run in the sandbox, and the commands that put them there.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::llm::keys::MODEL_KEYS;
use crate::os::process::keeper;
use crate::os::sandbox::{self, Policy, Rules};
use crate::support::error::problem;

/// Who wrote the candidates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// The user's own starter, with other numbers in it.
    Tuner,
    /// A file that was handed to `eval`.
    Unknown,
    /// A model or an agent, with any variable that holds its key.
    Model(Option<String>),
}

#[derive(Clone, Debug)]
pub struct Confinement {
    pub is_on: bool,
    /// What the task opens beyond the toolchain.
    pub readable: Vec<PathBuf>,
    pub variables: Vec<String>,
    pub warnings: Vec<String>,
    origin: Origin,
}

impl Confinement {
    pub fn new(is_wanted: bool, origin: &Origin) -> Result<Self> {
        let mut warnings = Vec::new();
        let is_on = match sandbox::ensure_available() {
            _ if !is_wanted => false,
            Ok(()) => true,
            Err(cause) if *origin == Origin::Tuner => {
                warnings.push(format!("the starter runs without a sandbox, because {cause}"));
                false
            }
            Err(cause) => {
                return Err(problem(
                    format!("candidates cannot be confined, because {cause}"),
                    "use Linux 6.2 or later with Landlock on. For code that you trust, or a machine that you can spare, add --no-sandbox",
                ));
            }
        };
        let origin = origin.clone();
        Ok(Self { is_on, readable: Vec::new(), variables: Vec::new(), warnings, origin })
    }

    pub fn rules(&self, mut policy: Policy) -> Result<Option<Rules>> {
        policy.readable.extend(self.readable.iter().cloned());
        self.is_on.then(|| policy.rules()).transpose()
    }

    /// Leaves the model's key out, and in the sandbox all else that no toolchain needs.
    pub fn clean_environment(&self, command: &mut Command) {
        if self.is_on {
            let opened = self
                .variables
                .iter()
                .filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
            command.env_clear().envs(sandbox::passed_environment().chain(opened));
        }
        remove_keys(command, &self.origin);
    }

    /// A kept command that may write to `scratch`, and use what `policy` names.
    pub fn command(
        &self,
        program: impl AsRef<OsStr>,
        scratch: &Path,
        mut policy: Policy,
    ) -> Result<Command> {
        policy.writable.push(scratch.to_owned());
        let mut command = keeper::confined(program, self.rules(policy)?.as_ref())?;
        self.clean_environment(&mut command);
        if self.is_on {
            command.envs(sandbox::scratch_environment(scratch));
        }
        Ok(command)
    }
}

pub fn remove_keys(command: &mut Command, origin: &Origin) {
    let own = if let Origin::Model(variable) = origin { variable.as_deref() } else { None };
    for key in MODEL_KEYS.map(|(_, variable)| variable).into_iter().chain(own) {
        command.env_remove(key);
    }
}

/// The error for a reference that works, but not in the sandbox.
pub fn blame_sandbox(reason: &str) -> anyhow::Error {
    problem(
        format!("the sandbox is in the way: the reference works only outside it. Inside, {reason}"),
        "open what it needs with --readable PATH, or turn the sandbox off with --no-sandbox",
    )
}
