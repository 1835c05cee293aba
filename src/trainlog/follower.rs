//! Keeps up with the log of a run that is still going.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{LogReader, Reading, Tail};
use crate::os::slurm::JobClock;

pub struct Follower {
    path: PathBuf,
    fresh: LogReader,
    reader: LogReader,
    tail: Option<Tail>,
    pub job: JobClock,
    grew: bool,
}

impl Follower {
    /// Follows a file, which need not exist yet.
    pub fn new(path: &Path, reader: LogReader) -> Self {
        Self {
            path: path.to_owned(),
            fresh: reader.clone(),
            reader,
            tail: None,
            job: JobClock::start(),
            grew: false,
        }
    }

    /// Reads what is new, and says whether there was anything.
    pub fn poll(&mut self) -> Result<bool> {
        if self.tail.as_ref().map_or_else(|| self.path.exists(), Tail::was_truncated) {
            self.tail = Some(Tail::open(&self.path)?);
            self.reader = self.fresh.clone();
        }
        let clock = self.clock();
        if let Some(tail) = &mut self.tail {
            self.grew = tail.read_lines(|line| {
                self.job.read_line(line);
                self.reader.read_line(line, clock);
            })?;
        }
        Ok(self.grew)
    }

    /// What the log says so far, without a last line that may be only half written.
    pub fn reading(&self) -> Reading {
        let unfinished = self.unfinished();
        let is_whole = !self.grew || unfinished.ends_with(' ');
        self.reader.reading(if is_whole { unfinished } else { "" }, self.clock())
    }

    /// What the whole log says, once its writer has ended.
    pub fn finish(&self) -> Reading {
        self.reader.reading(self.unfinished(), self.clock())
    }

    fn unfinished(&self) -> &str {
        self.tail.as_ref().map_or("", Tail::unfinished)
    }

    fn clock(&self) -> Option<f64> {
        Some(self.job.elapsed().as_secs_f64())
    }
}
