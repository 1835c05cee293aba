//! The ways to choose among the configurations that were not tried yet.

use std::collections::HashSet;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::knobs::{Configuration, MOST_TESTED, Space};
use crate::policy::surrogate::{self, Surrogate};
use crate::record::{Record, State};

/// How many of the best records the model sees, and as many of the latest.
pub const MODELLED: usize = 64;
/// How many of the best have their neighbours among the choices, beside some random configurations.
const LEADERS: usize = 5;
const MOST_NEIGHBOURS: usize = 300;
const AT_RANDOM: usize = 150;

/// The configurations that a space allows, and that are neither tried nor pending.
pub struct Untried<'s> {
    pub space: &'s Space,
    /// It holds none that the space rules out.
    pub tried: &'s HashSet<Configuration>,
    /// Those of records that are opened, and not yet on disk.
    pub pending: HashSet<Configuration>,
}

impl Untried<'_> {
    pub fn contains(&self, configuration: &Configuration) -> bool {
        !self.tried.contains(configuration)
            && !self.pending.contains(configuration)
            && self.space.allows(configuration)
    }

    pub fn untried_along(
        &self,
        origin: &Configuration,
        knob: usize,
    ) -> impl Iterator<Item = Configuration> {
        let turned = (0..self.space.knobs[knob].values.len()).map(move |value| {
            let mut turned = origin.clone();
            turned[knob] = value;
            turned
        });
        turned.filter(|turned| self.contains(turned))
    }

    /// The configuration that the model expects most of, and the measured record nearest to it. `best`
    /// is in order of rank, and `weight` scales what is expected of each choice.
    pub fn most_promising<'a>(
        &self,
        best: Vec<&'a Record>,
        latest: impl Iterator<Item = &'a Record>,
        weight: impl Fn(&Configuration) -> f64,
        rng: &mut StdRng,
    ) -> Option<(Configuration, &'a Record)> {
        let (mut timed, mut failed, mut running, mut seen) =
            (vec![], vec![], vec![], HashSet::new());
        let modelled = best.into_iter().take(MODELLED).chain(latest.take(MODELLED));
        for record in modelled.filter(|record| seen.insert(record.id)) {
            let Some(configuration) = self.space.configuration_of(record) else { continue };
            let place = self.space.place(&configuration);
            match record.measured() {
                Some(time) => timed.push((record, configuration, place, time)),
                None if matches!(record.state(), State::Crash | State::Aborted) => {
                    failed.push(place)
                }
                None => running.push(place),
            }
        }
        let leaders = timed.get(..timed.len().clamp(1, LEADERS))?.iter();
        let neighbours = leaders.flat_map(|(_, origin, ..)| {
            (0..origin.len()).flat_map(|knob| self.untried_along(origin, knob))
        });
        let mut choices = neighbours.sample(rng, MOST_NEIGHBOURS);
        choices.extend(self.any_untried(rng));
        choices.extend(
            (0..AT_RANDOM).map(|_| self.space.random(rng)).filter(|choice| self.contains(choice)),
        );
        let model = Surrogate::fit(
            timed.iter().map(|(.., place, time)| (place.clone(), *time)).collect(),
            failed,
            running,
        );
        let scored = choices.into_iter().map(|choice| {
            (model.expected_gain(&self.space.place(&choice)) * weight(&choice), choice)
        });
        let (_, choice) = scored.max_by(|one, other| one.0.total_cmp(&other.0))?;
        let place = self.space.place(&choice);
        let distances =
            timed.iter().map(|(record, _, own, _)| (surrogate::distance(own, &place), *record));
        Some((choice, distances.min_by(|one, other| one.0.total_cmp(&other.0))?.1))
    }

    /// An untried configuration that differs from the parent's in one knob, the wanted one if it can.
    pub fn neighbour(
        &self,
        parent: &Record,
        wanted: Option<&str>,
        rng: &mut StdRng,
    ) -> Option<Configuration> {
        let origin = self.space.configuration_of(parent)?;
        let along = |knob| self.untried_along(&origin, knob).collect::<Vec<_>>();
        let wanted = self.space.knobs.iter().position(|knob| Some(knob.name.as_str()) == wanted);
        let choices = wanted.map(along).filter(|choices| !choices.is_empty());
        choices.unwrap_or_else(|| (0..origin.len()).flat_map(along).collect()).choose(rng).cloned()
    }

    /// A random configuration, or the first untried one after it.
    pub fn any_untried(&self, rng: &mut StdRng) -> Option<Configuration> {
        let used = self.tried.len() + self.pending.len();
        if used >= self.space.size() {
            return None;
        }
        let combinations = self.space.combinations(self.space.random(rng));
        combinations.take(used + MOST_TESTED).find(|configuration| self.contains(configuration))
    }
}
