//! Holds a small update in place, such as an optimiser's, to the size of its step and not of its
//! value.

use std::collections::BTreeMap;

use super::buffers::{Buffer, Role};
use super::tolerance::Allowance;
use crate::evaluate::plan::Plan;

/// This share of a call's steps may differ, as those of a sign near zero do.
const MOST_MISSED: f64 = 0.01;
/// The share of its own step by which an element is plainly off.
const PLAIN_MISS: f64 = 0.25;
/// An element is wrong if it is plainly off in this many calls, and in half of them. Ties fall on
/// other elements in each call, and a dropped remainder does not.
const FEWEST_MISSES: usize = 4;
/// The calls after which a miss that has not come back is put down to a tie.
const MOST_CALLS: usize = 12;

/// The steps of one output, over all the calls on usual inputs.
pub struct Steps<'a> {
    buffer: &'a Buffer,
    allowance: Allowance,
    plan: &'a Plan,
    calls: usize,
    /// How often each element has been plainly off.
    misses: BTreeMap<usize, usize>,
}

impl<'a> Steps<'a> {
    pub fn new(buffer: &'a Buffer, allowance: Allowance, plan: &'a Plan) -> Self {
        Self { buffer, allowance, plan, calls: 0, misses: BTreeMap::new() }
    }

    /// Whether more calls are needed to tell a miss from a tie.
    pub fn is_undecided(&self) -> bool {
        !self.misses.is_empty() && self.calls < MOST_CALLS
    }

    /// Takes what the output held before a call and after each side's, and says what is wrong.
    pub fn check(&mut self, before: &[u8], wanted: &[u8], got: &[u8]) -> Option<String> {
        let Buffer { name, element, role, .. } = self.buffer;
        self.calls += 1;
        if *role != Role::Inout
            || !element.is_float()
            || self.allowance.stated.is_some()
            || wanted == got
        {
            return None;
        }
        let [before, wanted, got] = [before, wanted, got].map(|bytes| element.decode(bytes));
        let step = |index: usize| wanted[index] - before[index];
        let error = |index: usize| (got[index] - wanted[index]).abs();
        let sizes = (0..wanted.len()).map(|index| step(index).abs());
        let longest = sizes.filter(|size| size.is_finite()).fold(0.0, f64::max);
        if longest >= self.allowance.floor {
            return None;
        }
        let (rounding, slack) =
            (self.plan.margin * self.allowance.update_error, self.allowance.relative * longest);
        let is_missed = |&index: &usize| error(index) > rounding * wanted[index].abs() + slack;
        let missed = Vec::from_iter((0..wanted.len()).filter(is_missed));
        let example = |index: usize| {
            let (own, theirs) = (got[index] - before[index], step(index));
            format!(
                "{} moved by {own:.3e} for the reference's {theirs:.3e}",
                self.buffer.element_name(index)
            )
        };
        if missed.len() as f64 > self.plan.spare_elements as f64 + MOST_MISSED * wanted.len() as f64
        {
            let (count, all) = (missed.len(), wanted.len());
            return Some(format!(
                "{count} of {all} elements of `{name}` moved by a wrong step: {}",
                example(missed[0])
            ));
        }
        for index in
            missed.into_iter().filter(|&index| error(index) > PLAIN_MISS * step(index).abs())
        {
            let misses = self.misses.entry(index).or_default();
            *misses += 1;
            if *misses >= FEWEST_MISSES.max(self.calls.div_ceil(2)) {
                return Some(format!(
                    "an element of `{name}` moved by a wrong step in {misses} of {} calls: {}",
                    self.calls,
                    example(index)
                ));
            }
        }
        None
    }
}
