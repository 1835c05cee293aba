//! The loop: brief, agent, try, again.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::checkout::Workspace;
use super::experiment::Experiment;
use super::experiment::lease::{DeadEdit, clear_dead};
use super::experiment::plan::{Refusal, Request};
use super::proposal::agent::{self, AgentAnswer};
use super::proposal::claim;
use super::proposal::guard::Guard;
use crate::memory::Private;
use crate::os::files::shown;
use crate::os::process::{Ending, keeper};
use crate::record::event::Event;
use crate::record::{Record, State};
use crate::support::cancel::{Cancel, sleep_unless};
use crate::support::error::problem;
use crate::support::numbers::{counted, some_of};
use crate::support::text::excerpt;

/// So many crashes in a row point to the machine, and not to the ideas.
const MOST_CRASHES: usize = 10;
/// Exists while an agent is at work, and names HEAD and the baseline's commit.
const TURN: &str = "turn";

pub struct NightOptions {
    pub agent: String,
    pub max: Option<usize>,
    pub duration: Option<Duration>,
    pub agent_timeout: Duration,
    pub retries: u32,
}

pub struct Night {
    /// The records of this loop's experiments, without any baseline that it measured.
    pub experiments: Vec<u64>,
    pub passes: usize,
    /// Why it ended; an error if it could not go on.
    pub end: Result<String>,
}

enum Round {
    Ran(Box<Record>),
    Passed,
    /// With the text for the next prompt.
    Refused(String),
    Failed(String),
}

struct Loop<'a> {
    workspace: &'a Workspace,
    options: &'a NightOptions,
    cancel: &'a Cancel,
    began: Instant,
    experiments: Vec<u64>,
    passes: usize,
    feedback: Option<String>,
    /// A record whose repetition the last round refused. An agent that insists may have its run.
    warned_of: Option<u64>,
}

pub fn run(workspace: &Workspace, options: &NightOptions, cancel: &Cancel) -> Result<Night> {
    let _worktree = workspace.lock()?;
    let mut state = Loop {
        workspace,
        options,
        cancel,
        began: Instant::now(),
        experiments: Vec::new(),
        passes: 0,
        feedback: None,
        warned_of: None,
    };
    clear_dead(&workspace.store, Some(workspace), DeadEdit::Undo)?;
    state.clear_dead_turn()?;
    let run_length = state.ensure_baseline(true)?.training.wall_seconds.unwrap_or_default();
    let end = state.rounds(Duration::try_from_secs_f64(run_length).unwrap_or_default());
    Ok(Night { experiments: state.experiments, passes: state.passes, end })
}

impl Loop<'_> {
    /// Undoes what an agent left when an earlier loop was killed during its turn.
    fn clear_dead_turn(&self) -> Result<()> {
        let marker = self.workspace.state_file(TURN);
        if let Ok(note) = fs::read_to_string(&marker) {
            let (head, base) = note.split_once(' ').unwrap_or_default();
            if self.workspace.repository.head()? == head {
                let saved = self.undo(base, &[])?;
                self.workspace.store.events.emit(Event::DeadTurnUndone { saved: saved.as_deref() });
            }
            fs::remove_file(marker)?;
        }
        Ok(())
    }

    /// Changes that no experiment measured get a baseline of their own, or a discard would undo them.
    fn ensure_baseline(&self, at_start: bool) -> Result<Record> {
        let workspace = self.workspace;
        let memory = workspace.store.read()?;
        let setup = workspace.setup(&memory.settings, None)?;
        let uncommitted =
            || Ok::<_, anyhow::Error>(workspace.capture(&workspace.repository.head()?, &[])?.paths);
        match workspace.baseline(&memory, &setup)? {
            Some(_) if at_start && !uncommitted()?.is_empty() => {
                return Err(problem(
                    format!("{} has changes that are not committed", some_of(&uncommitted()?)),
                    "run them with `duse try`, or commit, stash or restore them",
                ));
            }
            Some(baseline)
                if workspace
                    .capture(baseline.training.commit.as_deref().unwrap_or_default(), &[])?
                    .paths
                    .is_empty() =>
            {
                return Ok(baseline.clone());
            }
            // Only a person may decide that the evaluation has changed.
            None if workspace
                .nearest_keep(&memory)?
                .is_some_and(|(_, earlier)| earlier.protected != setup.protected) =>
            {
                return Err(workspace.missing_baseline(&memory, &setup));
            }
            _ => {}
        }
        let request =
            Request { delta: "baseline".to_owned(), new_baseline: true, ..Request::default() };
        let plan = workspace.plan(&memory, request)?.map_err(Refusal::into_error)?;
        let baseline = self.conduct(Experiment::open(workspace, plan, self.cancel)?)?;
        if baseline.state() != State::Keep {
            return Err(problem(
                "the baseline run failed",
                format!("`duse show {}` has its log", baseline.id),
            ));
        }
        match uncommitted()? {
            written if written.is_empty() => Ok(baseline),
            written => Err(problem(
                format!("the tracked {} changed during the baseline run", some_of(&written)),
                "if the trainer writes it, take it out of git with `git rm --cached`",
            )),
        }
    }

    fn conduct(&self, experiment: Experiment<'_>) -> Result<Record> {
        let id = experiment.run()?;
        let memory = self.workspace.store.read()?;
        self.workspace.store.events.emit(Event::RunEnded(&memory.report_of(memory.get(id)?)));
        memory.get(id).cloned()
    }

    fn reason_to_stop(&self) -> Option<&'static str> {
        if self.cancel.is_cancelled() {
            Some("interrupted")
        } else if self.options.max.is_some_and(|max| self.experiments.len() >= max) {
            Some("the count is reached")
        } else {
            self.options
                .duration
                .filter(|duration| self.began.elapsed() >= *duration)
                .map(|_| "the time is up")
        }
    }

    fn rounds(&mut self, run_length: Duration) -> Result<String> {
        let (mut setbacks, mut passes, mut crashes, mut unfinished) = (0, 0, 0, 0);
        loop {
            if let Some(reason) = self.reason_to_stop() {
                return Ok(reason.to_owned());
            }
            let round = self.round()?;
            self.feedback = None;
            let (cause, backs_off) = match round {
                Round::Ran(record) if record.state() == State::Unfinished => {
                    unfinished += 1;
                    if unfinished == MOST_CRASHES {
                        return Err(problem(
                            format!("{unfinished} runs in a row ended with no verdict"),
                            format!("`duse show {}` has the reason", record.id),
                        ));
                    }
                    continue;
                }
                Round::Ran(record) => {
                    unfinished = 0;
                    self.experiments.push(record.id);
                    (setbacks, passes) = (0, 0);
                    crashes = if record.state() == State::Crash { crashes + 1 } else { 0 };
                    if crashes == MOST_CRASHES {
                        return Err(problem(
                            format!("{crashes} experiments in a row crashed"),
                            "check the machine with `duse try --repeat`",
                        ));
                    }
                    self.feedback = crash_feedback(&record);
                    continue;
                }
                Round::Passed => {
                    (setbacks, passes, self.passes) = (0, passes + 1, self.passes + 1);
                    if passes >= 3 * self.workspace.store.read()?.dimensions().iter().len() {
                        return Ok(format!("the agent passed {passes} times in a row"));
                    }
                    continue;
                }
                _ if self.cancel.is_cancelled() => continue,
                Round::Refused(cause) => (cause, false),
                Round::Failed(cause) => (cause, true),
            };
            setbacks += 1;
            if setbacks > self.options.retries {
                return Err(problem(
                    format!(
                        "the agent gave nothing to run in {}. The last time, {cause}",
                        counted(setbacks as usize, "attempt")
                    ),
                    format!(
                        "its prompts and replies are in {}",
                        shown(&self.workspace.store.path(Private::AgentTurns))
                    ),
                ));
            }
            // In step with a run's length: minutes for a real trainer, whose night can outlast an outage.
            let pause = if backs_off {
                run_length.max(Duration::from_secs(1)) / 4 * (1 << (setbacks - 1).min(4))
            } else {
                Duration::ZERO
            };
            self.workspace.store.events.emit(Event::TurnFailed { cause: &cause, pause });
            self.feedback = Some(format!("It led to no experiment: {cause}"));
            sleep_unless(pause, || self.reason_to_stop().is_some());
        }
    }

    fn round(&mut self) -> Result<Round> {
        let workspace = self.workspace;
        let baseline = self.ensure_baseline(false)?;
        let base = baseline.training.commit.clone().unwrap_or_default();
        let (memory, choice, claim) = claim::choose_dimension(&workspace.store)?;
        let guard = Guard::before_turn(workspace, &memory.settings.protected)?;
        let (head, marker) = (workspace.repository.head()?, workspace.state_file(TURN));
        fs::write(&marker, format!("{head} {base}"))?;

        workspace.store.events.emit(Event::AgentAsked { dimension: choice.selected() });
        let prompt = agent::prompt(&memory, &choice, &baseline, self.feedback.as_deref())?;
        let finished = workspace.ask(
            &self.options.agent,
            &prompt,
            choice.selected(),
            self.options.agent_timeout,
            self.cancel,
        )?;
        fs::remove_file(marker)?;
        let (guarded, new_files) = (guard.put_back()?, guard.new_files()?);
        let withdraw = |cause: String| self.withdraw(&base, &new_files, cause);
        if !workspace.repository.is_ancestor_of_head(&head) {
            let cause = withdraw("the agent moved HEAD away from the kept work".to_owned())?;
            workspace.repository.git.run(&["reset", "--quiet", &head])?;
            return Ok(Round::Refused(cause));
        }
        if !guarded.is_empty() {
            return withdraw(Refusal::Protected(guarded).describe()).map(Round::Refused);
        }
        if !finished.succeeded() {
            let cause = withdraw(excerpt(&finished.account("the agent"), 600))?;
            if finished.ending == Ending::Exited(keeper::NOT_FOUND) {
                return Err(problem(cause, "install the agent, or correct --agent"));
            }
            return Ok(Round::Failed(cause));
        }
        let (dimension, delta, recombines) =
            match AgentAnswer::read(&finished.stdout, &choice.dimensions) {
                AgentAnswer::Change { dimension, delta, recombines } => {
                    (dimension, delta, recombines)
                }
                AgentAnswer::Pass { why } => {
                    let saved = self.undo(&base, &new_files)?;
                    workspace.store.events.emit(Event::AgentPassed {
                        dimension: choice.selected(),
                        saved: saved.as_deref(),
                    });
                    workspace.store.update(|memory| memory.pass(choice.selected(), why.clone()))?;
                    return Ok(Round::Passed);
                }
            };
        // Checked against the baseline, because the agent may have committed its change.
        let edit = workspace.capture(&base, &new_files)?;
        let protected =
            workspace.protected_between(&base, &edit.tree, &memory.settings.protected)?;
        if !protected.is_empty() {
            return withdraw(Refusal::Protected(protected).describe()).map(Round::Refused);
        }
        let request = Request {
            dimension: dimension.or(Some(choice.selected().to_owned())),
            delta: if delta.is_empty() {
                format!("an edit to {}", some_of(&edit.paths))
            } else {
                delta
            },
            recombines: recombines.filter(|id| memory.get(*id).is_ok()),
            new_files: new_files.clone(),
            ..Request::default()
        };
        let memory = workspace.store.read()?;
        let warned_of = self.warned_of.take();
        let plan = match workspace
            .plan(&memory, request.clone())
            .inspect_err(|_| _ = self.withdraw(&base, &new_files, String::new()))?
        {
            Err(Refusal::Repeats { earlier, on_same_baseline: false, .. })
                if warned_of == Some(earlier) =>
            {
                workspace.plan(&memory, Request { again: true, ..request })?
            }
            plan => plan,
        };
        match plan {
            Ok(plan) => {
                let experiment = Experiment::open(workspace, plan, self.cancel)?;
                drop(claim);
                self.conduct(experiment).map(Box::new).map(Round::Ran)
            }
            Err(Refusal::NoEdit { .. }) => {
                Ok(Round::Failed("the agent changed nothing".to_owned()))
            }
            Err(refusal) => {
                if let Refusal::Repeats { earlier, .. } = refusal {
                    self.warned_of = Some(earlier);
                }
                self.withdraw(&base, &new_files, refusal.describe()).map(Round::Refused)
            }
        }
    }

    /// Saves and undoes whatever the agent changed, and adds that to `cause`.
    fn withdraw(&self, base: &str, new_files: &[String], cause: String) -> Result<String> {
        Ok(match self.undo(base, new_files)? {
            Some(saved) => {
                format!("{cause}\nThe edit was undone, and is saved in {}", shown(&saved))
            }
            None => cause,
        })
    }

    fn undo(&self, base: &str, new_files: &[String]) -> Result<Option<PathBuf>> {
        let edit = self.workspace.capture(base, new_files)?;
        if edit.paths.is_empty() {
            return Ok(None);
        }
        let saved = self.workspace.store.save_dated(
            Private::Refused,
            "edit.patch",
            &self.workspace.patch(&edit)?,
        )?;
        self.workspace.undo(&edit, "Undo an edit that was not run\n")?;
        Ok(Some(saved))
    }
}

fn crash_feedback(record: &Record) -> Option<String> {
    let lines = record.training.last_lines.as_ref()?.join("\n");
    Some(format!(
        "#{} crashed, and was undone. If that was a slip, you may make the change again, corrected, under its own dimension ({}). \
         The log ended with:\n\n{lines}",
        record.id,
        record.dimension.as_deref().unwrap_or_default(),
    ))
}
