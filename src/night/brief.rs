//! What an agent needs for its next experiment, in a bounded size.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::checkout::{Checkout, baseline};
use crate::decide::dimension::DimensionChoice;
use crate::memory::describe::{dimension, rescue_line, suspect_gains};
use crate::memory::{Location, Memory, View};
use crate::record::{Noise, Record, RescueEntry, State, Uses};
use crate::support::numbers::{counted, number};
use crate::support::table::table;
use crate::support::text::{as_data, one_line};

/// The most characters of a brief. That leaves room within 6,000 for the line that names the next
/// command.
const LONGEST: usize = 5600;
const SCORES: usize = 12;
const TRIED: usize = 12;
const RECENT: usize = 8;
const RESCUES: usize = 3;
const STALL: usize = 10;
const CRASH_STREAK: usize = 3;

/// The baseline of the worktree that asks.
pub enum LocalBaseline<'a> {
    /// There is no repository, or no command to run in it.
    Unknown,
    Missing,
    Found(&'a Record),
}

impl<'a> LocalBaseline<'a> {
    pub fn of(location: &Location, memory: &'a Memory) -> Self {
        let found = Checkout::open(location).and_then(|checkout| {
            let setup = baseline::setup(&checkout, &memory.settings, None)?;
            baseline::of_commit(&checkout, memory, &setup, "HEAD")
        });
        found.map_or(Self::Unknown, |found| found.map_or(Self::Missing, Self::Found))
    }
}

#[derive(Serialize)]
pub struct Brief<'a> {
    #[serde(skip)]
    memory: &'a Memory,
    #[serde(skip)]
    choice: &'a DimensionChoice,
    pub needs_baseline: bool,
    total: usize,
    best: Option<View<'a>>,
    baseline: Option<View<'a>>,
    /// The mean of the baseline's runs.
    to_beat: Option<f64>,
    /// The keeps whose gain is far beyond any before it.
    suspect: Vec<u64>,
    noise: Option<Noise>,
    selected: &'a str,
    scores: Vec<Score<'a>>,
    /// The newest tries in the selected dimension.
    tried: Vec<View<'a>>,
    recent: Vec<View<'a>>,
    rescue: Vec<&'a RescueEntry>,
    #[serde(skip)]
    uses: Uses<'a>,
    stall: Option<String>,
}

#[derive(Serialize)]
struct Score<'a> {
    name: &'a str,
    n: usize,
    reward: f64,
    bonus: f64,
    score: f64,
}

impl<'a> Brief<'a> {
    pub fn new(memory: &'a Memory, choice: &'a DimensionChoice, here: &LocalBaseline<'a>) -> Self {
        let view = |record| View(memory, record);
        let newest = |records: Vec<&'a Record>, count: usize| {
            records[records.len().saturating_sub(count)..].iter().copied().map(view).collect()
        };
        let selected = choice.selected();
        let baseline = if let LocalBaseline::Found(record) = here { Some(*record) } else { None };
        let mut scores: Vec<Score<'_>> = choice
            .dimensions
            .iter()
            .zip(&choice.scores.arms)
            .map(|(dimension, arm)| Score {
                name: &dimension.name,
                n: arm.n,
                reward: arm.reward,
                bonus: arm.bonus,
                score: arm.score,
            })
            .collect();
        scores.sort_by(|one, other| other.score.total_cmp(&one.score).then(one.n.cmp(&other.n)));
        scores.truncate(SCORES);
        let mut rescue: Vec<&RescueEntry> =
            memory.rescue.iter().rev().filter(|entry| entry.is_in(selected)).take(50).collect();
        let uses = memory.rescue_uses();
        rescue.sort_by_key(|entry| !uses.of(entry).is_empty());
        rescue.truncate(RESCUES);
        Self {
            memory,
            choice,
            needs_baseline: matches!(here, LocalBaseline::Missing),
            total: memory.records.len(),
            best: memory.best_keep().map(view),
            baseline: baseline.map(view),
            to_beat: baseline.and_then(|record| memory.value_to_beat(record)),
            suspect: memory
                .records
                .iter()
                .filter(|own| own.is_suspect())
                .map(|own| own.id)
                .collect(),
            noise: baseline.or(memory.best_keep()).and_then(|record| memory.noise_around(record)),
            selected,
            scores,
            tried: newest(
                memory.records.iter().filter(|record| is_try_in(record, selected)).collect(),
                TRIED,
            ),
            recent: newest(memory.records.iter().collect(), RECENT),
            rescue,
            uses,
            stall: stall(memory, baseline),
        }
    }

    /// The brief as text. Descriptions are cut shorter until the whole fits.
    pub fn text(&self) -> String {
        [200, 140, 100, 70, 40, 20]
            .into_iter()
            .map(|width| self.render(width) + &self.reasons(width))
            .find(|text| text.chars().count() <= LONGEST)
            .unwrap_or_else(|| self.render(10).chars().take(LONGEST).collect())
    }

    /// The reasons of the records that are shown. They stand apart, since they quote a log.
    fn reasons(&self, width: usize) -> String {
        let shown = self.tried.iter().chain(&self.recent).map(|View(_, record)| record);
        let reasons: BTreeMap<u64, &String> = shown
            .filter(|record| record.state() != State::Aborted)
            .filter_map(|record| Some((record.id, record.reason.as_ref()?)))
            .collect();
        let lines: String = reasons
            .iter()
            .map(|(id, reason)| format!("#{id} {}\n", one_line(reason, width)))
            .collect();
        if lines.is_empty() { lines } else { format!("\nreasons:\n{}\n", as_data(&lines)) }
    }

    fn render(&self, width: usize) -> String {
        let metric = &self.memory.metric;
        let result = |View(_, record): &View<'_>| {
            format!(
                "#{} {}, {}",
                record.id,
                metric.format_value(record.value),
                one_line(&record.delta, width)
            )
        };
        let mut text =
            format!("{} of {}\n", counted(self.total, "record"), one_line(&metric.describe(), 100));
        text.extend(self.best.iter().map(|best| format!("best: {}\n", result(best))));
        match (&self.baseline, &self.best) {
            (Some(View(_, baseline)), _) if self.to_beat != baseline.value => {
                let mean = metric.format_value(self.to_beat);
                text +=
                    &format!("to beat here: {mean}, the mean of #{} and its repeats\n", baseline.id)
            }
            (Some(baseline), Some(best)) if baseline.1.id == best.1.id => {}
            (Some(baseline), _) => text += &format!("to beat here: {}\n", result(baseline)),
            (None, _) if self.needs_baseline => {
                text += "to beat here: nothing yet; measure a baseline first\n"
            }
            (None, _) => {}
        }
        text += &match self.noise {
            Some(noise) => format!(
                "noise: {} between runs of the same code, from {}\n",
                number(noise.size),
                counted(noise.repeats, "repeat")
            ),
            None => "noise: not measured\n".to_owned(),
        };
        text.extend(suspect_gains(&self.suspect).map(|warning| format!("check: {warning}\n")));
        text.extend(self.stall.iter().map(|stall| format!("stall: {stall}\n")));

        let row = |score: &Score<'_>| {
            [
                one_line(score.name, 30),
                score.n.to_string(),
                format!("{:.3}", score.reward),
                format!("{:.3}", score.bonus),
                format!("{:.3}", score.score),
            ]
        };
        text += &format!(
            "\n{}",
            table(["dimension", ">n", ">reward", ">bonus", ">score"], self.scores.iter().map(row))
        );
        let covers = &self.choice.dimensions[self.choice.scores.selected].covers;
        let selected = one_line(self.selected, 100);
        text += &format!("selected: {selected} ({})\n", one_line(covers, 200));

        let in_all =
            self.memory.records.iter().filter(|record| is_try_in(record, self.selected)).count();
        text += &match in_all {
            0 => format!("\nnothing was tried in {selected} yet\n"),
            _ => format!("\ntried in {selected}, the newest {} of {in_all}:\n", self.tried.len()),
        };
        text.extend(self.tried.iter().map(|view| line(view, width, false)));
        text.extend(
            self.rescue
                .iter()
                .map(|entry| format!("rescue {}", rescue_line(&self.uses, entry, width + 70))),
        );
        if !self.recent.is_empty() {
            text += "\nrecent:\n";
            text.extend(self.recent.iter().map(|view| line(view, width, true)));
        }
        text
    }
}

fn is_try_in(record: &Record, dimension: &str) -> bool {
    record.is_in(dimension) && record.state().is_try()
}

fn line(View(memory, record): &View<'_>, width: usize, with_dimension: bool) -> String {
    let mut line = format!("#{} {}", record.id, record.label());
    match (record.improvement, record.measured()) {
        (Some(_), Some(_)) => {
            line += &format!(" {}", memory.metric.format_gain(record.improvement))
        }
        (None, Some(_)) => line += &format!(" {}", memory.metric.format_value(record.value)),
        _ => {}
    }
    if let Some((gap, share)) = record.training.gate_gap.zip(record.training.stopped_at)
        && record.state() == State::Aborted
    {
        line +=
            &format!(" (gap {:+.1}%, stopped at {:.0}% of the budget)", 100.0 * gap, 100.0 * share);
    }
    if record.is_marginal() {
        line += " (within the noise)";
    }
    if with_dimension && record.dimension.is_some() {
        line += &format!(" [{}]", dimension(record));
    }
    line += &format!(" {}", one_line(&record.delta, width));
    line + "\n"
}

/// Advice for a night that has stalled. With a baseline, only the experiments on it and its
/// ancestors count: other branches have their own.
fn stall(memory: &Memory, baseline: Option<&Record>) -> Option<String> {
    let ancestry = std::iter::successors(baseline, |record| memory.get(record.parent?).ok());
    let ancestry: HashSet<u64> =
        ancestry.take(memory.records.len()).map(|record| record.id).collect();
    let is_here = |record: &&Record| {
        baseline.is_none() || ancestry.contains(&record.parent.unwrap_or(record.id))
    };
    let ended =
        || {
            memory.tasks().rev().filter(is_here).filter(|record| {
                record.state().has_verdict() && record.training.repeat_of.is_none()
            })
        };
    let crashes = ended().take_while(|record| record.state() == State::Crash).count();
    let since_gain = ended()
        .take_while(|record| record.state() != State::Keep || record.exceeds_noise == Some(false))
        .count();
    if crashes >= CRASH_STREAK {
        Some(format!(
            "the last {crashes} experiments crashed. Read their reasons, and make a smaller change"
        ))
    } else {
        (since_gain >= STALL).then(|| {
            format!("no clear gain in {since_gain} experiments. Small steps have stopped paying: make a bolder change, or reuse a rescue entry")
        })
    }
}
