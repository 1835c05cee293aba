//! Shows, before any result counts, that a device's checkout runs its own code.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::NightContext;
use super::checkout::baseline;
use super::checkout::device::{Device, DeviceCheckout, references};
use super::experiment::measure::{Measurement, foreign_code_error};
use super::experiment::{plan, seed, user_reads};
use crate::memory::{Memory, Outcome, Private};
use crate::os::files::shown;
use crate::os::system::OpenedFiles;
use crate::record::Record;
use crate::record::event::Event;
use crate::support::error::problem;
use crate::support::numbers::{number, some_of};
use crate::support::sync::catch_panic;

/// What the code is replaced with. It is an error in every language.
const SPOILT: &str = ")( duse has spoilt this file, to see that the trainer reads it\n";
/// How long a trainer gets to fail on spoilt code. One that takes longer has shown nothing.
const TIME_TO_FAIL: Duration = Duration::from_secs(10);
/// A result within this share of a recorded one is taken to come from whole code.
const LIKE_A_RESULT: f64 = 0.25;
/// A device's result is out of line beyond this many times the noise, and this share of the value.
const OUT_OF_LINE: (f64, f64) = (4.0, 1e-4);
/// What the trainer gets as `DUSE_ID`.
const NAME: &str = "proof";

/// The quick part of the proof, for the commit that the device's checkout has. The rest is in
/// `Measurement::run`, which watches what a whole run reads.
fn prove(cx: NightContext<'_>, memory: &Memory, device: &Device) -> Result<()> {
    let Some(own) = &device.own else { return Ok(()) };
    // `try` may have been given the command that the settings lack.
    let mut setups = memory.records.iter().rev().filter_map(|own| own.training.setup.as_ref());
    let last_used = setups.next().filter(|_| memory.settings.command.is_none());
    let command = &baseline::command(&memory.settings, last_used.map(|own| &*own.command))?;
    references::check(own, command)?;

    let (root, mut code) = (own.checkout.root(), own.users_code());
    code.retain(|path| is_own_file(root, path));
    if code.is_empty() {
        return Ok(());
    }
    let run = || {
        for file in code.iter().map(|path| root.join(path)) {
            fs::write(&file, SPOILT).with_context(|| format!("cannot write {}", shown(&file)))?;
        }
        let opened = OpenedFiles::in_folders(&user_reads::folders_of(root, &code));
        let (log, began) = (&own.scratch_log(), Instant::now());
        let run = Measurement {
            command,
            device,
            name: NAME,
            seed: seed::USUAL,
            log,
            timeout: TIME_TO_FAIL,
        };
        // A job in Slurm's queue has no time limit of its own.
        let outcome = run.run_until(cx, memory, &mut || began.elapsed() > TIME_TO_FAIL)?;
        let opened = opened.map(|opened| opened.take()).unwrap_or_default();
        anyhow::Ok((outcome.value, code.iter().any(|path| opened.contains(&root.join(path)))))
    };
    let (ran, foreign) = (run(), own.foreign_code());
    own.reset("HEAD")?;
    let (value, has_read_own) = ran?;
    cx.cancel.check()?;
    ensure!(foreign.is_empty(), foreign_code_error(&foreign));
    let is_like_a_result = |value: &f64| {
        let mut known = memory.records.iter().filter_map(|record| record.value);
        known.any(|known| (value - known).abs() <= LIKE_A_RESULT * known.abs())
    };
    if let Some(value) = value.filter(|value| !has_read_own && is_like_a_result(value)) {
        bail!(problem(
            format!(
                "a checkout does not run its own code: with that spoilt, `{command}` still gave {}",
                number(value)
            ),
            "have the command run, or build, the code of the folder that it starts in",
        ));
    }
    Ok(())
}

/// Whether writing to a path changes a file of the checkout's, and none behind a link.
fn is_own_file(root: &Path, path: &str) -> bool {
    let file = root.join(path);
    file.is_file() && file.canonicalize().is_ok_and(|real| real == file)
}

/// A device with a checkout of HEAD for each name, or one on the card that duse was started with.
/// Each has passed the quick part of the proof. The caller holds the worktree's lock.
pub fn devices(cx: NightContext<'_>, memory: &Memory, names: &[String]) -> Result<Vec<Device>> {
    let mut names = Vec::from_iter(names.iter().cloned().map(Some));
    names.resize(names.len().max(1), None);
    let create = |(slot, name)| Device::with_checkout(cx.checkout, name, slot);
    let devices = names.into_iter().enumerate().map(create).collect::<Result<Vec<_>>>()?;
    on_each(&devices, |_, device| prove(cx, memory, device))?;
    Ok(devices)
}

/// The same once the baseline's code has also run in full on all of them.
pub fn prepare(
    cx: NightContext<'_>,
    memory: &Memory,
    names: &[String],
    baseline: &Record,
) -> Result<(Vec<Device>, Results)> {
    let (command, devices) =
        (&baseline::command(&memory.settings, None)?, devices(cx, memory, names)?);
    let timeout = Duration::from_secs_f64(plan::timeout_seconds(&memory.settings, None));
    let log = |slot: usize| cx.store.path(Private::Logs).join(format!("{NAME}-{slot}.log"));
    let checkouts = || devices.iter().filter_map(|device| device.own.as_ref());
    let run_all = || {
        let began = file_clock(&log(0))?;
        let outcomes = on_each(&devices, |slot, device| {
            let name = &format!("{NAME}-{slot}");
            Measurement { command, device, name, seed: seed::USUAL, log: &log(slot), timeout }
                .run(cx, memory)
        })?;
        cx.cancel.check()?;
        let had_shared = checkouts().filter(|own| own.unshare_written(began)).count() > 0;
        checkouts().try_for_each(|own| own.reset("HEAD"))?;
        anyhow::Ok((outcomes, had_shared))
    };
    let (mut outcomes, had_shared) = run_all()?;
    if had_shared {
        (outcomes, _) = run_all()?;
    }
    let cost = |value: f64| memory.metric.cost(value);
    let mut costs = Vec::new();
    for (slot, (own, outcome)) in checkouts().zip(outcomes).enumerate() {
        let value = outcome.value.filter(|_| outcome.state.is_none());
        costs.push(cost(value.ok_or_else(|| no_result(&names[slot], own, outcome, &log(slot)))?));
    }
    let results = Results {
        costs,
        baseline: baseline.value.map(cost).unwrap_or_default(),
        noise: memory.noise_around(baseline).map(|noise| noise.size),
    };
    Ok((devices, results))
}

/// What the baseline's code gave on its own seed, on a scale where lower is better.
pub struct Results {
    /// In each device's checkout.
    costs: Vec<f64>,
    /// In the user's folder.
    baseline: f64,
    noise: Option<f64>,
}

impl Results {
    /// Fails if a device beats the baseline, since it would then make a win of any edit. Three runs can
    /// understate the noise, so a device's distance from its `earlier` result counts as noise too.
    pub fn ensure_comparable(
        &self,
        cx: NightContext<'_>,
        devices: &[Device],
        earlier: Option<&Self>,
    ) -> Result<()> {
        let Some(noise) = self.noise else { return Ok(()) };
        for (slot, Device { name, own, .. }) in devices.iter().enumerate() {
            let (device, lead) = (name.as_deref().unwrap_or(""), self.baseline - self.costs[slot]);
            let moved = earlier.map_or(0.0, |own| (self.costs[slot] - own.costs[slot]).abs());
            let limit = (OUT_OF_LINE.0 * noise.max(moved)).max(OUT_OF_LINE.1 * self.baseline.abs());
            ensure!(
                lead <= limit,
                problem(
                    format!(
                        "on device {device}, in a checkout of its own, the baseline's code beats \
                         the baseline by {}{}",
                        number(lead),
                        own.as_ref().map(lacks).unwrap_or_default()
                    ),
                    "every edit would seem to win there. See that the cards are equally fast, and \
                     that no run reads what an earlier one wrote",
                )
            );
            if -lead > limit {
                cx.emit(Event::DeviceTrails { device, by: -lead });
            }
        }
        Ok(())
    }
}

/// The time now by the clock of a file's disk, which may be a server's.
fn file_clock(file: &Path) -> Result<SystemTime> {
    let touch = || {
        fs::create_dir_all(file.parent().unwrap_or(file))?;
        fs::File::create(file)?.metadata()?.modified()
    };
    touch().with_context(|| format!("cannot write {}", shown(file)))
}

/// Does some work for all devices at once.
fn on_each<T: Send>(
    devices: &[Device],
    work: impl Fn(usize, &Device) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let work = &work;
        let start =
            |(slot, device)| scope.spawn(move || catch_panic("the proof", || work(slot, device)));
        let threads = Vec::from_iter(devices.iter().enumerate().map(start));
        threads.into_iter().map(|thread| thread.join().expect("a panic is caught")).collect()
    })
}

/// A sentence on the user's files that a checkout does not have, if there are any.
fn lacks(own: &DeviceCheckout) -> String {
    match &own.left_out()[..] {
        [] => String::new(),
        paths => {
            format!(". The checkout lacks {}, taken for the trainer's outputs", some_of(paths))
        }
    }
}

fn no_result(name: &str, own: &DeviceCheckout, outcome: Outcome, log: &Path) -> anyhow::Error {
    problem(
        format!(
            "the baseline's code gave no result on device {name}, in a checkout of its own: {}{}",
            outcome.reason.unwrap_or_default(),
            lacks(own)
        ),
        format!(
            "see {}. The card has to work, and trainers that run at once cannot share a port or a \
             file outside the repository",
            shown(log)
        ),
    )
}
