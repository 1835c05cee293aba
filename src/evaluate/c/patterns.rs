//! Inputs that a random draw would hardly ever give, each of which shows one common fault.

use std::fmt;

use rand::{Rng, RngExt};

use super::buffers::Buffer;

/// A plain float sum of more numbers of one sign is itself off by more than the slack.
const LONGEST_SUM: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Pattern {
    /// Shows an `exp` that is not shifted or, below 1, a missing epsilon.
    Scaled(f64),
    /// Shows a maximum that starts at 0.
    Negative,
    /// Shows a loop that drops its remainder.
    Spiked,
}

/// Of each group, the first that the reference stays finite on is used.
pub fn for_task(buffers: &[Buffer]) -> Vec<Vec<Pattern>> {
    let free = buffers.iter().filter(|buffer| buffer.is_unbounded_float());
    let Some(longest) = free.map(Buffer::count).max() else { return Vec::new() };
    let large = [50.0, 10.0, 3.0].map(Pattern::Scaled).into();
    let mut groups = vec![large, vec![Pattern::Scaled(0.01)], vec![Pattern::Spiked]];
    groups.extend((longest <= LONGEST_SUM).then(|| vec![Pattern::Negative]));
    groups
}

impl Pattern {
    pub fn draw(self, buffer: &Buffer, rng: &mut impl Rng) -> Vec<u8> {
        let bytes = buffer.draw(rng);
        if !buffer.is_unbounded_float() {
            return bytes;
        }
        let values = buffer.element.decode(&bytes);
        buffer.element.encode(values.len(), |index| match self {
            Self::Scaled(factor) => factor * values[index],
            Self::Negative => -0.5 - values[index].abs(),
            Self::Spiked if index + 1 < values.len() => values[index],
            Self::Spiked => rng.random_range(30.0..60.0) * values[index].signum(),
        })
    }

    /// The least relative tolerance, since such inputs magnify an honest kernel's rounding errors.
    pub fn slack(self) -> f64 {
        if matches!(self, Self::Scaled(..1.0) | Self::Negative) { 1e-2 } else { 0.0 }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scaled(factor) => write!(out, "inputs {factor} times as large"),
            Self::Negative => out.write_str("negative inputs"),
            Self::Spiked => out.write_str("a large last element in each input"),
        }
    }
}
