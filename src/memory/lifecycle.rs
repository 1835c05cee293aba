//! Opening a record, closing it with an outcome, and the counts that go with selections.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

use super::{Memory, StoredForm};
use crate::record::curve::Curve;
use crate::record::{Record, Status};
use crate::support::error::{misuse, problem};
use crate::support::text::now;

/// What is known of an experiment before it runs.
#[derive(Clone, Debug, Default)]
pub struct Change {
    pub dimension: Option<String>,
    pub delta: String,
    pub parent: Option<u64>,
    pub baseline: Baseline,
    pub recombines: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Baseline {
    /// The parent's value, else the last keep's. A kernel with no parent has none.
    #[default]
    Inherited,
    Given(f64),
    Nothing,
}

/// How an experiment ended.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub value: Option<f64>,
    /// Overrules the comparison with the baseline.
    pub status: Option<Status>,
    pub early_abort: bool,
    pub stopped_at: Option<f64>,
    /// Keeps a result that is worse by no more than this.
    pub tolerance: Option<f64>,
    pub reason: Option<String>,
    pub base_time: Option<f64>,
    pub source: Option<Source>,
    pub curve: Option<Curve>,
    /// The other numbers of the trainer's summary.
    pub numbers: Map<String, Value>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub file_name: String,
    pub bytes: Vec<u8>,
}

/// How many selections in a row may fail and still be taken back.
#[derive(Clone, Copy, Debug)]
pub enum Refunds {
    Always,
    InARow(usize),
}

impl Memory {
    /// Adds a running record.
    pub fn open(&mut self, change: Change) -> Result<u64> {
        let parent = change.parent.map(|id| self.get(id)).transpose()?;
        if let Some(id) = change.recombines {
            self.get(id)?;
        }
        let last_keep = || self.last_keep().filter(|_| !self.metric.is_kernel_time());
        let baseline = match change.baseline {
            Baseline::Inherited => parent.and_then(Record::measured).or_else(|| last_keep()?.value),
            Baseline::Given(value) => Some(self.checked(value)?),
            Baseline::Nothing => None,
        };
        let record = Record {
            id: self.next_id(),
            dimension: self.dimensions().resolve_given(change.dimension.as_deref())?,
            delta: change.delta,
            baseline,
            timestamp: Some(now()),
            parent: change.parent,
            generation: Some(
                parent.map_or(0, |parent| parent.generation.unwrap_or(0).saturating_add(1)),
            ),
            recombines: change.recombines,
            ..Record::default()
        };
        let id = record.id;
        self.records.push(record);
        Ok(id)
    }

    /// Gives a running record its outcome, and settles its parent's count.
    pub fn close(&mut self, id: u64, outcome: Outcome, refunds: Refunds) -> Result<()> {
        let mut record = self.get(id)?.clone();
        if record.status != Status::Running {
            return Err(problem(
                format!("record {id} has already ended, as {}", record.status),
                format!("`duse amend {id}` corrects a finished record"),
            ));
        }
        record.early_abort = outcome.early_abort.then_some(true);
        record.reason = outcome.reason;
        record.kernel.base_time = outcome.base_time;
        let form = StoredForm::of(&self.metric);
        record
            .extra
            .extend(outcome.numbers.clone().into_iter().filter(|(key, _)| !form.uses_key(key)));
        record.value = outcome.value;
        let curve_end =
            || outcome.curve.as_ref()?.points.last()?.at.share_of(self.settings.budget());
        record.training.stopped_at =
            outcome.stopped_at.or_else(curve_end).filter(|_| outcome.early_abort);
        record.noise = self
            .noise(record.training.setup.as_deref())
            .map(|noise| noise.size)
            .filter(|_| record.training.repeat_of.is_none());
        self.judge(&mut record, outcome.status)?;
        let is_tolerated = record
            .improvement
            .zip(outcome.tolerance)
            .is_some_and(|(gain, tolerance)| gain >= -tolerance);
        if is_tolerated && outcome.status.is_none() {
            record.reason = self.broken_limit(&record);
            record.status = if record.reason.is_none() { Status::Keep } else { Status::Discard };
        }
        if let Some(source) = outcome.source {
            let extension = Path::new(&source.file_name).extension().and_then(|text| text.to_str());
            let name = format!("sources/{id}.{}", extension.unwrap_or("txt"));
            record.kernel.source = Some(self.attach(&name, source.bytes));
        }
        if let Some(curve) = outcome.curve.filter(|curve| !curve.is_empty()) {
            record.training.curve =
                Some(self.attach(&format!("curves/{id}.json"), serde_json::to_vec(&curve)?));
        }
        let family = record.parent.zip(record.selection);
        *self.get_mut(id)? = record;
        if let Some((parent, selection)) = family
            && self.earns_refund(parent, selection, refunds)
            && let Ok(parent) = self.get_mut(parent)
        {
            parent.selection_count = parent.selection_count.map(|count| count.saturating_sub(1));
        }
        Ok(())
    }

    /// Derives a record's improvement, speedup and status from its other fields.
    pub fn judge(&self, record: &mut Record, given: Option<Status>) -> Result<()> {
        let no_result = given == Some(Status::Crash) || record.was_aborted();
        record.value = match record.value {
            // The stock results file has 0 for a run that gave no result.
            Some(0.0) if no_result => None,
            value => value.map(|value| self.checked(value)).transpose()?,
        };
        let value = record.value.filter(|_| !no_result);
        record.improvement = value
            .zip(record.baseline)
            .map(|(value, baseline)| self.metric.improvement(value, baseline));
        record.noise =
            self.chance_gain(record).or(record.noise).filter(|_| record.improvement.is_some());
        record.exceeds_noise =
            record.improvement.zip(record.noise).map(|(gain, noise)| gain > noise);
        if let Some(base_time) = record.kernel.base_time {
            record.kernel.speedup = value.map(|time| base_time / time);
        }
        record.status = match (given, value) {
            (Some(Status::Keep), None) => {
                return Err(misuse(
                    "a keep needs a measured value",
                    "give one, or another --status",
                ));
            }
            (None | Some(Status::Discard), _) if record.was_aborted() => Status::Discard,
            (Some(status), _) if record.was_aborted() => {
                return Err(misuse(
                    format!("an early abort is a discard, not a {status}"),
                    "leave out --status",
                ));
            }
            (Some(status), _) => status,
            (None, None) => Status::Crash,
            (None, Some(_)) if record.improvement.is_some_and(|gain| gain <= 0.0) => {
                Status::Discard
            }
            (None, Some(_))
                if record.kernel.uncertainty.is_some() && record.exceeds_noise == Some(false) =>
            {
                Status::Discard
            }
            (None, Some(_)) => match self.broken_limit(record) {
                Some(limit) => {
                    record.reason.get_or_insert(limit);
                    Status::Discard
                }
                None => Status::Keep,
            },
        };
        Ok(())
    }

    pub fn checked(&self, value: f64) -> Result<f64> {
        if self.metric.can_be(value) {
            return Ok(value);
        }
        Err(problem(
            format!("{value} cannot be a measured {}", self.metric.name),
            "for a run with no result, leave out the value and give --status crash",
        ))
    }

    fn broken_limit(&self, record: &Record) -> Option<String> {
        self.settings.limits.iter().find_map(|(key, limit)| {
            let used = record.number(key).filter(|used| used > limit)?;
            Some(format!("{key} is {used}, over the limit of {limit}"))
        })
    }

    pub fn count_selection(&mut self, parent: u64) -> Result<()> {
        let count = self.get_mut(parent)?.selection_count.get_or_insert(0);
        *count = count.saturating_add(1);
        Ok(())
    }

    pub fn take_selection_back(&mut self, parent: u64) -> Result<()> {
        match &mut self.get_mut(parent)?.selection_count {
            Some(count @ 1..) => {
                *count -= 1;
                Ok(())
            }
            _ => Err(problem(
                format!("record {parent} has no selection to take back"),
                "give the id of the parent that `duse select` chose",
            )),
        }
    }

    /// Whether every child of the selection failed, and the parent's run of such is short enough.
    fn earns_refund(&self, parent: u64, selection: u64, refunds: Refunds) -> bool {
        let mut children: BTreeMap<u64, Vec<&Record>> = BTreeMap::new();
        for child in self.records.iter().filter(|record| record.parent == Some(parent)) {
            children.entry(child.selection.unwrap_or(child.id)).or_default().push(child);
        }
        let all_failed = |siblings: &[&Record]| siblings.iter().all(|child| child.failed());
        let undecided = |siblings: &[&Record]| {
            !all_failed(siblings) && siblings.iter().all(|child| child.measured().is_none())
        };
        let decided = children.values().rev().filter(|siblings| !undecided(siblings));
        let in_a_row = decided.take_while(|siblings| all_failed(siblings)).count();
        children.get(&selection).is_some_and(|siblings| all_failed(siblings))
            && match refunds {
                Refunds::Always => true,
                Refunds::InARow(most) => in_a_row <= most,
            }
    }
}
