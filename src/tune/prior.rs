//! What a family's tuning expects before it has measurements of its own.
//!
//! The weight multiplies the expected improvement and fades as trials come in, as in πBO (Hvarfner and
//! others, 2022).

use super::knobs::{Configuration, KNOBS_KEY, Knob, Space};
use crate::memory::Family;
use crate::policy::surrogate::{self, Place};
use crate::record::Record;

/// The worth of a value that the teacher never tried, and of one that only failed there.
const UNKNOWN: f64 = 0.9;
const FAILING: f64 = 0.3;
/// How strongly the first trials stay near the best configuration. Those that change one knob tell the
/// model what it does.
const NEARNESS: f64 = 3.0;
/// The trials after which the prior has half of its strength.
const HALF_LIFE: f64 = 4.0;

pub struct Prior<'a> {
    space: &'a Space,
    /// For each value of each knob, the teacher's best speed with it, as a share of its best of all.
    worth: Vec<Vec<f64>>,
    best: Configuration,
    place: Place,
    strength: f64,
}

impl<'a> Prior<'a> {
    /// `best` is the family's best configuration, and `teacher` another family with knobs of the same
    /// names.
    pub fn new(
        space: &'a Space,
        best: Configuration,
        teacher: Option<&Family<'_>>,
        trials: usize,
    ) -> Self {
        let members = teacher.map_or(&[][..], Family::members);
        let fastest = teacher.and_then(|family| family.best()?.value).unwrap_or_default();
        let worth = space.knobs.iter().map(|knob| worth_of(knob, members, fastest)).collect();
        let strength = HALF_LIFE / (HALF_LIFE + trials as f64);
        Self { space, worth, place: space.place(&best), best, strength }
    }

    /// The best configuration, with the teacher's best values where it has any.
    pub fn taught(&self) -> Configuration {
        let value = |(worth, &own): (&Vec<f64>, &usize)| {
            worth.iter().position(|share| *share == 1.0).filter(|_| worth[own] < 1.0).unwrap_or(own)
        };
        self.worth.iter().zip(&self.best).map(value).collect()
    }

    pub fn weight(&self, configuration: &Configuration) -> f64 {
        let worth: f64 = self.worth.iter().zip(configuration).map(|(own, &at)| own[at]).product();
        let distance = surrogate::distance(&self.place, &self.space.place(configuration));
        (worth * (-NEARNESS * distance).exp()).powf(self.strength)
    }
}

fn worth_of(knob: &Knob, members: &[&Record], fastest: f64) -> Vec<f64> {
    let mut worth: Vec<Option<f64>> = vec![None; knob.values.len()];
    for member in members.iter().filter(|own| own.is_current() && own.state().has_verdict()) {
        if let Some(index) = member.extra.get(KNOBS_KEY).and_then(|stored| knob.index_in(stored)) {
            let share = member.measured().map_or(FAILING, |time| fastest / time);
            worth[index] = Some(worth[index].map_or(share, |before| before.max(share)));
        }
    }
    worth.into_iter().map(|own| own.unwrap_or(UNKNOWN)).collect()
}
