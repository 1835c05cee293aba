//! Runs the trainer once, with its output in a file, and watches that file.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::fault::{self, MachineFault};
use super::{artifacts, seed};
use crate::night::checkout::device::Device;
use crate::os::files::{decode_lossy, shown};
use crate::os::process::Ending;
use crate::os::process::keeper::{KeptChild, Trace};
use crate::os::slurm::{self, JobClock, SlurmFailure};
use crate::os::suspension::SuspensionWatch;
use crate::policy::gate::{Decision, Ruling};
use crate::record::curve::Curve;
use crate::support::cancel::Cancel;
use crate::support::text::one_line;
use crate::trainlog::{Follower, LogReader, METRICS_VARIABLE, Reading};

/// How often a cancellation is looked for.
const PROCESS_POLL: Duration = Duration::from_millis(125);
/// The least and the most time between two looks at the log.
const LOG_POLL: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(250));
/// Within those bounds, it is this share of the time so far, so that a short run too is stopped soon.
const LOG_POLL_SHARE: f64 = 0.03;
/// How often the code is looked at for a change, which takes a system call a file.
const CODE_POLL: Duration = Duration::from_millis(250);
/// The longest time between two looks at the trainer's processes. The first ones come sooner.
const SLOWEST_TRACE: Duration = Duration::from_secs(30);
/// A run of this length has shown a loss by nine tenths of its time, unless it holds its output back.
const LONG_ENOUGH_TO_SHOW: Duration = Duration::from_secs(5);
/// The most bytes of a stored log. Of a longer one, the start and the end are kept.
const LONGEST_LOG: u64 = 16 << 20;

/// One run of the training command, with what watches it.
pub struct Trainer<'a> {
    pub command: &'a str,
    pub device: &'a Device,
    /// What the trainer gets as `DUSE_ID`.
    pub name: &'a str,
    pub seed: u64,
    pub log: &'a Path,
    /// The folder for its checkpoint, which is emptied first.
    pub artifacts: &'a Path,
    pub reader: LogReader,
    pub timeout: Duration,
    pub cancel: &'a Cancel,
    pub gate: Option<&'a dyn Fn(&Curve) -> Ruling>,
    /// Gets the clock and the curve, at each look at the log.
    pub on_progress: &'a mut dyn FnMut(&JobClock, &Curve),
    /// Gets what finds the trainer's processes, before they start and whenever there are more.
    pub on_processes: &'a dyn Fn(&Trace),
    /// Says whether the code has changed, after which the run can get no verdict.
    pub has_code_changed: &'a mut dyn FnMut() -> Result<bool>,
}

/// What ended a run.
pub enum TrainerEnd {
    Process(Ending),
    Gate(Ruling),
    Slurm(SlurmFailure),
    Machine(MachineFault),
    CodeChanged,
}

impl TrainerEnd {
    /// Whether the run ended through no fault of the edit, which so has had no verdict.
    pub fn is_inconclusive(&self) -> bool {
        match self {
            Self::Slurm(failure) => !failure.may_be_jobs_fault(),
            Self::Machine(_) | Self::CodeChanged | Self::Process(Ending::Interrupted) => true,
            Self::Process(_) | Self::Gate(_) => false,
        }
    }
}

pub struct Run {
    pub end: TrainerEnd,
    pub reading: Reading,
    /// Its time by the clock, without any in Slurm's queue or in a suspension.
    pub wall_seconds: f64,
    /// How long the machine, or duse, was suspended during it.
    pub suspended: Duration,
    /// Whether its losses only reached the log when it ended.
    pub was_buffered: bool,
}

impl Trainer<'_> {
    /// Runs the trainer to its end, or until it is stopped. The trainer's whole process tree is
    /// gone when this returns.
    pub fn run(self) -> Result<Run> {
        let create = |path: &Path| {
            fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| File::create(path))
                .with_context(|| format!("cannot write {}", shown(path)))
        };
        let metrics = std::path::absolute(self.log.with_extension("jsonl"))?;
        let (log, _) = (create(self.log)?, create(&metrics)?);
        let mut command = self.device.shell(self.command);
        // Python would hold its lines back from a file, and srun a line with no ending, from the gate.
        command
            .env("DUSE_ID", self.name)
            .env(seed::VARIABLE, self.seed.to_string())
            .env(artifacts::VARIABLE, artifacts::prepare(self.artifacts)?)
            .env(METRICS_VARIABLE, &metrics)
            .env("PYTHONUNBUFFERED", "1")
            .env("SLURM_UNBUFFEREDIO", "1")
            .stderr(log.try_clone()?)
            .stdout(log);
        if slurm::needs_own_job(self.command) {
            slurm::leave_job(&mut command);
        }
        let mut follower = Follower::new(self.log, Some(&metrics), self.reader);

        let (mut trace, suspension) = (Trace::begin(), SuspensionWatch::start());
        (self.on_processes)(&trace);
        let mut kept = KeptChild::spawn_traced(&mut command, &trace)?;
        let (mut last_poll, mut reading, mut last_growth) =
            (Instant::now(), Reading::default(), None);
        let (began, mut next_trace, mut was_disk_full) = (last_poll, last_poll, false);
        let (mut without_loss, mut next_code_poll) = (Duration::ZERO, began + CODE_POLL);
        let mut end = loop {
            let pause = (last_poll - began).mul_f64(LOG_POLL_SHARE).clamp(LOG_POLL.0, LOG_POLL.1);
            let left = pause.saturating_sub(last_poll.elapsed());
            // A shutdown reaches the trainer too, which may then print an early result and exit with 0.
            let exit_code = kept.exit_code_within(left.min(PROCESS_POLL))?;
            if self.cancel.is_cancelled() {
                break TrainerEnd::Process(Ending::Interrupted);
            } else if let Some(code) = exit_code {
                break TrainerEnd::Process(Ending::Exited(code));
            } else if last_poll.elapsed() < pause {
                continue;
            }
            last_poll = Instant::now();
            let grew = follower.poll()?;
            was_disk_full |= fault::is_disk_full(self.log);
            if follower.job.is_past(self.timeout + suspension.so_far().on_the_clock, self.command) {
                break TrainerEnd::Process(Ending::TimedOut(self.timeout));
            }
            if last_poll >= next_code_poll {
                next_code_poll = last_poll + CODE_POLL;
                if (self.has_code_changed)()? {
                    break TrainerEnd::CodeChanged;
                }
            }
            if last_poll >= next_trace {
                next_trace = last_poll + (began.elapsed() / 2).min(SLOWEST_TRACE);
                if trace.follow(&kept) {
                    (self.on_processes)(&trace);
                }
            }
            // One more look, well after the last growth, takes in a line that has no ending yet.
            last_growth = if grew { Some(last_poll) } else { last_growth };
            if grew || last_growth.take_if(|at| at.elapsed() >= LOG_POLL.1).is_some() {
                reading = follower.reading();
                // A run that has ended by itself has a result or an error, which says more than an abort.
                let ruling = self.gate.filter(|_| !reading.ended).map(|gate| gate(&reading.curve));
                if let Some(ruling) = ruling.filter(|ruling| ruling.verdict == Decision::Abort) {
                    break TrainerEnd::Gate(ruling);
                }
            }
            if reading.curve.is_empty() {
                without_loss = follower.job.elapsed();
            }
            (self.on_progress)(&follower.job, &reading.curve);
        };
        let suspended = suspension.so_far();
        let ran = follower.job.elapsed().saturating_sub(suspended.on_the_clock);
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
        if let TrainerEnd::Process(ending @ (Ending::Exited(_) | Ending::TimedOut(_))) = end {
            let has_failed = ending != Ending::Exited(0) || reading.last_metric.is_none();
            if let Some(fault) =
                machine_fault(self.log, &self.device.folder, has_failed, was_disk_full)
            {
                end = TrainerEnd::Machine(fault);
            }
        }
        // A log that cannot be shortened is still a log.
        let _ = shorten(self.log);
        let is_unused = metrics.metadata().is_ok_and(|file| file.len() == 0);
        let _ = if is_unused { fs::remove_file(&metrics) } else { shorten(&metrics) };
        let wall_seconds = ran.as_millis() as f64 / 1e3;
        let was_buffered = ran >= LONG_ENOUGH_TO_SHOW && without_loss > ran.mul_f64(0.9);
        Ok(Run { end, reading, wall_seconds, suspended: suspended.total, was_buffered })
    }
}

/// The machine's fault that explains a failed run, or that has cut a log short inside its result.
fn machine_fault(
    log: &Path,
    folder: &Path,
    has_failed: bool,
    was_disk_full: bool,
) -> Option<MachineFault> {
    let is_full = was_disk_full || fault::is_disk_full(log) || fault::is_disk_full(folder);
    if is_full && (has_failed || !end_of(log).ends_with('\n')) {
        return Some(MachineFault::DiskFull);
    }
    MachineFault::in_log(&last_lines(log, fault::LAST_LINES)).filter(|_| has_failed)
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
