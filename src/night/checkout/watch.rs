//! Whether the code changes while a trainer runs. Any write counts, even one that is taken back,
//! because the trainer may have read the file in between.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::Result;

use super::file_kind::{FileKind, is_notebook};
use super::mention::Access;
use super::{Checkout, Code, Edit, hidden, outputs, protection};
use crate::os::secrets::is_dotenv;
use crate::record::{Record, Setup};

/// How many times as long as a look at the files took, the next one waits.
const REST_PER_LOOK: u32 = 1000;
/// The most bytes of a file that a person is likely to edit.
const LONGEST_TYPED: u64 = 1 << 20;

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
    outside_inputs: BTreeSet<String>,
    /// The files that git was told not to look at, often because programs write them.
    unwatched: Vec<String>,
    known_outputs: BTreeSet<String>,
    /// A baseline's run shows which files its trainer writes.
    is_baseline: bool,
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
    /// The code that no edit holds, as the run had it.
    pub hidden: hidden::Hashes,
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
        let mut known_outputs = outputs::known(checkout);
        known_outputs
            .extend(baseline.and_then(|own| own.training.rewrites.clone()).unwrap_or_default());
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

    /// All that has changed so far, also by content. The outputs are noted for later commands.
    pub fn changes(&mut self, code: Code<'_>) -> Result<Changes> {
        self.look(code)?;
        let (checkout, Edit { base, tree, paths }) = (code.checkout, &self.edit.clone());
        for path in code.outside_inputs(tree)? {
            if !paths.contains(&path) && self.outside_inputs.insert(path.clone()) {
                let is_own =
                    code.access(tree, &path)? == Access::Written || self.is_output(code, &path)?;
                if is_own { &mut self.changes.outputs } else { &mut self.changes.code }
                    .insert(path);
            }
        }
        let is_certain = |path: &String| self.is_baseline || self.known_outputs.contains(path);
        outputs::remember(checkout, &self.changes.outputs, is_certain)?;
        let now = Edit::capture(checkout, base, &checkout.editable(paths.clone()))?;
        self.changes.code.extend(code.differences(tree, &now.tree)?);
        if !self.changes.code.is_empty() {
            // Whoever changed the code may have written these too.
            outputs::forget(checkout, &std::mem::take(&mut self.changes.new_outputs))?;
        }
        self.changes.hidden = hidden::hash(code, tree)?;
        self.changes.hidden.retain(|path, _| !paths.contains(path) || is_dotenv(path));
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
            if !self.is_output(code, path)? {
                self.changes.code.insert(path.clone());
            } else if self.changes.outputs.insert(path.clone())
                && !self.known_outputs.contains(path)
                && !self.outside_inputs.contains(path)
            {
                self.changes.new_outputs.push(path.clone());
            }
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
        let matters = [&matter, &self.protected, &self.known_outputs, &self.outside_inputs];
        Ok(paths
            .iter()
            .filter(|path| !matters.iter().any(|own| own.contains(*path)))
            .cloned()
            .collect())
    }

    /// Whether a write to a file is taken for the trainer's own.
    fn is_output(&self, code: Code<'_>, path: &String) -> Result<bool> {
        if self.protected.contains(path) || self.known_outputs.contains(path) {
            return Ok(!self.protected.contains(path));
        }
        let (kind, is_tracked) = (FileKind::of(path), !self.outside_inputs.contains(path));
        let file = code.checkout.root().join(path).metadata().ok();
        let is_script =
            file.as_ref().is_some_and(|own| own.mode() & 0o111 != 0) && !path.contains('.');
        let may_be_new =
            kind == FileKind::Output || self.is_baseline || self.unwatched.contains(path);
        if !may_be_new || is_tracked && (kind == FileKind::Program || is_script) {
            return Ok(false);
        }
        let is_typed = file.is_some_and(|own| own.len() <= LONGEST_TYPED);
        let is_being_edited = is_typed && self.edit.paths.contains(path);
        let access = code.access(&self.edit.tree, path)?;
        Ok(match kind {
            _ if is_notebook(path) => self.is_baseline,
            FileKind::Output => self.is_baseline || access != Access::OnlyRead,
            _ if access == Access::OnlyRead => false,
            FileKind::Other if self.unwatched.contains(path) => true,
            // Such a file is someone's input, unless the code plainly writes it.
            _ if is_being_edited || is_tracked && kind == FileKind::Config => {
                self.is_baseline && access == Access::Written
            }
            _ => self.is_baseline,
        })
    }
}
