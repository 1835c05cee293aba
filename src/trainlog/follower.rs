//! Keeps up with the log of a run that is still going.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::metrics_file::MetricsReader;
use super::{LogReader, Reading, Tail};
use crate::os::slurm::JobClock;

pub struct Follower {
    log: Followed<LogReader>,
    metrics: Option<Followed<MetricsReader>>,
    pub job: JobClock,
    grew: bool,
    /// Whether it began with the run, so that its clock says when a line was written.
    is_timing: bool,
}

/// A file that need not exist yet, and that a new run may start over, with its reader.
struct Followed<R> {
    path: PathBuf,
    fresh: R,
    reader: R,
    tail: Option<Tail>,
}

impl<R: Clone> Followed<R> {
    fn new(path: &Path, reader: R) -> Self {
        Self { path: path.to_owned(), fresh: reader.clone(), reader, tail: None }
    }

    fn poll(&mut self, mut on_line: impl FnMut(&mut R, &str)) -> Result<bool> {
        if self.tail.as_ref().map_or_else(|| self.path.exists(), Tail::was_truncated) {
            self.tail = Some(Tail::open(&self.path)?);
            self.reader = self.fresh.clone();
        }
        let Some(tail) = &mut self.tail else { return Ok(false) };
        tail.read_lines(|line| on_line(&mut self.reader, line))
    }

    fn unfinished(&self) -> &str {
        self.tail.as_ref().map_or("", Tail::unfinished)
    }
}

impl Follower {
    /// Follows a log, and any metrics file that overrules it.
    pub fn new(log: &Path, metrics: Option<&Path>, reader: LogReader) -> Self {
        Self {
            metrics: metrics.map(|path| Followed::new(path, MetricsReader::like(&reader))),
            log: Followed::new(log, reader),
            job: JobClock::start(),
            grew: false,
            is_timing: true,
        }
    }

    /// The same for a run that began earlier. It takes all times from the log.
    pub fn joining_late(log: &Path, metrics: Option<&Path>, reader: LogReader) -> Self {
        Self { is_timing: false, ..Self::new(log, metrics, reader) }
    }

    /// Reads what is new, and says whether there was anything.
    pub fn poll(&mut self) -> Result<bool> {
        let clock = self.clock();
        self.grew = self.log.poll(|reader, line| {
            self.job.read_line(line);
            reader.read_line(line, clock);
        })?;
        let Some(metrics) = &mut self.metrics else { return Ok(self.grew) };
        Ok(metrics.poll(|reader, line| reader.read_line(line, clock))? || self.grew)
    }

    /// What the log says so far, without a last line that may be only half written.
    pub fn reading(&self) -> Reading {
        let unfinished = self.log.unfinished();
        let is_whole = !self.grew || unfinished.ends_with(' ');
        let log = self.log.reader.reading(if is_whole { unfinished } else { "" }, self.clock());
        match &self.metrics {
            Some(metrics) => metrics.reader.overrule(log),
            None => log,
        }
    }

    /// What the whole log says, once its writer has ended.
    pub fn finish(&self) -> Reading {
        let log = self.log.reader.reading(self.log.unfinished(), self.clock());
        let Some(metrics) = &self.metrics else { return log };
        let mut whole = metrics.reader.clone();
        whole.read_line(metrics.unfinished(), self.clock());
        whole.overrule(log)
    }

    fn clock(&self) -> Option<f64> {
        self.is_timing.then(|| self.job.elapsed().as_secs_f64())
    }
}
