//! A program that starts once, and forks a worker for each connection to its socket.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::keeper::KeptChild;
use super::limits::Watch;
use super::tree::Process;
use super::{Ending, describe_exit};
use crate::os::files::read_text;
use crate::os::system;
use crate::support::cancel::{Cancel, TICK};
use crate::support::text::excerpt;

const SOCKET: &str = "socket";
const LONGEST_MESSAGE: usize = 16 << 20;
/// How long the server may take to answer, or a killed worker to leave a driver's call.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Why there was no reply.
#[derive(Debug)]
pub enum NoReply {
    /// The other end has gone, or has sent something that is no reply.
    Closed,
    /// A limit was reached, or duse was interrupted.
    Stopped(Ending),
}

/// Lines of JSON over a socket. The two ends take turns.
pub struct Channel(UnixStream);

impl Channel {
    /// Sends a request, with a file descriptor if there is one, and waits for the reply.
    pub fn ask<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        attachment: Option<BorrowedFd<'_>>,
        watch: &mut Watch,
    ) -> Result<T, NoReply> {
        self.send(request, attachment).map_err(|_| NoReply::Closed)?;
        let (mut line, mut buffer) = (Vec::new(), [0; 1 << 14]);
        let tick = Timespec::try_from(TICK).ok();
        while !line.ends_with(b"\n") {
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], tick.as_ref()) == Ok(1) {
                match (&self.0).read(&mut buffer) {
                    Ok(count @ 1..) if line.len() < LONGEST_MESSAGE => {
                        line.extend(&buffer[..count])
                    }
                    _ => return Err(NoReply::Closed),
                }
            }
            if let Some(ending) = watch.reason_to_end() {
                return Err(NoReply::Stopped(ending));
            }
        }
        serde_json::from_slice(&line).map_err(|_| NoReply::Closed)
    }

    fn send(&self, request: &impl Serialize, attachment: Option<BorrowedFd<'_>>) -> Result<()> {
        let line = [serde_json::to_vec(request)?, b"\n".to_vec()].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if attachment.is_some() {
            control.push(SendAncillaryMessage::ScmRights(attachment.as_slice()));
        }
        let sent = sendmsg(&self.0, &[IoSlice::new(&line)], &mut control, SendFlags::empty())?;
        Ok((&self.0).write_all(&line[sent..])?)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct ForkServer {
    _kept: KeptChild,
    _folder: File,
    socket: PathBuf,
    log: PathBuf,
    cancel: Cancel,
}

impl ForkServer {
    /// Starts a command from [`super::keeper`] as the server. It runs in `folder`, and gets the
    /// socket's name.
    pub fn start(mut command: Command, folder: &Path, cancel: &Cancel) -> Result<Self> {
        let log = folder.join("server.log");
        let file = File::create(&log)?;
        let mut kept = KeptChild::spawn(
            command.arg(SOCKET).current_dir(folder).stderr(file.try_clone()?).stdout(file),
        )?;
        while !folder.join(SOCKET).exists() {
            if let Some(code) = kept.exit_code()? {
                bail!("it {}: {}", describe_exit(code), last_line(&log));
            }
            cancel.check()?;
            std::thread::sleep(Duration::from_millis(10));
        }
        let open = File::open(folder)?;
        let socket = system::short_path(&open, folder).join(SOCKET);
        Ok(Self { _kept: kept, socket, _folder: open, log, cancel: cancel.clone() })
    }

    /// Sends a request that the server carries out itself.
    pub fn tell(&self, request: &impl Serialize) -> Result<()> {
        self.connect::<()>(request, None).map(drop)
    }

    pub fn fork(&self, request: &impl Serialize) -> Result<Fork> {
        #[derive(Deserialize)]
        struct Ids {
            supervisor: u32,
            worker: u32,
        }
        let (ours, theirs) = UnixStream::pair()?;
        let (control, Ids { supervisor, worker }) = self.connect(request, Some(theirs.as_fd()))?;
        let tree = Process::find(supervisor);
        Ok(Fork {
            channel: Channel(ours),
            worker,
            supervisor,
            control,
            tree,
            cancel: self.cancel.clone(),
        })
    }

    fn connect<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        attachment: Option<BorrowedFd<'_>>,
    ) -> Result<(Channel, T)> {
        let died = || format!("the Python process has died: {}", last_line(&self.log));
        let control = Channel(UnixStream::connect(&self.socket).with_context(died)?);
        match control.ask(
            request,
            attachment,
            &mut Watch::new(&[], LONGEST_WAIT.into(), &self.cancel),
        ) {
            Ok(reply) => Ok((control, reply)),
            Err(NoReply::Closed) => Err(anyhow!(died())),
            Err(NoReply::Stopped(ending)) => Err(anyhow!("Python {}", ending.describe())),
        }
    }
}

fn last_line(log: &Path) -> String {
    excerpt(read_text(log).unwrap_or_default().trim().lines().last().unwrap_or_default(), 400)
}

/// A worker under a supervisor that adopts its orphans. Dropping it ends them all.
pub struct Fork {
    pub channel: Channel,
    pub worker: u32,
    /// The root of the whole tree.
    pub supervisor: u32,
    control: Channel,
    tree: Option<Process>,
    cancel: Cancel,
}

/// How a worker ended.
#[derive(Debug, Deserialize)]
pub struct WorkerExit {
    /// The exit code, as a shell gives it.
    pub code: i32,
    /// The end of what it printed.
    pub output: String,
}

impl Fork {
    /// Kills the worker, unless it has ended by itself.
    pub fn end(self) -> WorkerExit {
        let exit =
            self.control.ask(&(), None, &mut Watch::new(&[], LONGEST_WAIT.into(), &self.cancel));
        exit.unwrap_or(WorkerExit { code: 128 + libc::SIGKILL, output: String::new() })
    }
}

impl Drop for Fork {
    fn drop(&mut self) {
        if let Some(root) = self.tree {
            root.end_tree();
        }
    }
}
