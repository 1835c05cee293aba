//! The plan's odd inputs, for the buffers of a C task.

use rand::{Rng, RngExt};

use super::buffers::{Buffer, Contents};
use crate::evaluate::plan::{Pattern, Plan, Shape};

/// Gives usual inputs the shape of a pattern, or gives none if it applies to no input.
pub fn apply(
    pattern: &Pattern,
    mut contents: Contents,
    buffers: &[Buffer],
    plan: &Plan,
    rng: &mut impl Rng,
) -> Option<Contents> {
    let mut is_reshaped = false;
    let fitting = buffers.iter().zip(&mut contents).filter(|(own, _)| applies(pattern.shape, own));
    for (buffer, bytes) in fitting.take(if pattern.is_first_only { 1 } else { buffers.len() }) {
        let mut values = buffer.element.decode(bytes);
        reshape(&mut values, pattern.shape, buffer, plan.longest_sorted, rng);
        *bytes = buffer.element.encode(values.len(), |index| values[index]);
        is_reshaped = true;
    }
    is_reshaped.then_some(contents)
}

/// Whether a pattern applies to an input. An input with a `range` takes only the shapes that stay
/// within it.
fn applies(shape: Shape, buffer: &Buffer) -> bool {
    let is_float = buffer.element.is_float();
    let holds_zero = buffer.range.is_none_or(|(low, high)| low <= 0.0 && 0.0 <= high);
    buffer.role.varies()
        && match shape {
            Shape::Scaled { factor: 0.0 } => is_float && holds_zero,
            Shape::Scaled { .. } | Shape::Negative { .. } | Shape::Spiked => {
                buffer.is_unbounded_float()
            }
            Shape::Sorted { is_across } => !is_across || (is_float && buffer.shape.len() > 1),
            Shape::Tied => is_float,
            Shape::Skewed { .. } => !is_float,
        }
}

fn reshape(values: &mut [f64], shape: Shape, buffer: &Buffer, longest: usize, rng: &mut impl Rng) {
    let mut map = |change: &dyn Fn(f64) -> f64| values.iter_mut().for_each(|x| *x = change(*x));
    match (shape, buffer.range) {
        (Shape::Scaled { factor: 0.0 }, _) => values.fill(0.0),
        (Shape::Scaled { factor }, _) => map(&|x| factor * x),
        (Shape::Negative { factor, offset }, _) => {
            // An f16 ends at 65504, and the inputs must stay finite.
            let factor = factor.min(buffer.element.bounds().1 / 8.0);
            map(&|x| -factor * (offset + x.abs()).min(8.0));
        }
        (Shape::Tied, None) => map(&|x| ((4.0 * x).floor().clamp(-6.0, 5.0) + 0.5) / 4.1),
        (Shape::Tied, Some((low, high))) if low < high => map(&|x| {
            let level = (4.0 * (x - low) / (high - low)).floor().min(3.0);
            low + (high - low) * (level + 0.5) / 4.1
        }),
        (Shape::Tied, Some(_)) => {}
        (Shape::Spiked, _) => {
            let last = &mut values[values.len() - 1];
            *last = rng.random_range(30.0..60.0) * last.signum();
        }
        (Shape::Sorted { is_across }, _) => sort_some(values, buffer, is_across, longest),
        (Shape::Skewed { is_low }, _) => {
            let extreme = values.iter().copied().reduce(if is_low { f64::min } else { f64::max });
            let kept = values.len() / 16;
            values[kept..].fill(extreme.unwrap_or_default());
        }
    }
}

/// Sorts the first rows, up along the last dimension or down along the channels or rows.
fn sort_some(values: &mut [f64], buffer: &Buffer, is_across: bool, longest: usize) {
    let Some(last) = buffer.shape.len().checked_sub(1) else { return };
    let dimension = if is_across { 1.min(last - 1) } else { last };
    let (extent, stride) =
        (buffer.shape[dimension], buffer.shape[dimension + 1..].iter().product::<usize>());
    for row in 0..(longest / extent).clamp(1, values.len() / extent) {
        let start = row / stride * extent * stride + row % stride;
        let places = (start..).step_by(stride).take(extent.min(longest));
        let mut sorted = Vec::from_iter(places.clone().map(|place| values[place]));
        sorted.sort_by(
            |one, other| if is_across { other.total_cmp(one) } else { one.total_cmp(other) },
        );
        if extent > longest && buffer.is_unbounded_float() {
            // The largest values of a longer row must lie in its sorted part.
            values.iter_mut().for_each(|value| *value *= 0.5);
        }
        places.zip(sorted).for_each(|(place, value)| values[place] = value);
    }
}

/// The same inputs with each float moved a little. The two signs of one seed move it in opposite
/// directions, and an input of all zeros gets small values. They move by the share of the plan's
/// nudge, or by `least` if that is more.
pub fn nudged(
    contents: &Contents,
    buffers: &[Buffer],
    plan: &Plan,
    sign: f64,
    least: f64,
    rng: &mut impl Rng,
) -> Contents {
    let nudge = |(buffer, bytes): (&Buffer, &Vec<u8>)| {
        if !buffer.role.varies() || !buffer.element.is_float() {
            return bytes.clone();
        }
        let (values, reach) =
            (buffer.element.decode(bytes), buffer.element.tolerance(plan).nudge.max(least));
        let (low, high) = buffer.range.unwrap_or(buffer.element.bounds());
        let is_zero = values.iter().all(|value| *value == 0.0);
        buffer.element.encode(values.len(), |index| {
            let step = sign * reach * rng.random_range(-1.0..1.0);
            (if is_zero { step.abs() } else { values[index] * (1.0 + step) }).clamp(low, high)
        })
    };
    buffers.iter().zip(contents).map(nudge).collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::evaluate::c::buffers::{Element, Role};

    #[test]
    fn every_pattern_keeps_an_input_within_its_range() {
        let (plan, mut rng) = (Plan::default(), rand::rngs::StdRng::seed_from_u64(1));
        for (element, (low, high)) in [(Element::F32, (2.0, 3.0)), (Element::I32, (1.0, 9.0))] {
            let range = Some((low, high));
            let buffers =
                [Buffer { name: "x".into(), element, shape: vec![5, 7], range, role: Role::Input }];
            let drawn = plan.patterns.iter().flatten().filter_map(|own| {
                apply(own, vec![buffers[0].draw(&mut rng)], &buffers, &plan, &mut rng)
            });
            let values = Vec::from_iter(drawn.flat_map(|contents| element.decode(&contents[0])));
            assert!(!values.is_empty() && values.iter().all(|value| (low..=high).contains(value)));
        }
    }

    #[test]
    fn no_pattern_or_nudge_changes_a_constant_or_makes_an_f16_infinite() {
        let (plan, mut rng) = (Plan::default(), rand::rngs::StdRng::seed_from_u64(1));
        let buffer = |role| Buffer {
            name: "x".into(),
            element: Element::F16,
            shape: vec![9, 99],
            range: None,
            role,
        };
        let buffers = [Role::Constant, Role::Inout].map(buffer);
        let usual = Vec::from_iter(buffers.iter().map(|buffer| buffer.draw(&mut rng)));
        let mut changed = vec![nudged(&usual, &buffers, &plan, 1.0, 0.0, &mut rng)];
        let patterns =
            plan.patterns.iter().flatten().filter(|own| own.shape != Shape::Scaled { factor: 1.0 });
        changed.extend(
            patterns.filter_map(|own| apply(own, usual.clone(), &buffers, &plan, &mut rng)),
        );
        assert!(changed.len() > 10);
        for contents in changed {
            assert!(contents[0] == usual[0] && contents[1] != usual[1]);
            assert!(Element::F16.decode(&contents[1]).iter().all(|value| value.is_finite()));
        }
    }

    #[test]
    fn rows_go_up_and_columns_down() {
        let buffer = Buffer {
            name: "x".into(),
            element: Element::F32,
            shape: vec![2, 3],
            range: None,
            role: Role::Input,
        };
        let sorted = |is_across| {
            let mut values = [3.0, 1.0, 5.0, 4.0, 6.0, 2.0];
            sort_some(&mut values, &buffer, is_across, 100);
            values
        };
        assert_eq!(sorted(false), [1.0, 3.0, 5.0, 2.0, 4.0, 6.0]);
        assert_eq!(sorted(true), [4.0, 6.0, 5.0, 3.0, 1.0, 2.0]);
    }
}
