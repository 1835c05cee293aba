//! The limits on a process tree, which whoever waits for it enforces.

use std::time::{Duration, Instant};

use super::tree::Process;
use super::{Ending, interrupt};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
pub const MOST_PROCESSES: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    /// Resident bytes. Address space cannot be limited, because CUDA reserves terabytes of it.
    pub memory: Option<u64>,
}

impl From<Duration> for Limits {
    fn from(time: Duration) -> Self {
        Self { time, memory: None }
    }
}

pub struct Watch {
    limits: Limits,
    root: u32,
    began: Instant,
    checked: Instant,
}

impl Watch {
    pub fn new(root: u32, limits: Limits) -> Self {
        Self { limits, root, began: Instant::now(), checked: Instant::now() }
    }

    pub fn reason_to_end(&mut self) -> Option<Ending> {
        if interrupt::requested() {
            return Some(Ending::Interrupted);
        }
        if self.began.elapsed() > self.limits.time {
            return Some(Ending::TimedOut(self.limits.time));
        }
        let most = self.limits.memory.filter(|_| self.checked.elapsed() >= CHECK_INTERVAL)?;
        self.checked = Instant::now();
        let processes = Process::find(self.root)?.tree();
        if processes.len() > MOST_PROCESSES {
            return Some(Ending::TooManyProcesses);
        }
        (processes.into_iter().filter_map(resident_bytes).sum::<u64>() > most)
            .then_some(Ending::OutOfMemory(most))
    }
}

/// Without mapped files, which every fork of a large program would count again. Shared buffers are
/// mapped twice, by the judge and a runner.
fn resident_bytes(id: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kilobytes =
        |key: &str| status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok();
    Some(1024 * (kilobytes("RssAnon:")? + kilobytes("RssShmem:")? / 2))
}
