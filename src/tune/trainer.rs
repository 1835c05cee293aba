//! The search over a trainer's knobs, which lie in several files of a code that keeps changing.

use std::collections::{HashMap, HashSet};

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;

use super::knobs::{Configuration, Knob, Space};
use super::untried::Untried;
use super::values::KnobValue;
use crate::policy::knob_model::{Ending, KnobModel, Observation, Origin};
use crate::policy::surrogate::{self, Place};

/// The most runs that the model sees.
const MODELLED: usize = 96;
/// The most knobs in which a random starting point differs from the baseline.
const MOST_TURNED: usize = 4;
/// How many random starting points there are, and how many of the best are improved knob by knob.
const AT_RANDOM: usize = 60;
const IMPROVED: usize = 2;
/// The most configurations that are weighed in one step.
const MOST_WEIGHED: usize = 100;

/// A knob's file, its name, and how many knobs before it have both. Other edits seldom change these.
type KnobKey = (String, String, usize);

/// The value of each knob in one version of the code.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnobValues(HashMap<KnobKey, KnobValue>);

/// A run, or a trial that is about to be one.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub values: &'a KnobValues,
    /// It is the same for runs whose code differs only in the knobs' values.
    pub code: u64,
    pub ending: Ending,
}

/// The knobs in one version of a trainer's files.
pub struct TrainerKnobs {
    pub paths: Vec<String>,
    pub space: Space,
    keys: Vec<KnobKey>,
}

impl TrainerKnobs {
    pub fn read(paths: Vec<String>, sources: Vec<String>) -> Self {
        let (space, mut keys) = (Space::read_all(sources, &[]), Vec::<KnobKey>::new());
        for knob in &space.knobs {
            let (path, name) = (&paths[knob.source], knob.name.split('@').next().unwrap_or(""));
            let before = keys.iter().filter(|key| key.0 == *path && key.1 == name).count();
            keys.push((path.clone(), name.to_owned(), before));
        }
        Self { paths, space, keys }
    }

    /// The first comment that cannot be read, with its file and line.
    pub fn fault(&self) -> Option<String> {
        Some(format!("{}, {}", self.paths[self.space.faulty_source?], self.space.faults.first()?))
    }

    pub fn values(&self, configuration: &Configuration) -> KnobValues {
        let values = self.space.values(configuration).cloned();
        KnobValues(self.keys.iter().cloned().zip(values).collect())
    }

    /// Each file that a configuration changes, with its new text.
    pub fn changed_files(&self, configuration: &Configuration) -> Vec<(&str, String)> {
        let mut sources = Vec::from_iter(self.turned(configuration).map(|(knob, _)| knob.source));
        sources.dedup();
        let file =
            |index: usize| (&*self.paths[index], self.space.render_source(index, configuration));
        sources.into_iter().map(file).collect()
    }

    /// What a configuration changes, such as `LR 0.01 to 0.04, DEPTH 2 to 8`.
    pub fn delta(&self, configuration: &Configuration) -> String {
        let change = |(knob, index): (&Knob, usize)| {
            let is_shared = self.space.knobs.iter().filter(|own| own.name == knob.name).count() > 1;
            let file =
                if is_shared { format!(" in {}", self.paths[knob.source]) } else { String::new() };
            let (from, to) = (&knob.values[knob.starting].text, &knob.values[index].text);
            format!("{} {from} to {to}{file}", knob.name)
        };
        Vec::from_iter(self.turned(configuration).map(change)).join(", ")
    }

    fn turned(&self, configuration: &Configuration) -> impl Iterator<Item = (&Knob, usize)> {
        let chosen = self.space.knobs.iter().zip(configuration.iter().copied());
        chosen.filter(|(knob, index)| *index != knob.starting)
    }

    /// The most promising configuration that has not run on this `code`, or none if all have. The runs
    /// are in the order of their start.
    pub fn next(
        &self,
        runs: &[Run<'_>],
        code: u64,
        noise: f64,
        rng: &mut StdRng,
    ) -> Option<Configuration> {
        let (space, start) = (&self.space, self.space.starting());
        let of_this_code = runs.iter().filter(|run| run.code == code);
        let tried = of_this_code.filter_map(|run| self.configuration_of(run.values));
        let tried = tried.chain([start.clone()]).filter(|own| space.allows(own)).collect();
        let untried = Untried { space, tried: &tried, pending: HashSet::new() };

        let place = |knob: &Knob| Vec::from_iter(knob.values.iter().map(|own| position(knob, own)));
        let positions = Vec::from_iter(space.knobs.iter().map(place));
        let place = |configuration: &Configuration| -> Place {
            configuration.iter().zip(&positions).map(|(&index, own)| own[index]).collect()
        };
        let is_ordered = space.knobs.iter().map(is_ordered).collect();
        let origin = Origin { place: place(&start), code, noise, is_ordered };
        let observations = self.observations(runs, &origin);
        let model = KnobModel::fit(origin, observations);
        let weigh = |choice: Configuration| (model.expected_gain(&place(&choice)), choice);
        let neighbours = |origin: &Configuration, rng: &mut StdRng| {
            let all = (0..origin.len()).flat_map(|knob| untried.untried_along(origin, knob));
            all.sample(rng, MOST_WEIGHED)
        };

        let mut choices = neighbours(&start, rng);
        choices.extend((0..AT_RANDOM).map(|_| self.turn_some(rng)));
        choices.retain(|choice| untried.contains(choice));
        choices.extend(untried.any_untried(rng));
        let mut weighed = Vec::from_iter(choices.into_iter().map(weigh));
        weighed.sort_by(|one, other| other.0.total_cmp(&one.0));
        weighed.dedup();
        let by_gain = |one: &(f64, _), other: &(f64, _)| one.0.total_cmp(&other.0);
        let improve = |mut best: (f64, Configuration)| {
            for _ in 0..MOST_TURNED {
                let step = neighbours(&best.1, rng).into_iter().map(weigh).max_by(by_gain);
                let Some(better) = step.filter(|step| step.0 > best.0) else { break };
                best = better;
            }
            best
        };
        weighed.into_iter().take(IMPROVED).map(improve).max_by(by_gain).map(|(_, choice)| choice)
    }

    /// The baseline with a few knobs set at random.
    fn turn_some(&self, rng: &mut StdRng) -> Configuration {
        let (mut choice, count) = (self.space.starting(), rng.random_range(2..=MOST_TURNED));
        for knob in (0..choice.len()).sample(rng, count) {
            choice[knob] = rng.random_range(0..self.space.knobs[knob].values.len());
        }
        choice
    }

    /// The configuration that has some values, if its lists have them all.
    pub fn configuration_of(&self, values: &KnobValues) -> Option<Configuration> {
        let index = |(knob, key): (&Knob, _)| {
            let value = values.0.get(key)?;
            knob.values.iter().position(|own| own == value)
        };
        self.space.knobs.iter().zip(&self.keys).map(index).collect()
    }

    /// The runs that the model sees. A code that ran with only one configuration says nothing of the
    /// knobs. Of too many, the latest and the nearest to the baseline are taken in equal parts.
    fn observations<'a>(&self, runs: &[Run<'a>], origin: &Origin) -> Vec<Observation> {
        let mut first = HashMap::new();
        let is_new = |run: &&Run<'a>| *first.entry(run.code).or_insert(run.values) != run.values;
        let varied = HashSet::<u64>::from_iter(runs.iter().filter(is_new).map(|run| run.code));
        let is_telling = |run: &&Run<'_>| run.code == origin.code || varied.contains(&run.code);
        let observe = |run: &Run<'_>| {
            let knobs = self.space.knobs.iter().zip(&self.keys).zip(&origin.place);
            let place = knobs.map(|((knob, key), usual)| {
                run.values.0.get(key).map_or(*usual, |value| position(knob, value))
            });
            Observation { place: place.collect(), code: run.code, ending: run.ending }
        };
        let mut seen = Vec::from_iter(runs.iter().rev().filter(is_telling).map(observe));
        if let Some(older) = seen.get_mut(MODELLED / 2..) {
            let distance = |own: &Observation| surrogate::distance(&own.place, &origin.place);
            older.sort_by(|one, other| distance(one).total_cmp(&distance(other)));
        }
        seen.truncate(MODELLED);
        seen
    }
}

/// Whether a knob's values are numbers, but for one such as `None`.
fn is_ordered(knob: &Knob) -> bool {
    knob.values.iter().filter(|value| value.number.is_none()).count() <= 1
}

/// A value's place in a knob's list, from 0 to 1. Words come first, and then numbers by their size.
/// One that is not listed lies between its neighbours.
fn position(knob: &Knob, value: &KnobValue) -> f64 {
    let key = (value.number, value.word());
    let is_below = |own: &&KnobValue| *own != value && (own.number, own.word()) < key;
    let below = knob.values.iter().filter(is_below).count() as f64;
    let unlisted = if knob.values.contains(value) { 0.0 } else { 0.5 };
    (below - unlisted) / (knob.values.len() - 1).max(1) as f64
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    const SOURCE: &str = "LR=0.005 # tune: 0.005..0.16 step x2\nDEPTH=2 # tune: 2 4 6 8 12 16\n";

    /// The file after a night that keeps each gain.
    fn night(trials: usize, seed: u64, cost: impl Fn(f64) -> f64) -> String {
        let read = |source: &str| TrainerKnobs::read(vec!["a".into()], vec![source.into()]);
        let (mut knobs, mut rng) = (read(SOURCE), StdRng::seed_from_u64(seed));
        let (mut choice, mut best, mut ran) = (knobs.space.starting(), f64::MAX, Vec::new());
        for _ in 0..=trials {
            let numbers = knobs.space.values(&choice).map(|value| value.number.unwrap());
            let own = cost(numbers.zip([0.04, 8.0]).map(|(a, b)| (a / b).ln().powi(2)).sum());
            ran.push((knobs.values(&choice), Ending::Measured(own)));
            if own < best {
                (best, knobs) = (own, read(&knobs.space.render(&choice)));
            }
            let runs = ran.iter().map(|(values, ending)| Run { values, code: 1, ending: *ending });
            choice = knobs.next(&Vec::from_iter(runs), 1, 0.0, &mut rng).unwrap();
        }
        knobs.space.render(&knobs.space.starting())
    }

    #[test]
    fn half_of_a_smooth_space_is_enough_in_any_unit() {
        for (seed, (unit, level)) in (0..).zip([(0.1, 1.0), (1e9, 0.0), (1e-6, -5.0)]) {
            let source = night(18, seed, |distance| level + unit * distance);
            assert!(source.starts_with("LR=0.04 ") && source.contains("DEPTH=8 "), "{source}");
        }
    }

    #[test]
    fn a_value_that_is_not_listed_lies_between_its_neighbours() {
        let knob = &Space::read("A = 4 # tune: 8 2 4", &[]).knobs[0];
        let places = ["1", "2", "3", "4.0", "8"].map(|text| position(knob, &KnobValue::new(text)));
        assert_eq!(places, [-0.25, 0.0, 0.25, 0.5, 1.0]);
    }
}
