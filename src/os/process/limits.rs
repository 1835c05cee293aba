//! The limits on a process tree, which whoever waits for it enforces.

use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Ending;
use super::tree::Process;
use crate::os::system;
use crate::support::cancel::{Cancel, TICK};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The longest gap between two looks that counts. A longer one means that everything was paused, as
/// a suspended job or machine is.
const LONGEST_GAP: Duration = Duration::from_millis(400);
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

/// Watches some process trees, which share the limits.
pub struct Watch {
    limits: Limits,
    roots: Vec<u32>,
    cancel: Cancel,
    spent: Duration,
    looked: Instant,
    checked: Instant,
}

impl Watch {
    pub fn new(roots: &[u32], limits: Limits, cancel: &Cancel) -> Self {
        Self {
            limits,
            roots: roots.to_vec(),
            cancel: cancel.clone(),
            spent: Duration::ZERO,
            looked: Instant::now(),
            checked: Instant::now(),
        }
    }

    pub fn reason_to_end(&mut self) -> Option<Ending> {
        if self.cancel.is_cancelled() {
            return Some(Ending::Interrupted);
        }
        let gap = std::mem::replace(&mut self.looked, Instant::now()).elapsed();
        self.spent += if gap > LONGEST_GAP { TICK } else { gap };
        if self.spent > self.limits.time {
            return Some(Ending::TimedOut(self.limits.time));
        }
        let most = self.limits.memory.filter(|_| self.checked.elapsed() >= CHECK_INTERVAL)?;
        self.checked = Instant::now();
        let roots = self.roots.iter().filter_map(|&root| Process::find(root));
        let processes = Process::trees(roots);
        // The listing takes a while on a crowded machine, which must not pass for a pause.
        self.spent +=
            std::mem::replace(&mut self.looked, Instant::now()).elapsed().min(LONGEST_GAP);
        if processes.len() > MOST_PROCESSES {
            return Some(Ending::TooManyProcesses);
        }
        (processes.into_iter().filter_map(system::resident_bytes).sum::<u64>() > most)
            .then_some(Ending::OutOfMemory(most))
    }
}

/// Raises the limit on open files, which is often 1,024 or 256, as far as the system allows.
pub fn allow_open_files(count: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < count) {
        let current = Some(maximum.map_or(count, |most| most.min(count)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
