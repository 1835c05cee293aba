//! Whether the code changes while a trainer runs. Any write counts, even one that is taken back,
//! because the trainer may have read the file in between.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::Result;

use super::file_kind::FileKind;
use super::{Checkout, Code, Edit, outputs, protection};
use crate::record::{Record, Setup};

/// How many times as long as a look at the files took, the next one waits.
const REST_PER_LOOK: u32 = 1000;

/// A file's inode, size and modification time. Its change time is left out, because backup and sync
/// programs alter that.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(checkout: &Checkout, path: &str) -> Stamp {
    let file = checkout.root().join(path).metadata().ok().filter(|own| own.is_file())?;
    Some((file.ino(), file.len(), file.mtime(), file.mtime_nsec()))
}

/// The files of one run, as they were when it began.
pub struct Watch {
    /// The files that have not been seen to change.
    stamps: BTreeMap<String, Stamp>,
    edit: Edit,
    protected: BTreeSet<String>,
    untracked: BTreeSet<String>,
    /// The files that git was told not to look at, often because programs write them.
    unwatched: Vec<String>,
    known_outputs: BTreeSet<String>,
    /// Whether this run shows which files its trainer writes, since no baseline has.
    learns_outputs: bool,
    next_look: Instant,
    changes: Changes,
}

/// What was written during a run.
#[derive(Clone, Default)]
pub struct Changes {
    pub code: BTreeSet<String>,
    pub outputs: BTreeSet<String>,
    /// The tracked outputs that were not known before.
    pub new_outputs: Vec<String>,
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
        let mut untracked = BTreeSet::from_iter(code.untracked_inputs(&edit.tree, Vec::new())?);
        untracked.retain(|path| !edit.paths.contains(path));
        let protected = protection::files(checkout, setup.protected.keys());
        let mut paths = git.paths(&["ls-files", "-z", "--recurse-submodules"])?;
        paths.extend(edit.paths.iter().chain(&untracked).chain(&protected).cloned());
        let stamped = |path: String| (path.clone(), stamp(checkout, &path));
        let mut known_outputs = outputs::known(checkout);
        known_outputs
            .extend(baseline.and_then(|own| own.training.rewrites.clone()).unwrap_or_default());
        Ok(Self {
            stamps: checkout.without_own(paths).into_iter().map(stamped).collect(),
            edit: edit.clone(),
            protected,
            untracked,
            unwatched: checkout.repository.unwatched()?,
            known_outputs,
            learns_outputs: baseline.is_none_or(|own| own.training.tree.is_none()),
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

    /// All that has changed so far, also by content. The outputs are noted for later commands.
    pub fn changes(&mut self, code: Code<'_>) -> Result<Changes> {
        self.look(code)?;
        let (checkout, Edit { base, tree, paths }) = (code.checkout, &self.edit);
        for path in code.untracked_inputs(tree, Vec::new())? {
            if !self.untracked.contains(&path) && !paths.contains(&path) {
                // The trainer may save its settings. A program that appears is someone else's.
                let is_output = FileKind::of(&path) == FileKind::Config
                    || self.learns_outputs
                    || self.known_outputs.contains(&path);
                if is_output { &mut self.changes.outputs } else { &mut self.changes.code }
                    .insert(path);
            }
        }
        outputs::remember(checkout, &self.changes.outputs)?;
        let now = Edit::capture(checkout, base, &checkout.editable(paths.clone()))?;
        self.changes.code.extend(code.differences(tree, &now.tree)?);
        Ok(self.changes.clone())
    }

    fn look(&mut self, code: Code<'_>) -> Result<()> {
        let (began, mut written) = (Instant::now(), Vec::new());
        self.stamps.retain(|path, before| {
            let is_same = stamp(code.checkout, path) == *before;
            written.extend((!is_same).then(|| path.clone()));
            is_same
        });
        self.next_look = Instant::now() + began.elapsed() * REST_PER_LOOK;
        if written.is_empty() {
            return Ok(());
        }
        let notes = self.notes_among(code, &written)?;
        for path in written.into_iter().filter(|path| !notes.contains(path)) {
            if !self.is_output(&path) {
                self.changes.code.insert(path);
                continue;
            }
            if !self.known_outputs.contains(&path) && !self.untracked.contains(&path) {
                self.changes.new_outputs.push(path.clone());
            }
            self.changes.outputs.insert(path);
        }
        Ok(())
    }

    /// The paths that are notes. Those of an edit that has nothing else are taken for code.
    fn notes_among(&self, code: Code<'_>, paths: &[String]) -> Result<Vec<String>> {
        let Edit { tree, paths: edited, .. } = &self.edit;
        let mut matter = code.among(tree, paths.to_vec())?;
        if code.among(tree, edited.clone())?.is_empty() {
            matter.extend(edited.iter().cloned());
        }
        let is_note = |path: &&String| {
            !matter.contains(path)
                && !self.protected.contains(*path)
                && !self.known_outputs.contains(*path)
        };
        Ok(paths.iter().filter(is_note).cloned().collect())
    }

    /// Whether a write to a file is taken for the trainer's own.
    fn is_output(&self, path: &String) -> bool {
        let is_known = self.known_outputs.contains(path);
        match FileKind::of(path) {
            _ if self.protected.contains(path) => false,
            _ if is_known => true,
            _ if self.untracked.contains(path) => self.learns_outputs,
            FileKind::Program | FileKind::Config => false,
            _ if self.learns_outputs => true,
            _ if self.edit.paths.contains(path) => false,
            FileKind::Output => true,
            FileKind::Other => self.unwatched.contains(path),
        }
    }
}
