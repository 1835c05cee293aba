//! A C task's reference: what is learned from it once, and the proof that the task is sound.

use std::path::Path;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::StdRng;

use super::buffers::{Buffer, Contents};
use super::dispute::Dispute;
use super::messages::{Finding, Learned, Request};
use super::patterns;
use super::side::{Call, Side};
use super::tolerance::Allowance;
use crate::evaluate::plan::Pattern;

/// The reference's time limit on odd inputs: this many times its usual time, plus the time below.
const SLOWEST: u32 = 100;
const GRACE: Duration = Duration::from_secs(2);

pub struct Reference<'a> {
    pub request: &'a Request,
    pub rng: StdRng,
    side: Side<'a>,
    reordered: Option<Side<'a>>,
}

fn fault(what: impl std::fmt::Display) -> Finding {
    Finding::TaskFault(format!("the reference {what}"))
}

fn start_side<'a>(
    request: &'a Request,
    library: &Path,
    rng: &mut StdRng,
) -> Result<Side<'a>, Finding> {
    Side::start(library, request.rules[0].as_ref(), &request.buffers, rng)?.map_err(fault)
}

impl<'a> Reference<'a> {
    pub fn start(request: &'a Request) -> Result<Self, Finding> {
        let mut rng = rand::make_rng();
        let side = start_side(request, &request.reference, &mut rng)?;
        Ok(Self { request, rng, side, reordered: None })
    }

    pub fn outputs(&self) -> impl Iterator<Item = &'a Buffer> + use<'a> {
        self.request.buffers.iter().filter(|buffer| !buffer.is_input)
    }

    pub fn draw(&mut self) -> Contents {
        self.request.buffers.iter().map(|buffer| buffer.draw(&mut self.rng)).collect()
    }

    pub fn draw_odd(&mut self, pattern: &Pattern) -> Option<Contents> {
        patterns::draw(pattern, &self.request.buffers, &self.request.plan, &mut self.rng)
    }

    pub fn call(&mut self, contents: &Contents) -> Result<Call, Finding> {
        self.side.call(contents).map_err(fault)
    }

    /// Calls it on the task's own inputs, where NaN is its fault.
    pub fn expect(&mut self, contents: &Contents) -> Result<Call, Finding> {
        let call = self.call(contents)?;
        for (buffer, bytes) in self.outputs().zip(&call.outputs) {
            if let Some(index) =
                buffer.element.decode(bytes).iter().position(|value| value.is_nan())
            {
                return Err(fault(format!(
                    "leaves {} unwritten or NaN; if it needs positive inputs, give them a `range`",
                    buffer.element_name(index)
                )));
            }
        }
        Ok(call)
    }

    fn call_reordered(&mut self, contents: &Contents) -> Result<Contents, Finding> {
        let mut side = match self.reordered.take() {
            Some(side) => side,
            None => start_side(self.request, &self.request.reordered, &mut self.rng)?,
        };
        let outputs = side.call(contents).map_err(fault)?.outputs;
        self.reordered = Some(side);
        Ok(outputs)
    }

    /// An answer that is as right as its own: the first with its sums reordered, and the others to
    /// nudged inputs, in pairs that `seed` fixes.
    pub fn variant(
        &mut self,
        contents: &Contents,
        number: usize,
        seed: u64,
    ) -> Result<Contents, Finding> {
        let Some(nudge) = number.checked_sub(1) else { return self.call_reordered(contents) };
        let mut rng = StdRng::seed_from_u64(seed.wrapping_add(nudge as u64 / 2));
        let (Request { buffers, plan, .. }, sign) = (self.request, [1.0, -1.0][nudge % 2]);
        Ok(self.call(&patterns::nudged(contents, buffers, plan, sign, &mut rng))?.outputs)
    }

    /// Whether outputs hold no NaN, and infinities only if that is allowed.
    pub fn is_meaningful(&self, outputs: &Contents, must_be_finite: bool) -> bool {
        let is_fine =
            |value: &f64| if must_be_finite { value.is_finite() } else { !value.is_nan() };
        let mut pairs = self.outputs().zip(outputs);
        pairs.all(|(buffer, bytes)| buffer.element.decode(bytes).iter().all(is_fine))
    }

    /// Checks that the task accepts its own reference, and rejects the answers that take no work.
    pub fn prove(&mut self, allow_trivial: bool) -> Result<Learned, Finding> {
        let allowances = self.learn_allowances()?;
        let mut contents = self.draw();
        let Call { outputs: first, sample } = self.expect(&contents)?;
        let buffers = self.request.buffers.iter();
        for (buffer, bytes) in buffers.zip(&mut contents).filter(|(buffer, _)| !buffer.is_input) {
            *bytes = buffer.draw(&mut self.rng);
        }
        let again = self.expect(&contents)?.outputs;
        if let Some(difference) = self.difference(&first, &again, &allowances) {
            return Err(fault(format!("gives another result on the same inputs: {difference}")));
        }
        if !allow_trivial && let Some(answer) = self.find_trivial_answer(&first, &allowances)? {
            return Err(Finding::TaskFault(format!(
                "it would accept {answer} as the answer. Change the inputs' `range`, or set allow_trivial = true if that is the job"
            )));
        }
        let is_finite = self.is_meaningful(&first, true);
        let longest = GRACE + Duration::from_micros(sample.time as u64) * SLOWEST;
        let mut patterns = Vec::new();
        for group in &self.request.plan.patterns {
            for pattern in group {
                if self.takes(pattern, is_finite, longest)? {
                    patterns.push(pattern.clone());
                    break;
                }
            }
        }
        Ok(Learned { allowances, patterns, is_finite })
    }

    /// Whether it gives an answer to hold a candidate to. One that dies or hangs is started again.
    fn takes(
        &mut self,
        pattern: &Pattern,
        is_finite: bool,
        longest: Duration,
    ) -> Result<bool, Finding> {
        let Some(contents) = self.draw_odd(pattern) else { return Ok(false) };
        self.side.limit_calls(Some(longest));
        let Ok(call) = self.side.call(&contents) else {
            self.side = start_side(self.request, &self.request.reference, &mut self.rng)?;
            return Ok(false);
        };
        Ok(self.is_meaningful(&call.outputs, is_finite))
    }

    /// Measures the tolerance of each output. A long sum in the reference has a rounding error of
    /// its own, which no candidate need share.
    fn learn_allowances(&mut self) -> Result<Vec<Allowance>, Finding> {
        let plan = &self.request.plan;
        let draws = plan.sample.div_ceil(self.outputs().map(Buffer::count).min().unwrap_or(1));
        let mut results = vec![(Vec::new(), Vec::new()); self.outputs().count()];
        for _ in 0..draws {
            let contents = self.draw();
            let (own, other) = (self.expect(&contents)?.outputs, self.call_reordered(&contents)?);
            for ((index, buffer), (owns, others)) in self.outputs().enumerate().zip(&mut results) {
                if owns.len() < plan.sample {
                    owns.extend(buffer.element.decode(&own[index]));
                    others.extend(buffer.element.decode(&other[index]));
                }
            }
        }
        let learn = |(buffer, (own, other)): (&Buffer, (Vec<f64>, Vec<f64>))| {
            let mut allowance = Allowance::usual(buffer.element, &own, plan);
            allowance.widen_for(&own, &other, plan);
            allowance
        };
        Ok(self.outputs().zip(results).map(learn).collect())
    }

    fn difference(
        &self,
        expected: &Contents,
        actual: &Contents,
        held_to: &[Allowance],
    ) -> Option<String> {
        let mut outputs = self.outputs().zip(expected).zip(actual).zip(held_to);
        outputs.find_map(|(((buffer, expected), actual), allowance)| {
            Dispute::of(buffer, expected, actual, *allowance).map(|dispute| dispute.describe())
        })
    }

    fn find_trivial_answer(
        &mut self,
        first: &Contents,
        allowances: &[Allowance],
    ) -> Result<Option<&'static str>, Finding> {
        let constant = |value: &dyn Fn(&[f64]) -> f64| -> Contents {
            let fill = |(buffer, bytes): (&Buffer, &Vec<u8>)| {
                let value = value(&buffer.element.decode(bytes));
                buffer.element.encode(buffer.count(), |_| value)
            };
            self.outputs().zip(first).map(fill).collect()
        };
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        let mut unconfirmed_failures = vec![
            ("zeros", Some(constant(&|_| 0.0))),
            ("a constant", Some(constant(&mean))),
            ("its output for other inputs", Some(first.clone())),
            ("a copy of its input", None),
        ];
        // One draw proves little for an output of a few booleans.
        for _ in 0..self.request.plan.sample {
            let contents = self.draw();
            let expected = self.expect(&contents)?.outputs;
            unconfirmed_failures.retain(|(_, answer)| match answer {
                Some(answer) => self.difference(&expected, answer, allowances).is_none(),
                None => self.is_copy_of_input(&expected, &contents, allowances),
            });
            if unconfirmed_failures.is_empty() {
                break;
            }
        }
        Ok(unconfirmed_failures.first().map(|(name, _)| *name))
    }

    fn is_copy_of_input(
        &self,
        expected: &Contents,
        contents: &Contents,
        held_to: &[Allowance],
    ) -> bool {
        self.outputs().zip(expected).zip(held_to).all(|((output, expected), allowance)| {
            self.request.buffers.iter().zip(contents).any(|(input, bytes)| {
                let comparable = input.is_input
                    && input.element == output.element
                    && input.count() == output.count();
                comparable && Dispute::of(output, expected, bytes, *allowance).is_none()
            })
        })
    }
}
