//! Each evaluation as a Slurm job: `srun` in front of a hidden subcommand, with JSON in and out.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::local::LocalExecutor;
use crate::evaluate::confinement::remove_keys;
use crate::evaluate::{
    Candidate, EvalContext, EvalOptions, Measurement, Origin, Profile, Rejection, RejectionKind,
    Task, Verdict,
};
use crate::os::files::shown;
use crate::os::process::{self, Ending, Finished};
use crate::os::scratch::Scratch;
use crate::os::slurm::{self, Retries, SlurmFailure};
use crate::os::toolchain::find_program;
use crate::os::{machine, signals};
use crate::record::event::{Event, Events};
use crate::support::cancel::Cancel;
use crate::support::error::{SerializedError, problem};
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
    /// The candidate to judge. Without one, the task is to prove itself.
    candidate: Option<(Candidate, Measurement)>,
}

#[derive(Serialize, Deserialize)]
struct JobResponse {
    node: String,
    outcome: Result<(Profile, Option<Verdict>), SerializedError>,
}

pub struct SlurmExecutor {
    request: JobRequest,
    program: PathBuf,
    job_name: String,
    srun_options: Vec<String>,
    /// The hardware of the job in which the task proved itself.
    hardware: String,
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
            candidate: None,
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

    pub fn measure(&self, candidate: &Candidate, measurement: Measurement) -> Result<Verdict> {
        let candidate = Some((candidate.clone(), measurement));
        let (request, mut retries) =
            (JobRequest { candidate, ..self.request.clone() }, Retries::among_other_jobs());
        while !self.cancel.is_cancelled() {
            let (reply, finished) = self.submit(&request)?;
            let failure = SlurmFailure::in_output(&finished.stderr);
            let cause = match (reply, failure) {
                (Some(JobResponse { node, outcome: Ok((profile, Some(verdict))) }), _)
                    if matches!(verdict, Verdict::Correct(_))
                        || failure.is_none_or(SlurmFailure::may_be_jobs_fault) =>
                {
                    return self.ensure_same_hardware(&node, &profile).map(|()| verdict);
                }
                _ if finished.ending == Ending::Interrupted => break,
                (_, Some(failure)) if failure.may_be_jobs_fault() => {
                    return Ok(Verdict::Rejected(Rejection::new(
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
        Ok(Verdict::Rejected(Rejection::interrupted()))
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
    if !matches!(outcome, Ok((_, None | Some(Verdict::Correct(_))))) {
        std::thread::sleep(SIGNAL_DELAY);
        cancel.check()?;
    }
    let reply =
        JobResponse { node: machine::name(), outcome: outcome.map_err(SerializedError::of) };
    Ok(format!("\n{MARK}{}\n", serde_json::to_string(&reply)?))
}

fn evaluate(
    request: &JobRequest,
    events: &Events,
    cancel: &Cancel,
) -> Result<(Profile, Option<Verdict>)> {
    let JobRequest { version, task, options, origin, candidate } = request;
    if version != VERSION {
        return Err(anyhow!("duse {version} started the run, and this is duse {VERSION}"));
    }
    let (task, context) =
        (Task::load(task)?, EvalContext::new(options, origin.clone(), events, cancel)?);
    let (local, mut profile) = LocalExecutor::prepare(&task, &context, candidate.is_some())?;
    if profile.facts.language == "cpp" && options.dsl.is_none() {
        let warning = "torch finds no GPU in the job; check --gres and --python, or give --dsl cpp";
        profile.warnings.push(warning.to_owned());
    }
    let measure = |(candidate, measurement): &(_, _)| local.measure(candidate, *measurement);
    Ok((profile, candidate.as_ref().map(measure).transpose()?))
}
