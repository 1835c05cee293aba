//! The reference in one case of a C task: its inputs, its answers, and how uncertain those are.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::buffers::{Buffer, Contents, Role};
use super::coarse::Response;
use super::messages::{Build, Finding, Question, Request};
use super::patterns;
use super::side::{Call, Side};
use super::tolerance::{Allowance, Answers};
use crate::evaluate::plan::Pattern;

/// A nudge that changes how a small term rounds when it is added to a large value.
const WIDE_NUDGE: f64 = 1e-2;

pub struct Reference<'a> {
    pub request: &'a Request,
    pub buffers: &'a [Buffer],
    pub rng: StdRng,
    /// The number of its case.
    number: usize,
    /// The values of each constant input, which no runner sees change.
    constants: Vec<Option<Vec<u8>>>,
    side: Side<'a>,
    reordered: Option<Side<'a>>,
}

pub fn fault(what: impl std::fmt::Display) -> Finding {
    Finding::TaskFault(format!("the reference {what}"))
}

fn start_side<'a>(
    request: &'a Request,
    number: usize,
    build: Build,
    rng: &mut StdRng,
) -> Result<Side<'a>, Finding> {
    let (library, buffers) =
        (request.reference.join(build.library(number)), &request.cases[number].buffers);
    let longest =
        request.longest_call.filter(|_| matches!(request.question, Question::Task { .. }));
    Side::start(&library, request.rules[0].as_ref(), buffers, longest, rng)?.map_err(fault)
}

impl<'a> Reference<'a> {
    pub fn start(request: &'a Request, number: usize) -> Result<Self, Finding> {
        let (buffers, mut rng) = (&request.cases[number].buffers, rand::make_rng());
        let side = start_side(request, number, Build::Usual, &mut rng)?;
        let constant =
            |buffer: &Buffer| (buffer.role == Role::Constant).then(|| buffer.draw(&mut rng));
        let constants = buffers.iter().map(constant).collect();
        Ok(Self { request, buffers, rng, number, constants, side, reordered: None })
    }

    pub fn outputs(&self) -> impl Iterator<Item = &'a Buffer> + use<'a> {
        self.buffers.iter().filter(|buffer| buffer.role.is_output())
    }

    /// What the outputs hold before a call on `contents`.
    pub fn on_entry<'b>(&self, contents: &'b Contents) -> &'b [Vec<u8>] {
        &contents[contents.len() - self.outputs().count()..]
    }

    pub fn draw(&mut self) -> Contents {
        let draw = |(buffer, constant): (&Buffer, &Option<Vec<u8>>)| {
            constant.clone().unwrap_or_else(|| buffer.draw(&mut self.rng))
        };
        self.buffers.iter().zip(&self.constants).map(draw).collect()
    }

    /// Draws inputs of a pattern, or none if it applies to no input.
    pub fn draw_odd(&mut self, pattern: &Pattern) -> Option<Contents> {
        patterns::apply(pattern, self.draw(), self.buffers, &self.request.plan, &mut self.rng)
    }

    pub fn call(&mut self, contents: &Contents) -> Result<Call, Finding> {
        self.side.call(contents).map_err(fault)
    }

    /// Gives its outputs, or none if it dies or takes too long, in which case it is started again.
    pub fn try_call(
        &mut self,
        contents: &Contents,
        longest: Duration,
    ) -> Result<Option<Contents>, Finding> {
        self.side.limit_calls(Some(longest));
        let call = self.side.call(contents).ok();
        if call.is_none() {
            self.side = start_side(self.request, self.number, Build::Usual, &mut self.rng)?;
        }
        Ok(call.map(|call| call.outputs))
    }

    /// Calls it on the task's own inputs, where NaN is its fault.
    pub fn expect(&mut self, contents: &Contents) -> Result<Call, Finding> {
        let call = self.call(contents)?;
        for (buffer, bytes) in self.outputs().zip(&call.outputs) {
            if let Some(index) =
                buffer.element.decode(bytes).iter().position(|value| value.is_nan())
            {
                let reads = if buffer.role == Role::Output {
                    ", and if it reads an output, give that `inout = true`"
                } else {
                    ""
                };
                return Err(fault(format!(
                    "leaves {} unwritten or NaN; if it needs positive inputs, give them a `range`{reads}",
                    buffer.element_name(index)
                )));
            }
        }
        Ok(call)
    }

    fn call_reordered(&mut self, contents: &Contents) -> Result<Contents, Finding> {
        let mut side = match self.reordered.take() {
            Some(side) => side,
            None => start_side(self.request, self.number, Build::Reordered, &mut self.rng)?,
        };
        let outputs = side.call(contents).map_err(fault)?.outputs;
        self.reordered = Some(side);
        Ok(outputs)
    }

    /// Answers that are as right as its own: first the one with its sums reordered, and then pairs
    /// to opposite nudges of the inputs, which `seed` fixes.
    pub fn variants(
        &mut self,
        contents: &Contents,
        number: usize,
        seed: u64,
    ) -> Result<Vec<Contents>, Finding> {
        let Some(pair) = number.checked_sub(1) else {
            return Ok(vec![self.call_reordered(contents)?]);
        };
        (2 * pair..2 * pair + 2).map(|nudge| self.call_nudged(contents, nudge, seed, 0.0)).collect()
    }

    fn call_nudged(
        &mut self,
        contents: &Contents,
        number: usize,
        seed: u64,
        least: f64,
    ) -> Result<Contents, Finding> {
        let mut rng = StdRng::seed_from_u64(seed.wrapping_add(number as u64 / 2));
        let (plan, sign) = (&self.request.plan, [1.0, -1.0][number % 2]);
        Ok(self
            .call(&patterns::nudged(contents, self.buffers, plan, sign, least, &mut rng))?
            .outputs)
    }

    /// Whether outputs hold no NaN, and infinities only if that is allowed.
    pub fn is_meaningful(&self, outputs: &Contents, must_be_finite: bool) -> bool {
        let is_fine =
            |value: &f64| if must_be_finite { value.is_finite() } else { !value.is_nan() };
        let mut pairs = self.outputs().zip(outputs);
        pairs.all(|(buffer, bytes)| buffer.element.decode(bytes).iter().all(is_fine))
    }

    /// Measures the tolerance of each output. A long sum in the reference has a rounding error of
    /// its own, which no candidate need share.
    pub fn learn_allowances(&mut self) -> Result<Vec<Allowance>, Finding> {
        let Request { plan, tolerance, .. } = self.request;
        let draws = plan.sample.div_ceil(self.outputs().map(Buffer::count).min().unwrap_or(1));
        let has_halves = self.buffers.iter().any(|buffer| buffer.element.is_half());
        let has_steps = self.outputs().any(|own| own.role == Role::Inout && own.element.is_float());
        let mut results = vec![Answers::default(); self.outputs().count()];
        for _ in 0..draws {
            let (contents, seed) = (self.draw(), self.rng.random());
            let mut calls = vec![self.expect(&contents)?.outputs, self.call_reordered(&contents)?];
            if has_halves || has_steps {
                let least = if has_steps { WIDE_NUDGE } else { 0.0 };
                for number in 0..2 {
                    calls.push(self.call_nudged(&contents, number, seed, least)?);
                }
            }
            for ((index, buffer), answers) in self.outputs().enumerate().zip(&mut results) {
                let Answers { own, reordered, nudged: [up, down] } = answers;
                if own.len() < plan.sample {
                    for (values, outputs) in [own, reordered, up, down].into_iter().zip(&calls) {
                        values.extend(buffer.element.decode(&outputs[index]));
                    }
                }
            }
        }
        let nudged =
            self.buffers.iter().filter(|buffer| buffer.role.varies() && buffer.element.is_half());
        let least_jump =
            nudged.map(|buffer| buffer.element.tolerance(plan).relative).fold(0.0, f64::max);
        let learn = |(buffer, answers): (&Buffer, &Answers)| Allowance {
            stated: *tolerance,
            least_jump,
            response: (least_jump > 0.0 && !buffer.element.is_half())
                .then(|| Response::learn(buffer.element, &answers.own, &answers.nudged)),
            ..Allowance::learn(buffer.element, answers, plan)
        };
        Ok(self.outputs().zip(&results).map(learn).collect())
    }
}
