//! C tasks. A candidate is compiled to a shared library, which only a runner process ever loads; a
//! judge process feeds that runner and the reference's, and compares what they wrote.

mod buffers;
pub mod judge;
pub mod runner;
mod side;
mod spec;
mod tolerance;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use self::judge::{Finding, Question, Request};
pub use self::spec::{BufferEntry, CTask};
use self::tolerance::Allowance;
use super::devices::{Devices, Pool};
use super::{Evaluator, INTERRUPTED, Job, Verdict, scratch_folder};
use crate::error::problem;
use crate::process::{self, Finished, interrupt, keeper};
use crate::text::{read_text, shown};

const LIBRARY: &str = "kernel.so";
const REORDERED: &str = "reordered.so";
const REORDERING: [&str; 3] = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"];
const NATIVE: &str = if cfg!(target_arch = "x86_64") { "-march=native" } else { "-mcpu=native" };
const FLAGS: [&str; 7] = [
    "-O3",
    NATIVE,
    "-fopenmp",
    "-fPIC",
    "-shared",
    "-Werror=implicit-function-declaration",
    "-Wl,-z,defs",
];

pub struct CEvaluator {
    task: CTask,
    folder: PathBuf,
    reference: tempfile::TempDir,
    allowances: Vec<Allowance>,
    /// One core stays free for whatever is being timed.
    compilers: Pool<()>,
}

impl CEvaluator {
    /// Builds the reference, and has the task prove that it can tell a kernel from a trivial answer.
    pub fn prepare(
        folder: &Path,
        task: &CTask,
        devices: &Devices,
        limit: Duration,
    ) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut evaluator = Self {
            task: task.clone(),
            folder: folder.to_owned(),
            reference: scratch_folder()?,
            allowances: Vec::new(),
            compilers: Pool::new(vec![(); (cores - 1).max(1)]),
        };
        let scratch = evaluator.reference.path().to_owned();
        let job = Job { candidate: scratch.join("reference.c"), scratch, limit };
        std::fs::write(&job.candidate, read_text(&task.reference)?)?;
        let blame = |reason| match interrupt::requested() {
            true => anyhow!(INTERRUPTED),
            false => problem(
                format!("the task is at fault: {reason}"),
                format!("see {} and task.toml", shown(&task.reference)),
            ),
        };
        for (library, flags) in [(LIBRARY, &[][..]), (REORDERED, &REORDERING)] {
            evaluator.compile(&job, library, flags)?.map_or(Ok(()), |reason| Err(blame(reason)))?;
        }
        let _device = devices.acquire()?.context(INTERRUPTED)?;
        let question = Question::Task {
            reordered: job.scratch.join(REORDERED),
            allow_trivial: task.allow_trivial,
        };
        evaluator.allowances = match evaluator.consult_judge(&job, question)? {
            (Some(Finding::Sound(allowances)), _) => allowances,
            (Some(Finding::TaskFault(reason)), _) => return Err(blame(reason)),
            (_, finished) => return Err(blame(finished.account("the reference"))),
        };
        Ok(evaluator)
    }

    fn consult_judge(&self, job: &Job, question: Question) -> Result<(Option<Finding>, Finished)> {
        let request = Request {
            buffers: self.task.buffers.clone(),
            reference: self.reference.path().join(LIBRARY),
            question,
        };
        let request_file = job.scratch.join("request.json");
        std::fs::write(&request_file, serde_json::to_vec(&request)?)?;
        let mut command =
            keeper::command(process::myself("judge").get_program(), Some(&request_file));
        command.arg("judge").current_dir(&job.scratch);
        let mut finished = process::run(command, job.limit)?;
        let answer = std::mem::take(&mut finished.stdout);
        Ok((serde_json::from_str(&answer).ok().filter(|_| finished.succeeded()), finished))
    }

    /// Gives the reason if it fails.
    fn compile(&self, job: &Job, library: &str, flags: &[&str]) -> Result<Option<String>> {
        let compiler = std::env::var("CC")
            .ok()
            .filter(|name| !name.trim().is_empty())
            .unwrap_or_else(|| "cc".to_owned());
        // The lowest priority, so that a compiler never takes a core from a kernel being timed.
        let mut command = keeper::command("nice", None);
        command.args(["-n", "19"]).args(compiler.split_whitespace()).args(FLAGS).args(flags);
        command.args(self.task.sizes.iter().map(|(name, size)| format!("-D{name}={size}")));
        let file = Path::new(".").join(job.candidate.file_name().unwrap_or_default());
        command
            .arg("-iquote")
            .arg(&self.folder)
            .args(["-x", "c"])
            .arg(file)
            .args(["-o", library, "-lm"]);
        command.current_dir(&job.scratch).env("TMPDIR", &job.scratch);
        let _turn = self.compilers.borrow();
        let finished = process::run(command, job.limit)?;
        if finished.ending == process::Ending::Exited(keeper::NOT_FOUND) {
            return Err(problem(
                format!("cannot start the C compiler `{compiler}`"),
                "install gcc or clang, or name one in CC",
            ));
        }
        Ok((!finished.succeeded()).then(|| finished.account("the compiler")))
    }
}

impl Evaluator for CEvaluator {
    fn build(&self, job: &Job) -> Result<Option<String>> {
        self.compile(job, LIBRARY, &[])
    }

    fn measure(&self, job: &Job, _device: &str) -> Result<Verdict> {
        let question = Question::Candidate {
            library: job.scratch.join(LIBRARY),
            allowances: self.allowances.clone(),
        };
        Ok(match self.consult_judge(job, question)? {
            (Some(Finding::Timed(timing)), _) => Verdict::Correct(timing),
            (Some(Finding::Wrong(reason)), finished) => {
                Verdict::Rejected(format!("{reason}\n{}", finished.stderr).trim().to_owned())
            }
            (Some(Finding::TaskFault(reason)), _) => {
                return Err(anyhow!("the task is at fault: {reason}"));
            }
            (_, finished) => Verdict::Rejected(finished.account("the kernel")),
        })
    }
}
