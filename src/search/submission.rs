//! A search whose candidates an agent or a person hands in, one command each.
//!
//! A candidate's record is written once, with its verdict. So a command that is interrupted or killed
//! leaves the memory as it was, and can be repeated.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use super::batch_plan::{Plan, needs_one_task};
use super::closing::Closing;
use super::context::DrawLineage;
use super::finalists::Finals;
use super::folder;
use super::generate::Writer;
use super::judge::{Judge, SearchJudge};
use super::renewal::{Digest, bring_up_to_date};
use super::session::Conclusion;
use super::slot::{self, SeenCode, TaskEnd};
use super::summary::{LOGS, Summary};
use super::task_info::{Rules, TaskInfo};
use crate::evaluate::{Candidate, PreparedTask, Task, TaskKind, Verdict};
use crate::llm::meter::Meter;
use crate::memory::{Amendment, Change, Memory, Private, Store};
use crate::os::files::shown;
use crate::os::lock::Lock;
use crate::record::Metric;
use crate::record::event::Event;
use crate::support::cancel::{Cancel, INTERRUPTED};
use crate::support::error::problem;

/// What the author says of a candidate.
pub struct Description {
    pub delta: String,
    pub dimension: Option<String>,
    pub place: Place,
}

/// Where a candidate's record goes.
#[derive(Clone, Copy)]
pub enum Place {
    /// Into a running record, which has its parent.
    Running(u64),
    ChildOf(u64),
    /// Under the kernel that leads when the verdict is recorded, if there is one.
    ChildOfBest,
}

impl Description {
    /// Fails as recording would, so that no candidate is judged in vain.
    pub fn check(&self, mut memory: Memory) -> Result<()> {
        let id = self.open(&mut memory, None)?;
        Closing::default().apply(&mut memory, id)
    }

    fn open(&self, memory: &mut Memory, best: Option<u64>) -> Result<u64> {
        let (delta, dimension) = (self.delta.clone(), self.dimension.clone());
        let parent = match self.place {
            Place::Running(id) => {
                let (delta, dimension) = (Some(delta), dimension.map(Some));
                memory.relabel(id, &Amendment { delta, dimension, ..Amendment::default() })?;
                return Ok(id);
            }
            Place::ChildOf(parent) => Some(parent),
            Place::ChildOfBest => best,
        };
        memory.open(Change { delta, dimension, parent, ..Change::default() })
    }
}

/// Reads a folder's memory as a kernel memory, and refuses any other folder. Nothing is written.
pub fn kernel_memory(store: &Store) -> Result<Memory> {
    ensure!(Plan::of(store).is_none(), needs_one_task(store.folder()));
    let mut memory = store.read()?;
    memory.adopt(&Metric::gen_time())?;
    Ok(memory)
}

/// A task that has proved itself, and the folder that takes its kernels.
pub struct Submissions<'a> {
    store: &'a Store,
    cancel: &'a Cancel,
    task: &'a Task,
    prepared: &'a PreparedTask,
    digest: Digest,
    pub info: TaskInfo,
}

impl<'a> Submissions<'a> {
    pub fn new(
        store: &'a Store,
        cancel: &'a Cancel,
        task: &'a Task,
        prepared: &'a PreparedTask,
        rules: Rules,
    ) -> Result<Self> {
        let digest = Digest::new(task, &prepared.profile)?;
        let info = TaskInfo::new(task, &prepared.profile.facts, rules);
        Ok(Self { store, cancel, task, prepared, digest, info })
    }

    /// Judges a candidate and records the verdict, and gives that with the record's id. `again` has
    /// earlier code judged too. After an error, the candidate has no verdict.
    pub fn submit(
        &self,
        mut candidate: Candidate,
        description: &Description,
        again: bool,
    ) -> Result<(u64, Verdict)> {
        // A C task takes the language from the candidate's own extension.
        if let Some(name) = self.file_name() {
            name.clone_into(&mut candidate.file_name);
        } else if Path::new(&candidate.file_name).extension().is_none() {
            let usual = self.prepared.profile.facts.file_name.clone();
            candidate.file_name = usual.unwrap_or(candidate.file_name);
        }
        let (locks, judge, memory) = self.enter()?;
        drop(locks);
        // While nothing has passed, the user may have repaired the set-up and not the code.
        let has_none = memory.ranked().is_empty();
        let seen =
            if again || has_none { SeenCode::default() } else { SeenCode::in_memory(&memory) };
        judge.expect_evaluator_noise(&memory);
        let verdict = match slot::work(0, Writer::of(candidate.clone()), &judge, &seen).end {
            TaskEnd::Correct(measured, _) => Verdict::Correct(measured),
            TaskEnd::Failed(rejection) => {
                judge.check_machine()?;
                Verdict::Rejected(rejection)
            }
            TaskEnd::CutShort => return Err(anyhow!(INTERRUPTED)),
            TaskEnd::Broken(error) | TaskEnd::Error(error) => return Err(error),
        };
        self.cancel.check()?;
        let has_no_control = has_none && self.prepared.reference().is_none();
        if matches!(verdict, Verdict::Rejected(_))
            && has_no_control
            && self.prepared.profile.is_confined
        {
            self.store.events.emit(Event::SandboxSuspected);
        }
        Ok((self.record(&candidate, description, &verdict)?, verdict))
    }

    /// Measures the leaders again, and writes the result files as a search does at its end.
    pub fn finals(&self, torch_compile: bool, draw_lineage: DrawLineage) -> Result<Summary> {
        let began = Instant::now();
        let (_locks, judge, _) = self.enter()?;
        let finals = &self.finals_by(&judge);
        finals.confirm()?;
        self.cancel.check()?;
        let conclusion = Conclusion {
            task: self.task,
            prepared: self.prepared,
            survey: &self.prepared.survey(),
            finals,
            is_final: true,
            torch_compile,
            stop_reason: "the finals were asked for".to_owned(),
            usage: Meter::spent_in(&self.store.folder().join(LOGS)),
            began,
            draw_lineage,
        };
        conclusion.write()
    }

    /// The name that every candidate's file gets, as in a search.
    fn file_name(&self) -> Option<&str> {
        let starters = self.task.starter.as_ref().and_then(|path| path.file_name()?.to_str());
        let fixed = starters.or(self.prepared.profile.facts.file_name.as_deref());
        fixed.filter(|_| !matches!(self.task.kind, TaskKind::C(_)))
    }

    fn finals_by<'b>(&'b self, judge: &'b SearchJudge<'b>) -> Finals<'b> {
        let Self { store, cancel, .. } = *self;
        let framework_may_win = self.info.rules.allow_framework;
        Finals { store, cancel, judge, file_name: self.file_name(), framework_may_win }
    }

    /// Waits until no other submission changes the folder's times.
    fn wait_for_turn(&self) -> Result<Lock> {
        self.store.create()?;
        let file = self.store.path(Private::SubmitLock);
        Lock::acquire_unless(&file, || self.cancel.is_cancelled())?
            .ok_or_else(|| anyhow!(INTERRUPTED))
    }

    /// Takes the folder, and makes its times comparable with new ones.
    fn enter(&self) -> Result<([Lock; 2], SearchJudge<'a>, Memory)> {
        let turn = self.wait_for_turn()?;
        let search = folder::claim(self.store, false)?;
        let memory = kernel_memory(self.store)?;
        self.refuse_another_task(&memory)?;
        self.info.rules.ensure_fit(&memory)?;
        self.store.update(|memory| memory.adopt(&Metric::gen_time()))?;
        let judge = SearchJudge::new(self.prepared, &memory, self.file_name());
        let memory = bring_up_to_date(&self.finals_by(&judge), &self.digest, &self.info)?;
        // The search's lock is released first, so that the next in turn finds it free.
        Ok(([search, turn], judge, memory))
    }

    /// Keeps a forgotten `--dir` from costing another task's kernels their times. A task that was
    /// edited in its place, or moved under its name, is the same one.
    fn refuse_another_task(&self, memory: &Memory) -> Result<()> {
        let Some(stored) = TaskInfo::of(memory) else { return Ok(()) };
        let has_moved =
            stored.name == self.info.name && !stored.path.as_deref().is_some_and(Path::exists);
        let is_same =
            stored.path == self.info.path || has_moved || !self.digest.differs_in(self.store);
        ensure!(
            is_same || memory.records.is_empty(),
            problem(
                format!(
                    "{} holds the kernels of another task, {}",
                    shown(self.store.folder()),
                    stored.path.as_deref().map_or(stored.name, shown)
                ),
                "one memory holds one task: name another folder with --dir",
            )
        );
        Ok(())
    }

    fn record(
        &self,
        candidate: &Candidate,
        description: &Description,
        verdict: &Verdict,
    ) -> Result<u64> {
        let mut closing = Closing { candidate: Some(candidate.clone()), ..Closing::default() };
        match verdict {
            Verdict::Correct(measured) => closing.measured = Some(measured.clone()),
            Verdict::Rejected(own) => closing.reason = Some(own.message.clone()),
        }
        let _turn = self.wait_for_turn()?;
        ensure!(
            !self.digest.differs_in(self.store),
            problem(
                "another command has changed the folder's task or device in the meantime",
                "submit the candidate again",
            )
        );
        self.store.update_with_retries(self.cancel, |memory| {
            let best = self.info.leader(memory).map(|record| record.id);
            let id = description.open(memory, best)?;
            closing.apply(memory, id)?;
            memory.share_reference_time(|_| true);
            Ok(id)
        })
    }
}
