//! One night in a few numbers and sentences.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;

use super::wording::{duration, turn_cost};
use crate::memory::describe::{self, UNCONFIRMED, suspect_gains};
use crate::memory::{Memory, Pass};
use crate::record::{Metric, Record, Spending, State, Verification};
use crate::support::numbers::counted;

#[derive(Clone, Debug, Serialize)]
pub struct NightSummary {
    /// Its number. The records from before any night are night 0.
    pub id: u64,
    #[serde(flatten)]
    pub metric: Metric,
    pub branch: Option<String>,
    /// When its first record was made, in RFC 3339.
    pub began: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    /// The measurement of the code that it began with, and of the code that it has come to. The
    /// second is missing from a drop until the code that remains is measured.
    pub first: Option<Measurement>,
    pub best: Option<Measurement>,
    /// The gain of the one over the other by the night's own runs, which flatter it. There is none
    /// if the two were measured under other conditions, or the first with a keep that was dropped, or if
    /// some code between them was measured anew.
    pub gain: Option<f64>,
    /// The ids of the keeps that lead from the first code to the best, oldest first.
    pub keeps: Vec<u64>,
    /// Those of them whose gain is far beyond any before it.
    pub suspect: Vec<u64>,
    /// What fresh runs say of the gain, unless the keeps have changed since.
    pub verification: Option<Verification>,
    /// The keeps that a loop was asked to drop, and has not yet.
    pub to_drop: Vec<u64>,
    pub passes: Vec<Pass>,
    pub spent: Spending,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Measurement {
    pub id: u64,
    pub value: f64,
}

/// The changes that got a verdict. One that was run again counts once, by its last verdict.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counts {
    pub experiments: usize,
    pub kept: usize,
    pub discarded: usize,
    /// The discards that the gate stopped.
    pub aborted: usize,
    pub crashed: usize,
    /// The wins against an older baseline that no later run has decided.
    pub overtaken: usize,
}

impl Counts {
    fn of(records: &[&Record]) -> Self {
        let decided = || records.iter().filter(|record| record.state().has_verdict());
        let run_again: HashSet<u64> = decided().filter_map(|own| own.training.rerun_of).collect();
        let is_change = |own: &Record| {
            (own.baseline.is_some() || own.dimension.is_some()) && own.training.repeat_of.is_none()
        };
        let mut counts = Self::default();
        for record in decided().filter(|own| is_change(own) && !run_again.contains(&own.id)) {
            counts.experiments += 1;
            counts.aborted += usize::from(record.state() == State::Aborted);
            *match record.state() {
                State::Keep => &mut counts.kept,
                State::Crash => &mut counts.crashed,
                _ if record.is_overtaken() => &mut counts.overtaken,
                _ => &mut counts.discarded,
            } += 1;
        }
        counts
    }

    /// What became of the experiments, as in `2 kept, 5 discarded, 1 crashed`.
    pub fn verdicts(&self) -> String {
        let Self { kept, discarded, crashed, overtaken, .. } = self;
        let mut text = format!("{kept} kept, {discarded} discarded, {crashed} crashed");
        if *overtaken > 0 {
            text += &format!(", {overtaken} won on older code");
        }
        text
    }
}

impl NightSummary {
    pub fn of(memory: &Memory, id: u64) -> Self {
        let records = Vec::from_iter(memory.records_of_night(id));
        let line = last_of_line(memory, id, &records).map(|last| memory.line_of_night(id, last));
        let line = line.unwrap_or_default();
        let measure = |record: &&Record| {
            Some(Measurement { id: record.id, value: memory.value_to_beat(record)? })
        };
        let (first, best) = (
            line.first().and_then(measure),
            line.last().filter(|own| own.valid_value().is_some()).and_then(measure),
        );
        let [first_setup, best_setup] =
            [line.first(), line.last()].map(|own| own.map(|own| &own.training.setup));
        let ends = first.zip(best).filter(|_| {
            let is_measured_again = line.windows(2).any(|pair| pair[0].has_code_of(pair[1]));
            line.len() > 1
                && first_setup == best_setup
                && line[0].valid_value().is_some()
                && !is_measured_again
        });
        let keeps = || line.iter().skip(1).filter(|own| own.is_kept_change());
        let night = memory.night(id);
        Self {
            id,
            metric: memory.metric.clone(),
            branch: night.and_then(|night| night.branch.clone()),
            began: records.iter().find_map(|record| record.timestamp.clone()),
            counts: Counts::of(&records),
            first,
            best,
            gain: ends.map(|(first, best)| memory.metric.improvement(best.value, first.value)),
            keeps: keeps().map(|record| record.id).collect(),
            suspect: keeps().filter(|record| record.is_suspect()).map(|own| own.id).collect(),
            verification: memory.verification_of(id).cloned(),
            to_drop: night.iter().flat_map(|own| &own.to_drop).map(|own| own.id).collect(),
            passes: passes_of(memory, id),
            spent: night.map(|night| night.spent).unwrap_or_default(),
        }
    }

    /// Every night that has a record, oldest first.
    pub fn all(memory: &Memory) -> Vec<Self> {
        let ids = memory.records_by_night().map(|(id, _)| id);
        let ids = BTreeSet::from_iter(ids);
        ids.into_iter().map(|id| Self::of(memory, id)).collect()
    }

    /// As in `Night 2`.
    pub fn name(&self) -> String {
        if self.id == 0 { "Before the nights".to_owned() } else { format!("Night {}", self.id) }
    }

    pub fn date(&self) -> Option<&str> {
        self.began.as_ref()?.get(..10)
    }

    /// The first value and the best, as in `val_bpb from 2.0 to 1.9 (#4)`.
    pub fn course(&self) -> Option<String> {
        let (first, name) = (self.first?, &self.metric.name);
        let Some(best) = self.best else {
            return Some("the code that a drop has left is not measured yet".to_owned());
        };
        let value = |own: Measurement| self.metric.format_value(Some(own.value));
        Some(match self.gain {
            Some(_) => format!("{name} from {} to {} (#{})", value(first), value(best), best.id),
            None => format!("{name} is {} (#{})", value(best), best.id),
        })
    }

    /// The answer of `duse verify`, or else how to get one. A night with no gain needs none.
    pub fn answer(&self, memory: &Memory) -> Option<String> {
        if let Some(verification) = &self.verification {
            return Some(describe::verification(&self.metric, verification));
        }
        let size = self.gain.map(|gain| format!(" of {}", self.metric.format_gain(Some(gain))));
        let size = size.unwrap_or_default();
        let is_latest = memory.named_night(None).is_ok_and(|latest| latest == self.id);
        let flag = if is_latest { String::new() } else { format!(" --night {}", self.id) };
        self.claims_gain().then(|| {
            format!(
                "The gain{size} is unconfirmed: some keeps of any night are luck. \
             `duse verify{flag}` tests it on fresh runs."
            )
        })
    }

    pub fn claims_gain(&self) -> bool {
        self.gain.map_or(!self.keeps.is_empty(), |gain| gain > 0.0)
    }

    /// The counts and the gain, then any answer of `duse verify` and any warning on lines of their
    /// own. It ends with no newline.
    pub fn sentence(&self) -> String {
        let Counts { experiments, kept, .. } = self.counts;
        let outcome = self.outcome().map(|outcome| format!("; {outcome}")).unwrap_or_default();
        format!("{}, {kept} kept{outcome}", counted(experiments, "experiment"))
    }

    /// The same without the counts. A night that has measured nothing has none.
    pub fn outcome(&self) -> Option<String> {
        let mut text = self.course()?;
        match &self.verification {
            Some(own) => text += &format!("\n{}", describe::verification(&self.metric, own)),
            None if self.claims_gain() => text += UNCONFIRMED,
            None => {}
        }
        text.extend(suspect_gains(&self.suspect).map(|warning| format!("\ncheck: {warning}")));
        text.extend(self.to_drop.iter().map(|id| {
            format!("\n#{id} is still to be dropped, by the loop or else by `duse drop {id}`")
        }));
        Some(text)
    }

    /// What the agent and the devices were used for, if a loop has run. It ends with no newline.
    pub fn spending_line(&self) -> Option<String> {
        let Spending { turns, agent, idle_seconds, .. } = self.spent;
        let agent = (turns > 0)
            .then(|| format!("the agent took {}: {}", counted(turns, "turn"), turn_cost(&agent)));
        let devices = self.idle_share().map(|share| {
            format!(
                "devices were idle for {}, {:.0}% of their time",
                duration(idle_seconds),
                100.0 * share
            )
        });
        agent.into_iter().chain(devices).reduce(|one, other| format!("{one}; {other}"))
    }

    pub fn idle_share(&self) -> Option<f64> {
        let Spending { device_seconds, idle_seconds, .. } = self.spent;
        (device_seconds > 0.0).then(|| idle_seconds / device_seconds)
    }
}

/// The record that has measured the code which a night has come to: the one that was verified, or
/// else its last keep. After a drop, an earlier keep may have just the changes that remain.
fn last_of_line<'a>(memory: &'a Memory, id: u64, records: &[&'a Record]) -> Option<&'a Record> {
    let verified = memory.verification_of(id).and_then(|own| memory.get(own.best?).ok());
    let last_keep = || records.iter().copied().rfind(|record| record.is_measured_keep());
    let baseline = || records.iter().find_map(|record| memory.baseline_of(record));
    let last = verified.or_else(last_keep).or_else(baseline)?;
    let mut without_drops =
        memory.lineage(last).skip_while(|own| own.valid_value().is_none() && !own.is_kept_change());
    without_drops.next().filter(|own| own.valid_value().is_some()).or(Some(last))
}

/// A pass that names no night is in that of the record before it.
fn passes_of(memory: &Memory, id: u64) -> Vec<Pass> {
    let ids = HashSet::<u64>::from_iter(memory.records_of_night(id).map(|record| record.id));
    let is_in_night = |pass: &&Pass| pass.night.map_or(ids.contains(&pass.after), |own| own == id);
    memory.passes.iter().filter(is_in_night).cloned().collect()
}
