//! Everything that is decided, or refused, before a trainer starts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::check::Check;
use super::refusal::{self, Refusal};
use super::{comparison, seed};
use crate::memory::Memory;
use crate::memory::settings::Settings;
use crate::night::NightContext;
use crate::night::checkout::pin::Pins;
use crate::night::checkout::{Checkout, Edit, StateFile, baseline, hidden, patch, protection};
use crate::os::machine;
use crate::record::event::Event;
use crate::record::{Record, Setup, State, TurnCost};
use crate::support::numbers::some_of;

/// The least time limit, in seconds. With less, start-up jitter would kill a run that takes a moment.
const SHORTEST_TIMEOUT: f64 = 5.0;
/// The extra seconds for a baseline, which may also have to install, download and compile.
const BASELINE_ALLOWANCE: f64 = 1800.0;
/// The most bytes of a baseline's patch that are stored. It is never undone, so nothing needs it.
const LONGEST_BASELINE_PATCH: usize = 1 << 20;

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
    /// The night that it belongs to, if that is not just its branch's open one.
    #[serde(skip)]
    pub night: Option<u64>,
    #[serde(skip)]
    pub hypothesis: Option<String>,
    #[serde(skip)]
    pub lesson: Option<String>,
    #[serde(skip)]
    pub agent_turn: Option<TurnCost>,
    #[serde(skip)]
    pub rerun_of: Option<u64>,
    /// Whether the tuner made the edit. Its dimension need not be one of the memory's.
    #[serde(skip)]
    pub is_trial: bool,
    /// An edit of HEAD that is not in the files yet. Without one, the files hold the edit.
    #[serde(skip)]
    pub proposed: Option<Edit>,
    /// What its record is to say of how the edit came about.
    #[serde(skip)]
    pub remarks: Vec<String>,
}

impl RunRequest {
    pub fn baseline() -> Self {
        Self { delta: "baseline".to_owned(), new_baseline: true, ..Self::default() }
    }

    pub fn repeat() -> Self {
        Self { delta: "the baseline again".to_owned(), repeat: true, ..Self::default() }
    }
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
    /// For a run that is to become the baseline, the nearest keep in the branch's history.
    #[serde(skip)]
    pub follows: Option<u64>,
    pub edit: Edit,
    /// Whether duse writes the edit into the files, which makes it duse's to take out again.
    #[serde(default)]
    pub is_placed: bool,
    /// The root of the device's checkout that the edit is placed in, if not in the worktree.
    #[serde(default)]
    pub apart: Option<PathBuf>,
    #[serde(skip)]
    pub check: Option<Check>,
    #[serde(skip)]
    pub seed: u64,
    pub timeout_seconds: f64,
    #[serde(skip)]
    pub limits: BTreeMap<String, f64>,
    pub remarks: Vec<String>,
    #[serde(skip)]
    pub patch: Vec<u8>,
}

impl RunPlan {
    /// Whether the user's files never hold the edit, unless it is kept.
    pub fn runs_apart(&self) -> bool {
        self.apart.is_some()
    }

    pub fn pins<'a>(&'a self, checkout: &'a Checkout) -> Pins<'a> {
        Pins {
            repository: &checkout.repository,
            folder: self.apart.as_ref().unwrap_or(&self.worktree),
        }
    }
}

/// Plans a run, or refuses it. The caller holds the worktree's lock.
pub fn plan(
    cx: NightContext<'_>,
    memory: &Memory,
    mut request: RunRequest,
) -> Result<Result<RunPlan, Refusal>> {
    let (checkout, settings, repository) = (cx.checkout, &memory.settings, &cx.checkout.repository);
    if !request.is_trial {
        request.dimension = memory.dimensions().resolve_given(request.dimension.as_deref())?;
    }
    repository.ensure_not_merging()?;
    let setup = baseline::setup(checkout, settings, request.command.as_deref())?;
    let (code, branch, mut is_placed) =
        (checkout.code(&setup), repository.branch(), request.proposed.is_some());
    let changes = match request.proposed.take() {
        Some(edit) => edit,
        None => Edit::capture(checkout, &repository.head()?, &[])?,
    };
    let (head, all_paths) = (changes.base.clone(), changes.paths.clone());
    let protected = changed_protected(checkout, memory, &request, &changes)?;
    if !protected.is_empty() {
        return Ok(Err(Refusal::Protected(protected)));
    }
    let edit = if is_placed {
        changes
    } else {
        comparison::without_notes(code, changes, request.dimension.is_some())?
    };
    let mut notes = all_paths;
    notes.retain(|path| !edit.paths.contains(path));

    let (baseline, mut edit) = if request.new_baseline {
        (None, edit)
    } else if request.dimension.is_some() || request.repeat {
        let (found, edit) =
            comparison::for_experiment(checkout, memory, &setup, edit, request.repeat)?;
        (Some(found), edit)
    } else {
        comparison::ensure_no_edit(checkout, memory, &setup, &edit)?;
        (None, edit)
    };
    let mut remarks = std::mem::take(&mut request.remarks);
    remarks.extend(baseline.and_then(|own| keep_on_no_branch(checkout, memory, own)));
    let seed = if request.repeat { seed::fresh(memory.next_id()) } else { seed::USUAL };
    if let Some(place) = settings.seed.as_ref().filter(|_| request.repeat && edit.is_empty()) {
        match seed::edit(checkout, &setup, &head, place, seed)? {
            Some(reseeded) => (edit, is_placed) = (reseeded, true),
            None => remarks.push(format!(
                "`seed` in duse.toml finds no seed that it may change in {}",
                place.file
            )),
        }
    }
    let mut patch = edit.patch(repository)?;
    if baseline.is_none() && patch.len() > LONGEST_BASELINE_PATCH {
        patch.clear();
    }

    if edit.paths.len() > 1 && !is_placed {
        remarks.push(format!("the edit has {} files: {}", edit.paths.len(), some_of(&edit.paths)));
    }
    if !notes.is_empty() {
        remarks.push(format!(
            "notes or secrets, left alone and no part of the edit: {}",
            some_of(&notes)
        ));
    }
    let follows = match baseline {
        None => baseline::nearest_keep(checkout, memory, None)?.map(|(keep, _)| keep.id),
        Some(_) => None,
    };
    let mut plan = RunPlan {
        follows,
        apart: None,
        check: Check::of(settings).filter(|_| request.dimension.is_some() && is_placed),
        request,
        host: machine::name(),
        worktree: checkout.root().to_owned(),
        branch,
        head,
        baseline: baseline.map(|baseline| baseline.id),
        edit,
        is_placed,
        seed,
        timeout_seconds: timeout_seconds(settings, baseline),
        limits: settings.limits.clone(),
        setup,
        remarks,
        patch,
    };
    let Some(baseline) = baseline else {
        report_missing_protected(cx, &settings.protected);
        return Ok(Ok(plan));
    };
    if let Some(refusal) = objection(checkout, memory, &mut plan, baseline, notes)? {
        return Ok(Err(refusal));
    } else if plan.edit.base != plan.head {
        cx.emit(Event::CommitIsEdit(&plan.head));
    }
    Ok(Ok(plan))
}

/// Why an edit cannot fairly be compared with its baseline, or is not worth it. `notes` are the
/// changes that were left out of it.
fn objection(
    checkout: &Checkout,
    memory: &Memory,
    plan: &mut RunPlan,
    baseline: &Record,
    notes: Vec<String>,
) -> Result<Option<Refusal>> {
    if let Some(change) = memory.limits_changed_since(baseline) {
        return Err(baseline::does_not_apply(baseline.id, &change));
    }
    let (code, edit) = (checkout.code(&plan.setup), &plan.edit);
    let obstacles = if plan.is_placed { edit.obstacles(checkout)? } else { Vec::new() };
    let mut hidden = hidden::new_or_changed(code, &edit.tree, baseline)?;
    hidden.retain(|path| !edit.paths.contains(path));
    if hidden.is_empty() && !edit.is_empty() {
        hidden = code.forgotten_files(edit)?;
    }
    Ok(if !obstacles.is_empty() {
        Some(Refusal::InTheWay(obstacles))
    } else if !hidden.is_empty() {
        Some(Refusal::Hidden(hidden))
    } else if plan.request.repeat {
        None
    } else if edit.is_empty() {
        Some(Refusal::NoEdit { unstaged: [notes, checkout.new_untracked()?].concat() })
    } else {
        repetition(checkout, memory, plan, baseline)
    })
}

/// The protected files that an edit changes. An entry that was taken out of the settings holds until
/// a new baseline is asked for.
fn changed_protected(
    checkout: &Checkout,
    memory: &Memory,
    request: &RunRequest,
    edit: &Edit,
) -> Result<Vec<String>> {
    if edit.is_empty() {
        return Ok(Vec::new());
    }
    let earlier = baseline::nearest_keep(checkout, memory, None)?.filter(|_| !request.new_baseline);
    let earlier = earlier.and_then(|(keep, _)| keep.training.setup.as_ref());
    let mut entries = memory.settings.protected.clone();
    entries.extend(earlier.iter().flat_map(|setup| setup.protected.keys().cloned()));
    protection::changed_between(checkout, &edit.base, &edit.tree, &entries)
}

/// The time limit. Unless it is set, a run may use its whole budget beyond all that the baseline took.
pub fn timeout_seconds(settings: &Settings, baseline: Option<&Record>) -> f64 {
    let usual = match baseline.and_then(|baseline| baseline.training.wall_seconds) {
        Some(seconds) => (seconds + seconds.max(settings.budget())).ceil().max(SHORTEST_TIMEOUT),
        None => 2.0 * settings.budget() + BASELINE_ALLOWANCE,
    };
    settings.timeout_seconds.unwrap_or(usual)
}

/// A remark on a win that a reset or an amend has taken out of the branch, perhaps unnoticed.
fn keep_on_no_branch(checkout: &Checkout, memory: &Memory, baseline: &Record) -> Option<String> {
    let latest = memory.get(checkout.state.read(StateFile::Latest)?).ok()?;
    let expected =
        if latest.is_measured_keep() { latest } else { memory.get(latest.parent?).ok()? };
    let is_lost = expected.id != baseline.id
        && expected.training.setup == baseline.training.setup
        && !checkout.repository.is_ancestor_of_head(expected.training.commit.as_deref()?)
        && checkout
            .repository
            .git
            .run(&["for-each-ref", "--contains", expected.training.commit.as_deref()?])
            .is_ok_and(|refs| refs.is_empty());
    is_lost.then(|| {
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

/// Refuses an edit that was tried before, unless the request asks something new of it. An edit that
/// `restore` put back is tried on purpose, and uses its rescue entry.
fn repetition(
    checkout: &Checkout,
    memory: &Memory,
    plan: &mut RunPlan,
    baseline: &Record,
) -> Option<Refusal> {
    let (request, patch, is_placed) = (&mut plan.request, &plan.patch, plan.is_placed);
    let restored = checkout.state.read(StateFile::Restored).filter(|_| !is_placed);
    let was_rescued = |id: &u64| memory.rescue.iter().any(|entry| entry.from_experiment == *id);
    request.recombines = request.recombines.or(restored.filter(was_rescued));
    // Only the user's own `--again` brings a dropped change back.
    let dropped = refusal::of_dropped(memory, patch, restored);
    if request.again || dropped.is_some() {
        return dropped.filter(|_| is_placed || !request.again);
    }
    let included =
        (!is_placed).then(|| refusal::included_keep(&checkout.repository, memory, patch, baseline));
    if let Some(keep) = included.flatten().filter(|keep| restored != Some(*keep)) {
        return Some(Refusal::IncludesKeep(keep));
    }
    let patch_id = patch::id(patch);
    let earlier = refusal::earlier_try(memory, &patch_id, baseline)?;
    let on_same_baseline = refusal::is_on_same_baseline(memory, earlier, baseline);
    let restored = restored.and_then(|id| memory.get(id).ok());
    let asks_a_new_question = earlier.state() == State::Keep
        || restored.is_some_and(|own| own.training.patch_id == Some(patch_id))
        || (request.recombines == Some(earlier.id) && !on_same_baseline)
        || (request.no_gate && earlier.state() == State::Aborted)
        || (request.keep_if_equal && earlier.state() == State::Discard);
    (!asks_a_new_question).then(|| refusal::repeats(memory, earlier, on_same_baseline))
}
