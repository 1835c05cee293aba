//! The tuner in a model's search: it sorts kernels into families, and chooses each next trial.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use rand::rngs::StdRng;

use super::knobs::{Configuration, KNOBS_KEY, Space};
use super::prior::Prior;
use super::slow_values::SlowValues;
use super::tuner::Trial;
use super::untried::Untried;
use crate::memory::{Families, Family, Memory};
use crate::policy::tuning::{self, FIRST_TRIALS, Progress};
use crate::record::{Record, Sizes};

/// The tuner of all families. It learns from the memory alone, so a failed write costs it nothing.
pub struct FamilyTuner {
    cases: Vec<Sizes>,
    /// The knobs of each record whose source was read, with its structure.
    parsed: RefCell<HashMap<u64, (Rc<Space>, u128)>>,
    /// The records in whose space nothing more was found to try, which takes long to find again.
    used_up: RefCell<HashSet<u64>>,
}

impl FamilyTuner {
    /// `cases` has the task's sizes, which conditions may name.
    pub fn new(cases: Vec<Sizes>) -> Self {
        Self { cases, parsed: RefCell::default(), used_up: RefCell::default() }
    }

    /// Puts a kernel that has knobs and a verdict into the family of its structure. Only a correct
    /// one founds a family.
    pub fn enrol(&self, memory: &mut Memory, id: u64) -> Result<()> {
        let record = memory.get(id)?;
        if record.kernel.family.is_some() || !record.state().has_verdict() {
            return Ok(());
        }
        let parsed = self.parse(memory, record).filter(|(space, _)| !space.knobs.is_empty());
        let Some((space, structure)) = parsed else { return Ok(()) };
        let is_first_of_it = |own: &&Record| {
            own.kernel.family == Some(own.id)
                && self.parse(memory, own).is_some_and(|own| own.1 == structure)
        };
        let first = memory.tasks().find(is_first_of_it).map(|first| first.id);
        let Some(family) = first.or(record.state().is_complete().then_some(id)) else {
            return Ok(());
        };
        let record = memory.get_mut(id)?;
        record.kernel.family = Some(family);
        record.extra.insert(KNOBS_KEY.to_owned(), space.to_json(&space.starting()).into());
        Ok(())
    }

    /// A trial for the family that most deserves one, among those whose best `may_win`. Its parent is
    /// that best.
    pub fn next_trial(
        &self,
        memory: &Memory,
        may_win: impl Fn(&Record) -> bool,
        is_last_round: bool,
        rng: &mut StdRng,
    ) -> Option<Trial> {
        let families = memory.families();
        let (mut contenders, mut progress) = (Vec::new(), Vec::new());
        for family in families.iter() {
            if let Some(time) =
                family.best().filter(|best| may_win(best)).and_then(Record::measured)
            {
                let (trials, trials_since_gain) =
                    (family.trials().count(), family.trials_since_gain());
                progress.push(Progress { time, trials, trials_since_gain });
                contenders.push(family);
            }
        }
        let times = memory.records.iter().filter(|own| may_win(own)).filter_map(Record::measured);
        let order = tuning::order(&progress, times.reduce(f64::min)?, is_last_round);
        order
            .into_iter()
            .find_map(|index| self.trial_for(memory, &families, contenders[index], rng))
    }

    /// The knobs of a kernel that the model wrote.
    pub fn space_of(&self, memory: &Memory, record: &Record) -> Option<Rc<Space>> {
        Some(self.parse(memory, record)?.0)
    }

    /// Whether a family is still to get the trials that every one gets.
    pub fn is_new(&self, memory: &Memory, family: &Family<'_>) -> bool {
        let finished = |record: &&Record| record.state().has_verdict();
        family.trials().filter(finished).count() < FIRST_TRIALS
            && (!family.trials().all(|own| finished(&own))
                || self.untried_in(memory, family).is_some())
    }

    /// A family's space and what was tried in it, unless that is everything.
    fn untried_in(
        &self,
        memory: &Memory,
        family: &Family<'_>,
    ) -> Option<(Rc<Space>, HashSet<Configuration>)> {
        let written =
            family.newest_written().filter(|own| !self.used_up.borrow().contains(&own.id))?;
        let (space, _) = self.parse(memory, written)?;
        let tried = family.current().filter_map(|member| space.configuration_of(member));
        let tried = HashSet::from_iter(tried.filter(|configuration| space.allows(configuration)));
        (tried.len() < space.size()).then_some((space, tried))
    }

    fn trial_for(
        &self,
        memory: &Memory,
        families: &Families<'_>,
        family: &Family<'_>,
        rng: &mut StdRng,
    ) -> Option<Trial> {
        let ((space, tried), best) = (&self.untried_in(memory, family)?, family.best()?);
        let untried = Untried { space, tried, pending: HashSet::new() };
        let trials = family.trials().count();
        let origin = space.configuration_of(best).unwrap_or_else(|| space.starting());
        let prior = Prior::new(space, origin, teacher(memory, families, family, space), trials);
        let slow = SlowValues::among(families);
        let may_pay = |configuration: &Configuration| !slow.are_in(space, configuration);
        let taught = Some(prior.taught()).filter(|own| trials == 0 && untried.contains(own));
        let configuration = taught.or_else(|| {
            let weight = |own: &_| if may_pay(own) { prior.weight(own) } else { -1.0 };
            let choice =
                untried.most_promising(family.ranked(), family.current().rev(), weight, rng);
            choice
                .map(|(configuration, _)| configuration)
                .or_else(|| untried.any_untried(rng))
                .filter(may_pay)
        });
        if configuration.is_none() {
            self.used_up.borrow_mut().extend(family.newest_written().map(|written| written.id));
        }
        Some(Trial::new(space, &configuration?, Some(best)))
    }

    fn parse(&self, memory: &Memory, record: &Record) -> Option<(Rc<Space>, u128)> {
        let mut parsed = self.parsed.borrow_mut();
        if let Entry::Vacant(entry) = parsed.entry(record.id) {
            let space = Space::read(&memory.source_of(record)?, &self.cases);
            let structure = space.structure();
            entry.insert((Rc::new(space), structure));
        }
        parsed.get(&record.id).cloned()
    }
}

/// The tuned family to learn from: the parent's, or else the fastest with a knob of the same name.
fn teacher<'f, 'a>(
    memory: &Memory,
    families: &'f Families<'a>,
    pupil: &Family<'_>,
    space: &Space,
) -> Option<&'f Family<'a>> {
    let founder = pupil.founder()?;
    let time_if_it_can_teach = |family: &Family<'_>| {
        let best = family.best().filter(|best| best.kernel.family != founder.kernel.family)?;
        let shares_a_knob = space.knobs.iter().any(|knob| {
            best.extra.get(KNOBS_KEY).is_some_and(|stored| stored.get(&knob.name).is_some())
        });
        best.value.filter(|_| shares_a_knob && family.trials().next().is_some())
    };
    let parents = founder.parent.and_then(|id| families.of(memory.get(id).ok()?));
    parents.filter(|family| time_if_it_can_teach(family).is_some()).or_else(|| {
        let timed = families.iter().filter_map(|own| Some((time_if_it_can_teach(own)?, own)));
        timed.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, family)| family)
    })
}
