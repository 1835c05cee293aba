//! One round: each version of the code runs once, on one seed and one device.

use std::time::Duration;

use anyhow::{Context, Result};

use super::codes::{Contrast, Version};
use crate::memory::{Memory, Private};
use crate::night::NightContext;
use crate::night::checkout::device::Device;
use crate::night::experiment::measure::Measurement;
use crate::night::experiment::seed;
use crate::os::files::shown;
use crate::record::event::Event;
use crate::record::{Pair, Setup, State};
use crate::support::text::one_line;

/// What became of one version in a round.
#[derive(Clone, Copy)]
enum Ending {
    Value(f64),
    Crash,
    /// It did not run to its end, through no fault of the code.
    Unfinished,
}

pub struct Round {
    seed: u64,
    endings: Vec<Ending>,
    /// Whether some code lacks the place that `seed` in the settings names.
    pub lacks_seed: bool,
    pub remarks: Vec<String>,
}

impl Round {
    pub fn new(seed: u64, versions: usize) -> Self {
        let endings = vec![Ending::Unfinished; versions];
        Self { seed, endings, lacks_seed: false, remarks: Vec::new() }
    }

    /// The pair of two versions. A crash of the newer one counts whatever became of the other.
    pub fn pair(&self, Contrast { before, after }: Contrast) -> Option<Pair> {
        let value = |ending| if let Ending::Value(value) = ending { Some(value) } else { None };
        match (self.endings[before], self.endings[after]) {
            (_, Ending::Unfinished) | (Ending::Unfinished, Ending::Value(_)) => None,
            (before, after) => {
                Some(Pair { seed: self.seed, before: value(before), after: value(after) })
            }
        }
    }
}

/// What all runs share.
pub struct Runner<'a> {
    pub cx: NightContext<'a>,
    pub memory: &'a Memory,
    pub setup: &'a Setup,
    pub timeout: Duration,
}

impl Runner<'_> {
    /// Runs the version that has this `place` in the list, and notes the result in the round.
    pub fn run(
        &self,
        device: &Device,
        version: &Version,
        place: usize,
        round: &mut Round,
    ) -> Result<()> {
        let Self { cx, memory, setup, timeout } = *self;
        let (own, seed) = (device.own.as_ref().context("verify needs a checkout")?, round.seed);
        own.reset(&version.commit)?;
        if let Some(setting) = &memory.settings.seed {
            match seed::edit(&own.checkout, setup, &version.commit, setting, seed)? {
                Some(edit) => edit.place(&own.checkout)?,
                None => {
                    round.lacks_seed = true;
                    round.remarks.push(format!(
                        "`seed` in duse.toml finds no seed that it may change in {}, in {}",
                        setting.file, version.name
                    ));
                }
            }
        }
        let name = &format!("verify-{seed}-{place}");
        let log = &cx.store.path(Private::Logs).join(format!("{name}.log"));
        let outcome = Measurement { command: &setup.command, device, name, seed, log, timeout }
            .run(cx, memory)?;
        let reason =
            one_line(outcome.reason.as_deref().unwrap_or("it gave no possible result"), 300);
        let value =
            outcome.value.filter(|own| outcome.state.is_none() && memory.metric.can_be(*own));
        round.endings[place] = match (value, outcome.state) {
            (Some(value), _) => Ending::Value(value),
            (None, Some(State::Unfinished)) if cx.cancel.is_cancelled() => return Ok(()),
            (None, Some(State::Unfinished)) => Ending::Unfinished,
            (None, _) => Ending::Crash,
        };
        let (code, result) = (&version.name, value.ok_or(reason.as_str()));
        cx.emit(Event::VerifyRunEnded { metric: &memory.metric, code, seed, result });
        if value.is_none() {
            let log = shown(log);
            round.remarks.push(format!("{code} failed on seed {seed}: {reason}; see {log}"));
        }
        Ok(())
    }
}
