//! Ending a process together with everything that it started.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::os::system;

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(700);
/// The same for srun, which has to reach Slurm's controller first, or its job would keep its GPU.
const SRUN_GRACE: Duration = Duration::from_secs(25);
/// How long to wait for a tree to end. A process inside a driver call cannot be killed until the
/// call returns.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// One process. The start time tells a process from a later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Process {
    id: u32,
    started: u64,
}

impl Process {
    /// The process with this id, or none if there is no such process or only its zombie.
    pub fn find(id: u32) -> Option<Self> {
        system::process(id).as_ref().map(Self::of)
    }

    fn of(entry: &system::Entry) -> Self {
        Self { id: entry.id, started: entry.started }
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

    fn grace(self) -> Duration {
        let is_srun = system::process(self.id).is_some_and(|entry| entry.name == "srun");
        if is_srun { SRUN_GRACE } else { GRACE }
    }

    /// The ids of some processes and their descendants.
    pub fn trees(roots: impl IntoIterator<Item = Self>) -> Vec<u32> {
        let mut tree = ProcessTree { members: roots.into_iter().collect() };
        tree.refresh();
        tree.members.into_iter().map(|process| process.id).collect()
    }

    /// This process and its descendants.
    pub fn tree(self) -> BTreeSet<Self> {
        let mut tree = ProcessTree::of(self);
        tree.refresh();
        tree.members.into_iter().collect()
    }

    /// Ends this process and its descendants, sparing the caller. Says whether all are gone.
    pub fn end_tree(self) -> bool {
        ProcessTree::of(self).end()
    }
}

/// A process and its descendants. One that was seen stays a member when it is orphaned.
pub(super) struct ProcessTree {
    members: HashSet<Process>,
}

impl ProcessTree {
    pub fn of(root: Process) -> Self {
        Self { members: HashSet::from([root]) }
    }

    /// What a child has left behind: its process group, and whatever has its `variable`. A process
    /// can leave the one by `setsid`, and lose the other by setting its title, but seldom does both.
    pub fn of_orphans(group: Option<u32>, variable: &str) -> Self {
        // SAFETY: getpgid takes no pointer.
        let group_of = |own: &Process| u32::try_from(unsafe { libc::getpgid(own.id as i32) }).ok();
        let (all, marked) = (system::processes(), system::processes_with(variable));
        let in_group =
            all.iter().map(Process::of).filter(|own| group.is_some() && group_of(own) == group);
        Self { members: in_group.chain(marked.iter().map(Process::of)).collect() }
    }

    pub fn add(&mut self, processes: impl Iterator<Item = Process>) {
        self.members.extend(processes);
    }

    /// Drops the dead, and adds the new descendants of the others.
    pub fn refresh(&mut self) {
        let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
        let mut found = Vec::new();
        for entry in system::processes() {
            let process = Process::of(&entry);
            if self.members.contains(&process) {
                found.push(process);
            } else {
                children.entry(entry.parent).or_default().push(process);
            }
        }
        let mut next = 0;
        while let Some(process) = found.get(next) {
            found.extend(children.remove(&process.id).unwrap_or_default());
            next += 1;
        }
        self.members = found.into_iter().collect();
    }

    /// Ends every member but the caller, and says whether they are all gone.
    pub fn end(&mut self) -> bool {
        let (began, mut warned) = (Instant::now(), HashSet::new());
        loop {
            self.refresh();
            let others = || self.members.iter().filter(|process| process.id != std::process::id());
            if others().next().is_none() || began.elapsed() > KILL_TIMEOUT {
                return others().next().is_none();
            }
            for &process in others() {
                if warned.insert(process) && began.elapsed() <= process.grace() {
                    process.signal(Signal::TERM);
                    process.signal(Signal::CONT);
                } else if began.elapsed() > process.grace() {
                    process.signal(Signal::KILL);
                }
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn an_orphan_that_was_seen_is_ended() {
        let mut shell = Command::new("sh");
        shell.args(["-c", "sleep 600 & echo $!; read _"]);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let id = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let orphan = Process::find(id.parse().unwrap()).unwrap();
        let mut tree = ProcessTree::of(Process::find(shell.id()).unwrap());
        tree.refresh();
        shell.wait().unwrap();
        assert!(orphan.is_alive() && tree.end() && !orphan.is_alive());
    }
}
