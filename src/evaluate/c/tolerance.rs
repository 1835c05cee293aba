//! How far an output may be from the reference's.

use super::buffers::{Buffer, Element};

/// What an output is held to, beside its element type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    /// The output's usual size, for a call whose few elements happen to cancel to almost 0.
    pub typical: f64,
    /// How far the reference itself moves when its inputs are rounded differently.
    pub sensitivity: f64,
}

/// Wide enough for sums in another order, and too narrow for the next lower precision.
fn relative_tolerance(element: Element) -> f64 {
    if element == Element::F64 { 1e-10 } else { 1e-4 }
}

/// The root mean square of the finite values.
pub fn size_of(values: &[f64]) -> f64 {
    let squares: f64 =
        values.iter().filter(|value| value.is_finite()).map(|value| value * value).sum();
    (squares / values.len().max(1) as f64).sqrt()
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
    let scale = size_of(&wanted).max(allowance.typical);
    let allowed = |index: usize| match element.is_float() && wanted[index].is_finite() {
        true => relative_tolerance(element) * (wanted[index].abs() + scale) + allowance.sensitivity,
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
        mismatch(&buffer, &bytes(expected), &bytes(actual), Allowance::default())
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
