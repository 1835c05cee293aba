//! A memory in a few numbers.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::breakdown::{Totals, by_dimension};
use super::night::NightSummary;
use super::wording::duration;
use crate::memory::describe::{UNCONFIRMED, suspect_gains};
use crate::memory::{Memory, View};
use crate::record::{Metric, Noise, Record, State};
use crate::search::task_info::TaskInfo;
use crate::support::numbers::counted;

/// Which records a report is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    LatestNight,
    Night(u64),
    Everything,
}

#[derive(Serialize)]
pub struct MemorySummary<'a> {
    /// The records that it sums up, and their night if they are of one.
    #[serde(skip)]
    pub records: Vec<&'a Record>,
    #[serde(skip)]
    pub night: Option<NightSummary>,
    #[serde(flatten)]
    metric: &'a Metric,
    /// What a search's kernels were measured for.
    pub task: Option<TaskInfo>,
    pub total: usize,
    pub kept: usize,
    pub discarded: usize,
    /// The discards that the gate stopped.
    pub aborted: usize,
    pub crashed: usize,
    /// The runs that ended with no verdict.
    pub unfinished: usize,
    /// The discards that repeated a baseline.
    pub repeats: usize,
    /// The ids of the keeps whose gain is far beyond any before it.
    pub suspect: Vec<u64>,
    /// The first measured value.
    pub first: Option<f64>,
    /// The best keep, or in a search the kernel that would win.
    pub best: Option<View<'a>>,
    pub noise: Option<Noise>,
    /// The hours by the clock of the runs that `try` timed.
    pub hours_spent: f64,
    pub hours_saved: f64,
    pub spared: UnenforcedStops,
    pub dimensions: Vec<Totals>,
    rescue_entries: usize,
}

/// The runs that the gate would have stopped, but that were left to finish.
#[derive(Serialize)]
pub struct UnenforcedStops {
    pub runs: usize,
    /// Those of them that won, about which the gate would have been wrong.
    pub kept: usize,
    pub hours_it_would_have_saved: f64,
}

impl UnenforcedStops {
    pub fn sentence(&self) -> Option<String> {
        let (runs, saved) =
            (counted(self.runs, "finished run"), duration(3600.0 * self.hours_it_would_have_saved));
        (self.runs > 0).then(|| {
            format!(
                "the gate would have stopped {runs} to save {saved}, and {} of them won",
                self.kept
            )
        })
    }
}

impl<'a> MemorySummary<'a> {
    pub fn of(memory: &'a Memory) -> Self {
        Self::of_records(memory, memory.records.iter().collect(), None)
    }

    /// The summary of a night. The records from before any are one only once they are verified.
    pub fn within(memory: &'a Memory, scope: Scope) -> Result<Self> {
        let id = match scope {
            Scope::Everything => return Ok(Self::of(memory)),
            Scope::LatestNight => memory.named_night(None)?,
            Scope::Night(id) => memory.named_night(Some(id))?,
        };
        let night = memory.is_night(id).then(|| NightSummary::of(memory, id));
        Ok(Self::of_records(memory, memory.records_of_night(id).collect(), night))
    }

    fn of_records(
        memory: &'a Memory,
        records: Vec<&'a Record>,
        night: Option<NightSummary>,
    ) -> Self {
        let count = |state| records.iter().filter(|record| record.state() == state).count();
        let hours = |seconds: &dyn Fn(&Record) -> Option<f64>| {
            records.iter().filter_map(|record| seconds(record)).fold(0.0, |sum, own| sum + own)
                / 3600.0
        };
        let spared = || records.iter().filter(|record| record.training.would_stop_at.is_some());
        let task = TaskInfo::of(memory);
        let best_keep =
            || memory.ranked_among(&records).into_iter().find(|own| own.state() == State::Keep);
        let best = match &night {
            Some(night) => night.best.and_then(|best| memory.get(best.id).ok()),
            None => task.as_ref().and_then(|task| task.leader(memory)).or_else(best_keep),
        };
        Self {
            metric: &memory.metric,
            task,
            total: records.len(),
            kept: count(State::Keep),
            discarded: count(State::Discard) + count(State::Aborted),
            aborted: count(State::Aborted),
            crashed: count(State::Crash),
            unfinished: count(State::Unfinished),
            repeats: records.iter().filter(|record| record.is_repeat()).count(),
            suspect: records.iter().filter(|own| own.is_suspect()).map(|own| own.id).collect(),
            first: records.iter().find_map(|record| record.measured()),
            best: best.map(|record| View(memory, record)),
            noise: best.and_then(|record| memory.noise_around(record)),
            hours_spent: hours(&|record| record.training.wall_seconds),
            hours_saved: hours(&|record| seconds_saved(memory, record)),
            spared: UnenforcedStops {
                runs: spared().count(),
                kept: spared().filter(|record| record.state() == State::Keep).count(),
                hours_it_would_have_saved: hours(&|record| {
                    Some((1.0 - record.training.would_stop_at?) * memory.settings.budget())
                }),
            },
            dimensions: by_dimension(memory, &records),
            rescue_entries: memory.rescue.len(),
            night,
            records,
        }
    }

    /// What has to be said with the best value.
    pub fn caveat(&self) -> &'static str {
        match &self.best {
            Some(View(_, best)) if best.training.setup.is_some() && best.improvement.is_some() => {
                UNCONFIRMED
            }
            Some(View(_, best)) if best.kernel.framework_only == Some(true) => {
                ", which only calls PyTorch"
            }
            _ => "",
        }
    }

    /// The name of the search's task, or else of the memory's folder.
    pub fn title(&self, memory: &Memory) -> String {
        self.task.as_ref().map_or_else(|| name_of(&memory.folder), |task| task.name.clone())
    }

    pub fn sentence(&self, memory: &Memory) -> String {
        if let Some(night) = &self.night {
            let lines = [
                Some(format!("night {}: {}", night.id, night.sentence())),
                (self.aborted > 0).then(|| {
                    let saved = duration(3600.0 * self.hours_saved);
                    format!(
                        "the gate stopped {}, which saved {saved}",
                        counted(self.aborted, "run")
                    )
                }),
                self.spared.sentence(),
                night.spending_line(),
            ];
            return Vec::from_iter(lines.into_iter().flatten()).join("\n");
        }
        let unit = if memory.metric.is_kernel_time() { " us" } else { "" };
        let value = |value| memory.metric.format_value(value) + unit;
        let best = self.best.as_ref().map(|View(_, best)| {
            format!(
                "; {} from {} to {} (#{}){}",
                memory.metric.name,
                value(self.first),
                value(best.value),
                best.id,
                self.caveat()
            )
        });
        let spared = self.spared.sentence().map(|sentence| format!("; {sentence}"));
        let suspect = suspect_gains(&self.suspect).map(|sentence| format!("\ncheck: {sentence}"));
        format!(
            "{}, {} kept{}{}{}",
            counted(self.total, "record"),
            self.kept,
            best.unwrap_or_default(),
            spared.unwrap_or_default(),
            suspect.unwrap_or_default()
        )
    }
}

pub fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// What the baseline took beyond an aborted run, else the part of the budget that was left.
fn seconds_saved(memory: &Memory, record: &Record) -> Option<f64> {
    let whole = record
        .parent
        .filter(|_| record.state() == State::Aborted)
        .and_then(|id| memory.get(id).ok()?.training.wall_seconds);
    let by_clock = whole.zip(record.training.wall_seconds).map(|(whole, own)| whole - own);
    let by_budget = record
        .training
        .stopped_at
        .filter(|_| record.state() == State::Aborted)
        .map(|share| (1.0 - share) * memory.settings.budget());
    by_clock.or(by_budget).map(|seconds| seconds.max(0.0))
}
