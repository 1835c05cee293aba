//! Ending a process together with everything that it started.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(700);
/// A process inside a driver call cannot be killed until the call returns.
const PATIENCE: Duration = Duration::from_secs(30);

/// The start time tells a process from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    id: u32,
    started: u64,
}

impl Process {
    /// None if there is no such process, or only its zombie.
    pub fn find(id: u32) -> Option<Self> {
        read_stat(id).map(|(process, _)| process)
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.id) == Some(self)
    }

    pub fn is_ours_to_end(self) -> bool {
        self.id > 1 && self.pid().is_some_and(|pid| test_kill_process(pid).is_ok())
    }

    fn pid(self) -> Option<Pid> {
        Pid::from_raw(self.id.try_into().ok()?)
    }

    fn signal(self, signal: Signal) {
        if let Some(pid) = self.pid() {
            let _ = kill_process(pid, signal);
        }
    }

    /// The ids of this process and its descendants.
    pub fn tree(self) -> Vec<u32> {
        with_descendants(&HashSet::from([self])).into_iter().map(|process| process.id).collect()
    }

    /// Ends this process and its descendants, sparing the caller. Says whether all are gone.
    pub fn end_tree(self) -> bool {
        let began = Instant::now();
        let mut known = HashSet::from([self]);
        let mut warned = HashSet::new();
        loop {
            let mut alive = with_descendants(&known);
            known.extend(&alive);
            alive.retain(|process| process.id != std::process::id());
            if alive.is_empty() || began.elapsed() > PATIENCE {
                return alive.is_empty();
            }
            for process in alive {
                if began.elapsed() > GRACE {
                    process.signal(Signal::KILL);
                } else if warned.insert(process) {
                    process.signal(Signal::TERM);
                    process.signal(Signal::CONT);
                }
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// The live ones among `roots`, and their descendants.
fn with_descendants(roots: &HashSet<Process>) -> Vec<Process> {
    let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
    let mut found = Vec::new();
    let ids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for (process, parent) in ids.filter_map(read_stat) {
        if roots.contains(&process) {
            found.push(process);
        } else {
            children.entry(parent).or_default().push(process);
        }
    }
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.id).unwrap_or_default());
        next += 1;
    }
    found
}

/// A live process and its parent's id, from the fields in proc_pid_stat(5).
fn read_stat(id: u32) -> Option<(Process, u32)> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    // A process whose first thread has ended shows as a zombie while its other threads run on.
    if ["Z", "X"].contains(fields.first()?) && fields.get(17)?.parse::<u32>().ok()? <= 1 {
        return None;
    }
    Some((Process { id, started: fields.get(19)?.parse().ok()? }, fields.get(1)?.parse().ok()?))
}
