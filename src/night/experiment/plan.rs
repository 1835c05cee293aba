//! Everything that is decided, or refused, before a trainer starts.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::memory::Memory;
use crate::memory::describe::headline;
use crate::night::checkout::Workspace;
use crate::night::checkout::edit::{Edit, patch_id};
use crate::os::machine;
use crate::record::event::Event;
use crate::record::{Record, Setup, State};
use crate::support::error::{misuse, problem};
use crate::support::numbers::some_of;
use crate::support::text::one_line;

/// Start-up jitter would kill a run that takes a moment.
const SHORTEST_TIMEOUT: f64 = 5.0;
/// For a baseline, which may also have to install, download and compile.
const BASELINE_ALLOWANCE: f64 = 1800.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub request: Request,
    #[serde(default)]
    pub host: String,
    pub worktree: PathBuf,
    pub branch: Option<String>,
    pub head: String,
    pub setup: Setup,
    /// None when this run is to become the baseline.
    pub baseline: Option<u64>,
    pub edit: Edit,
    pub timeout_seconds: f64,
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

impl Workspace {
    /// Needs the worktree's lock.
    pub fn plan(&self, memory: &Memory, mut request: Request) -> Result<Result<Plan, Refusal>> {
        let settings = &memory.settings;
        request.dimension = memory.dimensions().resolve_given(request.dimension.as_deref())?;
        let head = self.repository.head()?;
        if self.repository.is_merging() {
            return Err(problem("a merge or rebase is under way", "finish or abort it first"));
        }
        let setup = self.setup(settings, request.command.as_deref())?;
        let uncommitted = self.capture(&head, &request.new_files)?;
        // An entry that was taken out of the settings holds until a new baseline is asked for.
        let earlier = self.nearest_keep(memory)?.filter(|_| !request.new_baseline);
        let mut entries = settings.protected.clone();
        entries.extend(earlier.iter().flat_map(|(_, setup)| setup.protected.keys().cloned()));
        let protected = self.protected_between(&head, &uncommitted.tree, &entries)?;
        let is_all_committed = uncommitted.paths.is_empty();
        if !protected.is_empty() {
            return Ok(Err(Refusal::Protected(protected)));
        }

        let is_experiment = request.dimension.is_some() || request.repeat;
        let mut baseline = if request.new_baseline { None } else { self.baseline(memory, &setup)? };
        if !is_experiment && is_all_committed {
            baseline = None;
        }
        let edit = match baseline.and_then(|baseline| baseline.training.commit.as_ref()) {
            Some(base) if *base != head => self.capture(base, &request.new_files)?,
            None if is_experiment && !request.new_baseline => {
                return Err(self.missing_baseline(memory, &setup));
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
            self.ensure_no_hidden_edit()?;
        }
        let patch = self.patch(&edit)?;
        match baseline {
            Some(_) if request.repeat => {}
            Some(_) if edit.paths.is_empty() => {
                return Ok(Err(Refusal::NoEdit { untracked: self.new_untracked()? }));
            }
            Some(baseline) => {
                let restored = self.restored().and_then(|id| memory.get(id).ok());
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
            None => self.warn_of_idle_protection(&settings.protected),
        }
        let usual_timeout = match baseline.and_then(|baseline| baseline.training.wall_seconds) {
            Some(seconds) => (2.0 * seconds).ceil().max(SHORTEST_TIMEOUT),
            None => 2.0 * setup.budget_seconds + BASELINE_ALLOWANCE,
        };
        Ok(Ok(Plan {
            remarks: baseline
                .and_then(|baseline| self.dropped_keep(memory, baseline))
                .into_iter()
                .collect(),
            request,
            host: machine::name(),
            worktree: self.root().to_owned(),
            branch: self.repository.branch(),
            head,
            setup,
            baseline: baseline.map(|baseline| baseline.id),
            edit,
            timeout_seconds: settings.timeout_seconds.unwrap_or(usual_timeout),
            patch,
        }))
    }

    /// A reset or an amend can take a win out of the branch without anyone noticing.
    fn dropped_keep(&self, memory: &Memory, baseline: &Record) -> Option<String> {
        let latest = memory.get(self.latest()?).ok()?;
        let expected =
            if latest.is_measured_keep() { latest } else { memory.get(latest.parent?).ok()? };
        let is_dropped = expected.id != baseline.id
            && expected.training.setup == baseline.training.setup
            && self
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

    fn warn_of_idle_protection(&self, entries: &[String]) {
        for entry in entries.iter().filter(|entry| {
            !entry.contains(['*', '?', '[']) && !self.work_folder().join(entry).exists()
        }) {
            self.store.events.emit(Event::ProtectedMissing(entry));
        }
    }
}

fn repetition(
    memory: &Memory,
    request: &Request,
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
