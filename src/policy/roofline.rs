//! The least time that a device needs for a task, by the roofline model of Williams, Waterman and
//! Patterson (2009).

use serde::{Deserialize, Serialize};
use strum::Display;

use super::timing::geometric_mean;

/// The work of one case, and the rates that the device was measured to reach.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roofline {
    /// The bytes that a call must read and write, at the bandwidth for data of that size.
    pub memory: Demand,
    /// The reference's floating-point operations, where they are known, at the arithmetic peak.
    pub arithmetic: Option<Demand>,
}

/// An amount of work, and how much of it the device does in a microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub amount: f64,
    pub rate: f64,
}

/// How near to its limit a kernel counts as being at it, as a share of the limit. A limit is measured,
/// so a kernel may also beat it by this much.
const TOLERANCE: f64 = 0.1;

/// What keeps a kernel from being any faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    #[strum(serialize = "the measured memory bandwidth")]
    Bandwidth,
    #[strum(serialize = "the measured arithmetic peak")]
    Arithmetic,
    #[strum(serialize = "the task's own evaluator")]
    Evaluator,
}

/// A kernel's distance from the least time that its task can take.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Limit {
    pub least_time: f64,
    pub bound: Bound,
    /// The least time over the kernel's, which is 1 at the limit.
    pub share: f64,
}

impl Limit {
    /// The limit for a kernel with this time, unless the kernel disproves it.
    pub fn new(least_time: f64, bound: Bound, time: f64) -> Option<Self> {
        let share = least_time / time;
        (share > 0.0 && share <= 1.0 + TOLERANCE).then_some(Self { least_time, bound, share })
    }

    /// The same from the rooflines of a task's cases. A kernel that beats the arithmetic peak does
    /// fewer operations than the reference, and has only the bandwidth to bound it.
    pub fn of(cases: &[Roofline], time: f64) -> Option<Self> {
        let (memory, arithmetic) = (memory_time(cases)?, arithmetic_time(cases));
        let bound = if arithmetic > Some(memory) { Bound::Arithmetic } else { Bound::Bandwidth };
        let both = mean(cases, |own| {
            Some(own.memory.time().max(own.arithmetic.map_or(0.0, Demand::time)))
        })?;
        Self::new(both, bound, time).or_else(|| Self::new(memory, Bound::Bandwidth, time))
    }

    pub fn is_reached(&self) -> bool {
        self.share * (1.0 + TOLERANCE) >= 1.0
    }
}

impl Demand {
    pub fn time(self) -> f64 {
        self.amount / self.rate
    }
}

/// The time that moving the data takes, as a geometric mean over the cases.
pub fn memory_time(cases: &[Roofline]) -> Option<f64> {
    mean(cases, |own| Some(own.memory.time()))
}

/// The same for the arithmetic, if it is known for every case.
pub fn arithmetic_time(cases: &[Roofline]) -> Option<f64> {
    mean(cases, |own| own.arithmetic.map(Demand::time))
}

fn mean(cases: &[Roofline], time: impl Fn(&Roofline) -> Option<f64>) -> Option<f64> {
    geometric_mean(cases.iter().map(time)).filter(|mean| mean.is_normal())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(memory: f64, arithmetic: Option<f64>) -> Roofline {
        let demand = |time: f64| Demand { amount: 8.0 * time, rate: 8.0 };
        Roofline { memory: demand(memory), arithmetic: arithmetic.map(demand) }
    }

    fn limit(cases: &[Roofline], time: f64) -> Option<(f64, Bound, bool)> {
        Limit::of(cases, time).map(|own| (own.least_time.round(), own.bound, own.is_reached()))
    }

    #[test]
    fn each_case_has_the_tighter_of_its_two_bounds() {
        let cases = [case(10.0, Some(100.0)), case(4.0, Some(1.0))];
        assert_eq!(limit(&cases, 40.0), Some((20.0, Bound::Arithmetic, false)));
        assert_eq!(limit(&cases, 21.0), Some((20.0, Bound::Arithmetic, true)));
        assert_eq!(limit(&[], 1.0), None);
    }

    #[test]
    fn a_bound_that_the_kernel_beats_is_not_claimed() {
        let cases = [case(10.0, Some(100.0))];
        assert_eq!(limit(&cases, 50.0), Some((10.0, Bound::Bandwidth, false)));
        assert_eq!(limit(&cases, 5.0), None);
    }
}
