//! After the verdict: moving the branch on to a keep, or undoing anything else.

use anyhow::Result;

use super::plan::Plan;
use crate::night::checkout::Workspace;
use crate::os::files::shown;
use crate::record::{Record, State};
use crate::support::numbers::some_of;
use crate::support::text::one_line;

impl Workspace {
    /// Whether someone has checked out other code since the experiment began.
    pub fn has_left(&self, plan: &Plan) -> bool {
        self.repository.branch() != plan.branch || !self.repository.is_ancestor_of_head(&plan.head)
    }

    /// Brings git into line with a record's verdict. Safe to repeat.
    pub fn settle(&self, plan: &Plan, record: &Record) -> Result<()> {
        let (id, repository) = (record.id, &self.repository);
        let mut remarks = Vec::new();
        match &record.training.commit {
            Some(commit) if record.state() == State::Keep => {
                let head = repository.head()?;
                let is_next = repository
                    .git
                    .run(&["rev-parse", &format!("{commit}^")])
                    .is_ok_and(|parent| parent == head);
                if is_next && !self.has_left(plan) {
                    repository.advance(&head, commit)?;
                } else if !repository.is_ancestor_of_head(commit) {
                    repository.git.run(&["update-ref", &format!("refs/duse/{commit}"), commit])?;
                    remarks.push(format!( "HEAD has moved on, so the change is on no branch; `git cherry-pick {commit}` adds it"
                    ));
                }
            }
            // A failed baseline is the user's own work, with nothing to go back to.
            _ if plan.baseline.is_none() => {}
            _ if self.has_left(plan) => remarks
                .push("HEAD moved elsewhere during the run, so the edit was not undone".to_owned()),
            _ => {
                let on_disk = || {
                    plan.edit.paths.iter().filter(|path| self.root().join(path).exists()).cloned()
                };
                let (present, head): (Vec<String>, _) = (on_disk().collect(), repository.head()?);
                let saved = self.undo(
                    &plan.edit,
                    &format!("Undo experiment {id}: {}\n", one_line(&record.delta, 50)),
                )?;
                remarks.extend(saved.map(|path| {
                    format!(
                        "the edit's files changed during the run; that is saved in {}",
                        shown(&path)
                    )
                }));
                let removed: Vec<String> =
                    present.into_iter().filter(|path| !self.root().join(path).exists()).collect();
                remarks.extend((!removed.is_empty()).then(|| {
                    format!("the undo removed the edit's new files: {}", some_of(&removed))
                }));
                if repository.head()? != head {
                    let committed = self.without_own(repository.changed(&plan.edit.base, &head)?);
                    remarks.push(format!(
                        "a new commit undoes what was committed since the baseline: {}",
                        some_of(&committed)
                    ));
                }
            }
        }
        if !remarks.is_empty() {
            self.store.update(|memory| {
                memory
                    .get_mut(id)?
                    .training
                    .remarks
                    .get_or_insert_default()
                    .extend(remarks.clone());
                Ok(())
            })?;
        }
        self.remember_unwatched()?;
        self.remember_untracked()
    }
}
