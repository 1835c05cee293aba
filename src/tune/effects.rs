//! Which of a family's knobs mattered.

use std::collections::HashMap;

use super::knobs::{Configuration, Space};
use crate::memory::Family;

/// What changing one knob did, while the others stayed as they were.
#[derive(Debug, PartialEq)]
pub struct Effect<'a> {
    pub knob: &'a str,
    pub best: &'a str,
    pub worst: &'a str,
    /// The time with the worst value over that with the best.
    pub factor: f64,
    /// Whether the best is the largest of three or more numbers, or the smallest and above 1.
    pub is_at_an_end: bool,
}

/// The effects, largest first. Each is taken beside the fastest kernel that has a neighbour along
/// that knob, and a knob with no such pair has none.
pub fn of<'a>(space: &'a Space, family: &Family<'_>) -> Vec<Effect<'a>> {
    let with_time = |record| Some((space.configuration_of(record)?, record.value?));
    let ranked: Vec<(Configuration, f64)> =
        family.ranked().into_iter().filter_map(with_time).collect();
    let effect = |index: usize| {
        let others = |own: &Configuration| [&own[..index], &own[index + 1..]].concat();
        let slowest: HashMap<_, _> = ranked.iter().map(|own| (others(&own.0), own)).collect();
        let pairs = ranked.iter().map(|own| (own, slowest[&others(&own.0)]));
        let (best, worst) = pairs.into_iter().find(|(best, worst)| best.0 != worst.0)?;
        let knob = &space.knobs[index];
        let is_scale = knob.values.len() > 2 && knob.values.iter().all(|own| own.number.is_some());
        let (value, place) = (&knob.values[best.0[index]], space.place(&best.0)[index]);
        Some(Effect {
            knob: &knob.name,
            best: &value.text,
            worst: &knob.values[worst.0[index]].text,
            factor: worst.1 / best.1,
            is_at_an_end: is_scale && (place == 1.0 || place == 0.0 && value.number > Some(1.0)),
        })
    };
    let mut effects = Vec::from_iter((0..space.knobs.len()).filter_map(effect));
    effects.sort_by(|one, other| other.factor.total_cmp(&one.factor));
    effects
}
