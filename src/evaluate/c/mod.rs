//! C tasks. A candidate is compiled to a shared library for each case, which only a runner process
//! ever loads; a judge process feeds that runner and the reference's, and compares what they wrote.

mod buffers;
mod coarse;
mod compiler;
mod dispute;
mod extent;
mod facts;
mod flags;
mod includes;
pub mod judge;
mod language;
mod messages;
mod patterns;
mod peaks;
mod plain_build;
mod proof;
mod reference;
mod report;
pub mod runner;
mod side;
mod spec;
mod standalone;
mod steps;
mod survey;
mod tolerance;
mod trial;

use std::ffi::OsString;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};

use self::compiler::{Compilation, LARGEST_FILE, headers_in};
pub use self::extent::Extent;
use self::flags::{Flags, is_for_linker};
pub(super) use self::language::Language;
pub use self::language::refuse_cuda;
use self::messages::{Build, Finding, Learned, Question, Request, Submission};
pub(super) use self::report::Reporter;
pub use self::spec::{BufferEntry, CKeys, CTask};
pub(super) use self::standalone::standalone;
use super::confinement::blame_sandbox;
use super::cutoff::Cutoff;
use super::devices::{CPU, Devices, Pool};
use super::evaluator::{Evaluator, Job, Proof, Resources};
use super::plan::Plan;
use super::verdict::Failure;
use super::{Measured, Measurement, Profile, Rejection, RejectionKind, Survey};
use crate::os::files::{read_source, shown};
use crate::os::process::limits::Limits;
use crate::os::process::{self, keeper};
use crate::os::sandbox::Policy;
use crate::os::{machine, system};
use crate::policy::timing::Effort;
use crate::support::cancel::INTERRUPTED;
use crate::support::error::problem;

/// A source that builds under any warnings, and has a loop to report on.
const TINY: &str =
    "void duse_(int *duse_x);\nvoid duse_(int *duse_x) { while (*duse_x) *duse_x++ += 1; }\n";

pub struct CEvaluator {
    task: CTask,
    folder: PathBuf,
    reference: tempfile::TempDir,
    /// What candidates are held to in each case.
    learned: Vec<Learned>,
    devices: Devices,
    /// The turns at compiling.
    compilers: Pool<()>,
    /// How the compiler of C and that of C++ report on a build, once that has been tried.
    reporters: [OnceLock<Option<Reporter>>; 2],
    resources: Resources,
}

/// The command in `CC`, else `cc`.
pub fn compiler() -> String {
    Language::C.compiler()
}

/// The number of compilers that run at once. One core stays free for whatever is being timed.
fn most_compilers() -> usize {
    (machine::cores() - 1).max(1)
}

impl CEvaluator {
    /// Builds the reference, and has the task prove that it can tell a kernel from a trivial answer.
    pub fn new(folder: &Path, task: &CTask, resources: Resources, proof: Proof) -> Result<Self> {
        let mut evaluator = Self {
            task: task.clone(),
            folder: folder.to_owned(),
            reference: resources.scratch.folder()?,
            learned: Vec::new(),
            devices: Devices::new(&[CPU.to_owned()], &resources)?,
            compilers: Pool::new(vec![(); most_compilers()]),
            reporters: Default::default(),
            resources,
        };
        evaluator.learned = evaluator.prove(proof != Proof::Needed)?;
        Ok(evaluator)
    }

    /// Writes a source that duse trusts as it does the reference.
    fn own_job(&self, scratch: &Path, name: &str, language: Language, code: &str) -> Result<Job> {
        let candidate = scratch.join(name).with_extension(language.extension());
        std::fs::write(&candidate, code)?;
        Ok(Job {
            scratch: scratch.to_owned(),
            candidate,
            limits: self.resources.limits,
            measurement: Measurement { is_reference: true, ..Measurement::new(Effort::Quick) },
            cutoff: Cutoff::default(),
        })
    }

    fn reference_job(&self, scratch: &Path) -> Result<Job> {
        let code = read_source(&self.task.reference)?;
        self.own_job(scratch, "reference", self.task.reference_language(), &code)
    }

    fn prove(&mut self, allow_trivial: bool) -> Result<Vec<Learned>> {
        let job = self.reference_job(self.reference.path())?;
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
    fn examine(&self, job: &Job, allow_trivial: bool) -> Result<Vec<Learned>, Failure> {
        let count = self.task.cases.len();
        for build in [Build::Usual, Build::Reordered] {
            self.compile(job, build, 0..count)?;
        }
        match self.consult_judge(job, count, Question::Task { allow_trivial })? {
            Finding::Sound(learned) => Ok(learned),
            other => Err(Rejection::new(RejectionKind::Mismatch, other.into_reason()).into()),
        }
    }

    /// Takes a turn on the CPU, and asks the judge about the first `count` cases.
    fn consult_judge(
        &self,
        job: &Job,
        count: usize,
        question: Question,
    ) -> Result<Finding, Failure> {
        let what =
            if matches!(question, Question::Task { .. }) { "the reference" } else { "the kernel" };
        // The candidate's compiler has had the scratch folder, and may have left a link in it.
        let request = self.write_request(job, count, question)?;
        let mut command = keeper::command(system::own_program(), Some(request.path()));
        self.resources
            .confinement
            .clean_environment(command.arg("judge").current_dir(&job.scratch));
        let limits = Limits { time: job.limits.time.saturating_mul(count as u32), ..job.limits };
        let _turn = self.devices.acquire()?;
        let run = |limits| process::run(command, limits, &self.resources.cancel);
        let mut finished = job.cutoff.limit(limits, count, run)?;
        let answer = std::mem::take(&mut finished.stdout);
        match serde_json::from_str(&answer).ok().filter(|_| finished.succeeded()) {
            Some(Finding::Rejected(rejection)) => {
                Err(rejection.with_output(&finished.stderr).into())
            }
            Some(finding) => Ok(finding),
            None => {
                let account = finished.account(what);
                let account =
                    if count == 1 { self.task.cases[0].locate(&account) } else { account };
                Err(Rejection::of_ending(finished.ending, RejectionKind::Crash, account).into())
            }
        }
    }

    fn write_request(
        &self,
        job: &Job,
        count: usize,
        question: Question,
    ) -> Result<tempfile::NamedTempFile> {
        let within = |folder: &Path| {
            self.resources.confinement.rules(Policy {
                writable: vec![folder.to_owned()],
                largest_file: LARGEST_FILE,
                ..Policy::default()
            })
        };
        let request = Request {
            cases: self.task.cases[..count].to_vec(),
            reference: self.reference.path().to_owned(),
            rules: [within(self.reference.path())?, within(&job.scratch)?],
            plan: Plan::default(),
            tolerance: self.task.tolerance,
            // With one case, the limit on the judge itself is that case's.
            longest_call: (count > 1).then_some(job.limits.time),
            question,
        };
        let mut file = tempfile::NamedTempFile::new_in(self.resources.scratch.path())?;
        file.write_all(&serde_json::to_vec(&request)?)?;
        Ok(file)
    }

    fn compilation<'a>(&'a self, job: &'a Job, readable: Vec<PathBuf>) -> Compilation<'a> {
        let language = match job.measurement.is_reference {
            true => self.task.reference_language(),
            false => Language::of(&job.candidate).unwrap_or(self.task.language),
        };
        let (Resources { confinement, cancel, .. }, limits) = (&self.resources, job.limits);
        Compilation { source: &job.candidate, language, readable, confinement, limits, cancel }
    }

    /// The task's flags. A winner's file holds the headers that they would include.
    fn flags(&self, job: &Job) -> Flags {
        let flags = &self.task.flags;
        if job.measurement.is_export {
            flags.split_off_headers(&self.folder).0
        } else {
            flags.clone()
        }
    }

    /// Compiles a winner's file with the command in its head, far from its task.
    fn compile_alone(&self, job: &Job) -> Result<(), Failure> {
        let _turn = self.compilers.borrow();
        let compilation = self.compilation(job, Vec::new());
        let flags = self.flags(job).for_user(compilation.language);
        let words = flags.iter().map(String::as_str).filter(|flag| !is_for_linker(flag));
        compilation.run(&Vec::from_iter(words.chain(["-c"]).map(OsString::from)))
    }

    /// Builds the libraries of some cases, several at once, and stops at the first that fails. Gives
    /// the compiler's report on each, which is empty unless the job diagnoses.
    fn compile(
        &self,
        job: &Job,
        build: Build,
        cases: Range<usize>,
    ) -> Result<Vec<Vec<String>>, Failure> {
        let readable = match job.measurement.is_reference {
            true => vec![self.folder.clone()],
            false => headers_in(&self.folder),
        };
        let compilation = self.compilation(job, readable);
        let reporter =
            job.measurement.diagnoses.then(|| self.reporter(compilation.language)).flatten();
        let compile_case = &|number: usize| -> Result<_, Failure> {
            let _turn = self.compilers.borrow();
            let mut arguments = self.arguments(job, compilation.language, build, number);
            arguments.extend(reporter.iter().flat_map(|own| own.flags(number)).map(OsString::from));
            let place = self.task.cases[number].locate("");
            compilation.run(&arguments).map_err(|failure| failure.after(&place))?;
            Ok(reporter.and_then(|own| own.read(&job.candidate, number)).unwrap_or_default())
        };
        let mut reports = Vec::new();
        for numbers in Vec::from_iter(cases).chunks(most_compilers()) {
            let built = std::thread::scope(|scope| {
                let start = |&number| scope.spawn(move || compile_case(number));
                let threads = Vec::from_iter(numbers.iter().map(start));
                let built =
                    threads.into_iter().map(|own| own.join().expect("no compilation panics"));
                built.collect::<Result<Vec<_>, _>>()
            });
            reports.extend(built?);
        }
        Ok(reports)
    }

    /// How a language's compiler reports, if at all. The flags are tried once on a tiny source, so
    /// that they never fail a candidate.
    fn reporter(&self, language: Language) -> Option<Reporter> {
        let works = |reporter: &Reporter| -> Option<_> {
            let (folder, _turn) = (self.resources.scratch.folder().ok()?, self.compilers.borrow());
            let job = self.own_job(folder.path(), "tiny", language, TINY).ok()?;
            let mut arguments = self.arguments(&job, language, Build::Usual, 0);
            arguments.extend(reporter.flags(0).into_iter().map(OsString::from));
            let compilation = self.compilation(&job, vec![self.folder.clone()]);
            Compilation { language, ..compilation }.run(&arguments).ok()?;
            reporter.read(&job.candidate, 0)
        };
        let find = || Reporter::ALL.into_iter().find(|reporter| works(reporter).is_some());
        *self.reporters[language as usize].get_or_init(find)
    }

    /// What the compiler is given for the case with this number, beside the source.
    fn arguments(
        &self,
        job: &Job,
        language: Language,
        build: Build,
        number: usize,
    ) -> Vec<OsString> {
        let (cases, flags) = (&self.task.cases, self.flags(job));
        let mut words = language.flags();
        words.extend(extent::definitions(&cases[number].sizes));
        words.extend(flags.located(language, &self.folder));
        if build == Build::Reordered {
            words.extend(flags.other_order().iter().map(ToString::to_string));
        }
        words.extend(job.measurement.is_serial.then(|| "-fno-openmp".to_owned()));
        words.extend(["-lm", "-o", &build.library(number), "-iquote"].map(str::to_owned));
        words.into_iter().map(OsString::from).chain([self.folder.clone().into()]).collect()
    }
}

impl Evaluator for CEvaluator {
    fn judge(&self, job: &Job) -> Result<Measured, Failure> {
        if job.measurement.is_export && !job.measurement.is_serial {
            self.compile_alone(job)?;
        }
        let mut reports = Vec::new();
        let mut submit = |cases: Range<usize>| {
            reports.extend(self.compile(job, Build::Usual, cases.clone())?);
            let submission = Submission {
                folder: job.scratch.clone(),
                learned: self.learned.clone(),
                first_unchecked: cases.start,
                measurement: (cases.end == self.task.cases.len()).then_some(job.measurement),
            };
            self.consult_judge(job, cases.end, Question::Candidate(submission))
        };
        // Most wrong candidates fail in any case, so the later ones are built only if the first passes.
        let finding = match submit(0..1)? {
            Finding::Checked => submit(1..self.task.cases.len())?,
            finding => finding,
        };
        match finding {
            Finding::Timed(mut measured) => {
                let timed = measured.cases.iter().zip(reports);
                let slowest =
                    timed.max_by(|(one, _), (other, _)| one.gen_time.total_cmp(&other.gen_time));
                measured.diagnosis.compiler = slowest.map(|(_, report)| report).unwrap_or_default();
                Ok(*measured)
            }
            other => Err(anyhow!("the task is at fault: {}", other.into_reason()).into()),
        }
    }

    fn profile(&self) -> Result<Profile> {
        Ok(self.resources.profile(facts::of(&self.task)?, machine::cpu_name()))
    }

    fn survey(&self) -> Result<Survey> {
        Ok(Survey { reference: self.diagnose_reference()?, rooflines: self.measure_rooflines()? })
    }
}
