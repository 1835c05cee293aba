//! One C kernel against the reference. Every call is checked, timed or not.

use std::time::{Duration, Instant};

use rand::RngExt;

use super::buffers::{Buffer, Contents, Role};
use super::coarse::{Response, Roundings};
use super::dispute::Dispute;
use super::messages::{Build, Finding, Learned, Request, Submission};
use super::reference::Reference;
use super::side::Side;
use super::steps::Steps;
use super::tolerance::Allowance;
use crate::evaluate::plan::Pattern;
use crate::evaluate::{Rejection, RejectionKind};
use crate::policy::timing::Round;

/// A constant input with fewer elements, such as a factor, gives the outputs another size each time
/// that it is drawn.
const FEW_CONSTANTS: usize = 1024;

pub struct Comparison<'a> {
    reference: Reference<'a>,
    kernel: Side<'a>,
    learned: Learned,
    steps: Vec<Steps<'a>>,
    roundings: Vec<Roundings>,
    rounds: usize,
}

fn reject(rejection: Rejection) -> Finding {
    Finding::Rejected(Rejection::new(rejection.kind, format!("the kernel {rejection}")))
}

fn mismatch(message: String) -> Finding {
    Finding::Rejected(Rejection::new(RejectionKind::Mismatch, message))
}

impl<'a> Comparison<'a> {
    /// Starts both sides in the case with this number, and makes their first call, which is never
    /// timed.
    pub fn start(
        request: &'a Request,
        submission: &Submission,
        number: usize,
    ) -> Result<Self, Finding> {
        let mut reference = Reference::start(request, number)?;
        let (buffers, mut learned) = (reference.buffers, submission.learned[number].clone());
        if buffers.iter().any(|own| own.role == Role::Constant && own.count() < FEW_CONSTANTS) {
            learned.allowances = reference.learn_allowances()?;
        }
        let outputs = reference.outputs().zip(&learned.allowances);
        let steps = outputs.map(|(buffer, own)| Steps::new(buffer, *own, &request.plan)).collect();
        let (library, rules) =
            (submission.folder.join(Build::Usual.library(number)), request.rules[1].as_ref());
        let kernel =
            Side::start(&library, rules, buffers, request.longest_call, &mut reference.rng)?;
        let (kernel, roundings) =
            (kernel.map_err(reject)?, vec![Roundings::default(); learned.allowances.len()]);
        let mut comparison = Self { reference, kernel, learned, steps, roundings, rounds: 0 };
        comparison.round(None)?;
        Ok(comparison)
    }

    /// Makes the untimed calls: on the task's own inputs, and on each kind of odd ones.
    pub fn check(&mut self) -> Result<(), Finding> {
        // A second call comes before the odd inputs, so that a stale result is not put down to them.
        self.round(None)?;
        for pattern in self.learned.patterns.clone() {
            let with_pattern = |text: &str| format!("with {}, {text}", pattern.name);
            self.round(Some(&pattern)).map_err(|finding| finding.reworded(with_pattern))?;
        }
        while self.steps.iter().any(Steps::is_undecided) {
            self.round(None)?;
        }
        Ok(())
    }

    pub fn time(&mut self) -> Result<Round, Finding> {
        self.round(None)
    }

    /// Calls both on the same new inputs, in alternating order, and compares them.
    fn round(&mut self, pattern: Option<&Pattern>) -> Result<Round, Finding> {
        let odd = pattern.and_then(|pattern| self.reference.draw_odd(pattern));
        let contents = odd.unwrap_or_else(|| self.reference.draw());
        self.rounds += 1;
        let early = self.rounds.is_multiple_of(2).then(|| self.kernel.call(&contents));
        let expected = self.reference.call(&contents)?;
        let actual = early.unwrap_or_else(|| self.kernel.call(&contents)).map_err(reject)?;
        self.compare(&contents, pattern, &expected.outputs, &actual.outputs)?;
        Ok(Round { reference: expected.sample, candidate: actual.sample })
    }

    fn compare(
        &mut self,
        contents: &Contents,
        pattern: Option<&Pattern>,
        expected: &Contents,
        actual: &Contents,
    ) -> Result<(), Finding> {
        let is_odd = pattern.is_some_and(|own| own.slack.is_some());
        let (mut disputes, mut biases) = (Vec::new(), Vec::new());
        for (index, buffer) in self.reference.outputs().enumerate() {
            let (wanted, got) = (&expected[index], &actual[index]);
            if buffer.element.is_float() || !pattern.is_some_and(|own| own.is_floats_only) {
                let allowance = self.allowance(index, buffer, wanted, pattern);
                let (dispute, plan) =
                    (Dispute::of(buffer, wanted, got, allowance), &self.reference.request.plan);
                if allowance.response == Some(Response::Rounding) {
                    let differing = dispute.as_ref().map_or(0, |own| own.unexplained(plan));
                    let roundings = &mut self.roundings[index];
                    biases.extend(roundings.add(&buffer.name, differing, buffer.count(), plan));
                }
                disputes.extend(dispute.map(|own| (index, own)));
                biases.extend(allowance.bias(buffer, wanted, got));
            }
            if !is_odd {
                let before = &self.reference.on_entry(contents)[index];
                biases.extend(self.steps[index].check(before, wanted, got));
            }
        }
        if disputes.is_empty() && biases.is_empty() {
            return Ok(());
        }
        if pattern.is_none() {
            self.reference.expect(contents)?;
        } else if !self.reference.is_meaningful(expected, self.learned.is_finite) {
            return Ok(());
        }
        if !disputes.is_empty() {
            self.settle(contents, disputes, is_odd)?;
        }
        biases.into_iter().next().map_or(Ok(()), |bias| Err(mismatch(bias)))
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
        let longest = self.reference.buffers.iter().map(Buffer::count).max().unwrap_or(0);
        let of_sum = (longest / output.count()) as f64 * f64::from(f32::EPSILON) / 8.0;
        let slack = if *slack > 0.0 { slack.max(of_sum) } else { 0.0 };
        usual.loosened(slack, &output.element.decode(wanted), &self.reference.request.plan)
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
        for number in 0..=plan.most_nudges / 2 {
            let variants = self.reference.variants(contents, number, seed)?;
            for (index, dispute) in &mut disputes {
                dispute.add(&Vec::from_iter(variants.iter().map(|own| &own[*index][..])));
            }
            disputes.retain(|(_, dispute)| !dispute.is_settled(plan, false));
            let is_hopeless =
                number >= 1 && disputes.iter().any(|(_, own)| own.is_too_frequent(plan));
            let is_late = 2 * number + 1 >= plan.fewest_variants
                && began.elapsed() > Duration::from_secs_f64(plan.longest_dispute);
            if disputes.is_empty() || is_hopeless || is_late {
                break;
            }
        }
        let open = disputes.iter().find(|(_, dispute)| !dispute.is_settled(plan, is_odd));
        open.map_or(Ok(()), |(_, dispute)| Err(mismatch(dispute.describe())))
    }
}
