//! What a prompt tells of the search so far: kernels, failures, lessons and rescued parts.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::memory::{Families, Family, Memory, one_per_family};
use crate::record::{Record, RescueEntry};
use crate::support::numbers::{counted, microseconds, speedup};
use crate::support::text::{excerpt, line_diff, one_line, words};
use crate::tune::family::FamilyTuner;

const ATTEMPTS_SHOWN: usize = 6;
const RESCUES_SHOWN: usize = 3;
const LEADERS_SHOWN: usize = 12;
/// How many lessons come from the fastest attempts, and how many more from the latest.
const BEST_LESSONS: usize = 4;
const LATEST_LESSONS: usize = 3;

pub struct History<'a> {
    memory: &'a Memory,
    tuner: Option<&'a FamilyTuner>,
    pub families: Families<'a>,
    pub parent: Option<&'a Record>,
}

impl<'a> History<'a> {
    pub fn new(memory: &'a Memory, tuner: Option<&'a FamilyTuner>, parent: Option<u64>) -> Self {
        let parent = parent.and_then(|id| memory.get(id).ok());
        Self { memory, tuner, families: memory.families(), parent }
    }

    /// A correct kernel with its code. It has a diff from `parents_code` where that is shorter.
    pub fn kernel(&self, id: u64, tier: Option<&str>, parents_code: Option<&str>) -> Option<Value> {
        let record = self.memory.get(id).ok()?;
        let code = self.memory.source_of(record)?;
        let cases =
            Vec::from_iter(record.kernel.cases.iter().flatten().map(|case| {
                format!("{} us ({})", microseconds(case.gen_time), speedup(case.speedup))
            }));
        let diff = parents_code.map(|before| line_diff(before, &code));
        Some(json!({
            "id": id,
            "cases": cases,
            "time": record.time_and_speedup(),
            "change": self.families.founder_of(record).delta,
            "diff": diff.filter(|diff| diff.len() < code.len()),
            "code": code,
            "tier": tier,
            "framework_only": record.kernel.framework_only == Some(true),
        }))
    }

    /// The latest children of the parent's family that failed, or were no faster even when tuned.
    pub fn failures(&self) -> Vec<Value> {
        let has_failed = |record: &&'a Record| {
            record.state().has_verdict()
                && !self.families.has_gained(record)
                && self.shares_the_parent(record)
                && !self.awaits_trials(record)
        };
        let attempt = |record: &'a Record| {
            let outcome = record.reason.as_ref().map_or_else(
                || format!("correct, but no faster: {}", self.result_of(record)),
                |reason| excerpt(reason, 400),
            );
            json!({"change": record.delta, "outcome": outcome})
        };
        self.memory.tasks().rev().filter(has_failed).take(ATTEMPTS_SHOWN).map(attempt).collect()
    }

    /// The lessons of the fastest attempts and of the latest, each once, oldest first.
    pub fn lessons(&self) -> Vec<Value> {
        let lesson = |record: &'a Record| Some((record, record.lesson.as_deref()?));
        let decided = self.memory.tasks().filter(|record| record.state().has_verdict());
        let latest = Vec::from_iter(decided.rev().filter_map(lesson));
        let time = |record| self.families.outcome_of(record).measured().unwrap_or(f64::INFINITY);
        let mut best = latest.clone();
        best.sort_by(|one, other| time(one.0).total_cmp(&time(other.0)));
        let mut seen = HashSet::new();
        let mut is_new = |(_, text): &(_, &str)| seen.insert(Vec::from_iter(words(text)));
        let mut chosen = Vec::from_iter(best.into_iter().filter(&mut is_new).take(BEST_LESSONS));
        chosen.extend(latest.into_iter().filter(is_new).take(LATEST_LESSONS));
        chosen.sort_by_key(|(record, _)| record.id);
        let entry = |(record, text): (&'a Record, &str)| {
            let id = self.families.outcome_of(record).id;
            json!({"id": id, "text": one_line(text, 300), "outcome": self.course_of(record)})
        };
        chosen.into_iter().map(entry).collect()
    }

    /// The latest rescue entries of a dimension, or of children of the parent's family.
    pub fn rescue(&self, dimension: &str) -> Vec<&'a RescueEntry> {
        let is_near = |entry: &RescueEntry| {
            self.memory.get(entry.from_experiment).is_ok_and(|own| self.shares_the_parent(own))
        };
        let entries = self.memory.rescue.iter().rev();
        entries.filter(|own| own.is_in(dimension) || is_near(own)).take(RESCUES_SHOWN).collect()
    }

    /// The fastest structures, each in a line.
    pub fn leaders(&self) -> Vec<Value> {
        let leaders = one_per_family(self.memory.ranked()).into_iter().take(LEADERS_SHOWN);
        let entry = |record: &'a Record| {
            let change = &self.families.founder_of(record).delta;
            json!({"id": record.id, "time": record.time_and_speedup(), "change": change})
        };
        leaders.map(entry).collect()
    }

    /// Whether it is too early to say that a correct kernel has lost.
    fn awaits_trials(&self, record: &Record) -> bool {
        let family = self
            .families
            .of(record)
            .filter(|_| record.measured().is_some() && record.may_win(false));
        self.tuner.zip(family).is_some_and(|(tuner, family)| tuner.is_new(self.memory, family))
    }

    /// Whether a record is a child of the parent or of its family. With no parent, whether it has none.
    fn shares_the_parent(&self, record: &Record) -> bool {
        let family = |id| self.memory.get(id).ok().and_then(|own| own.kernel.family).unwrap_or(id);
        record.parent.map(family) == self.parent.map(|parent| family(parent.id))
    }

    /// How an attempt went, beside its parent.
    fn course_of(&self, record: &'a Record) -> String {
        let Some(time) = self.families.outcome_of(record).measured() else {
            return format!(
                "failed: {}",
                one_line(record.reason.as_deref().unwrap_or_default(), 100)
            );
        };
        let before =
            self.families.gain_after_tuning(record).map(|gain| time + gain).or(record.baseline);
        let comparison = before.filter(|_| !self.awaits_trials(record)).map(|before| {
            match self.families.has_gained(record) {
                true => format!(", {:.2}x as fast as its parent", before / time),
                false if time > before + record.noise.unwrap_or(0.0) => {
                    format!(", {:.2}x as long as its parent", time / before)
                }
                false => {
                    format!(", not clearly faster than its parent's {} us", microseconds(before))
                }
            }
        });
        format!("took {}{}", self.result_of(record), comparison.unwrap_or_default())
    }

    /// The time that a correct kernel has come to, and how far it was tuned.
    fn result_of(&self, record: &'a Record) -> String {
        let finished = |family: &Family<'_>| {
            family.trials_of(record).filter(|own| own.state().has_verdict()).count()
        };
        let trials = self.families.of(record).map(finished);
        let tuning = trials.map(|count| match count {
            0 => " before any tuning".to_owned(),
            count => format!(" after {}", counted(count, "trial")),
        });
        self.families.outcome_of(record).time_and_speedup() + &tuning.unwrap_or_default()
    }
}
