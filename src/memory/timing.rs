//! A kernel's timing as its record holds it, and the one reference time of a search.

use anyhow::Result;

use super::Memory;
use crate::policy::timing::{self, Timing};
use crate::record::Record;

impl Record {
    pub fn timing(&self) -> Option<Timing> {
        Some(Timing {
            gen_time: self.value?,
            base_time: self.kernel.paired_base_time.or(self.kernel.base_time),
            host_time: self.kernel.host_time,
            spread: self.kernel.spread,
            uncertainty: self.kernel.uncertainty,
            is_busy: self.kernel.busy == Some(true),
        })
    }

    pub fn set_timing(&mut self, timing: &Timing) {
        (self.value, self.kernel.host_time) = (Some(timing.gen_time), timing.host_time);
        (self.kernel.base_time, self.kernel.paired_base_time) =
            (timing.base_time, timing.base_time);
        (self.kernel.spread, self.kernel.uncertainty) = (timing.spread, timing.uncertainty);
        self.kernel.busy = timing.is_busy.then_some(true);
    }

    /// The 95% interval of the speedup.
    pub fn speedup_interval(&self) -> Option<[f64; 2]> {
        self.timing()?.speedup_interval(self.kernel.base_time)
    }
}

impl Memory {
    /// How much a kernel with a known uncertainty may seem to gain on its parent by chance.
    pub(super) fn chance_gain(&self, record: &Record) -> Option<f64> {
        let own = record.timing().filter(|timing| timing.uncertainty.is_some())?;
        let parent = self.get(record.parent?).ok()?.timing()?;
        Some(timing::chance_gain(&own, &parent))
    }

    /// Derives the verdicts of a kernel that has a new time, and of its children. Each is compared
    /// with its parent's current time, so that the time and its uncertainty are of one measurement.
    pub fn judge_with_children_again(&mut self, id: u64) -> Result<()> {
        let is_child = |own: &Record| {
            own.parent == Some(id) && own.kernel.uncertainty.is_some() && own.measured().is_some()
        };
        let affected = self.records.iter().filter(|record| record.id == id || is_child(record));
        for mut record in Vec::from_iter(affected.cloned()) {
            let parent = record.parent.and_then(|parent| self.get(parent).ok()?.measured());
            record.baseline = record.baseline.map(|before| parent.unwrap_or(before));
            self.judge(&mut record, None)?;
            let place = self.get_mut(record.id)?;
            *place = record;
        }
        Ok(())
    }

    /// The reference's time beside each measured kernel that `counts`.
    pub fn reference_times(&self, counts: impl Fn(&Record) -> bool) -> Vec<f64> {
        let measured = self.records.iter().filter(|record| record.measured().is_some());
        measured.filter(|record| counts(record)).filter_map(|own| own.timing()?.base_time).collect()
    }

    /// Gives every kernel the median of those times as its `base_time`, so that a faster kernel
    /// never shows a smaller speedup.
    pub fn share_reference_time(&mut self, counts: impl Fn(&Record) -> bool) {
        let Some(shared) = timing::median(self.reference_times(counts)) else { return };
        for record in &mut self.records {
            if let (Some(time), Some(own)) = (record.measured(), record.kernel.base_time) {
                record.kernel.paired_base_time.get_or_insert(own);
                (record.kernel.base_time, record.kernel.speedup) =
                    (Some(shared), Some(shared / time));
            }
        }
    }
}
