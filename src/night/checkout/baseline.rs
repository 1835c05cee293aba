//! The record that an experiment in this worktree is compared with.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Checkout, protection};
use crate::memory::Memory;
use crate::memory::settings::Settings;
use crate::os::device;
use crate::record::{Record, Setup};
use crate::support::error::problem;

/// How far back in a branch's history a baseline is looked for.
const MOST_COMMITS: &str = "--max-count=20000";

const MEASURE: &str = "measure the code with `duse try --new-baseline -m baseline`, with any edit \
                       set aside by `git stash`";

/// The conditions that a run here would have now. `command` overrules the settings'.
pub fn setup(checkout: &Checkout, settings: &Settings, command: Option<&str>) -> Result<Setup> {
    let command = command.or(settings.command.as_deref()).ok_or_else(|| {
        problem(
            "duse does not know how to start the trainer",
            "run `duse init`, or give the command after `--`",
        )
    })?;
    Ok(Setup {
        command: command.to_owned(),
        budget_seconds: settings.budget(),
        device: device::kind().to_owned(),
        protected: protection::hash(checkout, &settings.protected),
    })
}

/// The keep nearest to HEAD that was measured under the same conditions. There is none after a
/// merge of two lines of keeps, because nothing has measured them together.
pub fn find<'a>(
    checkout: &Checkout,
    memory: &'a Memory,
    setup: &Setup,
) -> Result<Option<&'a Record>> {
    let keeps = keeps_in_history(checkout, memory, |own| own == setup)?;
    let Some((nearest, commit)) = keeps.first() else {
        return Ok(None);
    };
    let since = checkout.repository.git.run(&["rev-list", &format!("{commit}..HEAD"), "--"])?;
    let is_merge = keeps.iter().any(|(_, other)| since.lines().any(|line| line == other));
    Ok((!is_merge).then_some(*nearest))
}

/// The keep nearest to HEAD, under whatever conditions.
pub fn nearest_keep<'a>(
    checkout: &Checkout,
    memory: &'a Memory,
) -> Result<Option<(u64, &'a Setup)>> {
    let nearest = keeps_in_history(checkout, memory, |_| true)?.first().map(|(record, _)| *record);
    Ok(nearest.and_then(|record| Some((record.id, record.training.setup.as_deref()?))))
}

/// The keeps that are `wanted`, each with its commit in HEAD's history, nearest first.
/// Of several on one commit, it gives the newest.
fn keeps_in_history<'a>(
    checkout: &Checkout,
    memory: &'a Memory,
    wanted: impl Fn(&Setup) -> bool,
) -> Result<Vec<(&'a Record, String)>> {
    let git = &checkout.repository.git;
    // Only a hash may reach git's command line.
    let is_hash =
        |commit: &&str| commit.len() >= 40 && commit.chars().all(|c| c.is_ascii_hexdigit());
    let keeps = memory.records.iter().filter(|record| {
        record.is_measured_keep() && record.training.setup.as_deref().is_some_and(&wanted)
    });
    let by_commit: HashMap<&str, &Record> = keeps
        .filter_map(|record| Some((record.training.commit.as_deref().filter(is_hash)?, record)))
        .collect();
    if by_commit.is_empty() {
        return Ok(Vec::new());
    }
    // A commit that `git commit --amend` replaced is known again by its files.
    let revisions: String = by_commit.keys().map(|commit| format!("{commit}\n")).collect();
    let arguments = ["rev-list", "--ignore-missing", "--format=%H %T", "--stdin", "--not", "--all"];
    let replaced = String::from_utf8(git.feed(&arguments, revisions.as_bytes())?)?;
    let by_tree: HashMap<&str, &Record> = pairs(&replaced)
        .filter_map(|(commit, tree)| Some((tree, *by_commit.get(commit)?)))
        .collect();
    let history =
        git.run(&["rev-list", "--topo-order", "--format=%H %T", MOST_COMMITS, "HEAD", "--"])?;
    let mut seen = HashSet::new();
    let found = pairs(&history).filter_map(|(commit, tree)| {
        Some((*by_commit.get(commit).or(by_tree.get(tree))?, commit.to_owned()))
    });
    Ok(found.filter(|(record, _)| seen.insert(record.id)).collect())
}

/// The error for an experiment that has nothing to be compared with.
pub fn missing(checkout: &Checkout, memory: &Memory, setup: &Setup) -> anyhow::Error {
    match nearest_keep(checkout, memory) {
        Ok(Some((_, earlier))) if earlier == setup => {
            problem("no run has measured the code since its branches were merged", MEASURE)
        }
        Ok(Some((id, earlier))) => does_not_apply(id, &earlier.differences(setup).join("; ")),
        _ => problem("`duse try` has measured no baseline in this branch's history", MEASURE),
    }
}

pub fn does_not_apply(id: u64, change: &str) -> anyhow::Error {
    problem(
        format!("the baseline #{id} does not apply: {change}"),
        format!("put that back. Only if your user meant the change, {MEASURE}"),
    )
}

fn pairs(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    listing
        .lines()
        .filter(|line| !line.starts_with("commit "))
        .filter_map(|line| line.split_once(' '))
}
