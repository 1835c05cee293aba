//! The values of knobs that have shown themselves far too slow, in any family of a search.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::knobs::{Configuration, KNOBS_KEY, Space};
use crate::memory::Families;
use crate::record::{Record, State};

/// How many times its family's best time a kernel must take, and how often a value must be to blame.
const FAR_TOO_SLOW: f64 = 10.0;
const ENOUGH: usize = 2;

type Setting<'a> = (&'a String, &'a Value);

/// A value is to blame for a slow kernel if it is the only one there that no better kernel has had.
pub struct SlowValues<'a>(HashMap<Setting<'a>, usize>);

impl<'a> SlowValues<'a> {
    pub fn among(families: &Families<'a>) -> Self {
        let (mut cleared, mut slow) = (HashSet::new(), Vec::new());
        for family in families.iter() {
            let limit = family.best().and_then(Record::measured).map(|best| FAR_TOO_SLOW * best);
            for record in family.current() {
                let settings =
                    record.extra.get(KNOBS_KEY).and_then(Value::as_object).into_iter().flatten();
                if record.state() == State::Aborted || record.measured() > limit {
                    slow.push(settings);
                } else if record.measured().is_some() {
                    cleared.extend(settings);
                }
            }
        }
        let mut blamed = HashMap::new();
        for settings in slow {
            if let [only] = Vec::from_iter(settings.filter(|own| !cleared.contains(own)))[..] {
                *blamed.entry(only).or_default() += 1;
            }
        }
        blamed.retain(|_, count| *count >= ENOUGH);
        Self(blamed)
    }

    pub fn are_in(&self, space: &Space, configuration: &Configuration) -> bool {
        !self.0.is_empty()
            && space
                .to_json(configuration)
                .iter()
                .any(|(name, value)| self.0.keys().any(|slow| *slow == (name, value)))
    }
}
