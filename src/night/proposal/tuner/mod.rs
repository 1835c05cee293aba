//! The tuner as a source of edits: it gives the knobs in a trainer's files other values.

mod files;
mod history;
#[cfg(test)]
mod tests;

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::StdRng;

use self::history::{History, Runs};
use crate::memory::Memory;
use crate::night::checkout::{Checkout, Edit, patch};
use crate::night::experiment::refusal;
use crate::policy::knob_model::Ending;
use crate::record::Record;
use crate::support::error::problem;
use crate::tune::trainer::{KnobValues, Run, TrainerKnobs};

pub struct Trial {
    pub edit: Edit,
    pub delta: String,
}

/// A trial that has no record.
struct Unrecorded {
    /// Its edit's tree.
    tree: String,
    values: KnobValues,
    baseline: u64,
    /// The least id that its record can have.
    first_id: u64,
    is_refused: bool,
}

/// It chooses each trial from the records anew, so a night that starts again goes on where it was.
pub struct KnobTuner {
    rng: StdRng,
    /// The last commit that it was asked about, and that commit's knobs.
    latest: Option<(String, TrainerKnobs)>,
    history: History,
    unrecorded: Vec<Unrecorded>,
}

impl KnobTuner {
    pub fn new(seed: u64) -> Self {
        let rng = StdRng::seed_from_u64(seed);
        Self { rng, latest: None, history: History::default(), unrecorded: Vec::new() }
    }

    /// Whether the commit's code has any knob. A malformed one is an error.
    pub fn has_knobs(&mut self, checkout: &Checkout, memory: &Memory, head: &str) -> Result<bool> {
        let knobs = knobs_of(&mut self.latest, checkout, memory, head)?;
        match knobs.fault() {
            Some(fault) => Err(problem(fault, "correct the comment or take it out, and commit")),
            None => Ok(!knobs.space.knobs.is_empty()),
        }
    }

    /// An edit of the commit `head`, which has the baseline's code. There is none if there is no knob, or
    /// nothing is left to try. A malformed knob is left as it is.
    pub fn propose(
        &mut self,
        checkout: &Checkout,
        memory: &Memory,
        baseline: &Record,
        head: &str,
    ) -> Result<Option<Trial>> {
        let knobs = knobs_of(&mut self.latest, checkout, memory, head)?;
        if knobs.space.knobs.is_empty() {
            return Ok(None);
        }
        let recorded = self.history.runs(checkout, memory, baseline, &knobs.paths)?;
        self.unrecorded.retain(|trial| trial.is_refused || !trial.is_among(&recorded));
        let noise = memory.noise_around(baseline).map_or(0.0, |noise| noise.size);
        loop {
            let runs = recorded.all.iter().map(|(_, run)| *run);
            let unrecorded = self.unrecorded.iter().filter_map(|trial| trial.as_run(&recorded));
            let runs = Vec::from_iter(runs.chain(unrecorded));
            let Some(choice) = knobs.next(&runs, recorded.code, noise, &mut self.rng) else {
                return Ok(None);
            };
            let mut edit = Edit::none(head);
            for (path, text) in knobs.changed_files(&choice) {
                edit.tree = checkout.repository.rewritten(&edit.tree, path, |_| text.into())?;
                edit.paths.push(path.to_owned());
            }
            // Git may have pruned a record's commit, and the record still knows its edit.
            let patch_id = patch::id(&edit.patch(&checkout.repository)?);
            let is_repeat = refusal::earlier_try(memory, &patch_id, baseline)
                .is_some_and(|own| refusal::is_on_same_baseline(memory, own, baseline));
            self.unrecorded.push(Unrecorded {
                tree: edit.tree.clone(),
                values: knobs.values(&choice),
                baseline: baseline.id,
                first_id: memory.next_id(),
                is_refused: false,
            });
            if !is_repeat {
                return Ok(Some(Trial { edit, delta: knobs.delta(&choice) }));
            }
        }
    }

    /// What a trial changes once it is merged onto the baseline's code. There is nothing if its values
    /// then break a condition, or have run on that code.
    pub fn describe(
        &mut self,
        checkout: &Checkout,
        memory: &Memory,
        baseline: &Record,
        merged: &Edit,
    ) -> Result<Option<String>> {
        let knobs = knobs_of(&mut self.latest, checkout, memory, &merged.base)?;
        if knobs.space.knobs.is_empty() {
            return Ok(None);
        }
        let own = files::knobs_in(checkout, &[&merged.tree], &knobs.paths)?.remove(0);
        let values = own.values(&own.space.starting());
        let runs = self.history.runs(checkout, memory, baseline, &knobs.paths)?;
        // The win itself may have had these very values, and then only lacks its keep.
        let is_decided = |id: &u64| memory.get(*id).is_ok_and(|record| !record.is_overtaken());
        let mut on_this_code = runs.all.iter().filter(|(_, run)| run.code == runs.code);
        let has_run = on_this_code.any(|(id, run)| *run.values == values && is_decided(id));
        let choice = knobs.configuration_of(&values).filter(|own| knobs.space.allows(own));
        Ok(choice.filter(|_| !has_run).map(|choice| knobs.delta(&choice)))
    }

    /// Hears that a trial gets no run. It counts as a failure, and is not proposed again.
    pub fn refuse(&mut self, edit: &Edit) {
        for trial in self.unrecorded.iter_mut().filter(|trial| trial.tree == edit.tree) {
            trial.is_refused = true;
        }
    }
}

impl Unrecorded {
    fn is_among(&self, runs: &Runs<'_>) -> bool {
        runs.all
            .iter()
            .chain(&runs.unfinished)
            .any(|(id, run)| *id >= self.first_id && *run.values == self.values)
    }

    fn as_run(&self, runs: &Runs<'_>) -> Option<Run<'_>> {
        let baseline = runs.all.iter().find(|(id, _)| *id == self.baseline);
        let code = baseline.map_or(self.baseline, |(_, run)| run.code);
        let ending = if self.is_refused { Ending::Failed } else { Ending::Running };
        (self.is_refused || code == runs.code).then_some(Run { values: &self.values, code, ending })
    }
}

fn knobs_of<'a>(
    latest: &'a mut Option<(String, TrainerKnobs)>,
    checkout: &Checkout,
    memory: &Memory,
    commit: &str,
) -> Result<&'a TrainerKnobs> {
    let knobs = match latest.take().filter(|(own, _)| own == commit) {
        Some((_, knobs)) => knobs,
        None => files::knobs_of(checkout, memory, commit)?,
    };
    Ok(&latest.insert((commit.to_owned(), knobs)).1)
}
