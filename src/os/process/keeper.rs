//! A child runs under a keeper: duse started again, which adopts the child's orphans and ends them
//! all when the child exits or its link to duse closes. A process group would miss workers that
//! call `setsid`, and a parent-death signal would miss grandchildren.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};
use serde::{Deserialize, Serialize};
use signal_hook::iterator::Signals;

use super::tree::{Process, ProcessTree};
use super::{exit_code, myself};
use crate::os::sandbox::Rules;
use crate::os::{machine, signals, system};
use crate::support::sync::lock;

/// The exit code for a program that cannot be started, as in a shell.
pub const NOT_FOUND: i32 = 127;
/// The variable that every process under one keeper inherits, with a value of that keeper's own.
const MARK: &str = "DUSE_KEEPER";
/// How often new descendants are noted, where orphans cannot be adopted.
const TRACKING_INTERVAL: Duration = Duration::from_millis(200);

/// A command that runs `program` under a keeper. Arguments added to it go to the program.
pub fn command(program: impl AsRef<OsStr>, stdin: Option<&Path>) -> Command {
    with_option(program, stdin.map(|file| ("--stdin", file.into())))
}

/// The same, with the program in the sandbox if there are rules.
pub fn confined(program: impl AsRef<OsStr>, rules: Option<&Rules>) -> Result<Command> {
    Ok(with_option(
        program,
        rules.map(serde_json::to_string).transpose()?.map(|rules| ("--rules", rules.into())),
    ))
}

fn with_option(program: impl AsRef<OsStr>, option: Option<(&str, OsString)>) -> Command {
    let mut command = myself("keeper");
    if let Some((flag, value)) = option {
        command.arg(flag).arg(value);
    }
    // Its own group keeps Ctrl-C away from it, so that duse decides when the child stops.
    command.arg("--").arg(program).process_group(0);
    command
}

/// A shell command under a keeper.
pub fn shell(script: &str, stdin: Option<&Path>) -> Command {
    let mut command = command("sh", stdin);
    command.arg("-c").arg(script).arg("sh");
    command
}

/// A running keeper. Dropping it ends the whole tree.
pub struct KeptChild {
    pub(super) keeper: Child,
    /// The keeper's stdin. It ends the tree when this closes, and has sent its child's id on it.
    link: UnixStream,
    /// The value of `MARK` in the tree, until the tree is known to be gone.
    mark: Option<String>,
}

/// What finds a kept tree again, in a later process, once both duse and the keeper are dead.
#[derive(Serialize, Deserialize)]
pub struct Trace {
    host: String,
    owner: Option<Process>,
    mark: String,
    /// The processes that were seen in the tree, since one can lose its variables.
    seen: BTreeSet<Process>,
}

impl Trace {
    /// For a tree that this process is about to start.
    pub fn begin() -> Self {
        let owner = Process::find(std::process::id());
        Self { host: machine::name(), owner, mark: new_mark(), seen: BTreeSet::new() }
    }

    /// Looks at the tree again, and says whether it has new members.
    pub fn follow(&mut self, child: &KeptChild) -> bool {
        let members = Process::find(child.keeper.id()).map(Process::tree).unwrap_or_default();
        let has_grown = !members.is_subset(&self.seen);
        self.seen = members;
        has_grown
    }

    /// Ends the tree, unless its owner lives. The trace may come from a copy of the owner's files.
    pub fn end_orphans(&self) {
        if self.host == machine::name() && !self.owner.is_some_and(Process::is_alive) {
            let mut tree = ProcessTree::of_orphans(None, &format!("{MARK}={}", self.mark));
            tree.add(self.seen.iter().copied());
            tree.end();
        }
    }
}

fn new_mark() -> String {
    format!("{:016x}", rand::random::<u64>())
}

impl KeptChild {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Self::spawn_marked(command, new_mark())
    }

    pub fn spawn_traced(command: &mut Command, trace: &Trace) -> Result<Self> {
        Self::spawn_marked(command, trace.mark.clone())
    }

    fn spawn_marked(command: &mut Command, mark: String) -> Result<Self> {
        let (link, theirs) = UnixStream::pair().context("cannot start a child process")?;
        let keeper = command.env(MARK, &mark).stdin(OwnedFd::from(theirs)).spawn();
        // The command would otherwise hold the keeper's end open.
        command.stdin(Stdio::null());
        Ok(Self { keeper: keeper.context("cannot start a child process")?, link, mark: Some(mark) })
    }

    pub fn exit_code(&mut self) -> Result<Option<i32>> {
        Ok(self.keeper.try_wait().context("cannot wait for a child process")?.map(exit_code))
    }

    /// The same after a pause, which ends as soon as the keeper does.
    pub fn exit_code_within(&mut self, pause: Duration) -> Result<Option<i32>> {
        // With no event asked for, only the closing of the keeper's end wakes this.
        let mut link = [PollFd::new(&self.link, PollFlags::empty())];
        match poll(&mut link, Some(&Timespec::try_from(pause)?)) {
            Ok(1..) => {
                Ok(Some(exit_code(self.keeper.wait().context("cannot wait for a child process")?)))
            }
            _ => self.exit_code(),
        }
    }

    /// Has the keeper end the tree, and does not wait for that.
    pub fn ask_to_end(&self) {
        let _ = self.link.shutdown(Shutdown::Write);
    }

    /// Ends the tree, and waits until it is gone.
    pub fn end(&mut self) -> Result<i32> {
        self.ask_to_end();
        let status = self.keeper.wait().context("cannot wait for a child process")?;
        // A keeper that was itself killed has left its tree behind.
        if let Some(mark) = self.mark.take().filter(|_| status.code().is_none()) {
            let mut child = [0; 4];
            let is_sent =
                self.link.set_nonblocking(true).and_then(|()| self.link.read_exact(&mut child));
            let group = is_sent.ok().map(|()| u32::from_le_bytes(child));
            ProcessTree::of_orphans(group, &format!("{MARK}={mark}")).end();
        }
        Ok(exit_code(status))
    }
}

impl Drop for KeptChild {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// The keeper's side. It gives the exit code of the child.
pub fn supervise(words: &[OsString], stdin: Option<&Path>, rules: Option<Rules>) -> Result<i32> {
    system::adopt_orphans()?;
    let me = Process::find(std::process::id()).context("cannot list the processes")?;
    let mut signals = Signals::new(signals::stopping_signals())?;
    let program = &words[0];
    let mut command = Command::new(program);
    command.args(&words[1..]).process_group(0);
    command.stdin(stdin.map_or(Ok(Stdio::null()), |file| File::open(file).map(Stdio::from))?);
    if let Some(rules) = rules {
        // SAFETY: this process has one thread so far, so its fork may allocate.
        unsafe { command.pre_exec(move || rules.enforce()) };
    }
    // SAFETY: it allocates nothing. This covers a keeper that is itself killed.
    unsafe { command.pre_exec(system::end_with_parent) };
    let child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;

    let _ = rustix::io::write(io::stdin(), &child.id().to_le_bytes());
    let tracked = (!system::ADOPTS_ORPHANS).then(|| track_descendants(me));
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        me.end_tree();
    });
    std::thread::spawn(move || {
        if signals.forever().next().is_some() {
            me.end_tree();
        }
    });

    let code = loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == Pid::from_child(&child) => {
                break status
                    .exit_status()
                    .unwrap_or(128 + status.terminating_signal().unwrap_or(0));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    };
    if let Some(tree) = tracked {
        lock(&tree).end();
        // For those that were orphaned between two looks.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    }
    if reap_and_look_for_more() {
        me.end_tree();
        reap_and_look_for_more();
    }
    Ok(code)
}

fn track_descendants(root: Process) -> Arc<Mutex<ProcessTree>> {
    let tree = Arc::new(Mutex::new(ProcessTree::of(root)));
    let shared = Arc::clone(&tree);
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(TRACKING_INTERVAL);
            lock(&shared).refresh();
        }
    });
    tree
}

/// Collects the children that have ended, and says whether any other is left.
fn reap_and_look_for_more() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}
