//! How far an output may be from the reference's.

use serde::{Deserialize, Serialize};

use super::buffers::{Buffer, Element};

/// A reference whose own rounding error is larger than this cannot tell right from wrong.
const LOOSEST: f64 = 1e-2;
const SAMPLE: usize = 2048;

/// An element may be off by `relative` times the sum of its own size and `floor`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Allowance {
    pub relative: f64,
    /// The size of the output's usual element, for one that happens to cancel to almost 0.
    pub floor: f64,
}

impl Allowance {
    /// Wide enough for sums in another order, and too narrow for the next lower precision.
    pub fn usual(element: Element, values: &[f64]) -> Self {
        Self {
            relative: if element == Element::F64 { 1e-10 } else { 1e-4 },
            floor: usual_size(values),
        }
    }

    /// Makes room for the difference between two results that are both right.
    pub fn widen_for(&mut self, one: &[f64], other: &[f64]) {
        let errors = one
            .iter()
            .zip(other)
            .map(|(one, other)| (one - other).abs() / (one.abs() + self.floor));
        let largest = errors.filter(|error| error.is_finite()).fold(0.0, f64::max);
        self.relative = self.relative.max((4.0 * largest).min(LOOSEST));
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

/// Says where and by how much `actual` is wrong, if it is. No element may be off.
pub fn mismatch(
    buffer: &Buffer,
    expected: &[u8],
    actual: &[u8],
    allowance: Allowance,
) -> Option<String> {
    if expected == actual {
        return None;
    }
    let element = buffer.element;
    let (wanted, got) = (element.decode(expected), element.decode(actual));

    let allowed = |index: usize| match element.is_float() && wanted[index].is_finite() {
        true => allowance.relative * (wanted[index].abs() + allowance.floor),
        false => 0.0,
    };
    let error = |index: usize| (got[index] - wanted[index]).abs();
    let is_right = |index: usize| {
        let bytes = index * element.size()..(index + 1) * element.size();
        (element.is_float() && error(index) <= allowed(index))
            || expected[bytes.clone()] == actual[bytes]
    };
    let wrong = || (0..wanted.len()).filter(|&index| !is_right(index));
    let worst = wrong().min_by(|&one, &other| error(other).total_cmp(&error(one)))?;
    let detail = if got[worst].is_nan() {
        "outputs start as NaN, so it may never have been written".to_owned()
    } else {
        format!("off by {:.2e}, where {:.2e} is allowed", error(worst), allowed(worst))
    };
    Some(format!(
        "{} of {} elements of `{}` are wrong. The worst is {}: {:.7e} for the reference's {:.7e} ({detail})",
        wrong().count(),
        wanted.len(),
        buffer.name,
        buffer.element_name(worst),
        got[worst],
        wanted[worst],
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(element: Element, expected: [f64; 4], actual: [f64; 4]) -> Option<String> {
        let buffer =
            Buffer { name: "y".into(), element, shape: vec![2, 2], range: None, is_input: false };
        let bytes = |values: [f64; 4]| element.encode(4, |index| values[index]);
        mismatch(&buffer, &bytes(expected), &bytes(actual), Allowance::usual(element, &expected))
    }

    #[test]
    fn the_tolerance_follows_the_size_of_the_output() {
        for scale in [1e-9, 1.0, 1e9] {
            let expected = [1.0, -2.0, 0.0, 3.0].map(|value| value * scale);
            assert_eq!(
                compare(Element::F32, expected, expected.map(|value| value + 1e-5 * scale)),
                None
            );
            assert!(compare(Element::F32, expected, expected.map(|value| value * 1.001)).is_some());
            assert!(compare(Element::F32, expected, [0.0; 4]).is_some());
        }
    }

    #[test]
    fn a_huge_element_does_not_excuse_the_small_ones() {
        assert!(compare(Element::F32, [1e9, 1.0, 2.0, 3.0], [1e9, 0.0, 0.0, 0.0]).is_some());
    }

    #[test]
    fn a_mismatch_names_the_worst_element() {
        let reason = compare(Element::F32, [1.0; 4], [1.0, 1.5, 3.0, 1.0]).unwrap();
        assert!(
            reason
                .starts_with("2 of 4 elements of `y` are wrong. The worst is y[1][0]: 3.0000000e0"),
            "{reason}"
        );
    }

    #[test]
    fn integers_and_infinities_must_be_equal() {
        assert!(compare(Element::I32, [1e9; 4], [1e9 + 1.0; 4]).is_some());
        assert!(compare(Element::F32, [f64::INFINITY, 1.0, 1.0, 1.0], [1.0; 4]).is_some());
        assert_eq!(
            compare(Element::F32, [f64::INFINITY, 1.0, 1.0, 0.0], [f64::INFINITY, 1.0, 1.0, -0.0]),
            None
        );
    }
}
