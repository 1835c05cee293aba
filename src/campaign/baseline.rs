//! The record that an experiment in this worktree is compared with.

use std::collections::HashSet;

use anyhow::Result;

use super::Workspace;
use crate::error::problem;
use crate::memory::{Memory, Record, Setup};

impl Workspace {
    /// The newest keep in HEAD's history that was measured under the same conditions.
    pub fn baseline<'a>(&self, memory: &'a Memory, setup: &Setup) -> Result<Option<&'a Record>> {
        self.newest_keep(memory, |record| record.setup.as_deref() == Some(setup))
    }

    fn newest_keep<'a>(
        &self,
        memory: &'a Memory,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<&'a Record>> {
        // Only a hash may reach git's command line.
        let is_hash =
            |commit: &&str| commit.len() >= 40 && commit.chars().all(|c| c.is_ascii_hexdigit());
        let keeps = memory
            .records
            .iter()
            .rev()
            .filter(|record| record.is_measured_keep() && wanted(record));
        let keeps: Vec<(&Record, &str)> = keeps
            .filter_map(|record| Some((record, record.commit.as_deref().filter(is_hash)?)))
            .collect();
        // One call rules out the keeps of other branches, however many there are.
        let revisions: String = keeps.iter().map(|(_, commit)| format!("{commit}\n")).collect();
        let elsewhere = self
            .repository
            .git
            .feed(&["rev-list", "--ignore-missing", "^HEAD", "--stdin"], revisions.as_bytes())?;
        let elsewhere: HashSet<&str> = std::str::from_utf8(&elsewhere)?.lines().collect();
        let is_here = |commit: &str| {
            !elsewhere.contains(commit) && self.repository.is_ancestor_of_head(commit)
        };
        Ok(keeps.into_iter().find(|(_, commit)| is_here(commit)).map(|(record, _)| record))
    }

    /// The error for an experiment that has nothing to be compared with.
    pub(super) fn missing_baseline(&self, memory: &Memory, setup: &Setup) -> anyhow::Error {
        let measure = "measure the code without your edit first: `git stash`, `duse try -m baseline`, `git stash pop`";
        match self.newest_keep(memory, |record| record.setup.is_some()) {
            Ok(Some(Record { id, setup: Some(earlier), .. })) => problem(
                format!(
                    "the baseline #{id} does not apply: {}",
                    earlier.differences(setup).join("; ")
                ),
                format!("put that back or, if it is meant, {measure}"),
            ),
            _ => problem("`duse try` has measured no baseline in this branch's history", measure),
        }
    }
}
