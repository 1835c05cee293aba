//! What the worktree lacks before the loop can run an edit in it.

use anyhow::{Result, ensure};

use crate::memory::Memory;
use crate::night::checkout::{Checkout, Edit, Repository, baseline, hidden, short_name};
use crate::night::experiment::plan::RunRequest;
use crate::record::{Record, State};
use crate::support::error::problem;
use crate::support::numbers::some_of;

/// The repeats that the noise is measured from, beside the baseline's own run.
const REPEATS: usize = 2;

/// Where a loop began. It works nowhere else.
pub struct Origin {
    branch: Option<String>,
    head: String,
}

impl Origin {
    pub fn of(repository: &Repository) -> Result<Self> {
        Ok(Self { branch: repository.branch(), head: repository.head()? })
    }

    /// Fails unless the loop's branch is checked out, or on a detached HEAD its line of commits.
    pub fn ensure_here(&self, repository: &Repository) -> Result<()> {
        let name = |branch: &Option<String>| match branch {
            Some(branch) => short_name(branch).to_owned(),
            None => "a detached HEAD".to_owned(),
        };
        let now = repository.branch();
        ensure!(
            now == self.branch && (now.is_some() || repository.is_ancestor_of_head(&self.head)),
            problem(
                format!(
                    "the loop began on {}, and {} is checked out",
                    name(&self.branch),
                    name(&now)
                ),
                "go back there; to work beside a loop, use `git worktree add`",
            )
        );
        Ok(())
    }
}

pub enum Readiness {
    /// The noise is known, and this baseline has measured the code of this commit, which is HEAD.
    Ready(Box<Record>, String),
    /// This run has to come first.
    Needs(Box<RunRequest>),
}

/// Says what comes next, or fails with what the user has to clear first. Uncommitted code is such an
/// obstacle, unless the loop `is_starting` and the branch has had no baseline.
pub fn check(checkout: &Checkout, memory: &Memory, is_starting: bool) -> Result<Readiness> {
    let repository = &checkout.repository;
    repository.ensure_not_merging()?;
    let (setup, head) = (baseline::setup(checkout, &memory.settings, None)?, repository.head()?);
    let (code, changes) = (checkout.code(&setup), Edit::capture(checkout, &head, &[])?);
    let changed = code.among(&changes.tree, changes.paths)?;
    let found = baseline::of_commit(checkout, memory, &setup, &head)?;
    let is_first = || {
        Ok::<_, anyhow::Error>(
            found.is_none() && baseline::nearest_keep(checkout, memory, None)?.is_none(),
        )
    };
    ensure!(
        changed.is_empty() || is_starting && is_first()?,
        problem(
            format!("{} has changes that are not committed", some_of(&changed)),
            "commit, stash or restore them, or try them with `duse try` while no loop runs",
        )
    );
    if found.is_none() {
        baseline::ensure_not_taken_back(code, memory)?;
        baseline::ensure_same_protection(checkout, memory, &setup)?;
    }
    let hidden = found.map(|own| hidden::new_or_changed(code, &head, own)).transpose()?;
    let is_current = hidden.is_some_and(|paths| paths.is_empty());
    let request = match found.filter(|own| is_current && memory.limits_changed_since(own).is_none())
    {
        None => RunRequest::baseline(),
        Some(found) if needs_repeat(memory, found) => RunRequest::repeat(),
        Some(found) => return Ok(Readiness::Ready(Box::new(found.clone()), head)),
    };
    // After the start, a change that the user makes at this very moment is no part of the run.
    let proposed = changed.is_empty().then(|| Edit::none(&head));
    Ok(Readiness::Needs(Box::new(RunRequest { proposed, ..request })))
}

/// Whether the noise is still to be measured. A trainer that other seeds crash has to do without.
fn needs_repeat(memory: &Memory, baseline: &Record) -> bool {
    let crashed = memory.repeats_of(baseline.id).filter(|own| own.state() == State::Crash);
    memory.noise_around(baseline).is_none_or(|noise| noise.repeats < REPEATS)
        && crashed.count() < REPEATS
}
