use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;

use super::*;
use crate::memory::settings::Settings;
use crate::memory::{Change, Location, Outcome, Refunds};
use crate::os::git::Git;
use crate::record::{Metric, State};

/// A repository, and the records of a night in it that moves no branch.
struct Night {
    checkout: Checkout,
    memory: Memory,
    baseline: u64,
    _folder: TempDir,
}

impl Night {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (path, text) in files {
            fs::write(folder.path().join(path), text).unwrap();
        }
        let git = Git::at(folder.path()).as_duse();
        for line in ["init -q", "-c core.autocrlf=false add -Af", "commit --no-gpg-sign -qm start"]
        {
            git.run(&Vec::from_iter(line.split(' '))).unwrap();
        }
        let checkout = Checkout::open(&Location::near(folder.path())).unwrap();
        let mut settings = Settings::default();
        (settings.protected, settings.command) = (vec!["prep*".into()], Some("./train".into()));
        let memory = Memory::empty(folder.path(), Metric::val_bpb(), settings);
        let mut night = Self { checkout, memory, baseline: 0, _folder: folder };
        night.record(&Edit::none(&night.checkout.repository.head().unwrap()), State::Keep);
        night
    }

    fn head(&self) -> String {
        self.memory.get(self.baseline).unwrap().training.commit.clone().unwrap()
    }

    fn record(&mut self, edit: &Edit, state: State) {
        let parent = Some(self.baseline).filter(|id| *id > 0);
        let id = self.memory.open(Change { parent, ..Change::default() }).unwrap();
        let value = state.is_complete().then_some(if state == State::Keep { 1.0 } else { 2.0 });
        if state != State::Running {
            let outcome = Outcome { state: Some(state), value, ..Outcome::default() };
            self.memory.close(id, outcome, Refunds::Always).unwrap();
        }
        let record = self.memory.get_mut(id).unwrap();
        let repository = &self.checkout.repository;
        record.training.commit = Some(edit.commit(repository, &edit.base, "edit").unwrap());
        record.training.patch_id = Some(patch::id(&edit.patch(repository).unwrap()));
        self.baseline = if state == State::Keep { record.id } else { self.baseline };
    }

    fn record_by_hand(&mut self, path: &str, text: &str, state: State) {
        let base = self.head();
        let tree = self.checkout.repository.rewritten(&base, path, |_| text.into()).unwrap();
        self.record(&Edit { base, tree, paths: vec![path.to_owned()] }, state);
    }

    fn propose(&self, tuner: &mut KnobTuner) -> Option<Trial> {
        let baseline = self.memory.get(self.baseline).unwrap();
        tuner.propose(&self.checkout, &self.memory, baseline, &self.head()).unwrap()
    }

    /// All that a new tuner proposes.
    fn untried(&self) -> Vec<String> {
        let mut tuner = KnobTuner::new(1);
        let deltas = std::iter::from_fn(|| self.propose(&mut tuner)).map(|trial| trial.delta);
        let mut deltas = Vec::from_iter(deltas);
        deltas.sort();
        deltas
    }
}

#[test]
fn knobs_are_in_the_code_that_an_experiment_may_change() {
    let other = "X = 1 # tune: 1 2\n";
    let night = Night::new(&[
        ("a b.yaml", "lr: 3e-4 # tune: 1.0e-3\r\nrest: 1\r\n"),
        ("train", "lr=sgd # tune: sgd adam\n# tune-if: lr == sgd || DEPTH == 2"),
        ("z.toml", "DEPTH = 2 # tune: 2..3\n"),
        ("prepare.py", other),
        ("NOTES.md", other),
        ("input.txt", other),
        ("duse.toml", "# tune: nothing\n"),
    ]);
    let first = "lr 3e-4 to 1.0e-3 in a b.yaml";
    assert_eq!(
        night.untried(),
        [
            "DEPTH 2 to 3",
            first,
            &format!("{first}, DEPTH 2 to 3"),
            &format!("{first}, lr sgd to adam in train"),
            "lr sgd to adam in train"
        ]
    );
    let mut tuner = KnobTuner::new(1);
    let mut trials = std::iter::from_fn(|| night.propose(&mut tuner));
    let edit = trials.find(|trial| trial.delta.ends_with("yaml, DEPTH 2 to 3")).unwrap().edit;
    let repository = &night.checkout.repository;
    assert_eq!(repository.changed(&edit.base, &edit.tree).unwrap(), edit.paths);
    let text = repository.content(&edit.tree, "a b.yaml").unwrap();
    assert_eq!(text, b"lr: 1.0e-3 # tune: 1.0e-3\r\nrest: 1\r\n");
}

#[test]
fn a_malformed_knob_is_named_and_costs_no_other() {
    let night = Night::new(&[("a.py", "A = 1 # tune: 2\n"), ("b.py", "\nB = 1 # tune: 1-8\n")]);
    let error = KnobTuner::new(1).has_knobs(&night.checkout, &night.memory, "HEAD").unwrap_err();
    assert!(error.to_string().starts_with("b.py, line 2: `1-8` is not a number"), "{error}");
    assert_eq!(night.untried(), ["A 1 to 2"]);
    let night = Night::new(&[("a.py", "A = 1 # to tune later\n")]);
    assert!(!KnobTuner::new(1).has_knobs(&night.checkout, &night.memory, "HEAD").unwrap());
    assert!(night.untried().is_empty());
}

#[test]
fn a_configuration_is_tried_once_on_each_code_whoever_tried_it() {
    let with = |value: u32| format!("A = {value} # tune: 1..7\n");
    let mut night = Night::new(&[("a.py", &with(1)), ("b.py", "")]);
    let states = [State::Crash, State::Aborted, State::Running, State::Unfinished, State::Keep];
    for (value, state) in (2..).zip(states) {
        night.record_by_hand("a.py", &with(value), state);
    }
    night.record_by_hand("a.py", &(with(7) + "more\n"), State::Discard);
    assert_eq!(night.untried(), ["A 6 to 5", "A 6 to 7"]);
    night.record_by_hand("a.py", &with(7), State::Discard);
    night.memory.records.last_mut().unwrap().training.commit = Some("0".repeat(40));
    assert_eq!(night.untried(), ["A 6 to 5"]);
    night.record_by_hand("b.py", "more\n", State::Keep);
    assert_eq!(night.untried().len(), 6);
}

#[test]
fn a_trial_with_no_verdict_gets_one_more_run_and_a_refused_one_none() {
    let mut night = Night::new(&[("a.py", "A = 1 # tune: 1 2 3\n")]);
    let mut tuner = KnobTuner::new(1);
    let refused = night.propose(&mut tuner).unwrap();
    tuner.refuse(&refused.edit);
    let mut deltas = BTreeSet::from([refused.delta]);
    for _ in 0..2 {
        let trial = night.propose(&mut tuner).unwrap();
        night.record(&trial.edit, State::Unfinished);
        deltas.insert(trial.delta);
    }
    assert_eq!((deltas.len(), night.propose(&mut tuner).is_none()), (2, true));
}

#[test]
fn what_other_code_showed_still_counts_and_so_does_a_stopped_run() {
    let with = |value: u32| format!("A = {value} # tune: 1..9\n");
    for (stopped, expected) in [([2, 4], 6..=9), ([6, 8], 1..=4)] {
        let mut night = Night::new(&[("a.py", &with(5)), ("b.py", "")]);
        for value in stopped {
            night.record_by_hand("a.py", &with(value), State::Aborted);
            let gap = 0.05 * f64::from(value.abs_diff(5));
            night.memory.records.last_mut().unwrap().training.gate_gap = Some(gap);
        }
        night.record_by_hand("b.py", "more\n", State::Keep);
        let delta = night.propose(&mut KnobTuner::new(1)).unwrap().delta;
        assert!(expected.contains(&delta["A 5 to ".len()..].parse().unwrap()), "{delta}");
    }
}
