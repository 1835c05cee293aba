//! The experiments and the rescue pool, and the only code that touches their files.

mod amend;
pub mod describe;
mod direction;
mod dropping;
mod family;
mod git_clean;
mod header;
mod lifecycle;
mod limits;
mod location;
mod nights;
mod notes;
mod paths;
mod recovery;
mod repeats;
mod selection;
pub mod settings;
mod staged_write;
mod steering;
pub mod stock_file;
mod store;
mod stored;
mod timing;
mod upgrade;
mod view;

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::amend::Amendment;
pub use self::family::{Families, Family, one_per_family};
pub use self::lifecycle::{Baseline, Change, Outcome, Source};
pub use self::location::Location;
pub use self::nights::by_night;
pub use self::notes::Note;
pub use self::paths::{EXPERIMENTS, PRIVATE, Private, REPORT_FILE, RESCUE_POOL, STOCK_FILE};
pub use self::selection::Refunds;
use self::settings::Settings;
pub use self::store::Store;
pub use self::stored::{StoredForm, storable_metric};
pub use self::view::View;
use crate::os::files::{decode_lossy, read_bytes, read_text, shown};
use crate::record::curve::Curve;
use crate::record::event::RecordReport;
use crate::record::{Dimensions, Metric, Night, ProjectKind, Record, RescueEntry, State, Uses};
use crate::support::error::problem;
use crate::support::text::now;
use crate::trainlog::LogReader;

/// A dimension that an agent had no idea for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pass {
    /// The night that was open at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub night: Option<u64>,
    pub dimension: String,
    /// The newest record's id at the time, which places the pass in the history.
    pub after: u64,
    pub why: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lesson: Option<String>,
    pub timestamp: String,
}

/// The records of one folder with their settings, as loaded for one read or update.
#[derive(Debug)]
pub struct Memory {
    pub folder: PathBuf,
    pub metric: Metric,
    /// Whether anything has said which way the metric improves. Until then, nothing is stored.
    pub has_direction: bool,
    pub settings: Settings,
    pub records: Vec<Record>,
    pub rescue: Vec<RescueEntry>,
    pub passes: Vec<Pass>,
    pub notes: Vec<Note>,
    pub nights: Vec<Night>,
    /// Whether every write also rewrites `results.tsv`.
    pub keeps_stock_file: bool,
    attachments: Vec<(String, Vec<u8>)>,
    /// Whether `duse.toml` has to get the metric, and whether the dimensions too.
    settings_changed: bool,
    dimensions_changed: bool,
}

impl Memory {
    pub fn empty(folder: &Path, metric: Metric, settings: Settings) -> Self {
        Self {
            folder: folder.to_owned(),
            metric,
            has_direction: true,
            settings,
            records: Vec::new(),
            rescue: Vec::new(),
            passes: Vec::new(),
            notes: Vec::new(),
            nights: Vec::new(),
            keeps_stock_file: false,
            attachments: Vec::new(),
            settings_changed: false,
            dimensions_changed: false,
        }
    }

    pub fn dimensions(&self) -> Dimensions {
        self.settings.dimensions.clone().unwrap_or_else(|| Dimensions::default_for(&self.metric))
    }

    /// What the settings say that the command does, or else the metric's name.
    pub fn project_kind(&self) -> ProjectKind {
        self.settings.kind.unwrap_or_else(|| ProjectKind::of(&self.metric))
    }

    /// A reader for the logs of this memory's trainer.
    pub fn log_reader(&self) -> LogReader {
        LogReader::new(&self.metric, &self.settings.log, self.settings.budget_seconds)
    }

    pub fn replace_dimensions(&mut self, dimensions: Dimensions) {
        self.settings.dimensions = Some(dimensions);
        self.dimensions_changed = true;
    }

    /// Switches to `metric`, unless the settings or a stored result have fixed another.
    pub fn adopt(&mut self, metric: &Metric) -> Result<()> {
        let settings = &self.settings;
        let fixed = settings.metric.as_ref().is_some_and(|name| *name != metric.name)
            || settings.higher_is_better.is_some_and(|higher| higher != metric.higher_is_better)
            || self.holds_results_in_another(metric);
        if self.metric != *metric && fixed {
            return Err(problem(
                format!("this memory is for {}, not {}", self.metric.describe(), metric.describe()),
                "one memory holds one metric: name another folder with --dir, or see duse.toml",
            ));
        }
        (self.metric, self.has_direction) = (metric.clone(), true);
        Ok(())
    }

    /// Switches to the metric that `init` is given, which overrules the settings. The direction of
    /// another metric than the memory's is `higher_is_better`, else its name's, else open.
    pub fn choose_metric(&mut self, name: &str, higher_is_better: Option<bool>) -> Result<()> {
        let mut metric = storable_metric(name)?;
        if metric.name != self.metric.name {
            let known = higher_is_better.or(crate::record::direction::higher_is_better(name));
            metric.higher_is_better = known.unwrap_or_default();
            (self.settings.metric, self.settings.higher_is_better) = (None, higher_is_better);
            self.adopt(&metric)?;
            self.has_direction = known.is_some();
        }
        self.settings.metric = Some(metric.name);
        Ok(())
    }

    /// Whether stored results rule the metric out. Its direction can be corrected until two values
    /// have been compared.
    fn holds_results_in_another(&self, metric: &Metric) -> bool {
        let renamed = self.metric.name != metric.name;
        let reversed = self.metric.higher_is_better != metric.higher_is_better;
        self.records.iter().any(|record| {
            (renamed && record.value.is_some()) || (reversed && record.improvement.is_some())
        })
    }

    fn index_of(&self, id: u64) -> Result<usize> {
        // Records are in order of id, unless someone rearranged the file.
        let sorted = self.records.binary_search_by_key(&id, |record| record.id).ok();
        sorted.or_else(|| self.records.iter().position(|record| record.id == id)).ok_or_else(|| {
            problem(format!("there is no record {id}"), "`duse list` shows the records")
        })
    }

    pub fn get(&self, id: u64) -> Result<&Record> {
        Ok(&self.records[self.index_of(id)?])
    }

    pub fn get_mut(&mut self, id: u64) -> Result<&mut Record> {
        let index = self.index_of(id)?;
        Ok(&mut self.records[index])
    }

    /// The id of the next record. It skips that of a deleted record that a rescue entry still
    /// names.
    pub fn next_id(&self) -> u64 {
        let rescued = self.rescue.iter().map(|entry| entry.from_experiment);
        self.records.iter().map(|record| record.id).chain(rescued).max().unwrap_or(0) + 1
    }

    /// Whether the only record has no result, as when a search's starter has failed.
    pub fn has_one_unmeasured_record(&self) -> bool {
        matches!(&self.records[..], [only] if only.measured().is_none())
    }

    /// The record that another was compared with, if it is still in the memory.
    pub fn baseline_of(&self, record: &Record) -> Option<&Record> {
        self.get(record.compared_with?).ok()
    }

    pub fn last_keep(&self) -> Option<&Record> {
        self.records.iter().rfind(|own| own.is_measured_keep() && own.valid_value().is_some())
    }

    /// The id and the reason of the newest verdict that has a reason.
    pub fn last_failure(&self) -> Option<(u64, &str)> {
        let decided = self.records.iter().filter(|record| record.state().has_verdict());
        decided.rev().find_map(|record| Some((record.id, record.reason.as_deref()?)))
    }

    /// The kept record with the best value; the first of equals.
    pub fn best_keep(&self) -> Option<&Record> {
        self.ranked().into_iter().find(|record| record.state() == State::Keep)
    }

    /// Every record with a valid value, best first; equal values stay in the order logged.
    pub fn ranked(&self) -> Vec<&Record> {
        self.best(usize::MAX)
    }

    /// Those of `ranked` that are among some records.
    pub fn ranked_among(&self, records: &[&Record]) -> Vec<&Record> {
        let ids = HashSet::<u64>::from_iter(records.iter().map(|record| record.id));
        self.ranked().into_iter().filter(|record| ids.contains(&record.id)).collect()
    }

    /// The first `count` of `ranked`, for which the others are not sorted.
    pub fn best(&self, count: usize) -> Vec<&Record> {
        let cost = |record| Some((self.metric.cost(Record::valid_value(record)?), record));
        let mut ranked: Vec<(f64, &Record)> = self.records.iter().filter_map(cost).collect();
        if count < ranked.len() {
            let mut costs = Vec::from_iter(ranked.iter().map(|(cost, _)| *cost));
            let (_, limit, _) = costs.select_nth_unstable_by(count, f64::total_cmp);
            ranked.retain(|(cost, _)| cost <= limit);
        }
        ranked.sort_by(|one, other| one.0.total_cmp(&other.0));
        ranked.into_iter().take(count).map(|(_, record)| record).collect()
    }

    pub fn report_of<'a>(&'a self, record: &'a Record) -> RecordReport<'a> {
        let rescued = self.rescue.iter().rfind(|entry| entry.from_experiment == record.id);
        RecordReport {
            metric: &self.metric,
            record,
            rescued: rescued.map(|entry| entry.mechanism.as_str()),
            noise: record.training.repeat_of.and_then(|id| self.noise_around(self.get(id).ok()?)),
        }
    }

    pub fn rescue_uses(&self) -> Uses<'_> {
        Uses::among(&self.records)
    }

    pub fn pass(
        &mut self,
        night: Option<u64>,
        dimension: &str,
        why: Option<String>,
        lesson: Option<String>,
    ) -> Result<()> {
        let dimension = self.dimensions().resolve(dimension)?;
        self.passes.push(Pass {
            night,
            dimension,
            after: self.next_id() - 1,
            why,
            lesson,
            timestamp: now(),
        });
        Ok(())
    }

    /// Has the file written along with the records, and gives the path to store in one.
    pub fn attach(&mut self, folder: Private, name: &str, bytes: Vec<u8>) -> String {
        let path = folder.file(name);
        self.attachments.push((path.clone(), bytes));
        path
    }

    /// The same for an entry of `.duse/` that is a file itself.
    pub fn attach_as(&mut self, entry: Private, bytes: Vec<u8>) {
        self.attachments.push((entry.relative(), bytes));
    }

    /// A file that duse stored and still has. A record from elsewhere cannot name any other.
    pub fn stored_file(&self, path: &str) -> Option<PathBuf> {
        let path = Path::new(path);
        let is_inside = path.starts_with(PRIVATE)
            && path.components().all(|part| matches!(part, Component::Normal(_)));
        Some(self.folder.join(path)).filter(|file| is_inside && file.is_file())
    }

    /// A record's stored code, even if the record was closed in this very update.
    pub fn source_of(&self, record: &Record) -> Option<String> {
        let path = record.kernel.source.as_ref()?;
        match self.attachments.iter().find(|(own, _)| own == path) {
            Some((_, bytes)) => Some(decode_lossy(bytes).0.into_owned()),
            None => read_text(&self.stored_file(path)?).ok(),
        }
    }

    /// A record's stored edit.
    pub fn patch_of(&self, record: &Record) -> Option<Vec<u8>> {
        read_bytes(&self.stored_file(record.training.patch.as_ref()?)?).ok()
    }

    pub fn curve_of(&self, record: &Record) -> Result<Option<Curve>> {
        let Some(path) = record.training.curve.as_ref().and_then(|path| self.stored_file(path))
        else {
            return Ok(None);
        };
        serde_json::from_slice(&read_bytes(&path)?)
            .with_context(|| format!("the curve {} is damaged", shown(&path)))
    }
}
