//! Which way a memory's metric improves: how that is found, and how it is corrected.

use anyhow::Result;

use super::Memory;
use crate::record::{MetricKind, Record, State, direction};
use crate::support::error::misuse;

impl Memory {
    /// Finds the direction where neither the settings nor `.duse/` give it: from the records'
    /// verdicts, else from the metric's name.
    pub(super) fn infer_direction(&mut self) {
        let shown_by = |record: &Record| {
            let is_gain = record.state() == State::Keep && record.improvement? > 0.0;
            let is_loss = record.state() == State::Discard && record.improvement? < 0.0;
            (is_gain || is_loss).then_some(is_gain == (record.value? > record.baseline?))
        };
        let can_vary = self.metric.kind() == MetricKind::Other;
        let of_records = self.records.iter().rev().filter(|_| can_vary).find_map(shown_by);
        let higher_is_better = of_records.or(direction::higher_is_better(&self.metric.name));
        self.metric.higher_is_better = higher_is_better.unwrap_or_default();
        self.has_direction = higher_is_better.is_some();
    }

    /// Fails if nothing has said which way the metric improves.
    pub fn ensure_direction(&self) -> Result<()> {
        if self.has_direction {
            return Ok(());
        }
        Err(misuse(
            format!(
                "duse does not know whether a higher or a lower {} is better",
                self.metric.name
            ),
            "give --higher-is-better or --lower-is-better to `duse init` or `duse metric`",
        ))
    }

    /// Sets the direction, and works out each gain anew if it has changed. The verdicts stay, since
    /// they say which changes the code has.
    pub(super) fn set_direction(&mut self, higher_is_better: bool) {
        let is_reversed = self.metric.higher_is_better != higher_is_better;
        self.metric.higher_is_better = higher_is_better;
        self.settings_changed |= self.settings.higher_is_better != Some(higher_is_better);
        (self.settings.higher_is_better, self.has_direction) = (Some(higher_is_better), true);
        for record in self.records.iter_mut().filter(|_| is_reversed) {
            let compared = record.value.zip(record.baseline);
            let gain = compared.map(|(value, baseline)| self.metric.improvement(value, baseline));
            record.improvement = record.improvement.map(|old| gain.unwrap_or(-old));
            record.exceeds_noise =
                record.improvement.zip(record.noise).map(|(gain, noise)| gain > noise);
            record.training.suspect_gain = None;
        }
    }
}
