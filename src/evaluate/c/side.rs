//! The judge's handle on one runner: its buffers, and the guard zones around them.

use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use rand::Rng;

use super::buffers::Buffer;
use super::runner::glimpse;
use crate::process::sandbox::Rules;
use crate::process::worker::Worker;
use crate::process::{describe_exit, myself};

const GUARD: usize = 4096;

pub struct Side<'a> {
    buffers: &'a [Buffer],
    places: Vec<Range<usize>>,
    outputs_start: usize,
    worker: Worker,
    canary: Vec<u8>,
}

pub struct Call {
    pub outputs: Vec<Vec<u8>>,
    /// Microseconds by the runner's clock, which a kernel could tamper with.
    pub claimed: f64,
    /// Microseconds by the judge's clock, the hand-over included.
    pub observed: f64,
}

impl<'a> Side<'a> {
    /// The inner error says what the kernel did wrong.
    pub fn start(
        library: &Path,
        rules: Option<&Rules>,
        buffers: &'a [Buffer],
        rng: &mut impl Rng,
    ) -> Result<Result<Self, String>> {
        let mut end = GUARD;
        let mut places = Vec::new();
        for buffer in buffers {
            places.push(end..end + buffer.bytes());
            end = (end + buffer.bytes()).next_multiple_of(GUARD) + GUARD;
        }
        let outputs_start = places[buffers.iter().filter(|buffer| buffer.is_input).count()].start;
        let mut command = myself("runner");
        command.args(
            rules.map(serde_json::to_string).transpose()?.map(|rules| format!("--rules={rules}")),
        );
        command.arg(library).args(places.iter().map(|place| place.start.to_string()));
        command.arg("--outputs").arg(outputs_start.to_string());
        let needed = |name: &str| name == "LD_LIBRARY_PATH" || name.starts_with("OMP_");
        // Unbound, OpenMP's threads often wake on one core, and wait for each other there.
        command
            .env_clear()
            .env("OMP_PROC_BIND", "true")
            .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(needed)));
        let mut worker = Worker::spawn(command, end)?;
        if let Err(code) = worker.receive() {
            return Ok(Err(format!("{} while loading", describe_exit(code))));
        }
        worker.pause();
        let mut canary = vec![0; 2 * GUARD];
        rng.fill_bytes(&mut canary);
        let mut side = Self { buffers, places, outputs_start, worker, canary };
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

    /// Runs the kernel once on `contents`, one for each buffer. The error says what it did wrong.
    pub fn call(&mut self, contents: &[Vec<u8>]) -> Result<Call, String> {
        for (place, bytes) in self.places.iter().zip(contents) {
            self.worker.memory[place.clone()].copy_from_slice(bytes);
        }
        let began = Instant::now();
        let [nanoseconds, glimpse_then] = self
            .worker
            .resume_and_ask()
            .map_err(|code| format!("{} during a call", describe_exit(code)))?;
        let observed = began.elapsed().as_secs_f64() * 1e6;
        self.worker.pause();
        self.check_guard_zones()?;
        if glimpse(&self.worker.memory[self.outputs_start..]) != glimpse_then {
            return Err("was still writing its output after it had returned".to_owned());
        }
        let mut outputs = Vec::new();
        for ((buffer, place), before) in self.buffers.iter().zip(&self.places).zip(contents) {
            let now = &self.worker.memory[place.clone()];
            if !buffer.is_input {
                outputs.push(now.to_vec());
            } else if let Some(byte) = first_difference(before, now) {
                return Err(format!(
                    "changed its input {}",
                    buffer.element_name(byte / buffer.element.size())
                ));
            }
        }
        Ok(Call { outputs, claimed: nanoseconds.max(1) as f64 / 1e3, observed })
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

fn first_difference(one: &[u8], other: &[u8]) -> Option<usize> {
    if one == other { None } else { one.iter().zip(other).position(|(one, other)| one != other) }
}
