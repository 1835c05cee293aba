//! The tuner's trials in a model's search, which use the device while the model writes.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::Result;
use rand::rngs::StdRng;

use super::generate::Writer;
use super::judge::{Judge, file_name_of};
use crate::evaluate::{Candidate, Verdict};
use crate::memory::{Change, Family, Memory};
use crate::record::Record;
use crate::support::text::one_line;
use crate::tune::family::FamilyTuner;
use crate::tune::tuner::Trial;

/// The last round may have this many trials, or else this share of the time that came before it.
const LAST_ROUND_TRIALS: usize = 20;
const LAST_ROUND_SHARE: f64 = 0.25;
/// How much of its kernel's description a trial's own repeats.
const STRUCTURE_WIDTH: usize = 40;

pub struct Trials<'a> {
    tuner: &'a FamilyTuner,
    /// How many kernels can be judged at once.
    devices: usize,
    file_name: Option<&'a str>,
    framework_may_win: bool,
    /// Its own generator, so that the timing of trials has no effect on the model's tasks.
    rng: StdRng,
    began: Option<Instant>,
    /// When the last round has used up its time, once it has begun.
    last_round_ends: Option<Instant>,
    /// The trials that an earlier start of the search left without a verdict.
    unfinished: Vec<u64>,
    running: HashSet<u64>,
}

impl<'a> Trials<'a> {
    pub fn new(
        tuner: &'a FamilyTuner,
        devices: usize,
        file_name: Option<&'a str>,
        framework_may_win: bool,
        rng: StdRng,
    ) -> Self {
        Self {
            tuner,
            devices,
            file_name,
            framework_may_win,
            rng,
            began: None,
            last_round_ends: None,
            unfinished: Vec::new(),
            running: HashSet::new(),
        }
    }

    /// Finds the families of earlier kernels, and the trials that are still to finish.
    pub fn take_up(&mut self, memory: &mut Memory) -> Result<()> {
        let is_open = |record: &&Record| record.is_trial() && !record.state().has_verdict();
        self.unfinished = memory.records.iter().filter(is_open).map(|record| record.id).collect();
        let earlier = Vec::from_iter(memory.tasks().map(|record| record.id));
        earlier.into_iter().try_for_each(|id| self.tuner.enrol(memory, id))
    }

    /// Takes in a record that has just been closed. A prompt shows only the best of a family, so no
    /// other trial keeps its diagnosis.
    pub fn note_verdict(&self, memory: &mut Memory, id: u64) -> Result<()> {
        let record = memory.get(id)?;
        if !record.is_trial() {
            return self.tuner.enrol(memory, id);
        }
        if memory.families().of(record).and_then(Family::best).is_none_or(|best| best.id != id) {
            memory.get_mut(id)?.kernel.diagnosis = None;
        }
        Ok(())
    }

    /// Opens a trial for each device that neither a trial nor one of the model's `candidates` needs. So
    /// a candidate waits behind one trial at most.
    pub fn open(
        &mut self,
        memory: &mut Memory,
        candidates: usize,
        is_last_round: bool,
    ) -> Result<Vec<(u64, Writer)>> {
        let now = Instant::now();
        let searched = now - *self.began.get_or_insert(now);
        if is_last_round {
            self.last_round_ends.get_or_insert(now + searched.mul_f64(LAST_ROUND_SHARE));
        }
        let mut opened = Vec::new();
        while candidates + self.running.len() + opened.len() < self.devices {
            let next = match self.reopen(memory)? {
                None if !self.is_last_round_over(memory) => self.open_new(memory)?,
                reopened => reopened,
            };
            let Some((id, code)) = next else { break };
            opened.push((id, self.writer(memory, id, code)?));
        }
        Ok(opened)
    }

    /// Whether it is too early to say that a family has lost.
    pub fn owes_trials_to(&self, memory: &Memory, family: &Family<'_>) -> bool {
        family.best().is_some_and(|best| best.may_win(self.framework_may_win))
            && self.tuner.is_new(memory, family)
    }

    /// Notes a trial whose record is on disk.
    pub fn start(&mut self, id: u64) {
        self.unfinished.retain(|own| *own != id);
        self.running.insert(id);
    }

    /// Notes the end of a task, and says whether it was a trial.
    pub fn end(&mut self, id: u64) -> bool {
        self.running.remove(&id)
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    fn reopen(&self, memory: &mut Memory) -> Result<Option<(u64, String)>> {
        let with_code = |id: &u64| {
            let record = memory.get(*id).ok().filter(|record| !record.state().is_try())?;
            let space = self.tuner.space_of(memory, memory.get(record.kernel.trial_of?).ok()?)?;
            Some((*id, space.code_of(record)?))
        };
        let Some((id, code)) = self.unfinished.iter().find_map(with_code) else { return Ok(None) };
        memory.reopen(id).map(|()| Some((id, code)))
    }

    fn open_new(&mut self, memory: &mut Memory) -> Result<Option<(u64, String)>> {
        let is_last_round = self.last_round_ends.is_some();
        let may_win = |record: &Record| record.may_win(self.framework_may_win);
        let trial = self.tuner.next_trial(memory, may_win, is_last_round, &mut self.rng);
        let Some(Trial { parent: Some(parent), delta, facts, code, .. }) = trial else {
            return Ok(None);
        };
        let (best, families) = (memory.get(parent)?, memory.families());
        let (family, structure) = (best.kernel.family, &families.founder_of(best).delta);
        let written = families.of(best).and_then(Family::newest_written).map(|own| own.id);
        let delta = format!("{}, tuned: {delta}", one_line(structure, STRUCTURE_WIDTH));
        let id = memory.open(Change { parent: Some(parent), delta, ..Change::default() })?;
        let record = memory.get_mut(id)?;
        record.extra.extend(facts);
        (record.kernel.family, record.kernel.trial_of) = (family, written);
        record.kernel.last_round = is_last_round.then_some(true);
        Ok(Some((id, code)))
    }

    /// The trials of the last round are counted in the memory, so that `--resume` does not repeat it.
    fn is_last_round_over(&self, memory: &Memory) -> bool {
        let trials =
            memory.records.iter().rev().take_while(|own| own.kernel.last_round == Some(true));
        self.last_round_ends.is_some_and(|end| Instant::now() >= end)
            && trials.count() >= LAST_ROUND_TRIALS
    }

    fn writer(&self, memory: &Memory, id: u64, code: String) -> Result<Writer> {
        let (record, families) = (memory.get(id)?, memory.families());
        let best = families.of(record).and_then(Family::best);
        let file_name = file_name_of(families.founder_of(record), self.file_name);
        let best_time = best.and_then(Record::measured);
        Ok(Writer { best_time, ..Writer::of(Candidate { file_name, code }) })
    }
}

/// The judge of the model's candidates, which counts those that are with it so that trials give way.
pub struct CountingJudge<'a> {
    pub judge: &'a dyn Judge,
    pub candidates: &'a AtomicUsize,
    /// Called after a rejection, since the device is then free while the model repairs.
    pub on_rejection: &'a (dyn Fn() + Sync),
}

impl Judge for CountingJudge<'_> {
    fn judge(&self, candidate: &Candidate, best_time: Option<f64>) -> Result<Verdict> {
        self.candidates.fetch_add(1, SeqCst);
        let verdict = self.judge.judge(candidate, best_time);
        self.candidates.fetch_sub(1, SeqCst);
        if let Ok(Verdict::Rejected(_)) = verdict {
            (self.on_rejection)();
        }
        verdict
    }

    fn check_machine(&self) -> Result<()> {
        self.judge.check_machine()
    }
}
