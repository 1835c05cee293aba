//! Hands the seeds to the devices, one round at a time.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::answer;
use super::codes::Codes;
use super::round::{Round, Runner};
use crate::night::checkout::device::Device;
use crate::policy::paired::FEWEST_PAIRS;
use crate::record::Verification;
use crate::support::error::problem;
use crate::support::numbers::counted;
use crate::support::sync::{catch_panic, lock};

pub struct Schedule<'a> {
    pub runner: Runner<'a>,
    pub codes: &'a Codes,
    pub seeds: Vec<u64>,
    /// How many pairs the answer began with.
    pub earlier: usize,
    /// How long a round takes, going by the records.
    pub round_time: Duration,
    pub deadline: Option<Instant>,
}

#[derive(Default)]
struct Progress {
    answer: Verification,
    /// How many rounds have begun, and how many gave a pair of the first and the best code.
    begun: usize,
    paired: usize,
    longest_round: Option<Duration>,
    has_failed: bool,
}

impl Schedule<'_> {
    /// Runs the rounds on all devices at once, and adds them to the answer.
    pub fn run(&self, devices: &[Device], answer: Verification) -> Result<Verification> {
        let progress = &Mutex::new(Progress { answer, ..Progress::default() });
        let work = |device| {
            let mut numbers = std::iter::from_fn(|| self.next(&mut lock(progress)));
            catch_panic("verify", || numbers.try_for_each(|own| self.round(device, own, progress)))
                .inspect_err(|_| lock(progress).has_failed = true)
        };
        let worked = std::thread::scope(|scope| {
            let workers = Vec::from_iter(devices.iter().map(|own| scope.spawn(move || work(own))));
            workers.into_iter().filter_map(|own| own.join().ok()).collect::<Result<()>>()
        });
        let progress = std::mem::take(&mut *lock(progress));
        worked.with_context(|| {
            format!("verify ended after {} of {} pairs", progress.paired, self.seeds.len())
        })?;
        self.finish(progress)
    }

    /// The number of the next round, if one is to begin.
    fn next(&self, progress: &mut Progress) -> Option<usize> {
        let number = progress.begun;
        let end = Instant::now() + progress.longest_round.unwrap_or(self.round_time);
        let is_late = number >= FEWEST_PAIRS && self.deadline.is_some_and(|own| end > own);
        let is_over = is_late || progress.has_failed || self.runner.cx.cancel.is_cancelled();
        (number < self.seeds.len() && !is_over).then(|| {
            progress.begun += 1;
            number
        })
    }

    /// Runs a round, and stores whatever of it has finished.
    fn round(&self, device: &Device, number: usize, progress: &Mutex<Progress>) -> Result<()> {
        let (cx, began) = (self.runner.cx, Instant::now());
        let mut round = Round::new(self.seeds[number], self.codes.versions.len());
        let mut order = Vec::from_iter(self.codes.versions.iter().enumerate());
        // A machine that warms up or slows down then favours neither code.
        if (self.earlier + number) % 2 == 1 {
            order.reverse();
        }
        let mut runs = order.into_iter().take_while(|_| !cx.cancel.is_cancelled());
        let ran = runs
            .try_for_each(|(place, version)| self.runner.run(device, version, place, &mut round));

        let mut progress = lock(progress);
        progress.longest_round = progress.longest_round.max(Some(began.elapsed()));
        progress.paired += usize::from(round.pair(self.codes.total).is_some());
        answer::add_round(&mut progress.answer, &self.runner.memory.metric, self.codes, &round);
        if !progress.answer.total.pairs.is_empty() {
            answer::store(cx, &mut progress.answer)?;
        }
        ran
    }

    fn finish(&self, Progress { mut answer, begun, paired, .. }: Progress) -> Result<Verification> {
        let (cx, planned) = (self.runner.cx, self.seeds.len());
        if answer.total.pairs.is_empty() {
            cx.cancel.check()?;
            return Err(problem(
                format!("no pair of runs has finished: {}", answer.remarks.join("; ")),
                "run `duse verify` again once the machine works",
            ));
        }
        if self.earlier > 0 {
            let pairs = counted(self.earlier, "pair");
            answer.remarks.push(format!("this builds on {pairs} that the same codes had already"));
        }
        if paired < planned {
            let cause = if cx.cancel.is_cancelled() {
                " before the interrupt"
            } else if begun < planned {
                " before the time was up"
            } else {
                ""
            };
            let done = format!("only {paired} of {planned} pairs finished{cause}");
            answer.remarks.push(format!("{done}; another `duse verify` adds to them"));
        }
        answer::store(cx, &mut answer).map(|()| answer)
    }
}
