//! A record's life cycle: every change of its state is made here.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

use super::stored::drop_state_flags;
use super::{Memory, Private, Refunds, StoredForm};
use crate::record::curve::Curve;
use crate::record::{Record, State};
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
    /// The mean of the parent's value and of its repeats'.
    MeanOfRuns,
    Given(f64),
    Nothing,
}

/// How an experiment ended.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub value: Option<f64>,
    /// The state to end in. Without one, the comparison with the baseline decides.
    pub state: Option<State>,
    /// For an aborted run, the share of the budget that it had spent.
    pub stopped_at: Option<f64>,
    /// And how far its loss was above the baseline's, as a share.
    pub gate_gap: Option<f64>,
    /// How much worse than its baseline a result may be, and still be kept. With it, a gain need not
    /// exceed the noise.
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

impl Memory {
    /// Adds a running record.
    pub fn open(&mut self, change: Change) -> Result<u64> {
        let parent = change.parent.map(|id| self.get(id)).transpose()?;
        if let Some(id) = change.recombines {
            self.get(id)?;
        }
        let last_keep = || self.last_keep().filter(|_| !self.metric.is_kernel_time());
        let (baseline, compared_with) = match change.baseline {
            Baseline::Inherited => {
                let source = parent.filter(|parent| parent.measured().is_some()).or_else(last_keep);
                (source.and_then(|source| source.value), source.map(|source| source.id))
            }
            Baseline::MeanOfRuns => (parent.and_then(|own| self.value_to_beat(own)), change.parent),
            Baseline::Given(value) => (Some(self.checked(value)?), self.keep_with_value(value)),
            Baseline::Nothing => (None, None),
        };
        let mut record = Record::new(self.next_id());
        record.dimension = self.dimensions().resolve_given(change.dimension.as_deref())?;
        (record.delta, record.timestamp) = (change.delta, Some(now()));
        (record.baseline, record.compared_with) = (baseline, compared_with);
        (record.parent, record.recombines) = (change.parent, change.recombines);
        record.generation =
            Some(parent.map_or(0, |parent| parent.generation.unwrap_or(0).saturating_add(1)));
        record.training.holds_dropped = parent.and_then(|own| own.training.holds_dropped.clone());
        let id = record.id;
        self.records.push(record);
        Ok(id)
    }

    /// The newest keep with a value that the user gave as a baseline.
    pub(super) fn keep_with_value(&self, value: f64) -> Option<u64> {
        let has_value = |record: &&Record| record.is_measured_keep() && record.value == Some(value);
        self.records.iter().rfind(has_value).map(|keep| keep.id)
    }

    /// Gives a running record its outcome, and settles its parent's count.
    pub fn close(&mut self, id: u64, outcome: Outcome, refunds: Refunds) -> Result<()> {
        let mut record = self.get(id)?.clone();
        if record.state() != State::Running {
            return Err(problem(
                format!("record {id} has already ended, as {}", record.label()),
                format!("`duse amend {id}` corrects a finished record"),
            ));
        }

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
            outcome.stopped_at.or_else(curve_end).filter(|_| outcome.state == Some(State::Aborted));
        record.training.gate_gap = outcome.gate_gap;
        record.noise = record
            .baseline
            .and_then(|level| self.noise(record.training.setup.as_deref(), level))
            .map(|noise| noise.size)
            .filter(|_| record.training.repeat_of.is_none());
        self.judge(&mut record, outcome.state)?;
        let is_tolerated = record
            .improvement
            .zip(outcome.tolerance)
            .is_some_and(|(gain, tolerance)| gain >= -tolerance);
        if is_tolerated && outcome.state.is_none() {
            record.reason = self.broken_limit(&record);
            let state = if record.reason.is_none() { State::Keep } else { State::Discard };
            change_state(&mut record, state);
        }
        if let Some(source) = outcome.source {
            let extension = Path::new(&source.file_name).extension().and_then(|text| text.to_str());
            let name = format!("{id}.{}", extension.unwrap_or("txt"));
            record.kernel.source = Some(self.attach(Private::Sources, &name, source.bytes));
        }
        if let Some(curve) = outcome.curve.filter(|curve| !curve.is_empty()) {
            record.training.curve = Some(self.attach(
                Private::Curves,
                &format!("{id}.json"),
                serde_json::to_vec(&curve)?,
            ));
        }
        *self.get_mut(id)? = record;
        self.refund_selection(id, refunds)
    }

    /// Makes a record that has no result a running one again, under its own id.
    pub fn reopen(&mut self, id: u64) -> Result<()> {
        let record = self.get_mut(id)?;
        (record.reason, record.kernel.source) = (None, None);
        // A model may now write other code, where a trial's is fixed.
        record.kernel.family = record.kernel.family.filter(|_| record.is_trial());
        change_state(record, State::Running);
        Ok(())
    }

    /// Makes a record unfinished: a crash that was the machine's fault, or a task that will not run.
    pub fn leave_unfinished(&mut self, id: u64, reason: String) -> Result<()> {
        let record = self.get_mut(id)?;
        record.reason = Some(reason);
        change_state(record, State::Unfinished);
        Ok(())
    }

    /// Makes a win a discard, because its baseline has been replaced while it ran.
    pub fn overtake(&mut self, id: u64) -> Result<()> {
        let record = self.get_mut(id)?;
        record.reason =
            Some("it won, but the code had moved on, so it has to win again".to_owned());
        record.training.overtaken = Some(true);
        change_state(record, State::Discard);
        Ok(())
    }

    /// Takes a kernel's time out of the ranking, because it cannot be compared with new ones.
    pub fn retire_time(&mut self, id: u64, reason: &str) -> Result<()> {
        let record = self.get_mut(id)?;
        record.kernel.first_time = record.kernel.first_time.or(record.value);
        (record.value, record.kernel.speedup, record.reason) =
            (None, None, Some(reason.to_owned()));
        change_state(record, State::Discard);
        Ok(())
    }

    /// Gives an imported record its state. The file's verdict stands even on a keep with no value.
    pub fn judge_imported(&self, record: &mut Record, given: Option<State>) -> Result<()> {
        self.judge(record, given.filter(|state| *state != State::Keep))?;
        change_state(record, given.unwrap_or(record.state()));
        Ok(())
    }

    /// Derives a record's improvement, speedup and state from its other fields.
    pub(super) fn judge(&self, record: &mut Record, given: Option<State>) -> Result<()> {
        let no_result = given.is_some_and(|state| !state.is_complete());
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
        // A result that a driver logs is kept if it is strictly better, as published.
        let is_own_measurement =
            record.kernel.uncertainty.is_some() || record.training.setup.is_some();
        let state = match (given, value) {
            (Some(State::Keep), None) => {
                return Err(misuse(
                    "a keep needs a measured value",
                    "give one, or another --status",
                ));
            }
            (Some(state), _) => state,
            (None, None) => State::Crash,
            (None, Some(_)) if record.improvement.is_some_and(|gain| gain <= 0.0) => State::Discard,
            (None, Some(_)) => match self.broken_limit(record) {
                Some(limit) => {
                    record.reason.get_or_insert(limit);
                    State::Discard
                }
                None if is_own_measurement && record.exceeds_noise == Some(false) => State::Discard,
                None => State::Keep,
            },
        };
        change_state(record, state);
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
}

fn change_state(record: &mut Record, state: State) {
    drop_state_flags(record);
    record.set_state(state);
}
