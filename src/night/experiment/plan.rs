//! Everything that is decided, or refused, before a trainer starts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::memory::Memory;
use crate::memory::describe::headline;
use crate::night::NightContext;
use crate::night::checkout::{Checkout, Edit, Note, baseline, patch_id, protection};
use crate::os::machine;
use crate::record::event::Event;
use crate::record::{Record, Setup, State};
use crate::support::error::{misuse, problem};
use crate::support::numbers::some_of;
use crate::support::text::one_line;

/// The least time limit, in seconds. With less, start-up jitter would kill a run that takes a moment.
const SHORTEST_TIMEOUT: f64 = 5.0;
/// The extra seconds for a baseline, which may also have to install, download and compile.
const BASELINE_ALLOWANCE: f64 = 1800.0;

/// What `try` or `loop` asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunRequest {
    pub dimension: Option<String>,
    pub delta: String,
    pub command: Option<String>,
    pub recombines: Option<u64>,
    pub new_baseline: bool,
    pub repeat: bool,
    pub keep_if_equal: bool,
    pub no_gate: bool,
    pub again: bool,
    pub new_files: Vec<String>,
}

/// All that a run needs. It is stored with the lease, so that another process can finish the work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunPlan {
    pub request: RunRequest,
    #[serde(default)]
    pub host: String,
    pub worktree: PathBuf,
    pub branch: Option<String>,
    pub head: String,
    pub setup: Setup,
    /// The record to compare with, or none when this run is to become the baseline.
    pub baseline: Option<u64>,
    pub edit: Edit,
    pub timeout_seconds: f64,
    #[serde(skip)]
    pub limits: BTreeMap<String, f64>,
    pub remarks: Vec<String>,
    #[serde(skip)]
    pub patch: Vec<u8>,
}

/// An edit that is not worth a run. `loop` tells its agent, and carries on.
#[derive(Debug)]
pub enum Refusal {
    NoEdit { untracked: Vec<String> },
    Protected(Vec<String>),
    Repeats { earlier: u64, outcome: String, on_same_baseline: bool },
}

impl Refusal {
    pub fn describe(&self) -> String {
        match self {
            Self::NoEdit { untracked } if untracked.is_empty() => {
                "nothing has changed since the baseline".to_owned()
            }
            Self::NoEdit { untracked } => format!(
                "no tracked file has changed since the baseline; untracked: {}",
                some_of(untracked)
            ),
            Self::Protected(paths) => {
                format!("the edit changes {}, which is protected", some_of(paths))
            }
            Self::Repeats { earlier, outcome, on_same_baseline } => {
                let baseline = if *on_same_baseline { "the same" } else { "another" };
                format!(
                    "this edit repeats #{earlier}, which was tried on {baseline} baseline: {outcome}"
                )
            }
        }
    }

    pub fn into_error(self) -> anyhow::Error {
        let hint = match self {
            Self::NoEdit { .. } => {
                "make an edit, and `git add` any new file; `duse try --repeat` measures the noise"
            }
            Self::Protected(_) => {
                "put it back with `git checkout HEAD -- FILE`; its owner can commit the change and measure a new baseline"
            }
            Self::Repeats { .. } => {
                "undo it with `git checkout HEAD -- FILE` and try something else, or add --again"
            }
        };
        problem(self.describe(), hint)
    }
}

/// Plans a run of the files as they are, or refuses it. The caller holds the worktree's lock.
pub fn plan(
    cx: NightContext<'_>,
    memory: &Memory,
    mut request: RunRequest,
) -> Result<Result<RunPlan, Refusal>> {
    let (checkout, settings) = (cx.checkout, &memory.settings);
    request.dimension = memory.dimensions().resolve_given(request.dimension.as_deref())?;
    let head = checkout.repository.head()?;
    if checkout.repository.is_merging() {
        return Err(problem("a merge or rebase is under way", "finish or abort it first"));
    }
    let setup = baseline::setup(checkout, settings, request.command.as_deref())?;
    let uncommitted = Edit::capture(checkout, &head, &request.new_files)?;
    // An entry that was taken out of the settings holds until a new baseline is asked for.
    let earlier = baseline::nearest_keep(checkout, memory)?.filter(|_| !request.new_baseline);
    let mut entries = settings.protected.clone();
    entries.extend(earlier.iter().flat_map(|(_, setup)| setup.protected.keys().cloned()));
    let protected = protection::changed_between(checkout, &head, &uncommitted.tree, &entries)?;
    let is_all_committed = uncommitted.is_empty();
    if !protected.is_empty() {
        return Ok(Err(Refusal::Protected(protected)));
    }

    let is_experiment = request.dimension.is_some() || request.repeat;
    let mut baseline =
        if request.new_baseline { None } else { baseline::find(checkout, memory, &setup)? };
    if !is_experiment && is_all_committed {
        baseline = None;
    }
    let edit = match baseline.and_then(|baseline| baseline.training.commit.as_ref()) {
        Some(base) if *base != head => Edit::capture(checkout, base, &request.new_files)?,
        None if is_experiment && !request.new_baseline => {
            return Err(baseline::missing(checkout, memory, &setup));
        }
        _ => uncommitted,
    };
    if baseline.is_some() && !is_experiment {
        return Err(misuse(
            format!("the edit to {} has no dimension", some_of(&edit.paths)),
            "give -d (`duse brief` suggests one), or --new-baseline to compare it with nothing",
        ));
    }
    if baseline.is_some() {
        protection::ensure_no_hidden_edit(checkout)?;
    }
    if let Some((id, change)) =
        baseline.and_then(|own| Some((own.id, memory.limits_changed_since(own)?)))
    {
        return Err(baseline::does_not_apply(id, &change));
    }
    let patch = edit.patch(checkout)?;
    match baseline {
        Some(_) if request.repeat => {}
        Some(_) if edit.is_empty() => {
            return Ok(Err(Refusal::NoEdit { untracked: checkout.new_untracked()? }));
        }
        Some(baseline) => {
            let restored = checkout.notes.id(Note::Restored).and_then(|id| memory.get(id).ok());
            let was_rescued = |record: &&Record| {
                memory.rescue.iter().any(|entry| entry.from_experiment == record.id)
            };
            request.recombines =
                request.recombines.or(restored.filter(was_rescued).map(|record| record.id));
            let id = patch_id(&patch);
            request.again |=
                restored.is_some_and(|record| record.training.patch_id.as_ref() == Some(&id));
            if let Some(refusal) = repetition(memory, &request, &id, baseline) {
                return Ok(Err(refusal));
            }
        }
        None => report_missing_protected(cx, &settings.protected),
    }
    let usual_timeout = match baseline.and_then(|baseline| baseline.training.wall_seconds) {
        Some(seconds) => (2.0 * seconds).ceil().max(SHORTEST_TIMEOUT),
        None => 2.0 * setup.budget_seconds + BASELINE_ALLOWANCE,
    };
    Ok(Ok(RunPlan {
        remarks: baseline
            .and_then(|baseline| dropped_keep(checkout, memory, baseline))
            .into_iter()
            .collect(),
        request,
        host: machine::name(),
        worktree: checkout.root().to_owned(),
        branch: checkout.repository.branch(),
        head,
        setup,
        baseline: baseline.map(|baseline| baseline.id),
        edit,
        timeout_seconds: settings.timeout_seconds.unwrap_or(usual_timeout),
        limits: settings.limits.clone(),
        patch,
    }))
}

/// A remark on a win that a reset or an amend has taken out of the branch, perhaps unnoticed.
fn dropped_keep(checkout: &Checkout, memory: &Memory, baseline: &Record) -> Option<String> {
    let latest = memory.get(checkout.notes.id(Note::Latest)?).ok()?;
    let expected =
        if latest.is_measured_keep() { latest } else { memory.get(latest.parent?).ok()? };
    let is_dropped = expected.id != baseline.id
        && expected.training.setup == baseline.training.setup
        && checkout
            .repository
            .git
            .run(&["for-each-ref", "--contains", expected.training.commit.as_deref()?])
            .is_ok_and(|refs| refs.is_empty());
    is_dropped.then(|| {
        format!(
            "the keep #{} is on no branch any more, so this was compared with #{}",
            expected.id, baseline.id
        )
    })
}

fn report_missing_protected(cx: NightContext<'_>, entries: &[String]) {
    for entry in entries.iter().filter(|entry| {
        !entry.contains(['*', '?', '[']) && !cx.checkout.work_folder.join(entry).exists()
    }) {
        cx.emit(Event::ProtectedMissing(entry));
    }
}

/// Refuses an edit that was tried before, unless the request asks something new of it.
fn repetition(
    memory: &Memory,
    request: &RunRequest,
    patch_id: &str,
    baseline: &Record,
) -> Option<Refusal> {
    let is_same = |record: &&Record| {
        record.state().is_try()
            && record.training.maybe_suspended.is_none()
            && record.training.patch_id.as_deref() == Some(patch_id)
            && record.training.setup == baseline.training.setup
    };
    let earlier = memory.records.iter().rfind(is_same)?;
    let their_baseline = earlier.parent.and_then(|id| memory.get(id).ok());
    let on_same_baseline =
        their_baseline.is_some_and(|theirs| theirs.training.commit == baseline.training.commit);
    let asks_a_new_question = earlier.state() == State::Keep
        || (request.recombines == Some(earlier.id) && !on_same_baseline)
        || (request.no_gate && earlier.state() == State::Aborted)
        || (request.keep_if_equal && earlier.state() == State::Discard);
    (!request.again && !asks_a_new_question).then(|| Refusal::Repeats {
        earlier: earlier.id,
        outcome: format!(
            "\"{}\", {}",
            one_line(&earlier.delta, 80),
            headline(&memory.metric, earlier)
        ),
        on_same_baseline,
    })
}
