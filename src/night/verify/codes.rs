//! The versions of the code that `verify` runs, and which of them it compares.

use anyhow::Result;

use super::line::Line;
use crate::memory::Memory;
use crate::night::checkout::{Checkout, baseline, protection, reversal};
use crate::record::{Record, Setup};
use crate::support::error::problem;

/// One version of the code, with today's protected files.
pub struct Version {
    /// A few words for people, such as `without #3`.
    pub name: String,
    pub tree: String,
    /// A commit of that tree, which no branch has.
    pub commit: String,
}

/// Two versions to compare, by their places in the list. Equal code has one place.
#[derive(Clone, Copy)]
pub struct Contrast {
    pub before: usize,
    pub after: usize,
}

impl Contrast {
    pub fn is_same_code(self) -> bool {
        self.before == self.after
    }
}

/// What shows one keep's part in the gain.
pub struct KeepContrast {
    pub id: u64,
    pub contrast: Contrast,
    pub against_parent: bool,
}

pub struct Codes {
    pub versions: Vec<Version>,
    pub total: Contrast,
    pub each: Vec<KeepContrast>,
    /// The baselines between the two ends that brought in commits of the user's.
    pub users_changes: Vec<u64>,
}

struct Builder<'a> {
    checkout: &'a Checkout,
    memory: &'a Memory,
    setup: &'a Setup,
    /// The tree of the user's files, from which the protected ones are taken.
    now: String,
    /// Whether a change to notes alone was kept, which shows that the trainer reads them.
    notes_matter: bool,
    versions: Vec<Version>,
}

impl Codes {
    /// The first and the best code of a line, and with `each` those that lack one keep. There are
    /// none if the line has no keep, or its two ends are the same code.
    pub fn of(
        checkout: &Checkout,
        memory: &Memory,
        setup: &Setup,
        line: &Line<'_>,
        each: bool,
    ) -> Result<Option<Self>> {
        let (&[first, .., best], Some(_)) = (&line.records[..], line.keeps().next()) else {
            return Ok(None);
        };
        let changes_only_notes = |keep: &Record| {
            let parent = memory.baseline_of(keep).and_then(baseline::object_of);
            parent.zip(baseline::object_of(keep)).is_some_and(|(parent, own)| {
                checkout.code(setup).differences(parent, own).is_ok_and(|paths| paths.is_empty())
            })
        };
        let (now, notes_matter) = (checkout.snapshot(&[])?, line.keeps().any(changes_only_notes));
        let mut builder =
            Builder { checkout, memory, setup, now, notes_matter, versions: Vec::new() };
        let best_tree = builder.tree_of(best)?;
        let total = Contrast {
            before: builder.add("the first code", &builder.tree_of(first)?)?,
            after: builder.add("the best code", &best_tree)?,
        };
        if total.is_same_code() {
            return Ok(None);
        }
        let is_users_change = |pair: &&[&Record]| {
            let is_same =
                || builder.is_same_code(&builder.tree_of(pair[0])?, &builder.tree_of(pair[1])?);
            pair[1].parent.is_none() && !is_same().unwrap_or(false)
        };
        let users_changes =
            line.records.windows(2).filter(is_users_change).map(|pair| pair[1].id).collect();
        let keeps = line.keeps().filter(|_| each);
        let each = keeps.map(|keep| builder.keep_contrast(keep, &best_tree, total.after));
        Ok(Some(Self {
            total,
            each: each.collect::<Result<_>>()?,
            users_changes,
            versions: builder.versions,
        }))
    }
}

impl Builder<'_> {
    /// The code that a record measured. If git has pruned it, its stored edit makes it again.
    fn measured_tree(&self, record: &Record) -> Option<String> {
        let repository = &self.checkout.repository;
        baseline::object_of(record).and_then(|own| repository.tree_of(own).ok()).or_else(|| {
            let parent = self.memory.get(record.parent.filter(|id| *id < record.id)?).ok()?;
            repository.patched(&self.measured_tree(parent)?, &self.memory.patch_of(record)?).ok()
        })
    }

    /// The code that a record measured, without the changes that were dropped since.
    fn tree_of(&self, record: &Record) -> Result<String> {
        let mut tree = self.measured_tree(record).ok_or_else(|| {
            problem(
                format!("this repository does not have the code of #{}", record.id),
                "fetch the branch that its night ran on",
            )
        })?;
        let is_held =
            |own: &&Record| record.training.holds_dropped.iter().flatten().any(|id| *id == own.id);
        for dropped in self.memory.dropped().filter(is_held) {
            let conflict = |_| {
                problem(
                    format!("the dropped #{} cannot be taken out of #{}", dropped.id, record.id),
                    "verify another night with --night",
                )
            };
            tree = reversal::of_keep(self.checkout, self.memory, dropped, &tree)?
                .map_err(conflict)?
                .tree;
        }
        Ok(tree)
    }

    fn is_same_code(&self, one: &str, other: &str) -> Result<bool> {
        let changed = self.checkout.editable(self.checkout.repository.changed(one, other)?);
        Ok(changed.is_empty()
            || !self.notes_matter
                && self.checkout.code(self.setup).among(other, changed)?.is_empty())
    }

    /// The place of a tree's version, which is added unless one has the same code.
    fn add(&mut self, name: &str, tree: &str) -> Result<usize> {
        let (checkout, repository) = (self.checkout, &self.checkout.repository);
        let entries = &self.memory.settings.protected;
        let protected = protection::changed_between(checkout, tree, &self.now, entries)?;
        let tree = repository.overlay(tree, &self.now, &protected)?;
        for (place, version) in self.versions.iter().enumerate() {
            if self.is_same_code(&version.tree, &tree)? {
                return Ok(place);
            }
        }
        let commit = repository.commit(&tree, &repository.head()?, name)?;
        self.versions.push(Version { name: name.to_owned(), tree, commit });
        Ok(self.versions.len() - 1)
    }

    fn keep_contrast(
        &mut self,
        keep: &Record,
        best_tree: &str,
        best: usize,
    ) -> Result<KeepContrast> {
        let id = keep.id;
        if let Ok(edit) = reversal::of_keep(self.checkout, self.memory, keep, best_tree)? {
            let before = self.add(&format!("the code without #{id}"), &edit.tree)?;
            let contrast = Contrast { before, after: best };
            return Ok(KeepContrast { id, contrast, against_parent: false });
        }
        let parent = self.memory.get(keep.parent.unwrap_or(id))?;
        let contrast = Contrast {
            before: self.add(&format!("the code of #{}", parent.id), &self.tree_of(parent)?)?,
            after: self.add(&format!("the code of #{id}"), &self.tree_of(keep)?)?,
        };
        Ok(KeepContrast { id, contrast, against_parent: true })
    }
}
