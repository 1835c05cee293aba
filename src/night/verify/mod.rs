//! Whether a night's gain is real: its first and its best code, in turns, on the same fresh seeds.

mod answer;
mod codes;
mod line;
mod round;
mod schedule;

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::codes::Codes;
use self::line::Line;
use self::round::Runner;
use self::schedule::Schedule;
use super::checkout::baseline;
use super::checkout::device::Device;
use super::checkout::file_kind::is_document;
use super::experiment::{plan, seed};
use super::{NightContext, drop, proof};
use crate::memory::Memory;
use crate::policy::paired;
use crate::record::event::Event;
use crate::record::{Setup, Verification};

pub const USUAL_RUNS: usize = 5;
/// The seeds are drawn from above those of repeats, and fit a signed integer of 32 bits.
const SEEDS: Range<u64> = 100_000_000..i32::MAX as u64;

#[derive(Clone, Copy, Debug)]
pub struct VerifyOptions {
    /// The night, if it is not the worktree's latest.
    pub night: Option<u64>,
    /// The number of seeds.
    pub runs: usize,
    /// Whether to take each keep out in turn.
    pub each: bool,
    /// No seed after the first two begins if its runs would end later than this.
    pub deadline: Option<Instant>,
}

/// Verifies a night, and stores the answer with it after each seed. The caller holds the worktree's
/// lock. An interrupt gives the answer so far, or an error if there is none.
pub fn run(
    cx: NightContext<'_>,
    devices: &[Device],
    options: &VerifyOptions,
) -> Result<Verification> {
    verify(cx, || Ok(devices), options)
}

/// The same on the named devices, whose checkouts are made only if there is something to run.
pub fn run_on_own_devices(
    cx: NightContext<'_>,
    names: &[String],
    options: &VerifyOptions,
) -> Result<Verification> {
    verify(cx, || proof::devices(cx, &cx.store.read()?, names), options)
}

fn verify<D: AsRef<[Device]>>(
    cx: NightContext<'_>,
    devices: impl FnOnce() -> Result<D>,
    options: &VerifyOptions,
) -> Result<Verification> {
    let memory = &cx.store.read()?;
    drop::ensure_none_requested(cx.checkout, memory)?;
    let line = Line::of(cx.checkout, memory, options.night)?;
    let setup = &baseline::setup(cx.checkout, &memory.settings, None)?;
    let mut answer = Verification {
        night: line.night,
        total: paired::same_code(),
        first: line.records.first().map(|own| own.id),
        best: line.records.last().map(|own| own.id),
        keeps: memory.keeps_of_night(line.night),
        ..Verification::default()
    };
    let Some(codes) = &Codes::of(cx.checkout, memory, setup, &line, options.each)? else {
        // The runs of an earlier answer are worth more than one that needed none.
        let earlier = memory.night(line.night).and_then(|night| night.verification.as_ref());
        if earlier.is_none_or(|own| own.total.pairs.is_empty()) {
            answer::store(cx, &mut answer)?;
        }
        return Ok(answer);
    };
    let devices = devices()?;
    answer::continue_earlier(&mut answer, memory, setup, codes);
    let unused_seed = unused_seed(cx, memory, setup, codes);
    answer.seed_may_be_fixed = unused_seed.is_some();
    answer.holds_other_commits = !codes.users_changes.is_empty();
    answer.remarks.extend(unused_seed);
    answer.remarks.extend(codes.users_changes.iter().map(|id| {
        format!("the best code also holds your own commits, which the baseline #{id} measured")
    }));

    let timeouts =
        line.records.iter().map(|own| plan::timeout_seconds(&memory.settings, Some(own)));
    let timeout = Duration::from_secs_f64(timeouts.fold(0.0, f64::max));
    let slowest =
        line.records.iter().filter_map(|own| own.training.wall_seconds).fold(0.0, f64::max);
    let (seeds, versions) = (seeds(&answer, options.runs), codes.versions.len());
    cx.emit(Event::VerifyStarted { night: line.night, codes: versions, seeds: seeds.len() });
    let schedule = Schedule {
        runner: Runner { cx, memory, setup, timeout },
        codes,
        seeds,
        earlier: answer.total.pairs.len(),
        round_time: Duration::from_secs_f64(slowest * versions as f64),
        deadline: options.deadline,
    };
    schedule.run(devices.as_ref(), answer)
}

/// The seeds on which the best code has failed before, and then new ones.
fn seeds(answer: &Verification, count: usize) -> Vec<u64> {
    let mut used: HashSet<u64> = answer.total.pairs.iter().map(|pair| pair.seed).collect();
    let fresh =
        std::iter::repeat_with(|| rand::random_range(SEEDS)).filter(|own| used.insert(*own));
    answer::failed_seeds(answer).into_iter().chain(fresh).take(count).collect()
}

/// A remark if nothing suggests that the seed reaches the trainer.
fn unused_seed(
    cx: NightContext<'_>,
    memory: &Memory,
    setup: &Setup,
    codes: &Codes,
) -> Option<String> {
    let (best, everywhere) = (&codes.versions[codes.total.after].tree, [":/".to_owned()]);
    let lines =
        cx.checkout.repository.git.grep(best, &format!("{}\n", seed::VARIABLE), &everywhere);
    let is_used = memory.settings.seed.is_some()
        || setup.command.contains(seed::VARIABLE)
        || lines.ok()?.iter().any(|(file, _)| !is_document(file) && !cx.checkout.is_own(file));
    (!is_used).then(|| {
        format!(
            "the code does not name {}. If it fixes its seed, the gain may hold for that seed \
             alone; `seed` in duse.toml lets duse vary it",
            seed::VARIABLE
        )
    })
}
