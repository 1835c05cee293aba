//! Runs a kept command to its end, within a time limit, holding a bounded part of its output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::describe_exit;
use super::keeper::KeptChild;
use super::limits::{Limits, MOST_PROCESSES, Watch};
use crate::support::cancel::{Cancel, TICK};

/// The bytes that are kept of a stream's start, and of its end. A compiler's first error is at the
/// start, and a verdict at the end.
const HEAD: usize = 16 << 10;
const TAIL: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    TimedOut(Duration),
    OutOfMemory(u64),
    TooManyProcesses,
    Interrupted,
}

impl Ending {
    /// Completes a sentence that starts with the program's name.
    pub fn describe(self) -> String {
        match self {
            Self::Exited(code) => describe_exit(code),
            Self::TimedOut(limit) => {
                format!("was stopped at the time limit of {} s", limit.as_secs_f64())
            }
            Self::OutOfMemory(limit) => format!(
                "was stopped at the memory limit of {:.1} GiB",
                limit as f64 / f64::from(1 << 30)
            ),
            Self::TooManyProcesses => {
                format!("was stopped for starting more than {MOST_PROCESSES} processes")
            }
            Self::Interrupted => "was interrupted".to_owned(),
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub ending: Ending,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.ending == Ending::Exited(0)
    }

    pub fn last_line(&self) -> &str {
        self.stdout.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default().trim()
    }

    /// How `what` ended, then what it printed.
    pub fn account(&self, what: &str) -> String {
        let ending = format!("{what} {}", self.ending.describe());
        let output = format!("{}\n{}", self.stdout.trim(), self.stderr.trim());
        if output.trim().is_empty() { ending } else { format!("{ending}:\n{}", output.trim()) }
    }
}

/// Runs a command from [`super::keeper`] to its end, or to one of its limits.
pub fn run(mut command: Command, limits: Limits, cancel: &Cancel) -> Result<Finished> {
    let mut kept = KeptChild::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let mut streams =
        [Stream::new(kept.keeper.stdout.take()), Stream::new(kept.keeper.stderr.take())];
    let mut watch = Watch::new(&[kept.keeper.id()], limits, cancel);
    let mut cut_short = None;
    // The keeper holds both pipes, so they close only when the whole tree is gone.
    while streams.iter().any(|stream| stream.pipe.is_some()) {
        cut_short = cut_short.or_else(|| watch.reason_to_end());
        if cut_short.is_some() {
            kept.ask_to_end();
        }
        let read_some = read_ready(&mut streams)?;
        // Something outside the tree may have been handed a pipe, and never close it.
        if (!read_some || cut_short.is_some()) && kept.exit_code()?.is_some() {
            read_ready(&mut streams)?;
            break;
        }
    }
    let code = kept.end()?;
    let [stdout, stderr] = streams.map(Stream::into_text);
    Ok(Finished { ending: cut_short.unwrap_or(Ending::Exited(code)), stdout, stderr })
}

fn read_ready(streams: &mut [Stream]) -> Result<bool> {
    let mut open: Vec<&mut Stream> =
        streams.iter_mut().filter(|stream| stream.pipe.is_some()).collect();
    let mut polled: Vec<_> = open
        .iter()
        .flat_map(|stream| &stream.pipe)
        .map(|pipe| PollFd::new(pipe, PollFlags::IN))
        .collect();
    if polled.is_empty() || poll(&mut polled, Some(&Timespec::try_from(TICK)?)).is_err() {
        return Ok(false);
    }
    let ready: Vec<bool> = polled.iter().map(|pipe| !pipe.revents().is_empty()).collect();
    open.iter_mut().zip(&ready).filter(|(_, ready)| **ready).for_each(|(stream, _)| stream.read());
    Ok(ready.contains(&true))
}

struct Stream {
    pipe: Option<File>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Stream {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> Self {
        Self {
            pipe: pipe.map(|pipe| File::from(pipe.into())),
            head: Vec::new(),
            tail: VecDeque::new(),
            dropped: 0,
        }
    }

    fn read(&mut self) {
        let mut buffer = [0; 1 << 16];
        let Some(Ok(count @ 1..)) = self.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) else {
            self.pipe = None;
            return;
        };
        let (head, tail) = buffer[..count].split_at(count.min(HEAD - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let surplus = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..surplus);
        self.dropped += surplus;
    }

    fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.head.extend(format!("\n[{} bytes left out]\n", self.dropped).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}
