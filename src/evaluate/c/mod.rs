//! C tasks. A candidate is compiled to a shared library, which only a runner process ever loads; a
//! judge process feeds that runner and the reference's, and compares what they wrote.

mod buffers;
mod dispute;
pub mod judge;
mod messages;
mod patterns;
mod reference;
pub mod runner;
mod side;
mod spec;
mod tolerance;
mod trial;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use self::buffers::Buffer;
use self::messages::{Finding, Learned, Question, Request};
pub use self::spec::{BufferEntry, CTask};
use super::confinement::blame_sandbox;
use super::devices::{CPU, Devices, Pool};
use super::evaluator::{Evaluator, Job, Proof, Resources};
use super::plan::Plan;
use super::verdict::Failure;
use super::{Facts, Measured, Measurement, Profile, Rejection, RejectionKind};
use crate::os::files::{read_source, shown};
use crate::os::process::{self, Finished, keeper};
use crate::os::sandbox::Policy;
use crate::os::{machine, system};
use crate::policy::timing::Effort;
use crate::support::cancel::INTERRUPTED;
use crate::support::error::problem;

const LIBRARY: &str = "kernel.so";
const REORDERED: &str = "reordered.so";
const REORDERING: [&str; 3] = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"];
const NATIVE: &str = if cfg!(target_arch = "x86_64") { "-march=native" } else { "-mcpu=native" };
const FLAGS: [&str; 5] =
    ["-O3", NATIVE, "-fPIC", "-shared", "-Werror=implicit-function-declaration"];

const LARGEST_FILE: u64 = 256 << 20;
const MOST_HEADERS: usize = 500;

pub struct CEvaluator {
    task: CTask,
    folder: PathBuf,
    compiler: String,
    reference: tempfile::TempDir,
    learned: Learned,
    devices: Devices,
    /// The turns at compiling. One core stays free for whatever is being timed.
    compilers: Pool<()>,
    resources: Resources,
}

/// The command in `CC`, else `cc`.
pub fn compiler() -> String {
    std::env::var("CC").ok().filter(|name| !name.trim().is_empty()).unwrap_or("cc".to_owned())
}

impl CEvaluator {
    /// Builds the reference, and has the task prove that it can tell a kernel from a trivial answer.
    pub fn new(folder: &Path, task: &CTask, resources: Resources, proof: Proof) -> Result<Self> {
        let mut evaluator = Self {
            task: task.clone(),
            folder: folder.to_owned(),
            compiler: compiler(),
            reference: resources.scratch.folder()?,
            learned: Learned::default(),
            devices: Devices::new(&[CPU.to_owned()], &resources)?,
            compilers: Pool::new(vec![(); (machine::cores() - 1).max(1)]),
            resources,
        };
        evaluator.learned = evaluator.prove(proof != Proof::Needed)?;
        Ok(evaluator)
    }

    fn prove(&mut self, allow_trivial: bool) -> Result<Learned> {
        let scratch = self.reference.path().to_owned();
        let job = Job {
            candidate: scratch.join("reference.c"),
            scratch,
            limits: self.resources.limits,
            measurement: Measurement::new(Effort::Quick),
        };
        std::fs::write(&job.candidate, read_source(&self.task.reference)?)?;
        let reason = match self.examine(&job, allow_trivial) {
            Ok(learned) => return Ok(learned),
            Err(_) if self.resources.cancel.is_cancelled() => return Err(anyhow!(INTERRUPTED)),
            Err(Failure::Error(error)) => return Err(error),
            Err(Failure::Rejected(rejection)) => rejection.message,
        };
        if std::mem::take(&mut self.resources.confinement.is_on)
            && self.examine(&job, allow_trivial).is_ok()
        {
            return Err(blame_sandbox(&reason));
        }
        Err(problem(
            format!("the task is at fault: {reason}"),
            format!("see {} and task.toml", shown(&self.task.reference)),
        ))
    }

    /// Builds the reference, and has the judge try the task. A rejection from here is the
    /// reference's.
    fn examine(&self, job: &Job, allow_trivial: bool) -> Result<Learned, Failure> {
        for (library, flags) in [(LIBRARY, &[][..]), (REORDERED, &REORDERING)] {
            self.compile(job, library, flags, vec![self.folder.clone()])?;
        }
        let _turn = self.devices.acquire()?;
        match self.consult_judge(job, Question::Task { allow_trivial })? {
            (Some(Finding::Sound(learned)), _) => Ok(learned),
            (Some(Finding::TaskFault(reason)), _) => {
                Err(Rejection::new(RejectionKind::Mismatch, reason).into())
            }
            (_, finished) => Err(failed(&finished, RejectionKind::Crash, "the reference")),
        }
    }

    fn consult_judge(&self, job: &Job, question: Question) -> Result<(Option<Finding>, Finished)> {
        let within = |folder: &Path| {
            self.resources.confinement.rules(Policy {
                writable: vec![folder.to_owned()],
                largest_file: LARGEST_FILE,
                ..Policy::default()
            })
        };
        let request = Request {
            buffers: self.task.buffers.clone(),
            reference: self.reference.path().join(LIBRARY),
            reordered: self.reference.path().join(REORDERED),
            rules: [within(self.reference.path())?, within(&job.scratch)?],
            plan: Plan::default(),
            question,
        };
        // The candidate's compiler has had the scratch folder, and may have left a link in it.
        let mut request_file = tempfile::NamedTempFile::new_in(self.resources.scratch.path())?;
        request_file.write_all(&serde_json::to_vec(&request)?)?;
        let mut command = keeper::command(system::own_program(), Some(request_file.path()));
        self.resources
            .confinement
            .clean_environment(command.arg("judge").current_dir(&job.scratch));
        let mut finished = process::run(command, job.limits, &self.resources.cancel)?;
        let answer = std::mem::take(&mut finished.stdout);
        Ok((serde_json::from_str(&answer).ok().filter(|_| finished.succeeded()), finished))
    }

    fn flags(&self) -> Vec<String> {
        let sizes = self.task.sizes.iter().map(|(name, size)| format!("-D{name}={size}"));
        FLAGS.iter().chain(system::LIBRARY_FLAGS).map(ToString::to_string).chain(sizes).collect()
    }

    fn compile(
        &self,
        job: &Job,
        library: &str,
        flags: &[&str],
        readable: Vec<PathBuf>,
    ) -> Result<(), Failure> {
        // The lowest priority, so that a compiler never takes a core from a kernel being timed.
        let mut command = self.resources.confinement.command(
            "nice",
            &job.scratch,
            Policy { readable, largest_file: LARGEST_FILE, ..Policy::default() },
        )?;
        command
            .args(["-n", "19"])
            .args(self.compiler.split_whitespace())
            .args(self.flags())
            .args(flags);
        let file = Path::new(".").join(job.candidate.file_name().unwrap_or_default());
        command
            .arg("-iquote")
            .arg(&self.folder)
            .args(["-x", "c"])
            .arg(file)
            .args(["-o", library, "-lm"]);
        command.current_dir(&job.scratch).env("TMPDIR", &job.scratch);
        let _turn = self.compilers.borrow();
        let finished = process::run(command, job.limits, &self.resources.cancel)?;
        if finished.ending == process::Ending::Exited(keeper::NOT_FOUND) {
            return Err(problem(
                format!("cannot start the C compiler `{}`", self.compiler),
                "install gcc or clang, or name one in CC",
            )
            .into());
        }
        if finished.succeeded() {
            Ok(())
        } else {
            Err(failed(&finished, RejectionKind::Build, "the compiler"))
        }
    }

    /// The headers in the task's folder. A candidate may read nothing else there, since it could be
    /// the user's whole project.
    fn headers(&self) -> Vec<PathBuf> {
        let list = |folder: &Path| {
            std::fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .collect::<Vec<_>>()
        };
        let near =
            list(&self.folder).into_iter().flat_map(|path| list(&path).into_iter().chain([path]));
        near.filter(|path| path.extension().is_some_and(|extension| extension == "h"))
            .take(MOST_HEADERS)
            .collect()
    }
}

fn failed(finished: &Finished, kind: RejectionKind, what: &str) -> Failure {
    Rejection::of_ending(finished.ending, kind, finished.account(what)).into()
}

impl Evaluator for CEvaluator {
    fn judge(&self, job: &Job) -> Result<Measured, Failure> {
        let is_reference = job.measurement.is_reference;
        let readable = if is_reference { vec![self.folder.clone()] } else { self.headers() };
        self.compile(job, LIBRARY, &[], readable)?;
        let _turn = self.devices.acquire()?;
        let question = Question::Candidate {
            library: job.scratch.join(LIBRARY),
            learned: self.learned.clone(),
            measurement: job.measurement,
        };
        match self.consult_judge(job, question)? {
            (Some(Finding::Timed(timing)), _) => Ok(timing.into()),
            (Some(Finding::Rejected(rejection)), finished) => {
                Err(rejection.with_output(&finished.stderr).into())
            }
            (Some(Finding::TaskFault(reason)), _) => {
                Err(anyhow!("the task is at fault: {reason}").into())
            }
            (_, finished) => Err(failed(&finished, RejectionKind::Crash, "the kernel")),
        }
    }

    fn profile(&self) -> Result<Profile> {
        let list = |is_input| {
            let buffers = self.task.buffers.iter().filter(|buffer| buffer.is_input == is_input);
            buffers.map(Buffer::describe).collect::<Vec<_>>().join("; ")
        };

        let conditions = [
            ("device", machine::describe_cpu()),
            ("inputs", list(true)),
            ("outputs", list(false)),
            ("build flags", format!("{} {} -lm", self.compiler, self.flags().join(" "))),
        ];
        let facts = Facts {
            kind: "c".to_owned(),
            language: "c".to_owned(),
            files: [("reference.c".to_owned(), read_source(&self.task.reference)?)].into(),
            conditions: conditions.map(|(name, value)| (name.to_owned(), value)).into(),
            cases: vec![list(true)],
            file_name: Some("candidate.c".to_owned()),
            base_time: None,
        };
        Ok(self.resources.profile(facts, machine::cpu_name()))
    }
}
