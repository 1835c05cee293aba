//! How far an output may be from the reference's.

use serde::{Deserialize, Serialize};

use super::buffers::{Buffer, Element};
use super::coarse::Response;
use crate::evaluate::plan::Plan;
use crate::evaluate::tolerance::StatedTolerance;
use crate::policy::timing::median;

const SAMPLE: usize = 2048;
/// The largest of many rounding errors is about this many times the usual one.
const PEAK: f64 = 4.0;

/// The tolerance of one output. An element may be off by `relative` times the sum of its own size
/// and `floor`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Allowance {
    pub relative: f64,
    /// The size of the output's usual element, for one that happens to cancel to almost 0.
    pub floor: f64,
    /// The bound on the root mean square of the errors, in the same measure as `relative`.
    pub rms: Option<f64>,
    /// The task's own tolerance, which takes the place of the above.
    pub stated: Option<StatedTolerance>,
    /// How far a nudge of 16-bit inputs moves a result that has no tie, in the same measure.
    pub least_jump: f64,
    /// How the output follows that nudge, unless it is a 16-bit float itself.
    pub response: Option<Response>,
    /// The rounding error of an update in place, as a share of the value. It is one rounding, or more
    /// where the reference adds to the value term by term.
    pub update_error: f64,
}

/// The values of one output, from several calls of the reference that are all right.
#[derive(Clone, Default)]
pub struct Answers {
    pub own: Vec<f64>,
    pub reordered: Vec<f64>,
    /// For inputs that are nudged in opposite directions. Only 16-bit buffers and `inout` outputs
    /// need them.
    pub nudged: [Vec<f64>; 2],
}

impl Allowance {
    pub fn usual(element: Element, values: &[f64], plan: &Plan) -> Self {
        Self {
            relative: element.tolerance(plan).relative,
            floor: usual_size(values),
            ..Self::default()
        }
    }

    /// The plan's tolerance, with room for the reference's own rounding errors.
    pub fn learn(element: Element, answers: &Answers, plan: &Plan) -> Self {
        let Answers { own, reordered, nudged: [up, down] } = answers;
        let usual = Self::usual(element, own, plan);
        let loosest = plan.loosest.max(plan.margin * usual.relative);
        let errors = usual.errors(own, reordered.iter().copied());
        let mut largest = errors.filter(|error| error.is_finite()).fold(0.0, f64::max);
        // The effects of opposite nudges cancel in their mean, which leaves the rounding errors of
        // three calls, with 1.5 times the variance of one. A larger move is a jump.
        let means = || up.iter().zip(down).map(|(up, down)| up.midpoint(*down));
        let rms = element.tolerance(plan).rounding.map(|rounding| {
            let errors = usual.errors(own, means()).filter(|error| *error <= loosest);
            let noise = root_mean_square(errors) / 1.5_f64.sqrt();
            largest = largest.max(PEAK * noise);
            plan.margin * noise.max(rounding)
        });
        let shares = Self::default().errors(own, means()).step_by((own.len() / SAMPLE) | 1);
        let usual_share = median(shares.filter(|share| share.is_finite())).unwrap_or(0.0);
        Self {
            relative: (plan.margin * largest).clamp(usual.relative, loosest),
            rms,
            update_error: (PEAK * usual_share).max(element.epsilon()),
            ..usual
        }
    }

    fn errors(self, own: &[f64], other: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
        own.iter()
            .zip(other)
            .map(move |(own, other)| (own - other).abs() / (own.abs() + self.floor))
    }

    /// How far an element may be from `wanted`.
    pub fn allowed(&self, wanted: f64) -> f64 {
        match self.stated {
            Some(StatedTolerance { rtol, atol }) => atol + rtol * wanted.abs(),
            None => self.relative * (wanted.abs() + self.floor),
        }
    }

    /// How far a nudge must move the reference's element, for that to be the jump of a near-tie.
    pub fn jump(&self, wanted: f64) -> f64 {
        self.allowed(wanted).max(self.relative.max(self.least_jump) * (wanted.abs() + self.floor))
    }

    /// Whether a nudge may move any element by more than is allowed, so that only a jump excuses.
    pub fn is_finer_than_nudges(&self) -> bool {
        self.stated.is_some() || self.least_jump > self.relative
    }

    /// The tolerance for odd inputs, which look for gross faults. Its bound follows the largest
    /// element, and is never tighter than a stated one.
    pub fn loosened(self, slack: f64, values: &[f64], plan: &Plan) -> Self {
        let StatedTolerance { rtol, atol } =
            self.stated.unwrap_or(StatedTolerance { rtol: 0.0, atol: 0.0 });
        // An error that `atol` allows on the usual inputs grows with larger ones.
        let of_atol = if atol > 0.0 { (atol / self.floor).min(plan.loosest) } else { 0.0 };
        let relative = self.relative.max(slack).max(rtol).max(of_atol);
        let sizes = values.iter().map(|value| value.abs()).filter(|size| size.is_finite());
        let floor = sizes.fold(self.floor.max(atol / relative), f64::max);
        Self { relative, floor, rms: None, stated: None, response: None, ..self }
    }

    /// Says so if the errors of the elements that pass are too large together.
    pub fn bias(&self, buffer: &Buffer, expected: &[u8], actual: &[u8]) -> Option<String> {
        let bound = self.rms.filter(|_| self.stated.is_none() && expected != actual)?;
        // The root mean square of a few elements is itself uncertain.
        let bound = bound * (1.0 + 2.0 / (buffer.count() as f64).sqrt());
        let [wanted, got] = [expected, actual].map(|bytes| buffer.element.decode(bytes));
        let errors = self.errors(&wanted, got.into_iter()).filter(|error| *error <= self.relative);
        let rms = root_mean_square(errors);
        (rms > bound).then(|| {
            format!(
                "the errors of `{}` together are too large for rounding: their root mean square is {rms:.2e} of the \
                 values, where {bound:.2e} is allowed. Look for a wrong factor, missing terms or sums in 16 bits",
                buffer.name
            )
        })
    }
}

fn root_mean_square(values: impl Iterator<Item = f64>) -> f64 {
    let (squares, count) =
        values.fold((0.0, 0.0), |(squares, count), own| (squares + own * own, count + 1.0));
    (squares / f64::max(count, 1.0)).sqrt()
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
