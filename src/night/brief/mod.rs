//! What an agent needs for its next experiment, in a bounded size.

mod text;

use std::collections::HashSet;

use serde::Serialize;

use super::checkout::{Checkout, baseline};
use crate::decide::dimension::DimensionChoice;
use crate::memory::{Location, Memory, Note, Pass, View};
use crate::record::{Noise, Record, RescueEntry, State, TUNING, Uses, same_name};
use crate::support::text::words;

const SCORES: usize = 12;
const TRIED: usize = 12;
const RECENT: usize = 8;
const RUNNING: usize = 16;
const KEEPS: usize = 16;
const LESSONS: usize = 8;
const PASSES: usize = 3;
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
    goal: Option<&'a str>,
    notes: &'a [Note],
    pinned: &'a [String],
    banned: &'a [String],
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
    /// The newest passes in it that have a reason.
    passes: Vec<&'a Pass>,
    recent: Vec<View<'a>>,
    running: Vec<View<'a>>,
    /// The newest of the agent's keeps that the current code holds, and how many it holds before them.
    keeps: Vec<View<'a>>,
    earlier_keeps: usize,
    tuner: Option<Tuner>,
    lessons: Vec<&'a str>,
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
    hindrance: Option<&'static str>,
}

/// The tuner's records in sum.
#[derive(Serialize)]
struct Tuner {
    runs: usize,
    /// Its keeps that the current code holds, and their gain.
    keeps: usize,
    gain: f64,
}

impl<'a> Brief<'a> {
    pub fn new(memory: &'a Memory, choice: &'a DimensionChoice, here: &LocalBaseline<'a>) -> Self {
        let view = |record| View(memory, record);
        let records = || memory.records.iter();
        let is_tuners =
            |record: &Record| record.is_in(TUNING) && choice.dimensions.position(TUNING).is_none();
        let is_running = |record: &Record| record.state() == State::Running;
        let selected = choice.selected();
        let baseline = if let LocalBaseline::Found(record) = here { Some(*record) } else { None };
        let mut scores: Vec<Score<'_>> = choice
            .dimensions
            .iter()
            .zip(&choice.scores.arms)
            .enumerate()
            .filter(|(_, (_, arm))| !arm.excluded)
            .map(|(index, (dimension, arm))| Score {
                name: &dimension.name,
                n: arm.n,
                reward: arm.reward,
                bonus: arm.bonus,
                score: arm.score,
                hindrance: choice.hindrance(index),
            })
            .collect();
        scores.sort_by(|one, other| other.score.total_cmp(&one.score).then(one.n.cmp(&other.n)));
        scores.sort_by_key(|score| score.hindrance.is_some());
        scores.truncate(SCORES);
        let mut rescue: Vec<&RescueEntry> =
            memory.rescue.iter().rev().filter(|entry| entry.is_in(selected)).take(50).collect();
        let uses = memory.rescue_uses();
        rescue.sort_by_key(|entry| !uses.of(entry).is_empty());
        rescue.truncate(RESCUES);
        let current =
            baseline.or(memory.best_keep().filter(|_| matches!(here, LocalBaseline::Unknown)));
        let keeps = current.map(|record| memory.keeps_in(record)).unwrap_or_default();
        let (tuned, keeps): (Vec<_>, Vec<_>) = keeps.into_iter().partition(|own| is_tuners(own));
        let tuner = Tuner {
            runs: records().filter(|record| is_tuners(record)).count(),
            keeps: tuned.len(),
            gain: tuned
                .iter()
                .filter_map(|record| record.improvement)
                .fold(0.0, |sum, gain| sum + gain),
        };
        let is_explained =
            |pass: &&Pass| pass.why.is_some() && same_name(&pass.dimension, selected);
        Self {
            goal: memory.settings.goal.as_deref(),
            notes: &memory.notes,
            pinned: &choice.night.pinned,
            banned: &choice.night.banned,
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
            tried: newest(records().filter(|own| is_try_in(own, selected)).map(view), TRIED),
            passes: newest(memory.passes.iter().filter(is_explained), PASSES),
            recent: newest(
                records().filter(|own| !is_tuners(own) && !is_running(own)).map(view),
                RECENT,
            ),
            running: newest(records().filter(|own| is_running(own)).map(view), RUNNING),
            earlier_keeps: keeps.len().saturating_sub(KEEPS),
            keeps: newest(keeps.into_iter().map(view), KEEPS),
            tuner: (tuner.runs > 0).then_some(tuner),
            lessons: lessons(memory),
            rescue,
            uses,
            stall: stall(memory, baseline, is_tuners),
        }
    }
}

fn newest<T>(items: impl DoubleEndedIterator<Item = T>, count: usize) -> Vec<T> {
    let mut newest = Vec::from_iter(items.rev().take(count));
    newest.reverse();
    newest
}

fn is_try_in(record: &Record, dimension: &str) -> bool {
    record.is_in(dimension) && record.state().is_try()
}

/// The lessons of the records and of the passes, newest first, and each once.
fn lessons(memory: &Memory) -> Vec<&str> {
    let of_records = memory.records.iter().map(|record| (record.id, &record.lesson));
    let of_passes = memory.passes.iter().map(|pass| (pass.after, &pass.lesson));
    let both = of_records.chain(of_passes);
    let mut lessons = Vec::from_iter(both.filter_map(|(id, own)| Some((id, own.as_deref()?))));
    lessons.sort_by_key(|(id, _)| *id);
    let mut seen = HashSet::from([Vec::new()]);
    let lessons = lessons.into_iter().rev().map(|(_, lesson)| lesson);
    lessons.filter(|lesson| seen.insert(Vec::from_iter(words(lesson)))).take(LESSONS).collect()
}

/// Advice for a night that has stalled. With a baseline, only the experiments on it and its
/// ancestors count: other branches have their own. The tuner's gain ends a stall, but its misses
/// make none.
fn stall(
    memory: &Memory,
    baseline: Option<&Record>,
    is_tuners: impl Fn(&Record) -> bool,
) -> Option<String> {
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
    let crashes = ended()
        .filter(|record| !is_tuners(record))
        .take_while(|record| record.state() == State::Crash)
        .count();
    let since_gain = ended()
        .take_while(|record| record.state() != State::Keep || record.exceeds_noise == Some(false))
        .filter(|record| !is_tuners(record) && !record.is_overtaken())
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
