//! A child that shares one block of memory with its parent, and runs only while it is being asked.

use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use memmap2::MmapMut;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::exit_code;
use crate::os::system;

pub struct Worker {
    child: Child,
    channel: UnixStream,
    pub memory: MmapMut,
}

impl Worker {
    pub fn spawn(mut command: Command, bytes: usize) -> Result<Self> {
        let shared = system::shared_memory(bytes as u64)?;
        // SAFETY: the size stays, and the parent touches the bytes only while the child is stopped.
        let memory = unsafe { MmapMut::map_mut(&shared) }.context("cannot map the buffers")?;
        let (channel, theirs) = UnixStream::pair()?;
        command.stdin(shared).stdout(OwnedFd::from(theirs)).process_group(0);
        Ok(Self { child: command.spawn().context("cannot start a worker")?, channel, memory })
    }

    /// Waits for the child's next reply. The error is the exit code of a child that died instead.
    pub fn receive(&mut self) -> Result<[u64; 3], i32> {
        let mut reply = [[0; 8]; 3];
        match self.channel.read_exact(reply.as_flattened_mut()) {
            Ok(()) => Ok(reply.map(u64::from_le_bytes)),
            Err(_) => Err(self.end()),
        }
    }

    /// Has `receive` end a child that takes longer than this.
    pub fn limit_wait(&self, longest: Option<Duration>) {
        let _ = self.channel.set_read_timeout(longest);
    }

    pub fn resume_and_ask(&mut self) -> Result<[u64; 3], i32> {
        let _ = self.channel.write_all(&[1]);
        self.signal(Signal::CONT);
        self.receive()
    }

    /// Stops every thread, so that none works on, or spins, while the parent looks or times another.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        let stopped_or_dead =
            WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped_or_dead);
    }

    fn signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
    }

    fn end(&mut self) -> i32 {
        let _ = self.child.kill();
        self.child.wait().map_or(1, exit_code)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end();
    }
}

/// The child's side.
pub struct Parent {
    /// The socket to the parent. It closes only with the process, or the parent would end it before
    /// it has said why it failed.
    channel: ManuallyDrop<UnixStream>,
    pub memory: MmapMut,
}

impl Parent {
    /// Takes over stdin and stdout. From here on, what the child prints goes to stderr, and cannot
    /// pass for a reply.
    pub fn connect() -> Result<Self> {
        let channel = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdout(io::stderr())?;
        // SAFETY: see `Worker::spawn`.
        let memory = unsafe { MmapMut::map_mut(&io::stdin()) }?;
        Ok(Self { channel: ManuallyDrop::new(channel), memory })
    }

    /// Sends a reply, waits, and says whether the parent has asked again.
    pub fn reply_and_wait(&mut self, numbers: [u64; 3]) -> bool {
        self.channel.write_all(numbers.map(u64::to_le_bytes).as_flattened()).is_ok()
            && self.channel.read_exact(&mut [0]).is_ok()
    }
}
