//! How far an output may be from the reference's.

use serde::{Deserialize, Serialize};

use super::buffers::Element;
use crate::evaluate::plan::Plan;

const SAMPLE: usize = 2048;

/// The tolerance of one output. An element may be off by `relative` times the sum of its own size
/// and `floor`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Allowance {
    pub relative: f64,
    /// The size of the output's usual element, for one that happens to cancel to almost 0.
    pub floor: f64,
}

impl Allowance {
    pub fn usual(element: Element, values: &[f64], plan: &Plan) -> Self {
        Self { relative: element.tolerance(plan).relative, floor: usual_size(values) }
    }

    /// The tolerance for odd inputs, which look for gross faults. Its bound follows the largest
    /// element.
    pub fn loosened(self, slack: f64, values: &[f64]) -> Self {
        let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_finite());
        Self { relative: self.relative.max(slack), floor: sizes.fold(self.floor, f64::max) }
    }

    /// Makes room for the difference between two results that are both right.
    pub fn widen_for(&mut self, one: &[f64], other: &[f64], plan: &Plan) {
        let errors = one
            .iter()
            .zip(other)
            .map(|(one, other)| (one - other).abs() / (one.abs() + self.floor));
        let largest = errors.filter(|error| error.is_finite()).fold(0.0, f64::max);
        self.relative = self.relative.max((plan.margin * largest).min(plan.loosest));
    }
}

/// The median of the sizes above 0. A mean would let a few huge elements excuse all the others.
fn usual_size(values: &[f64]) -> f64 {
    // An odd stride does not fall into step with the rows.
    let sample = values.iter().step_by((values.len() / SAMPLE) | 1);
    let mut sizes: Vec<f64> =
        sample.filter(|value| value.is_normal()).map(|value| value.abs()).collect();
    sizes.sort_by(f64::total_cmp);
    sizes.get(sizes.len() / 2).copied().unwrap_or(0.0)
}
