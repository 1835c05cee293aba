//! Whether the code changes while a trainer runs. Any write counts, even one that is taken back,
//! because the trainer may have read the file in between.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::Result;

use super::mention::Access;
use super::outputs::{Certainty, Outputs};
use super::writer::{Place, Write};
use super::{Checkout, Code, Edit, hidden, outputs, protection};
use crate::os::files::{self, Stamp};
use crate::record::{Record, Setup};
use crate::support::numbers::some_of;

/// How many times as long as a look at the files took, the next one waits.
const REST_PER_LOOK: u32 = 1000;

fn stamp(checkout: &Checkout, path: &str) -> Option<Stamp> {
    let file = checkout.root().join(path).metadata().ok().filter(|own| own.is_file())?;
    Some(files::stamp(&file))
}

/// The files of one run, as they were when it began.
pub struct Watch {
    /// The files that have not been seen to change.
    stamps: BTreeMap<String, Option<Stamp>>,
    edit: Edit,
    protected: BTreeSet<String>,
    outside_inputs: BTreeSet<String>,
    unwatched: Vec<String>,
    known_outputs: Outputs,
    is_baseline: bool,
    next_look: Instant,
    changes: Changes,
}

/// What was written during a run.
#[derive(Clone, Default)]
pub struct Changes {
    pub code: BTreeSet<String>,
    pub outputs: Outputs,
    /// The files that an earlier run took for outputs, and that this one has shown to be none.
    pub mistaken_outputs: Vec<String>,
    /// The tracked outputs that were not known before.
    pub new_outputs: Vec<String>,
    /// The code that no edit holds, as the run had it.
    pub hidden: hidden::Hashes,
}

impl Changes {
    /// Why the run says nothing of its code. A baseline is not harmed by an earlier run's mistake.
    pub fn reason_for_no_verdict(&self, is_baseline: bool) -> Option<String> {
        if !self.code.is_empty() {
            return Some(format!(
                "{} changed during the run",
                some_of(&Vec::from_iter(self.code.iter().cloned()))
            ));
        }
        let names = some_of(&self.mistaken_outputs);
        (!is_baseline && !self.mistaken_outputs.is_empty()).then(|| {
            format!("{names} changed during an earlier run, and the trainer does not write it")
        })
    }
}

impl Watch {
    /// Begins to watch. The files hold the edit by now.
    pub fn start(
        code: Code<'_>,
        edit: &Edit,
        setup: &Setup,
        baseline: Option<&Record>,
    ) -> Result<Self> {
        let (checkout, git) = (code.checkout, &code.checkout.repository.git);
        let mut outside_inputs = BTreeSet::from_iter(code.outside_inputs(&edit.tree)?);
        outside_inputs.retain(|path| !edit.paths.contains(path));
        let protected = protection::files(checkout, setup.protected.keys());
        let mut paths = git.paths(&["ls-files", "-z", "--recurse-submodules"])?;
        paths.extend(edit.paths.iter().chain(&outside_inputs).chain(&protected).cloned());
        let stamped = |path: String| (path.clone(), stamp(checkout, &path));
        let inherited = baseline.iter().flat_map(|own| own.training.rewrites.iter().flatten());
        let mut known_outputs =
            Outputs::from_iter(inherited.map(|path| (path.clone(), Certainty::Provisional)));
        known_outputs.extend(outputs::known(checkout));
        Ok(Self {
            stamps: checkout.without_own(paths).into_iter().map(stamped).collect(),
            edit: edit.clone(),
            protected,
            outside_inputs,
            unwatched: checkout.repository.unwatched()?,
            known_outputs,
            is_baseline: baseline.is_none(),
            next_look: Instant::now(),
            changes: Changes::default(),
        })
    }

    /// Whether the code is known to have changed. It is cheap to ask often.
    pub fn has_code_changed(&mut self, code: Code<'_>) -> Result<bool> {
        if Instant::now() >= self.next_look {
            self.look(code)?;
        }
        Ok(!self.changes.code.is_empty())
    }

    /// All that has changed, also by content. The outputs are noted for later commands. Only a run
    /// that `has_finished` confirms an output, or shows that it is none.
    pub fn changes(&mut self, code: Code<'_>, has_finished: bool) -> Result<Changes> {
        self.look(code)?;
        let (checkout, Edit { base, tree, paths }) = (code.checkout, &self.edit.clone());
        let mut new = code.outside_inputs(tree)?;
        new.retain(|path| !paths.contains(path) && !self.outside_inputs.contains(path));
        let with_edit = code.newly_named(base, tree, new.clone())?;
        for path in new {
            self.add(
                code,
                &path,
                if with_edit.contains(&path) { Place::NewWithEdit } else { Place::New },
            )?;
        }
        if has_finished && self.changes.code.is_empty() {
            self.confirm_outputs(code)?;
        }
        outputs::remember(checkout, &self.changes.outputs)?;
        let now = Edit::capture(checkout, base, &checkout.editable(paths.clone()))?;
        let differing = code.differences(tree, &now.tree)?.into_iter();
        self.changes.code.extend(
            differing
                .filter(|path| self.is_baseline || !self.changes.mistaken_outputs.contains(path)),
        );
        if !self.changes.code.is_empty() {
            // Whoever changed the code may have written these too.
            outputs::forget(checkout, &std::mem::take(&mut self.changes.new_outputs))?;
        }
        self.changes.hidden = hidden::beside(code, &self.edit)?;
        Ok(self.changes.clone())
    }

    fn look(&mut self, code: Code<'_>) -> Result<()> {
        let (began, mut written) = (Instant::now(), Vec::new());
        for (path, before) in &self.stamps {
            written.extend((stamp(code.checkout, path) != *before).then(|| path.clone()));
        }
        self.next_look = Instant::now() + began.elapsed() * REST_PER_LOOK;
        if written.is_empty() {
            return Ok(());
        }
        let notes = self.notes_among(code, &written)?;
        for path in written.iter().filter(|path| !notes.contains(*path)) {
            let place = match path {
                _ if self.outside_inputs.contains(path) => Place::Untracked,
                _ if self.unwatched.contains(path) => Place::Unwatched,
                _ => Place::Tracked,
            };
            self.add(code, path, place)?;
        }
        written.iter().for_each(|path| _ = self.stamps.remove(path));
        Ok(())
    }

    /// The paths that are notes. Those of an edit that has nothing else are taken for code.
    fn notes_among(&self, code: Code<'_>, paths: &[String]) -> Result<BTreeSet<String>> {
        let Edit { tree, paths: edited, .. } = &self.edit;
        let mut matter = BTreeSet::from_iter(code.among(tree, paths.to_vec())?);
        if code.among(tree, edited.clone())?.is_empty() {
            matter.extend(edited.iter().cloned());
        }
        matter.extend(self.known_outputs.keys().chain(&self.outside_inputs).cloned());
        let is_note = |path: &&String| !matter.contains(*path) && !self.protected.contains(*path);
        Ok(paths.iter().filter(is_note).cloned().collect())
    }

    /// Adds a written file to the outputs, or else to the changed code.
    fn add(&mut self, code: Code<'_>, path: &String, place: Place) -> Result<()> {
        let mode = code.checkout.root().join(path).metadata().map_or(0, |file| file.mode());
        let write = Write {
            path,
            place,
            known: self.known_outputs.get(path).copied(),
            is_in_edit: self.edit.paths.contains(path),
            is_script: mode & 0o111 != 0 && !path.contains('.'),
            is_baseline: self.is_baseline,
        };
        let certainty = write.by_trainer(|| code.access(&self.edit.tree, path))?;
        let Some(certainty) = certainty.filter(|_| !self.protected.contains(path)) else {
            self.changes.code.insert(path.clone());
            return Ok(());
        };
        self.changes.outputs.insert(path.clone(), certainty);
        if write.known.is_none() && matches!(place, Place::Tracked | Place::Unwatched) {
            self.changes.new_outputs.push(path.clone());
        }
        Ok(())
    }

    /// Makes each provisional output sure if this run has written it too, and otherwise code again.
    fn confirm_outputs(&mut self, code: Code<'_>) -> Result<()> {
        let (noted, changes) = (outputs::known(code.checkout), &mut self.changes);
        for (path, _) in
            self.known_outputs.iter().filter(|(_, own)| **own == Certainty::Provisional)
        {
            if let Some(certainty) = changes.outputs.get_mut(path) {
                *certainty = Certainty::Sure;
            } else if noted.contains_key(path)
                && matches!(code.access(&self.edit.tree, path)?, Access::Unknown | Access::OnlyRead)
            {
                changes.mistaken_outputs.push(path.clone());
            }
        }
        outputs::forget(code.checkout, &changes.mistaken_outputs)
    }
}
