//! Runs the trainer once, with its output in a file, and watches that file.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::os::files::{decode_lossy, shown};
use crate::os::process::Ending;
use crate::os::process::keeper::{self, KeptChild};
use crate::os::slurm::{self, JobClock, SlurmFailure};
use crate::policy::gate::{Decision, Ruling};
use crate::record::curve::Curve;
use crate::support::cancel::Cancel;
use crate::support::text::one_line;
use crate::trainlog::{Follower, LogReader, Reading};

/// How often the process is looked at, and how often its log.
const PROCESS_POLL: Duration = Duration::from_millis(125);
const LOG_POLL: Duration = Duration::from_millis(250);
const QUEUED_FILES_POLL: Duration = Duration::from_secs(3);
/// The most bytes of a stored log. Of a longer one, the start and the end are kept.
const LONGEST_LOG: u64 = 16 << 20;

/// One run of the training command, with what watches it.
pub struct Trainer<'a> {
    pub command: &'a str,
    pub folder: &'a Path,
    pub log: &'a Path,
    pub reader: LogReader,
    pub timeout: Duration,
    pub cancel: &'a Cancel,
    pub gate: Option<&'a dyn Fn(&Curve) -> Ruling>,
    /// Gets the clock and the curve, at each look at the log.
    pub on_progress: &'a mut dyn FnMut(&JobClock, &Curve),
    /// Says whether the files still hold the edit. It is asked while a job is in Slurm's queue, and
    /// has yet to read them.
    pub is_in_place: &'a dyn Fn() -> bool,
}

/// What ended a run.
pub enum TrainerEnd {
    Process(Ending),
    Gate(Ruling),
    Slurm(SlurmFailure),
    ChangedInQueue,
}

impl TrainerEnd {
    /// Whether the run ended through no fault of the edit, which so has had no verdict.
    pub fn is_inconclusive(&self) -> bool {
        match self {
            Self::Slurm(failure) => !failure.may_be_jobs_fault(),
            Self::ChangedInQueue | Self::Process(Ending::Interrupted) => true,
            Self::Process(_) | Self::Gate(_) => false,
        }
    }
}

pub struct Run {
    pub end: TrainerEnd,
    pub reading: Reading,
    pub wall_seconds: f64,
}

impl Trainer<'_> {
    /// Runs the trainer to its end, or until it is stopped. The trainer's whole process tree is
    /// gone when this returns.
    pub fn run(self) -> Result<Run> {
        let create = || {
            fs::create_dir_all(self.log.parent().unwrap_or(self.folder))
                .and_then(|()| File::create(self.log))
        };
        let log = create().with_context(|| format!("cannot write {}", shown(self.log)))?;
        let mut command = keeper::shell(self.command, None);
        // Python would hold its lines back from a file, and srun a line with no ending, from the gate.
        command
            .current_dir(self.folder)
            .env("PYTHONUNBUFFERED", "1")
            .env("SLURM_UNBUFFEREDIO", "1")
            .stderr(log.try_clone()?)
            .stdout(log);
        if slurm::needs_own_job(self.command) {
            slurm::leave_job(&mut command);
        }
        let mut follower = Follower::new(self.log, self.reader);

        let mut kept = KeptChild::spawn(&mut command)?;
        let (mut last_poll, mut reading, mut unsettled) =
            (Instant::now(), Reading::default(), false);
        let mut last_check = last_poll;
        let mut end = loop {
            std::thread::sleep(PROCESS_POLL);
            // A shutdown reaches the trainer too, which may then print an early result and exit with 0.
            let exit_code = kept.exit_code()?;
            if self.cancel.is_cancelled() {
                break TrainerEnd::Process(Ending::Interrupted);
            } else if let Some(code) = exit_code {
                break TrainerEnd::Process(Ending::Exited(code));
            } else if last_poll.elapsed() < LOG_POLL {
                continue;
            }
            last_poll = Instant::now();
            let grew = follower.poll()?;
            if follower.job.is_past(self.timeout, self.command) {
                break TrainerEnd::Process(Ending::TimedOut(self.timeout));
            } else if follower.job.is_queued() && last_check.elapsed() > QUEUED_FILES_POLL {
                last_check = Instant::now();
                // The job may have started during the look, and written a file itself.
                if !(self.is_in_place)() && follower.poll().map(|_| follower.job.is_queued())? {
                    break TrainerEnd::ChangedInQueue;
                }
            }
            // One more look after the last growth takes in a line that has no ending yet.
            if std::mem::replace(&mut unsettled, grew) || grew {
                reading = follower.reading();
                // A run that has ended by itself has a result or an error, which says more than an abort.
                let ruling = self.gate.filter(|_| !reading.ended).map(|gate| gate(&reading.curve));
                if let Some(ruling) = ruling.filter(|ruling| ruling.verdict == Decision::Abort) {
                    break TrainerEnd::Gate(ruling);
                }
            }
            (self.on_progress)(&follower.job, &reading.curve);
        };
        let wall_seconds = follower.job.elapsed().as_millis() as f64 / 1e3;
        kept.end()?;

        if !matches!(end, TrainerEnd::Gate(_)) {
            follower.poll()?;
            reading = follower.finish();
        }
        // A trainer that Slurm cut short may still evaluate, print a result and exit with 0.
        if let TrainerEnd::Process(Ending::Exited(code)) = end
            && let Some(failure) = SlurmFailure::in_output(&end_of(self.log))
            && (!failure.is_refusal() || code != 0 && reading.curve.is_empty())
        {
            end = TrainerEnd::Slurm(failure);
        }
        // A log that cannot be shortened is still a log.
        let _ = shorten(self.log);
        Ok(Run { end, reading, wall_seconds })
    }
}

fn read_end(file: &mut File, bytes: u64) -> io::Result<Vec<u8>> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
    let mut end = Vec::new();
    file.take(bytes).read_to_end(&mut end)?;
    Ok(end)
}

fn shorten(log: &Path) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).open(log)?;
    let length = file.metadata()?.len();
    if length > LONGEST_LOG {
        let end = read_end(&mut file, LONGEST_LOG / 4)?;
        file.set_len(LONGEST_LOG / 4)?;
        let gap = format!("\n[duse left out {} bytes]\n", length - LONGEST_LOG / 2);
        io::copy(&mut gap.as_bytes().chain(&end[..]), &mut file)?;
    }
    Ok(())
}

fn end_of(log: &Path) -> String {
    let end = File::open(log).and_then(|mut file| read_end(&mut file, 1 << 16)).unwrap_or_default();
    decode_lossy(&end).0.into_owned()
}

/// The last lines of a log. Of a line that was redrawn, only its last state counts.
pub fn last_lines(log: &Path, count: usize) -> Vec<String> {
    let text = end_of(log);
    let lines =
        text.lines().filter_map(|line| line.rsplit('\r').find(|state| !state.trim().is_empty()));
    // Python's lines of carets mean nothing once the indentation is gone.
    let lines = lines.filter(|line| line.contains(char::is_alphanumeric));
    let mut lines: Vec<String> = lines.rev().take(count).map(|line| one_line(line, 240)).collect();
    lines.reverse();
    lines
}
