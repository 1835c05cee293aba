//! What is known of the files that a trainer uses: which changed in its runs, and which its code names.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::tracked::Tracked;
use crate::memory::Memory;
use crate::night::checkout::file_kind::{FileKind, is_shell_script};
use crate::night::checkout::mention::CodeLine;
use crate::os::files::{LARGEST_SETTINGS, read_at_most};
use crate::os::secrets::is_dotenv;
use crate::record::Record;
use crate::support::text::is_among;

const BUILD_TOOLS: &str = "make gmake cmake ninja meson cargo bazel gradle mvn scons";
/// The most that a run's time may lack of the time from its log's creation to its end.
const START_UP: Duration = Duration::from_secs(1);

/// How many runs that gave a value are looked back on.
const WHOLE_RUNS: usize = 3;

/// When a file was last changed, against the recent runs in the user's folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Age {
    BeforeRun,
    DuringRun,
    /// It changed between them or since, or no run is known.
    Unknown,
}

#[derive(Default)]
pub struct Evidence {
    /// The newest comes first.
    runs: Vec<RangeInclusive<SystemTime>>,
    /// The user's paths that a run in a checkout has written through a link.
    pub written: HashSet<PathBuf>,
    /// The words and file names in the command and the code.
    names: HashSet<String>,
    /// Those that follow `../`.
    names_above: HashSet<String>,
    /// Whether the command or a shell script starts a build tool.
    pub builds: bool,
}

impl Evidence {
    /// `others` are the user's untracked files, which may be settings too.
    pub fn gather(memory: &Memory, root: &Path, tracked: &Tracked, others: &[PathBuf]) -> Self {
        let mut evidence = Self { runs: recent_runs(memory), ..Self::default() };
        let commands = memory.records.last().and_then(|own| own.training.setup.as_ref());
        let commands = commands.map(|setup| &setup.command).into_iter();
        commands.chain(&memory.settings.command).for_each(|command| evidence.read(command, true));
        for path in tracked.files.iter().chain(others) {
            let (file, name) = (root.join(path), path.to_string_lossy());
            if let Ok(target) = file.read_link() {
                evidence.read(&target.to_string_lossy(), false);
            }
            if (FileKind::of(&name).is_source() || is_dotenv(&name))
                && file.is_file()
                && let Ok(bytes) = read_at_most(&file, LARGEST_SETTINGS)
            {
                evidence.read(&String::from_utf8_lossy(&bytes), is_shell_script(&name));
            }
        }
        evidence
    }

    fn read(&mut self, text: &str, is_shell: bool) {
        let ends_name = |c: char| !c.is_alphanumeric() && !"_-.".contains(c);
        for line in text.lines() {
            let line = CodeLine { file: String::new(), text: line.to_owned() };
            let line = line.without_comment();
            for name in line.split(ends_name).filter(|name| !name.is_empty()) {
                self.builds |= is_shell && is_among(BUILD_TOOLS, name);
                if !self.names.contains(name) {
                    self.names.insert(name.to_owned());
                }
            }
            let above = line.split("../").skip(1).filter_map(|rest| rest.split(ends_name).next());
            self.names_above.extend(above.map(str::to_owned));
        }
    }

    pub fn age(&self, path: &Path, found: &Metadata) -> Age {
        match (self.runs.last(), found.modified()) {
            _ if self.written.contains(path) => Age::DuringRun,
            (_, Ok(changed)) if self.runs.iter().any(|run| run.contains(&changed)) => {
                Age::DuringRun
            }
            (Some(first), Ok(changed)) if changed < *first.start() => Age::BeforeRun,
            _ => Age::Unknown,
        }
    }

    /// Whether the code has the last part of a path.
    pub fn names(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.names.contains(&*name.to_string_lossy()))
    }

    /// Whether it has that part after `../`.
    pub fn names_above(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.names_above.contains(&*name.to_string_lossy()))
    }
}

/// The times of the last runs in the user's folder. A baseline counts only if no later run gave a
/// value, since it may also have installed an environment or downloaded data.
fn recent_runs(memory: &Memory) -> Vec<RangeInclusive<SystemTime>> {
    let ran_apart = |record: &Record| {
        let (own, is_experiment) = (&record.training, record.dimension.is_some());
        let mut night = memory.records.iter().filter(|other| other.training.night == own.night);
        let is_on_other_device = |other: &Record| {
            other.training.device_name.is_some() && other.training.device_name != own.device_name
        };
        is_experiment && own.device_name.is_some() && night.any(is_on_other_device)
    };
    let (mut runs, mut whole) = (Vec::new(), 0);
    for record in memory.records.iter().rev().filter(|record| !ran_apart(record)) {
        let Some(run) = time_of(memory, record) else { continue };
        if whole == WHOLE_RUNS || whole > 0 && record.baseline.is_none() {
            break;
        }
        whole += usize::from(record.value.is_some());
        runs.push(run);
    }
    runs
}

/// When a record's trainer ran. It goes by the log, whose times come from the clock of the disk.
fn time_of(memory: &Memory, record: &Record) -> Option<RangeInclusive<SystemTime>> {
    let log = fs::metadata(memory.stored_file(record.training.log.as_ref()?)?).ok()?;
    let took =
        Duration::try_from_secs_f64(record.training.wall_seconds?).ok()?.checked_add(START_UP)?;
    let last_line = log.modified().ok()?;
    let latest_end = last_line.checked_add(took)?;
    match log.created().ok().filter(|created| *created <= last_line) {
        Some(began) if last_line <= began + took => Some(began..=began + took),
        // Time in Slurm's queue is no part of what a run took.
        Some(began) => Some(began..=latest_end),
        None => Some(last_line.checked_sub(took)?..=latest_end),
    }
}
