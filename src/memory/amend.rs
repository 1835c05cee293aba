//! Correcting and removing records.

use anyhow::Result;

use super::Memory;
use crate::record::{Record, State};
use crate::support::error::problem;

/// What is to change in a record. Whatever is `None` stays.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amendment {
    /// The new dimension, where `Some(None)` removes it.
    pub dimension: Option<Option<String>>,
    pub delta: Option<String>,
    pub value: Option<f64>,
    pub baseline: Option<f64>,
    pub recombines: Option<u64>,
    pub state: Option<State>,
    /// The new reason, where empty text removes it.
    pub reason: Option<String>,
}

impl Memory {
    /// Corrects a record. A new value, baseline or state has it judged again.
    pub fn amend(&mut self, id: u64, amendment: &Amendment) -> Result<()> {
        let Amendment { value, baseline, state: wanted, .. } = *amendment;
        let mut record = self.get(id)?.clone();
        let (state, has_result) = (record.state(), record.measured().is_some());
        let rejudges = value.is_some() || baseline.is_some() || wanted.is_some();
        if rejudges && (state == State::Running || wanted == Some(State::Running)) {
            return Err(problem(
                "amend neither opens nor closes a running record",
                format!("`duse log --finish {id}` closes one"),
            ));
        }
        if value.is_some() && !has_result {
            record.reason = None;
        }
        self.apply(&mut record, amendment)?;
        if rejudges {
            let given = match wanted {
                Some(State::Discard) if state == State::Aborted && value.is_none() => Some(state),
                Some(wanted) => Some(wanted),
                None if record.is_dropped() => Some(state),
                None => Some(state).filter(|_| value.is_none() && !has_result),
            };
            self.judge(&mut record, given)?;
        }
        *self.get_mut(id)? = record;
        self.restore_if_kept_again(id)
    }

    /// Takes back the marks of a drop whose record is a keep again.
    fn restore_if_kept_again(&mut self, id: u64) -> Result<()> {
        let record = self.get_mut(id)?;
        if record.state() == State::Keep && record.training.dropped_by.take().is_some() {
            for held in self.records.iter_mut().map(|own| &mut own.training.holds_dropped) {
                held.iter_mut().for_each(|ids| ids.retain(|own| *own != id));
                held.take_if(|ids| ids.is_empty());
            }
        }
        Ok(())
    }

    /// Describes a record anew without judging it, for a driver that learns the change only later.
    pub fn relabel(&mut self, id: u64, amendment: &Amendment) -> Result<()> {
        let mut record = self.get(id)?.clone();
        self.apply(&mut record, amendment)?;
        *self.get_mut(id)? = record;
        Ok(())
    }

    fn apply(&self, record: &mut Record, amendment: &Amendment) -> Result<()> {
        if let Some(dimension) = &amendment.dimension {
            record.dimension = self.dimensions().resolve_given(dimension.as_deref())?;
            record.import.dimension_guessed = None;
        }
        if let Some(delta) = &amendment.delta {
            record.delta.clone_from(delta);
        }
        if let Some(reason) = &amendment.reason {
            record.reason = Some(reason.clone()).filter(|reason| !reason.is_empty());
        }
        if let Some(baseline) = amendment.baseline {
            record.baseline = Some(self.checked(baseline)?);
            record.compared_with = self.keep_with_value(baseline).filter(|id| *id != record.id);
        }
        if let Some(id) = amendment.recombines {
            record.recombines = Some(self.get(id)?.id);
        }
        record.value = amendment.value.or(record.value);
        Ok(())
    }

    /// Takes a record that has ended out of the memory.
    pub fn remove(&mut self, id: u64) -> Result<Record> {
        let index = self.index_of(id)?;
        if self.records[index].state() == State::Running {
            return Err(problem(
                format!("record {id} is still running"),
                format!("`duse wait {id}` or `duse log --finish {id}` ends it"),
            ));
        }
        Ok(self.records.remove(index))
    }
}
