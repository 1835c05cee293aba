//! The elements of an output that are outside their allowance, and whether ties excuse them.

use std::collections::HashSet;

use super::buffers::{Buffer, Element, Role};
use super::coarse::{self, Response};
use super::tolerance::Allowance;
use crate::evaluate::plan::Plan;

/// The distance that is assumed between a number and an infinity.
const INFINITE_JUMP: f64 = 1e300;

/// The elements of one output that differ from the reference's, and the evidence that may excuse
/// them. A rounding, a threshold or a selection may differ where the reference's own does, when its
/// inputs change in their last digits.
pub struct Dispute<'a> {
    buffer: &'a Buffer,
    expected: &'a [u8],
    allowance: Allowance,
    elements: Vec<Difference>,
    /// The most elements that the reference itself has moved at once, and its longest jump.
    own_count: usize,
    farthest: f64,
    /// The places that the variants have moved, and how many each was the first to move.
    moved: HashSet<usize>,
    novelties: Vec<usize>,
    /// Whether a row holds an index twice, which the reference's never do.
    repeats: bool,
}

struct Difference {
    index: usize,
    wanted: f64,
    got: f64,
    allowed: f64,
    /// Whether the reference has come near the candidate's value, or has left its own allowance.
    is_near: bool,
    has_jumped: bool,
    /// Whether the reference has given the candidate's very value.
    is_met: bool,
}

impl Difference {
    fn error(&self) -> f64 {
        let error = (self.got - self.wanted).abs();
        if error.is_nan() { f64::INFINITY } else { error.min(INFINITE_JUMP) }
    }
}

fn differences(
    buffer: &Buffer,
    expected: &[u8],
    actual: &[u8],
    allowed: impl Fn(f64) -> f64,
) -> Vec<Difference> {
    let element = buffer.element;
    if expected == actual {
        return Vec::new();
    }
    let difference = |(index, (wanted, got)): (usize, (f64, f64))| {
        let is_inexact = element.is_float() && wanted.is_finite();
        let allowed = if is_inexact { allowed(wanted) } else { 0.0 };
        let bytes = index * element.size()..(index + 1) * element.size();
        let is_right = (is_inexact && (got - wanted).abs() <= allowed)
            || expected[bytes.clone()] == actual[bytes];
        (!is_right).then_some(Difference {
            index,
            wanted,
            got,
            allowed,
            is_near: false,
            has_jumped: false,
            is_met: false,
        })
    };
    let pairs = element.decode(expected).into_iter().zip(element.decode(actual));
    pairs.enumerate().filter_map(difference).collect()
}

/// Whether a row of indices holds a value twice.
fn has_repeats(buffer: &Buffer, bytes: &[u8]) -> bool {
    let is_index = matches!(buffer.element, Element::I32 | Element::U32 | Element::I64);
    let (size, width) = (buffer.element.size(), buffer.shape.last().copied().unwrap_or(1));
    is_index
        && bytes
            .chunks(size * width)
            .any(|row| HashSet::<_>::from_iter(row.chunks(size)).len() < width)
}

impl<'a> Dispute<'a> {
    /// The dispute over an output, or none if every element is within the allowance.
    pub fn of(
        buffer: &'a Buffer,
        expected: &'a [u8],
        actual: &[u8],
        allowance: Allowance,
    ) -> Option<Self> {
        let elements = differences(buffer, expected, actual, |wanted| allowance.allowed(wanted));
        (!elements.is_empty()).then(|| Self {
            buffer,
            expected,
            allowance,
            elements,
            own_count: 0,
            farthest: 0.0,
            moved: HashSet::new(),
            novelties: Vec::new(),
            repeats: has_repeats(buffer, actual) && !has_repeats(buffer, expected),
        })
    }

    /// Takes the reference's output with its sums reordered, or its outputs for opposite nudges.
    pub fn add(&mut self, variants: &[&[u8]]) {
        let decode = |bytes: &[u8]| self.buffer.element.decode(bytes);
        let pair = match (variants, self.allowance.response) {
            ([up, down], Some(Response::Float)) => Some([decode(up), decode(down)]),
            _ => None,
        };
        let is_slope = |own: &Difference| {
            let moves =
                |pair: &[Vec<f64>; 2]| pair.each_ref().map(|all| all[own.index] - own.wanted);
            pair.as_ref().is_some_and(|pair| coarse::is_mirrored(moves(pair), 0.0))
        };
        for moved in variants {
            let jump = |wanted| self.allowance.jump(wanted);
            let mut own = differences(self.buffer, self.expected, moved, jump);
            own.retain(|own| !is_slope(own));
            self.add_jumps(moved, &own);
        }
    }

    /// Takes one such output, and the elements at which it has jumped.
    fn add_jumps(&mut self, moved: &[u8], own: &[Difference]) {
        let jumps = own.iter().map(Difference::error).filter(|error| error.is_finite());
        self.farthest = jumps.fold(self.farthest, f64::max);
        self.own_count = self.own_count.max(own.len());
        self.novelties.push(own.iter().filter(|own| self.moved.insert(own.index)).count());
        self.repeats = self.repeats && !has_repeats(self.buffer, moved);
        let (values, is_float) =
            (self.buffer.element.decode(moved), self.buffer.element.is_float());
        for element in &mut self.elements {
            let (value, error) = (values[element.index], element.error());
            let reach = (value - element.wanted).abs();
            element.has_jumped |= own.binary_search_by_key(&element.index, |own| own.index).is_ok();
            element.is_met |= value == element.got;
            element.is_near |= is_float
                && (element.has_jumped || !self.allowance.is_finer_than_nudges())
                && (value == element.got
                    || (reach.is_finite() && error <= element.allowed + reach));
        }
    }

    pub fn is_too_frequent(&self, plan: &Plan) -> bool {
        self.elements.len() > (plan.margin * self.own_count as f64) as usize + plan.spare_elements
    }

    /// The number of elements that are off by more than a float's precision, and to a value that the
    /// reference has not given.
    pub fn unexplained(&self, plan: &Plan) -> usize {
        let (relative, floor) = (plan.tolerances.fp32.relative, self.allowance.floor);
        let is_off = |own: &&Difference| own.error() > relative * (own.wanted.abs() + floor);
        self.elements.iter().filter(|own| !own.is_met).filter(is_off).count()
    }

    /// Whether a difference is under twice the longest jump, and so one step of a rounding or a
    /// choice among ties.
    fn is_within_a_jump(&self, element: &Difference) -> bool {
        element.error() < 2.0 * self.farthest
    }

    fn is_excused(&self, element: &Difference) -> bool {
        element.is_near || (element.has_jumped && self.is_within_a_jump(element))
    }

    /// Whether every differing element is excused. Odd inputs can have more ties than the variants
    /// get to. With `allows_unseen`, elements that none has moved are held to the number that the
    /// last variants were the first to move.
    pub fn is_settled(&self, plan: &Plan, allows_unseen: bool) -> bool {
        let novelty = self.novelties.iter().rev().take(4).max().filter(|_| allows_unseen);
        let open = || self.elements.iter().filter(|element| !self.is_excused(element));
        open().count() <= (plan.margin * novelty.copied().unwrap_or(0) as f64) as usize
            && open().all(|element| self.is_within_a_jump(element))
            && !self.repeats
            && (self.allowance.response != Some(Response::Selection)
                || self.unexplained(plan) <= coarse::most_tied(self.buffer.count(), plan))
            && !self.is_too_frequent(plan)
    }

    /// Says how many elements are wrong, and where the worst is that has no excuse.
    pub fn describe(&self) -> String {
        let badness = |element: &Difference| (!self.is_excused(element), element.error());
        let worse = |one: &'_ &Difference, other: &'_ &Difference| {
            badness(one).partial_cmp(&badness(other)).unwrap_or(std::cmp::Ordering::Equal)
        };
        let worst = self.elements.iter().rev().max_by(worse).expect("a dispute has an element");
        let Difference { wanted, got, allowed, .. } = worst;
        let digits = if self.buffer.element == Element::F64 { 16 } else { 7 };
        let repeats = if self.repeats { ". A row holds an index twice" } else { "" };
        let values = match self.buffer.element.is_float() {
            false => format!("{got} for the reference's {wanted}"),
            true if got.is_nan() && self.buffer.role == Role::Output => format!(
                "NaN for the reference's {wanted:.7e} (outputs start as NaN, so it may never have been written)"
            ),
            true => format!(
                "{got:.digits$e} for the reference's {wanted:.digits$e} (off by {:.2e}, where {allowed:.2e} is allowed)",
                worst.error()
            ),
        };
        format!(
            "{} of {} elements of `{}` are wrong. The worst is {}: {values}{repeats}",
            self.elements.len(),
            self.buffer.count(),
            self.buffer.name,
            self.buffer.element_name(worst.index),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(element: Element, expected: [f64; 4], actual: [f64; 4]) -> Option<String> {
        let buffer = Buffer {
            name: "y".into(),
            element,
            shape: vec![2, 2],
            range: None,
            role: Role::Output,
        };
        let bytes = |values: [f64; 4]| element.encode(4, |index| values[index]);
        let allowance = Allowance::usual(element, &expected, &Plan::default());
        Dispute::of(&buffer, &bytes(expected), &bytes(actual), allowance).map(|own| own.describe())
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

    #[test]
    fn an_integer_may_differ_only_where_and_as_far_as_the_references_own_does() {
        let (element, plan) = (Element::I32, Plan::default());
        let buffer =
            Buffer { name: "y".into(), element, shape: vec![2], range: None, role: Role::Output };
        let bytes = |values: [f64; 2]| element.encode(2, |index| values[index]);
        let is_excused = |actual| {
            let (expected, allowance) = (bytes([5.0, 5.0]), Allowance::default());
            let mut dispute = Dispute::of(&buffer, &expected, &bytes(actual), allowance).unwrap();
            dispute.add(&[&bytes([6.0, 5.0])]);
            dispute.is_settled(&plan, false)
        };
        assert_eq!([[6.0, 5.0], [7.0, 5.0], [5.0, 6.0]].map(is_excused), [true, false, false]);
    }
}
