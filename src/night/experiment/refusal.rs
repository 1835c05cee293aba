//! The edits that are not worth a run.

use std::collections::HashSet;

use crate::memory::Memory;
use crate::memory::describe::headline;
use crate::night::checkout::{Repository, baseline, patch};
use crate::os::files::read_bytes;
use crate::record::{Record, State};
use crate::support::error::problem;
use crate::support::numbers::some_of;
use crate::support::text::one_line;

/// The most keeps whose change is looked for in an edit, newest first.
const MOST_KEEPS: usize = 100;

/// Why an edit is not run. `loop` tells its agent, and carries on.
#[derive(Debug)]
pub enum Refusal {
    /// `unstaged` are the changed notes and the new files, which `git add` would make an edit.
    NoEdit {
        unstaged: Vec<String>,
    },
    Protected(Vec<String>),
    /// The code uses files that git does not watch, and that the baseline did not have so.
    Hidden(Vec<String>),
    /// It would overwrite files of the user's.
    InTheWay(Vec<String>),
    /// The same lines of these files have changed since it was made.
    Conflicts(Vec<String>),
    /// The code has gained the same change since it was made.
    AlreadyMade,
    /// With the newer keep's values, a trial breaks a condition or has been tried.
    NoNewTrial,
    /// Git cannot make it, for this reason.
    Unusable(String),
    /// The night's pins and bans leave this dimension out.
    Excluded(String),
    Repeats {
        earlier: u64,
        outcome: String,
        on_same_baseline: bool,
    },
    /// It holds the whole change of a keep that has left the branch, and would get that keep's gain.
    IncludesKeep(u64),
    /// It brings back the change of a keep that was dropped.
    Dropped {
        id: u64,
        why: String,
    },
}

impl Refusal {
    pub fn describe(&self) -> String {
        match self {
            Self::NoEdit { unstaged } if unstaged.is_empty() => {
                "nothing has changed since the baseline".to_owned()
            }
            Self::NoEdit { unstaged } => format!(
                "no tracked code has changed since the baseline; untracked or notes: {}",
                some_of(unstaged)
            ),
            Self::Protected(paths) => {
                format!("the edit changes {}, which is protected", some_of(paths))
            }
            Self::Hidden(paths) => format!(
                "{} is new or has changed since the baseline, and no commit holds that version",
                some_of(paths)
            ),
            Self::InTheWay(paths) => format!(
                "the edit changes {}, of which the user has a version that is not committed",
                some_of(paths)
            ),
            Self::Conflicts(paths) => {
                format!("the edit conflicts with a newer change to {}", some_of(paths))
            }
            Self::NoNewTrial => {
                "with the newer keep's values, it breaks a `tune-if:` or has been tried".to_owned()
            }
            Self::Unusable(cause) => format!("the edit cannot be put in place: {cause}"),
            Self::Excluded(name) => format!("the user wants no change in {name} tonight"),
            Self::AlreadyMade => "a newer commit has already made this change".to_owned(),
            Self::Repeats { earlier, outcome, on_same_baseline } => {
                let baseline = if *on_same_baseline { "the same" } else { "another" };
                format!(
                    "this edit repeats #{earlier}, which was tried on {baseline} baseline: {outcome}"
                )
            }
            Self::IncludesKeep(id) => {
                format!("this edit holds all of #{id}, and would be credited with its gain")
            }
            Self::Dropped { id, why } => {
                format!("this edit brings back #{id}, which was dropped: {why}")
            }
        }
    }

    pub fn into_error(self) -> anyhow::Error {
        let hint = match self {
            Self::NoEdit { .. } => {
                "make an edit, and `git add` any new file; `duse try --repeat` measures the noise"
            }
            Self::Protected(_) => {
                "put it back with `git checkout HEAD -- FILE`; its owner can commit the change and \
                 measure a new baseline"
            }
            Self::Hidden(_) => {
                "if it belongs to the edit, `git add -f` it; a tracked file must also lose any \
                 skip-worktree or assume-unchanged mark. Otherwise put it back, or measure a \
                 --new-baseline"
            }
            Self::InTheWay(_) => "commit that version, or move it away",
            Self::Excluded(_) => "`duse steer` shows the pins and bans",
            Self::Conflicts(_) | Self::AlreadyMade | Self::NoNewTrial | Self::Unusable(_) => {
                "start from the code as it is now"
            }
            Self::Repeats { .. } => {
                "undo it with `git checkout HEAD -- FILE` and try something else, or add --again"
            }
            Self::Dropped { .. } => {
                "undo it with `git checkout HEAD -- FILE`, and try something else"
            }
            Self::IncludesKeep(_) => {
                "commit that change by itself, or take it out of the edit; --again tries both as one"
            }
        };
        problem(self.describe(), hint)
    }
}

/// Refuses a patch that makes the whole change of a dropped keep, unless that was `restored`.
pub fn of_dropped(memory: &Memory, patch: &[u8], restored: Option<u64>) -> Option<Refusal> {
    let patch_id = patch::id(patch);
    let is_back = |keep: &&Record| {
        keep.training.patch_id.as_ref() == Some(&patch_id)
            || memory.patch_of(keep).is_some_and(|own| patch::extends(patch, &own))
    };
    let keep = memory.dropped().filter(|own| Some(own.id) != restored).find(is_back)?;
    let why = one_line(keep.reason.as_deref().unwrap_or_default(), 200);
    Some(Refusal::Dropped { id: keep.id, why })
}

/// The newest try of the same edit under the same conditions. An overtaken win has yet to be decided.
pub fn earlier_try<'a>(
    memory: &'a Memory,
    patch_id: &str,
    baseline: &Record,
) -> Option<&'a Record> {
    memory.records.iter().rfind(|record| {
        record.state().is_try()
            && !record.is_overtaken()
            && record.training.maybe_suspended.is_none()
            && record.training.patch_id.as_deref() == Some(patch_id)
            && record.training.setup == baseline.training.setup
    })
}

pub fn is_on_same_baseline(memory: &Memory, earlier: &Record, baseline: &Record) -> bool {
    let theirs = earlier.parent.and_then(|id| memory.get(id).ok());
    theirs.is_some_and(|theirs| theirs.training.commit == baseline.training.commit)
}

pub fn repeats(memory: &Memory, earlier: &Record, on_same_baseline: bool) -> Refusal {
    let (delta, verdict) = (one_line(&earlier.delta, 80), headline(&memory.metric, earlier));
    Refusal::Repeats {
        earlier: earlier.id,
        outcome: format!("\"{delta}\", {verdict}"),
        on_same_baseline,
    }
}

/// A record that was once kept on top of the baseline, directly or not, and whose whole change since
/// the baseline this patch extends.
pub fn included_keep(
    repository: &Repository,
    memory: &Memory,
    patch: &[u8],
    baseline: &Record,
) -> Option<u64> {
    let mut family = HashSet::from([baseline.id]);
    let descendants = Vec::from_iter(memory.records.iter().filter(|own| {
        let was_kept = own.state() == State::Keep || own.training.tree.is_some();
        was_kept
            && own.parent.is_some_and(|parent| family.contains(&parent))
            && family.insert(own.id)
    }));
    let change = |own: &Record| match own.training.patch.as_ref() {
        Some(path) if own.parent == Some(baseline.id) => {
            read_bytes(&memory.stored_file(path)?).ok()
        }
        _ => repository.patch(baseline::object_of(baseline)?, baseline::object_of(own)?).ok(),
    };
    let is_included = |own: &&Record| change(own).is_some_and(|part| patch::extends(patch, &part));
    descendants.into_iter().rev().take(MOST_KEEPS).find(is_included).map(|own| own.id)
}
