//! Starting a job with `srun`, and what Slurm's messages say of a job.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::process::keeper;
use crate::support::backoff::Backoff;
use crate::support::text::words;

/// The variables that are the user's own settings, and not about a surrounding job.
const OWN_VARIABLES: [&str; 8] =
    ["CONF", "CONF_SERVER", "JWT", "ACCOUNT", "PARTITION", "QOS", "RESERVATION", "TIMELIMIT"];

/// A kept `srun` of one task, which reads `stdin`. Add the program and its arguments.
pub fn command(name: &str, options: &[String], stdin: &Path) -> Command {
    let mut command = keeper::command("srun", Some(stdin));
    command.args(["--nodes=1", "--ntasks=1", "--export=ALL", "--job-name", name]).args(options);
    leave_job(command.env_remove("CUDA_VISIBLE_DEVICES"));
    command
}

pub fn is_job(script: &str) -> bool {
    words(script).any(|word| word == "srun")
}

/// Whether a script's `srun` asks for what a small job around duse cannot give it.
pub fn needs_own_job(script: &str) -> bool {
    let asks = |word: &str| {
        ["--gres", "--gpus", "--partition", "-G", "-p"].iter().any(|flag| word.starts_with(flag))
    };
    is_job(script) && own_gpus().is_none() && script.split_whitespace().any(asks)
}

/// Takes the surrounding job out of a command's environment. Otherwise srun would start a step of
/// that job, on that job's resources.
pub fn leave_job(command: &mut Command) {
    if std::env::var_os("SLURM_JOB_ID").is_some() {
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in names {
            if name.strip_prefix("SLURM_").is_some_and(|rest| !OWN_VARIABLES.contains(&rest)) {
                command.env_remove(name);
            }
        }
        command.env_remove("CUDA_VISIBLE_DEVICES");
    }
}

/// The numbers that the node knows this job's GPUs by. Within the job, they may all count from 0.
pub fn own_gpus() -> Option<String> {
    std::env::var("SLURM_STEP_GPUS").or_else(|_| std::env::var("SLURM_JOB_GPUS")).ok()
}

/// Why a job did not run to its own end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlurmFailure {
    Preempted,
    NodeLost,
    TimeLimit,
    OutOfMemory,
    /// The job was cancelled, which is also how one ends that is pre-empted with a grace time.
    Cancelled,
    /// The user has as many jobs as the cluster allows.
    QueueFull,
    ControllerDown,
    PartitionDown,
    BadRequest,
}

impl SlurmFailure {
    /// The failure that Slurm's messages name. Only they tell, since srun can exit with 0 after a
    /// node's failure.
    pub fn in_output(output: &str) -> Option<Self> {
        const SIGNS: [(SlurmFailure, &[&str]); 9] = [
            (SlurmFailure::Preempted, &["DUE TO PREEMPTION", "DUE TO JOB REQUEUE"]),
            (SlurmFailure::NodeLost, &["DUE TO NODE FAILURE", "Node failure on"]),
            (SlurmFailure::TimeLimit, &["DUE TO TIME LIMIT"]),
            (SlurmFailure::OutOfMemory, &["Out Of Memory"]),
            (SlurmFailure::Cancelled, &["CANCELLED AT", "has been cancelled", "has been revoked"]),
            (SlurmFailure::QueueFull, &["SubmitJob", "job queue full"]),
            (
                SlurmFailure::ControllerDown,
                &["Unable to contact slurm controller", "Socket timed out"],
            ),
            (SlurmFailure::PartitionDown, &["Required partition not available"]),
            (SlurmFailure::BadRequest, &["Unable to allocate resources", "Unable to create step"]),
        ];
        let is_slurms = |line: &&str| line.contains("srun: ") || line.contains("error: *** ");
        // Under --kill-on-bad-exit, one task's own failure cancels the others.
        let is_own_failure = |line: &&str| {
            line.contains("Exited with exit code") || line.contains("DUE TO TASK FAILURE")
        };
        let mut lines: Vec<&str> = output.lines().filter(is_slurms).collect();
        if let Some(first) = lines.iter().position(is_own_failure) {
            let later = lines.split_off(first);
            lines.extend(later.into_iter().filter(|line| {
                !line.contains("CANCELLED AT")
                    || line.contains("DUE TO PREEMPTION")
                    || line.contains("DUE TO NODE")
            }));
        }
        let is_there = |sign: &&str| lines.iter().any(|line| line.contains(sign));
        SIGNS.iter().find(|(_, signs)| signs.iter().any(is_there)).map(|(failure, _)| *failure)
    }

    /// Whether the job's own code may have brought it about.
    pub fn may_be_jobs_fault(self) -> bool {
        matches!(self, Self::TimeLimit | Self::OutOfMemory)
    }

    /// Whether it keeps a job from being submitted. srun may print it, and then succeed.
    pub fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::QueueFull | Self::ControllerDown | Self::PartitionDown | Self::BadRequest
        )
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Preempted => "the job was pre-empted",
            Self::NodeLost => "the job's node was lost",
            Self::TimeLimit => "the job reached Slurm's time limit",
            Self::OutOfMemory => "the job reached Slurm's memory limit",
            Self::Cancelled => "the job was cancelled",
            Self::QueueFull => {
                "Slurm's limit on submitted jobs is reached, for this user or account"
            }
            Self::PartitionDown => "the partition takes no jobs for now",
            Self::BadRequest => "Slurm refused the job",
            Self::ControllerDown => "Slurm's controller does not answer",
        }
    }
}

/// The tries that a lost job gets.
pub struct Retries {
    /// Whether duse's own jobs may fill the queue, so that a full one is no fault.
    shares_queue: bool,
    backoff: Backoff,
    faults: u32,
    refusals: u32,
}

impl Default for Retries {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
        Self { shares_queue: false, backoff, faults: 0, refusals: 0 }
    }
}

impl Retries {
    const MOST_FAULTS: u32 = 4;
    /// The most refusals, which with the doubling pauses take about a quarter of an hour.
    const MOST_REFUSALS: u32 = 20;

    pub fn among_other_jobs() -> Self {
        Self { shares_queue: true, ..Self::default() }
    }

    /// The pause before the next try, or none if it is time to give up. Slurm may have named no failure.
    pub fn pause_after(&mut self, failure: Option<SlurmFailure>) -> Option<Duration> {
        match failure {
            Some(SlurmFailure::BadRequest) => return None,
            Some(SlurmFailure::Preempted) => {}
            Some(SlurmFailure::QueueFull) if self.shares_queue => {}
            Some(failure) if failure.is_refusal() => self.refusals += 1,
            _ => self.faults += 1,
        }

        (self.faults <= Self::MOST_FAULTS && self.refusals <= Self::MOST_REFUSALS)
            .then(|| self.backoff.next_pause())
    }
}

/// The clock of a command that may start with `srun`. It stands still while the job is queued.
pub struct JobClock {
    ran: Duration,
    running_since: Option<Instant>,
    /// The time of the first line that is not Slurm's.
    first_output: Option<Duration>,
}

impl JobClock {
    pub fn start() -> Self {
        Self { ran: Duration::ZERO, running_since: Some(Instant::now()), first_output: None }
    }

    pub fn read_line(&mut self, line: &str) {
        let Some(message) = line.strip_prefix("srun: ").or(line.strip_prefix("salloc: ")) else {
            if self.first_output.is_none() && !line.is_empty() {
                self.first_output = Some(self.elapsed());
            }
            return;
        };
        let says = |signs: [&str; 2]| signs.iter().any(|sign| message.contains(sign));
        if says(["queued and waiting", "step creation temporarily disabled"]) {
            (self.ran, self.running_since) = (self.elapsed(), None);
        } else if self.is_queued() && says(["has been allocated resources", "Step created for"]) {
            self.running_since = Some(Instant::now());
        }
    }

    /// Whether the command has run for longer than `limit`. srun says nothing while a node boots or
    /// runs its prolog, so a job's time counts from its first output.
    pub fn is_past(&self, limit: Duration, command: &str) -> bool {
        const LONGEST_START: Duration = Duration::from_secs(1800);
        let start = is_job(command).then(|| self.first_output.unwrap_or(LONGEST_START));
        self.elapsed() > limit + start.unwrap_or_default()
    }

    pub fn is_queued(&self) -> bool {
        self.running_since.is_none()
    }

    pub fn elapsed(&self) -> Duration {
        self.ran + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_slurms_own_lines_name_a_mishap() {
        let step = "slurmstepd: error: *** STEP 4.0 ON n1 CANCELLED AT 2026-01-02T03:04:05";
        for (output, failure) in [
            (format!("loss: 3.1    {step} DUE TO PREEMPTION ***"), Some(SlurmFailure::Preempted)),
            (format!("{step} DUE TO TIME LIMIT ***"), Some(SlurmFailure::TimeLimit)),
            (format!("{step} ***\nsrun: error: Node failure on n1"), Some(SlurmFailure::NodeLost)),
            (format!("{step} ***"), Some(SlurmFailure::Cancelled)),
            (format!("srun: error: n1: task 1: Exited with exit code 1\n{step} ***"), None),
            ("srun: error: n1: task 0: Out Of Memory".into(), Some(SlurmFailure::OutOfMemory)),
            (
                "srun: error: Unable to allocate resources: Invalid account".into(),
                Some(SlurmFailure::BadRequest),
            ),
            ("srun: error: QOSMaxSubmitJobPerUserLimit".into(), Some(SlurmFailure::QueueFull)),
            ("srun: error: n1: task 0: Exited with exit code 1\nOut Of Memory".into(), None),
        ] {
            assert_eq!(SlurmFailure::in_output(&output), failure, "{output}");
        }
    }

    #[test]
    fn a_fault_ends_the_tries_and_a_preemption_never_does() {
        let tries = |failure| {
            let mut retries = Retries::default();
            (0..100).take_while(|_| retries.pause_after(failure).is_some()).count()
        };
        assert_eq!(
            [
                None,
                Some(SlurmFailure::NodeLost),
                Some(SlurmFailure::QueueFull),
                Some(SlurmFailure::Preempted)
            ]
            .map(tries),
            [4, 4, 20, 100]
        );
    }
}
