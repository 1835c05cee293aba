//! The lowest of many measurements is partly luck, so the best kernels are measured again.

use std::collections::HashSet;

use anyhow::{Result, anyhow};

use super::judge::{SearchJudge, candidate_of, note_measurement};
use crate::evaluate::{RejectionKind, Verdict};
use crate::memory::{Memory, Store, one_per_family};
use crate::record::Record;
use crate::support::cancel::Cancel;
use crate::support::text::excerpt;

pub const FINALISTS: usize = 5;
/// The most kernels that are measured again. As finalists fall back, others move up, but not
/// without end.
const MOST_MEASURED: usize = 2 * FINALISTS;

/// The best of each family among the measured kernels that `counts`, best first. One that only calls
/// the framework comes after all others, unless it may win.
pub fn leaderboard(
    memory: &Memory,
    framework_may_win: bool,
    counts: impl Fn(&Record) -> bool,
) -> Vec<&Record> {
    let mut ranked = memory.ranked();
    ranked.retain(|record| counts(record));
    ranked.sort_by_key(|record| !record.may_win(framework_may_win));
    one_per_family(ranked)
}

pub struct Finals<'a> {
    pub store: &'a Store,
    pub cancel: &'a Cancel,
    pub judge: &'a SearchJudge<'a>,
    pub file_name: Option<&'a str>,
    pub framework_may_win: bool,
}

impl Finals<'_> {
    /// Gives each leader a second measurement, which replaces the first.
    pub fn confirm(&self) -> Result<()> {
        self.measure_leaders(|record| {
            record.kernel.first_time.is_none() || !self.judge.has_current_checks(record)
        })
    }

    /// Judges the leaders again that only an earlier release's judge has passed.
    pub fn recheck(&self) -> Result<()> {
        self.measure_leaders(|record| !self.judge.has_current_checks(record))
    }

    fn leaders<'m>(&self, memory: &'m Memory) -> impl Iterator<Item = &'m Record> {
        leaderboard(memory, self.framework_may_win, |_| true).into_iter()
    }

    /// Measures leaders until none is due, since others move up as leaders fall back.
    fn measure_leaders(&self, is_due: impl Fn(&Record) -> bool) -> Result<()> {
        let mut budget = MOST_MEASURED;
        while budget > 0 {
            let memory = self.store.read()?;
            let leaders = self.leaders(&memory).take(FINALISTS);
            let new = Vec::from_iter(leaders.filter(|record| is_due(record)).take(budget));
            if self.measure_again(&memory, &new)?.is_empty() {
                break;
            }
            budget -= new.len();
        }
        Ok(())
    }

    /// Measures the best kernels again for a task or device that has changed. The other times leave
    /// the pool, because they cannot be compared with new ones.
    pub fn renew(&self) -> Result<()> {
        let memory = self.store.read()?;
        let leaders = memory.families().with_written(self.leaders(&memory).take(MOST_MEASURED));
        let renewed = self.measure_again(&memory, &leaders)?;
        self.cancel.check()?;
        self.store.update(|memory| {
            for id in Vec::from_iter(memory.ranked().iter().map(|record| record.id)) {
                if !renewed.contains(&id) {
                    memory.retire_time(id, "measured before the task or the device changed")?;
                }
                let record = memory.get_mut(id)?;
                (record.baseline, record.compared_with, record.improvement) = (None, None, None);
                (record.noise, record.exceeds_noise) = (None, None);
            }
            Ok(())
        })
    }

    /// Measures some records again, and gives the ids of those that have a new verdict.
    fn measure_again(&self, memory: &Memory, records: &[&Record]) -> Result<HashSet<u64>> {
        let with_code =
            |record: &&Record| Some((record.id, candidate_of(memory, record, self.file_name)?));
        let candidates = Vec::from_iter(records.iter().filter_map(with_code));
        let (judge, mut renewed) = (self.judge, HashSet::new());
        for group in candidates.chunks(if judge.builds_in_parallel() { FINALISTS } else { 1 }) {
            if self.cancel.is_cancelled() {
                break;
            }
            let verdicts = std::thread::scope(|scope| {
                let threads: Vec<_> =
                    group.iter().map(|(_, own)| scope.spawn(|| judge.measure_again(own))).collect();
                Vec::from_iter(threads.into_iter().map(|thread| thread.join()))
            });
            for ((id, _), verdict) in group.iter().zip(verdicts) {
                match verdict.map_err(|_| anyhow!("measuring #{id} again panicked"))?? {
                    Verdict::Rejected(own) if own.kind == RejectionKind::Interrupted => {}
                    verdict => {
                        self.store.update(|memory| replace_verdict(memory, *id, &verdict))?;
                        renewed.insert(*id);
                    }
                }
            }
        }
        Ok(renewed)
    }
}

fn replace_verdict(memory: &mut Memory, id: u64, verdict: &Verdict) -> Result<()> {
    let record = memory.get_mut(id)?;
    record.kernel.first_time = record.kernel.first_time.or(record.value);
    match verdict {
        Verdict::Correct(measured) => note_measurement(record, measured),
        Verdict::Rejected(rejection) => {
            let reason = format!("when measured again, {}", excerpt(&rejection.message, 2000));
            (record.value, record.reason) = (None, Some(reason));
        }
    }
    record.kernel.speedup = None;
    memory.judge_with_children_again(id)?;
    memory.share_reference_time(|record| record.kernel.first_time.is_some());
    Ok(())
}
