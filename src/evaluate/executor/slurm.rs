//! Each evaluation as a Slurm job: `srun` in front of a hidden subcommand, with JSON in and out.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::local::LocalExecutor;
use crate::evaluate::confinement::remove_keys;
use crate::evaluate::cutoff::Costs;
use crate::evaluate::{
    Candidate, EvalContext, EvalOptions, Measurement, Origin, Profile, Rejection, RejectionKind,
    Survey, Task, TaskKind, Verdict,
};
use crate::os::files::shown;
use crate::os::process::{self, Ending, Finished};
use crate::os::scratch::Scratch;
use crate::os::slurm::{self, Retries, SlurmFailure};
use crate::os::toolchain::find_program;
use crate::os::{machine, signals};
use crate::policy::timing::Cost;
use crate::record::event::{Event, Events};
use crate::support::cancel::Cancel;
use crate::support::error::{SerializedError, problem};
use crate::support::sync::lock;
use crate::support::text::excerpt;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The start of the response's line. It is marked, because a cluster's prolog may print too.
const MARK: &str = "duse-reply ";
/// How long a job waits before it reports a failure. When Slurm ends a job, the candidate can get
/// its signal a moment before the judge does.
const SIGNAL_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
struct JobRequest {
    version: String,
    task: PathBuf,
    options: EvalOptions,
    origin: Origin,
    work: Work,
}

#[derive(Clone, Serialize, Deserialize)]
enum Work {
    /// The task is to prove itself.
    Prove,
    /// A candidate is to be judged, after others that had these costs.
    Measure(Candidate, Measurement, Vec<Cost>),
    Survey,
}

#[derive(Serialize, Deserialize)]
enum Finding {
    Proved,
    /// The verdict, and the candidate's own cost if that counts.
    Judged(Verdict, Option<Cost>),
    /// A survey that fails by itself is not worth another job.
    Surveyed(Result<Survey, SerializedError>),
}

impl Finding {
    fn rejected(rejection: Rejection) -> Self {
        Self::Judged(Verdict::Rejected(rejection), None)
    }

    fn is_success(&self) -> bool {
        !matches!(self, Self::Judged(Verdict::Rejected(_), _) | Self::Surveyed(Err(_)))
    }
}

#[derive(Serialize, Deserialize)]
struct JobResponse {
    node: String,
    outcome: Result<(Profile, Finding), SerializedError>,
}

pub struct SlurmExecutor {
    request: JobRequest,
    program: PathBuf,
    job_name: String,
    srun_options: Vec<String>,
    /// The hardware of the job in which the task proved itself.
    hardware: String,
    /// The user's own evaluator has nothing to survey, so no job is spent on that.
    has_survey: bool,
    scratch: Arc<Scratch>,
    events: Events,
    cancel: Cancel,
}

impl SlurmExecutor {
    pub fn prepare(
        task: &Task,
        context: &EvalContext,
        srun_options: &[String],
    ) -> Result<(Self, Profile)> {
        ensure!(
            find_program("srun").is_some(),
            problem(
                "cannot start srun",
                "run duse where Slurm is installed, such as on a login node"
            )
        );
        let request = JobRequest {
            version: VERSION.to_owned(),
            task: task.path.clone(),
            options: context.options.clone(),
            origin: context.origin.clone(),
            work: Work::Prove,
        };
        let program = std::env::current_exe().context("cannot find duse's own program")?;
        let job_name = format!("duse-{}", task.name);
        let scratch = Arc::clone(&context.scratch);
        let cluster = Self {
            request,
            program,
            job_name,
            srun_options: srun_options.to_vec(),
            hardware: String::new(),
            has_survey: !matches!(task.kind, TaskKind::Command(_)),
            scratch,
            events: context.events.clone(),
            cancel: context.cancel.clone(),
        };
        context.events.emit(Event::WaitingForCluster);
        let profile = cluster.prove()?;
        context.events.emit(Event::ClusterReady { hardware: &profile.hardware });
        Ok((Self { hardware: profile.hardware.clone(), ..cluster }, profile))
    }

    /// Has the task prove itself in a job. A failure that Slurm does not explain is a fault of the
    /// set-up, which no retry mends.
    fn prove(&self) -> Result<Profile> {
        let mut retries = Retries::default();
        loop {
            let (reply, finished) = self.submit(&self.request)?;
            self.cancel.check()?;
            match (reply, SlurmFailure::in_output(&finished.stderr)) {
                (Some(JobResponse { outcome: Ok((profile, _)), .. }), _) => return Ok(profile),
                (_, Some(failure))
                    if !failure.may_be_jobs_fault() && failure != SlurmFailure::BadRequest =>
                {
                    self.pause(&mut retries, Some(failure), failure.describe())?
                }
                (Some(JobResponse { node, outcome: Err(error) }), _) => {
                    return Err(error.into_error().context(format!("on the node {node}")));
                }
                (None, _) => {
                    let hint = format!(
                        "check --partition, --account, --gres and --srun-arg, and that the nodes see {} and the task",
                        shown(&self.program)
                    );
                    return Err(problem(excerpt(&finished.account("srun"), 1000), hint));
                }
            }
        }
    }

    pub fn measure(
        &self,
        candidate: &Candidate,
        measurement: Measurement,
        costs: &Costs,
    ) -> Result<Verdict> {
        let work = Work::Measure(candidate.clone(), measurement, lock(costs).clone());
        let Finding::Judged(verdict, cost) = self.complete(work)? else {
            bail!("a job gave no verdict")
        };
        lock(costs).extend(cost);
        Ok(verdict)
    }

    pub fn survey(&self) -> Result<Survey> {
        if !self.has_survey {
            return Ok(Survey::default());
        }
        match self.complete(Work::Survey)? {
            Finding::Surveyed(survey) => survey.map_err(SerializedError::into_error),
            Finding::Judged(Verdict::Rejected(rejection), _) => bail!(rejection.message),
            _ => bail!("a job gave no survey"),
        }
    }

    /// Submits a job until one comes to an end. One that is ended by its own fault, or by an
    /// interrupt, gives a rejection.
    fn complete(&self, work: Work) -> Result<Finding> {
        let (request, mut retries) =
            (JobRequest { work, ..self.request.clone() }, Retries::among_other_jobs());
        while !self.cancel.is_cancelled() {
            let (reply, finished) = self.submit(&request)?;
            let failure = SlurmFailure::in_output(&finished.stderr);
            let cause = match (reply, failure) {
                (Some(JobResponse { node, outcome: Ok((profile, finding)) }), _)
                    if finding.is_success()
                        || failure.is_none_or(SlurmFailure::may_be_jobs_fault) =>
                {
                    return self.ensure_same_hardware(&node, &profile).map(|()| finding);
                }
                _ if finished.ending == Ending::Interrupted => break,
                (_, Some(failure)) if failure.may_be_jobs_fault() => {
                    return Ok(Finding::rejected(Rejection::new(
                        RejectionKind::Limit,
                        failure.describe(),
                    )));
                }
                (_, Some(failure)) if failure != SlurmFailure::BadRequest => {
                    failure.describe().to_owned()
                }
                (Some(JobResponse { node, outcome: Err(error) }), None) => {
                    format!("on the node {node}: {}", error.into_error())
                }
                _ => excerpt(&finished.account("srun"), 600),
            };
            self.pause(&mut retries, failure, &cause)?;
        }
        Ok(Finding::rejected(Rejection::interrupted()))
    }

    /// Waits until a lost job may be submitted again, or fails if it has had all its tries.
    fn pause(
        &self,
        retries: &mut Retries,
        failure: Option<SlurmFailure>,
        cause: &str,
    ) -> Result<()> {
        let pause = retries.pause_after(failure).ok_or_else(|| {
            problem(
                format!("a job keeps failing; the last time, {cause}"),
                "see `sinfo`; `duse run --resume` goes on, and --srun-arg=--exclude=NODE avoids a bad node",
            )
        })?;
        self.events.emit(Event::JobResubmitted { cause });
        self.cancel.sleep(pause);
        Ok(())
    }

    fn ensure_same_hardware(&self, node: &str, profile: &Profile) -> Result<()> {
        ensure!(
            profile.hardware == self.hardware,
            problem(
                format!(
                    "{node} has {}, so its times cannot be compared with those on {}",
                    profile.hardware, self.hardware
                ),
                "ask for one kind, as in --gres gpu:h100:1 or --srun-arg=--constraint=NAME",
            )
        );
        Ok(())
    }

    /// Runs one job. The job enforces the limits itself, so its time in the queue counts against
    /// none.
    fn submit(&self, request: &JobRequest) -> Result<(Option<JobResponse>, Finished)> {
        let mut file = tempfile::NamedTempFile::new_in(self.scratch.path())
            .context("cannot create a scratch file")?;
        file.write_all(&serde_json::to_vec(request)?)?;

        let mut command = slurm::command(&self.job_name, &self.srun_options, file.path());
        remove_keys(command.arg(&self.program).arg("evaluation"), &request.origin);
        let finished = process::run(command, Duration::MAX.into(), &self.cancel)?;
        let line = finished.stdout.lines().rev().find_map(|line| line.split_once(MARK));
        Ok((line.and_then(|(_, json)| serde_json::from_str(json).ok()), finished))
    }
}

/// The job's side: reads a request on stdin, and gives the reply's line.
pub fn serve(events: &Events) -> Result<String> {
    let cancel = &signals::cancel_on_signal()?;
    let request: JobRequest = serde_json::from_reader(std::io::stdin().lock())?;
    let outcome = evaluate(&request, events, cancel);
    if !outcome.as_ref().is_ok_and(|(_, finding)| finding.is_success()) {
        std::thread::sleep(SIGNAL_DELAY);
        cancel.check()?;
    }
    let reply =
        JobResponse { node: machine::name(), outcome: outcome.map_err(SerializedError::of) };
    Ok(format!("\n{MARK}{}\n", serde_json::to_string(&reply)?))
}

fn evaluate(request: &JobRequest, events: &Events, cancel: &Cancel) -> Result<(Profile, Finding)> {
    let JobRequest { version, task, options, origin, work } = request;
    if version != VERSION {
        return Err(anyhow!("duse {version} started the run, and this is duse {VERSION}"));
    }
    let (task, context) =
        (Task::load(task)?, EvalContext::new(options, origin.clone(), events, cancel)?);
    let is_proved = !matches!(work, Work::Prove);
    let (local, mut profile) = LocalExecutor::prepare(&task, &context, is_proved)?;
    if profile.facts.language == "cpp" && options.dsl.is_none() {
        let warning = "torch finds no GPU in the job; check --gres and --python, or give --dsl cpp";
        profile.warnings.push(warning.to_owned());
    }
    let finding = match work {
        Work::Prove => Finding::Proved,
        Work::Measure(candidate, measurement, earlier) => {
            let costs = Costs::new(earlier.clone().into());
            let verdict = local.measure(candidate, *measurement, &costs)?;
            Finding::Judged(verdict, lock(&costs).get(earlier.len()).copied())
        }
        Work::Survey => Finding::Surveyed(local.survey().map_err(SerializedError::of)),
    };
    Ok((profile, finding))
}
