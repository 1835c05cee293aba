//! The judge's handle on one runner: its buffers, and the guard zones around them.

use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::Rng;

use super::buffers::{Buffer, Contents};
use super::runner::sparse_hash;
use crate::evaluate::Rejection;
use crate::evaluate::RejectionKind::{self, Build, Crash, Limit, Violation};
use crate::os::process::worker::Worker;
use crate::os::process::{Ending, describe_exit, myself};
use crate::os::sandbox::Rules;
use crate::policy::timing::Sample;

const GUARD: usize = 4096;
/// How the variables begin that a runner's libraries need.
const NEEDED_VARIABLES: [&str; 4] = ["LD_LIBRARY_PATH", "OMP_", "OPENBLAS_", "MKL_"];

pub struct Side<'a> {
    buffers: &'a [Buffer],
    places: Vec<Range<usize>>,
    outputs_start: usize,
    worker: Worker,
    canary: Vec<u8>,
    longest: Option<Duration>,
}

pub struct Call {
    pub outputs: Contents,
    pub sample: Sample,
}

impl<'a> Side<'a> {
    /// Starts a runner that loads the library. A rejection from here or from `call` completes a
    /// sentence about the kernel.
    pub fn start(
        library: &Path,
        rules: Option<&Rules>,
        buffers: &'a [Buffer],
        longest: Option<Duration>,
        rng: &mut impl Rng,
    ) -> Result<Result<Self, Rejection>> {
        let mut end = GUARD;
        let mut places = Vec::new();
        for buffer in buffers {
            places.push(end..end + buffer.bytes());
            end = (end + buffer.bytes()).next_multiple_of(GUARD) + GUARD;
        }
        let outputs_start =
            places[buffers.iter().filter(|own| !own.role.is_output()).count()].start;
        let mut command = myself("runner");
        command.args(
            rules.map(serde_json::to_string).transpose()?.map(|rules| format!("--rules={rules}")),
        );
        command.arg(library).args(places.iter().map(|place| place.start.to_string()));
        command.arg("--outputs").arg(outputs_start.to_string());
        set_environment(&mut command);
        let mut worker = Worker::spawn(command, end)?;
        worker.limit_wait(longest);
        let began = Instant::now();
        if let Err(code) = worker.receive() {
            return Ok(Err(ended(code, Build, "while loading", began, longest)));
        }
        worker.pause();
        let mut canary = vec![0; 2 * GUARD];
        rng.fill_bytes(&mut canary);
        let mut side = Self { buffers, places, outputs_start, worker, canary, longest };
        for (zone, _) in side.guard_zones() {
            side.worker.memory[zone.clone()].copy_from_slice(&side.canary[..zone.len()]);
        }
        Ok(Ok(side))
    }

    /// Each zone, and the index of the buffer that follows it.
    fn guard_zones(&self) -> Vec<(Range<usize>, usize)> {
        let starts = [0].into_iter().chain(self.places.iter().map(|place| place.end));
        let ends = self.places.iter().map(|place| place.start).chain([self.worker.memory.len()]);
        starts.zip(ends).map(|(start, end)| start..end).zip(0..).collect()
    }

    /// Runs the kernel once on `contents`, one for each buffer.
    pub fn call(&mut self, contents: &[Vec<u8>]) -> Result<Call, Rejection> {
        for (place, bytes) in self.places.iter().zip(contents) {
            self.worker.memory[place.clone()].copy_from_slice(bytes);
        }
        let began = Instant::now();
        let [nanoseconds, preempted, glimpse_then] = self
            .worker
            .resume_and_ask()
            .map_err(|code| ended(code, Crash, "during a call", began, self.longest))?;
        let observed = began.elapsed().as_secs_f64() * 1e6;
        self.worker.pause();
        self.check_guard_zones().map_err(|message| Rejection::new(Violation, message))?;
        if sparse_hash(&self.worker.memory[self.outputs_start..]) != glimpse_then {
            return Err(Rejection::new(
                Violation,
                "was still writing its output after it had returned",
            ));
        }
        let mut outputs = Vec::new();
        for ((buffer, place), before) in self.buffers.iter().zip(&self.places).zip(contents) {
            let now = &self.worker.memory[place.clone()];
            if buffer.role.is_output() {
                outputs.push(now.to_vec());
            } else if let Some(byte) = first_difference(before, now) {
                let element = buffer.element_name(byte / buffer.element.size());
                return Err(Rejection::new(Violation, format!("changed its input {element}")));
            }
        }
        let [time, preempted] = [nanoseconds, preempted].map(|own| own as f64 / 1e3);
        let sample = Sample { time, preempted, overhead: observed - time, ..Sample::default() };
        Ok(Call { outputs, sample })
    }

    /// Makes a call that takes longer than this fail.
    pub fn limit_calls(&mut self, longest: Option<Duration>) {
        self.longest = longest;
        self.worker.limit_wait(longest);
    }

    fn check_guard_zones(&self) -> Result<(), String> {
        for (zone, next) in self.guard_zones() {
            let Some(offset) =
                first_difference(&self.canary[..zone.len()], &self.worker.memory[zone.clone()])
            else {
                continue;
            };
            let is_underrun = next == 0 || (offset > zone.len() / 2 && next < self.buffers.len());
            return Err(if is_underrun {
                format!("wrote before the start of `{}`", self.buffers[next].name)
            } else {
                format!("wrote past the end of `{}`", self.buffers[next - 1].name)
            });
        }
        Ok(())
    }
}

/// Gives a command the variables that a kernel runs with, and no others.
pub fn set_environment(command: &mut Command) {
    let needed = |name: &str| NEEDED_VARIABLES.iter().any(|start| name.starts_with(start));
    // Unbound, OpenMP's threads often wake on one core, and wait for each other there.
    command
        .env_clear()
        .env("OMP_PROC_BIND", "true")
        .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(needed)));
}

/// The rejection for a runner that gave no reply. `kind` applies unless it reached its time limit.
fn ended(
    code: i32,
    kind: RejectionKind,
    when: &str,
    began: Instant,
    longest: Option<Duration>,
) -> Rejection {
    // A socket's clock is coarse, so its time may be up a little early.
    match longest.filter(|longest| began.elapsed() >= longest.mul_f64(0.95)) {
        Some(limit) => Rejection::new(Limit, Ending::TimedOut(limit).describe()),
        None => Rejection::new(kind, format!("{} {when}", describe_exit(code))),
    }
}

fn first_difference(one: &[u8], other: &[u8]) -> Option<usize> {
    if one == other { None } else { one.iter().zip(other).position(|(one, other)| one != other) }
}
