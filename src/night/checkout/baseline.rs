//! The record that an experiment in this worktree is compared with.

use std::collections::HashMap;

use anyhow::Result;

use super::answers::is_hash;
use super::file_kind::may_hold_an_edit;
use super::{Checkout, Code, hidden, protection};
use crate::memory::Memory;
use crate::memory::settings::Settings;
use crate::os::device;
use crate::record::{Record, Setup, State};
use crate::support::error::problem;
use crate::support::numbers::some_of;

/// How far back in a branch's history a keep is looked for.
const MOST_COMMITS: &str = "--max-count=20000";
/// The most keeps that are compared file by file, newest first. An older one must match exactly.
const MOST_COMPARED: usize = 100;
const MEASURE: &str = "measure the code with `duse try --new-baseline -m baseline`, with any edit \
                       set aside by `git stash`";

/// The command that starts the trainer. `given` overrules the settings'.
pub fn command(settings: &Settings, given: Option<&str>) -> Result<String> {
    given.or(settings.command.as_deref()).map(str::to_owned).ok_or_else(|| {
        problem(
            "duse does not know how to start the trainer",
            "run `duse init`, or give the command after `--`",
        )
    })
}

/// The conditions that a run here would have now. `command` overrules the settings'.
pub fn setup(checkout: &Checkout, settings: &Settings, command: Option<&str>) -> Result<Setup> {
    Ok(Setup {
        command: self::command(settings, command)?,
        budget_seconds: settings.budget(),
        device: device::kind().to_owned(),
        protected: protection::hash(checkout, &settings.protected),
    })
}

/// The newest keep that measured the code of a commit under the same conditions, in whatever commit.
pub fn of_commit<'a>(
    checkout: &Checkout,
    memory: &'a Memory,
    setup: &Setup,
    commit: &str,
) -> Result<Option<&'a Record>> {
    let (wanted, code) = (checkout.repository.tree_of(commit)?, checkout.code(setup));
    let keeps = keeps_with_trees(checkout, memory, Some(setup))?;
    // Worktrees can differ in the files that git does not hold, and each then has its own baseline.
    match with_code_of(code, &keeps, &wanted, |keep| {
        hidden::changed_since(checkout, keep).is_empty()
    })? {
        None if keeps.iter().any(|(keep, _)| keep.training.hidden_inputs.is_some()) => {
            with_code_of(code, &keeps, &wanted, |_| true)
        }
        found => Ok(found),
    }
}

/// The first of the keeps that has the code of a tree, and that `counts`.
fn with_code_of<'a>(
    code: Code<'_>,
    keeps: &[(&'a Record, String)],
    wanted: &str,
    counts: impl Fn(&Record) -> bool,
) -> Result<Option<&'a Record>> {
    let (checkout, repository) = (code.checkout, &code.checkout.repository);
    let mut notes_matter = false;
    for (index, (keep, tree)) in keeps.iter().enumerate().filter(|(_, (keep, _))| counts(keep)) {
        if tree == wanted {
            return Ok(Some(keep));
        }
        // Git may have pruned the tree of a keep that is on no branch.
        let Some(Ok(changed)) = (index < MOST_COMPARED).then(|| repository.changed(tree, wanted))
        else {
            continue;
        };
        let mut changed = checkout.editable(changed);
        let rewrites = keep.training.rewrites.as_deref().unwrap_or_default();
        changed.retain(|path| !rewrites.contains(path) || may_hold_an_edit(path));
        if changed.is_empty() {
            return Ok(Some(keep));
        } else if code.among(wanted, changed)?.is_empty() {
            // If a change to notes alone was kept, the trainer reads them after all.
            let before = keeps.iter().find(|(own, _)| Some(own.id) == keep.compared_with);
            notes_matter |= before.is_some_and(|(_, before)| has_same_code(code, before, tree));
            if !notes_matter {
                return Ok(Some(keep));
            }
        }
    }
    Ok(None)
}

/// Whether the code of HEAD, or of any commit before it, has a baseline under these conditions.
pub fn has_any(checkout: &Checkout, memory: &Memory, setup: &Setup) -> Result<bool> {
    Ok(nearest_keep(checkout, memory, Some(setup))?.is_some()
        || of_commit(checkout, memory, setup, "HEAD")?.is_some())
}

fn has_same_code(code: Code<'_>, one: &str, other: &str) -> bool {
    code.differences(one, other).is_ok_and(|paths| paths.is_empty())
}

/// The keep nearest to HEAD in its history, with that commit. Without a `setup`, any will do.
pub fn nearest_keep<'a>(
    checkout: &Checkout,
    memory: &'a Memory,
    setup: Option<&Setup>,
) -> Result<Option<(&'a Record, String)>> {
    let keeps = keeps_with_trees(checkout, memory, setup)?;
    let by_tree: HashMap<&str, &Record> =
        keeps.iter().rev().map(|(keep, tree)| (tree.as_str(), *keep)).collect();
    if by_tree.is_empty() {
        return Ok(None);
    }
    let arguments = ["rev-list", "--topo-order", "--format=%H %T", MOST_COMMITS, "HEAD", "--"];
    let history = checkout.repository.git.run(&arguments)?;
    let mut commits = history.lines().filter_map(|line| line.split_once(' '));
    Ok(commits.find_map(|(commit, tree)| Some((*by_tree.get(tree)?, commit.to_owned()))))
}

/// The keep that a commit's line of keeps ends in, under whatever conditions it was measured: the one
/// with that code, or else the nearest in HEAD's history.
pub fn line_end<'a>(
    checkout: &Checkout,
    memory: &'a Memory,
    commit: &str,
) -> Result<Option<&'a Record>> {
    let command = memory.settings.command.as_deref().unwrap_or_default();
    let (keeps, wanted) =
        (keeps_with_trees(checkout, memory, None)?, checkout.repository.tree_of(commit)?);
    match with_code_of(Code { checkout, command }, &keeps, &wanted, |_| true)? {
        None => Ok(nearest_keep(checkout, memory, None)?.map(|(keep, _)| keep)),
        found => Ok(found),
    }
}

/// The supervised keeps, newest first, each with the tree that it measured.
fn keeps_with_trees<'a>(
    checkout: &Checkout,
    memory: &'a Memory,
    setup: Option<&Setup>,
) -> Result<Vec<(&'a Record, String)>> {
    let is_wanted = |record: &&Record| {
        let own = record.training.setup.as_deref();
        record.is_measured_keep() && own.is_some() && setup.is_none_or(|setup| own == Some(setup))
    };
    let with_object = |record: &'a Record| Some((record, object_of(record)?));
    let keeps =
        Vec::from_iter(memory.records.iter().rev().filter(is_wanted).filter_map(with_object));
    let asked: String = keeps.iter().map(|(_, object)| format!("{object}^{{tree}}\n")).collect();
    let trees = checkout
        .repository
        .git
        .feed(&["cat-file", "--batch-check=%(objectname)"], asked.as_bytes())?;
    let trees = String::from_utf8(trees)?;
    let found = |((keep, object), tree): ((&'a Record, &String), &str)| {
        (keep, if tree.ends_with(" missing") { object.clone() } else { tree.to_owned() })
    };
    Ok(keeps.into_iter().zip(trees.lines()).map(found).collect())
}

/// Fails if HEAD has the code of a keep that was taken back in the memory, and not in git.
pub fn ensure_not_taken_back(code: Code<'_>, memory: &Memory) -> Result<()> {
    let has_this_code = |own: &&Record| {
        own.training.tree.is_some()
            && object_of(own).is_some_and(|tree| has_same_code(code, tree, "HEAD"))
    };
    let is_taken_back = |own: &&Record| own.state() != State::Keep && own.compared_with.is_some();
    let Some(record) = memory.records.iter().filter(is_taken_back).rfind(has_this_code) else {
        return Ok(());
    };
    if memory.records.iter().filter(|own| own.id > record.id).any(|own| has_this_code(&own)) {
        return Ok(());
    }
    let commit = record.training.commit.as_deref().unwrap_or("HEAD");
    Err(problem(
        format!("#{} is no keep any more, and its change is still committed", record.id),
        format!("take it out with `git revert {commit:.12}`, or else {MEASURE}"),
    ))
}

/// A keep's tree, or else its commit. Only a hash may reach git.
pub fn object_of(Record { training, .. }: &Record) -> Option<&String> {
    training.tree.as_ref().or(training.commit.as_ref()).filter(|name| is_hash(name))
}

/// Fails if the protected files differ from the nearest keep's. Only a person may decide that the
/// evaluation has changed.
pub fn ensure_same_protection(checkout: &Checkout, memory: &Memory, setup: &Setup) -> Result<()> {
    let nearest = nearest_keep(checkout, memory, None)?;
    match nearest.and_then(|(keep, _)| keep.training.setup.as_ref()) {
        Some(earlier) if earlier.protected != setup.protected => {
            Err(missing(checkout, memory, setup))
        }
        _ => Ok(()),
    }
}

/// The error for an experiment that has nothing to be compared with.
pub fn missing(checkout: &Checkout, memory: &Memory, setup: &Setup) -> anyhow::Error {
    let Ok(Some((keep, commit))) = nearest_keep(checkout, memory, None) else {
        return problem("`duse try` has measured no baseline for the code of this branch", MEASURE);
    };
    if let Some(earlier) = keep.training.setup.as_deref().filter(|earlier| *earlier != setup) {
        return does_not_apply(keep.id, &earlier.differences(setup).join("; "));
    }
    let changed = checkout.repository.changed(&commit, "HEAD").unwrap_or_default();
    problem(
        format!(
            "no run has measured the code of HEAD: commits since #{} changed {}",
            keep.id,
            some_of(&checkout.editable(changed))
        ),
        format!(
            "if they are to stay, {MEASURE}. If they are this experiment, which a discard is to \
             undo, run `git reset --soft {commit:.12}` and try again"
        ),
    )
}

pub fn does_not_apply(id: u64, change: &str) -> anyhow::Error {
    problem(
        format!("the baseline #{id} does not apply: {change}"),
        format!("put that back. Only if your user meant the change, {MEASURE}"),
    )
}
