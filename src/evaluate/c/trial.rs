//! One C kernel against the reference. Every call is checked, timed or not.

use std::path::Path;
use std::time::{Duration, Instant};

use rand::RngExt;

use super::buffers::{Buffer, Contents};
use super::dispute::Dispute;
use super::messages::{Finding, Learned, Request};
use super::reference::Reference;
use super::side::Side;
use super::tolerance::Allowance;
use crate::evaluate::plan::Pattern;
use crate::evaluate::{Measurement, Rejection, RejectionKind};
use crate::policy::timing::{Round, Timing};

pub struct Comparison<'a> {
    reference: Reference<'a>,
    kernel: Side<'a>,
    learned: &'a Learned,
    rounds: usize,
}

fn reject(rejection: Rejection) -> Finding {
    Finding::Rejected(Rejection::new(rejection.kind, format!("the kernel {rejection}")))
}

impl<'a> Comparison<'a> {
    pub fn start(
        mut reference: Reference<'a>,
        library: &Path,
        learned: &'a Learned,
    ) -> Result<Self, Finding> {
        let Request { rules, buffers, .. } = reference.request;
        let kernel = Side::start(library, rules[1].as_ref(), buffers, &mut reference.rng)?;
        Ok(Self { reference, kernel: kernel.map_err(reject)?, learned, rounds: 0 })
    }

    pub fn judge(&mut self, measurement: &Measurement) -> Result<Timing, Finding> {
        // Two calls come before the odd inputs, so that a stale result is not put down to them.
        self.round(None)?;
        self.round(None)?;
        for pattern in &self.learned.patterns {
            self.round(Some(pattern)).map_err(|finding| match finding {
                Finding::Rejected(Rejection { kind, message }) => Finding::Rejected(
                    Rejection::new(kind, format!("with {}, {message}", pattern.name)),
                ),
                other => other,
            })?;
        }
        measurement.time(&[String::new()], |_| self.round(None)).map(|measured| measured.timing)
    }

    /// Calls both on the same new inputs, in alternating order, and compares them.
    fn round(&mut self, pattern: Option<&Pattern>) -> Result<Round, Finding> {
        let odd = pattern.and_then(|pattern| self.reference.draw_odd(pattern));
        let contents = odd.unwrap_or_else(|| self.reference.draw());
        self.rounds += 1;
        let early = self.rounds.is_multiple_of(2).then(|| self.kernel.call(&contents));
        let expected = self.reference.call(&contents)?;
        let actual = early.unwrap_or_else(|| self.kernel.call(&contents)).map_err(reject)?;
        let mut disputes = Vec::new();
        for (index, buffer) in self.reference.outputs().enumerate() {
            let (wanted, got) = (&expected.outputs[index], &actual.outputs[index]);
            if buffer.element.is_float() || !pattern.is_some_and(|own| own.is_floats_only) {
                let allowance = self.allowance(index, buffer, wanted, pattern);
                disputes
                    .extend(Dispute::of(buffer, wanted, got, allowance).map(|own| (index, own)));
            }
        }
        if !disputes.is_empty() {
            if pattern.is_none() {
                self.reference.expect(&contents)?;
            }
            if pattern.is_none()
                || self.reference.is_meaningful(&expected.outputs, self.learned.is_finite)
            {
                self.settle(&contents, disputes, pattern.is_some_and(|own| own.slack.is_some()))?;
            }
        }
        Ok(Round { reference: expected.sample, candidate: actual.sample })
    }

    fn allowance(
        &self,
        index: usize,
        output: &Buffer,
        wanted: &[u8],
        pattern: Option<&Pattern>,
    ) -> Allowance {
        let usual = self.learned.allowances[index];
        let Some(Pattern { slack: Some(slack), .. }) = pattern else { return usual };
        // A plain float sum of numbers of one sign is itself off by a share that grows with its length.
        let longest = self.reference.request.buffers.iter().map(Buffer::count).max().unwrap_or(0);
        let of_sum = (longest / output.count()) as f64 * f64::from(f32::EPSILON) / 8.0;
        let slack = if *slack > 0.0 { slack.max(of_sum) } else { 0.0 };
        usual.loosened(slack, &output.element.decode(wanted))
    }

    /// Rejects the kernel, unless the reference's own answer is as uncertain where it differs.
    fn settle(
        &mut self,
        contents: &Contents,
        mut disputes: Vec<(usize, Dispute<'_>)>,
        is_odd: bool,
    ) -> Result<(), Finding> {
        let plan = &self.reference.request.plan;
        let (seed, began) = (self.reference.rng.random(), Instant::now());
        for number in 0..=plan.most_nudges {
            let moved = self.reference.variant(contents, number, seed)?;
            disputes.iter_mut().for_each(|(index, dispute)| dispute.add(&moved[*index]));
            disputes.retain(|(_, dispute)| !dispute.is_settled(plan, false));
            let is_hopeless =
                number >= 2 && disputes.iter().any(|(_, own)| own.is_too_frequent(plan));
            let is_late = number + 1 >= plan.fewest_variants
                && began.elapsed() > Duration::from_secs_f64(plan.longest_dispute);
            if disputes.is_empty() || is_hopeless || is_late {
                break;
            }
        }
        disputes.iter().find(|(_, dispute)| !dispute.is_settled(plan, is_odd)).map_or(
            Ok(()),
            |(_, dispute)| {
                Err(Finding::Rejected(Rejection::new(RejectionKind::Mismatch, dispute.describe())))
            },
        )
    }
}
