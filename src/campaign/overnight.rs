//! The loop: brief, agent, try, again.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::experiment::Experiment;
use super::plan::{Refusal, Request};
use super::supervisor::{DeadEdit, clear_dead};
use super::turn::{self, Reply};
use super::workspace::some_of;
use super::{Workspace, claim};
use crate::error::{notice, problem};
use crate::memory::{Record, Status};
use crate::process::{Ending, TICK, interrupt, keeper};
use crate::report::records::experiment_account;
use crate::text::{excerpt, read_bytes_if_present, replace_file, shown};

/// So many crashes in a row point to the machine, and not to the ideas.
const MOST_CRASHES: usize = 10;

pub struct Options {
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
    options: &'a Options,
    began: Instant,
    experiments: Vec<u64>,
    passes: usize,
    feedback: Option<String>,
    /// A record whose repetition the last round refused. An agent that insists may have its run.
    warned_of: Option<u64>,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<Night> {
    let _worktree = workspace.lock()?;
    let mut state = Loop {
        workspace,
        options,
        began: Instant::now(),
        experiments: Vec::new(),
        passes: 0,
        feedback: None,
        warned_of: None,
    };
    clear_dead(&workspace.store, Some(workspace), DeadEdit::Undo)?;
    let run_length = state.ensure_baseline()?;
    let end = state.rounds(run_length);
    Ok(Night { experiments: state.experiments, passes: state.passes, end })
}

impl Loop<'_> {
    /// Gives how long a run takes. Commits that no experiment measured get a baseline of their own,
    /// or the first discard would undo them.
    fn ensure_baseline(&self) -> Result<Duration> {
        let workspace = self.workspace;
        let memory = workspace.store.read()?;
        let uncommitted = workspace.capture(&workspace.repository.head()?, &[])?.paths;
        let mut baseline =
            workspace.baseline(&memory, &workspace.setup(&memory.settings, None)?)?.cloned();
        if let Some(commit) = baseline.as_ref().and_then(|baseline| baseline.commit.clone()) {
            if !uncommitted.is_empty() {
                return Err(problem(
                    format!("{} has changes that are not committed", some_of(&uncommitted)),
                    "run them with `duse try`, or commit, stash or restore them",
                ));
            }
            if !workspace.capture(&commit, &[])?.paths.is_empty() {
                baseline = None;
            }
        }
        let baseline = match baseline {
            Some(baseline) => baseline,
            None => {
                let request = Request {
                    delta: "baseline".to_owned(),
                    new_baseline: true,
                    ..Request::default()
                };
                let plan = workspace.plan(&memory, request)?.map_err(Refusal::into_error)?;
                self.conduct(Experiment::open(workspace, plan)?)?
            }
        };
        if baseline.status != Status::Keep {
            return Err(problem(
                "the baseline run failed",
                format!("`duse show {}` has its log", baseline.id),
            ));
        }
        Ok(Duration::try_from_secs_f64(baseline.wall_seconds.unwrap_or_default())
            .unwrap_or_default())
    }

    fn conduct(&self, experiment: Experiment<'_>) -> Result<Record> {
        let id = experiment.run()?;
        let memory = self.workspace.store.read()?;
        notice(experiment_account(&memory, memory.get(id)?).trim_end());
        memory.get(id).cloned()
    }

    fn reason_to_stop(&self) -> Option<&'static str> {
        if interrupt::requested() {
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
        let (mut setbacks, mut passes, mut crashes) = (0, 0, 0);
        loop {
            if let Some(reason) = self.reason_to_stop() {
                return Ok(reason.to_owned());
            }
            let round = self.round()?;
            self.feedback = None;
            let (cause, backs_off) = match round {
                Round::Ran(record) => {
                    self.experiments.push(record.id);
                    (setbacks, passes) = (0, 0);
                    crashes = if record.status == Status::Crash { crashes + 1 } else { 0 };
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
                _ if interrupt::requested() => continue,
                Round::Refused(cause) => (cause, false),
                Round::Failed(cause) => (cause, true),
            };
            setbacks += 1;
            if setbacks > self.options.retries {
                return Err(problem(
                    format!(
                        "the agent gave nothing to run {setbacks} times in a row. The last time, {cause}"
                    ),
                    format!(
                        "its prompts and replies are in {}",
                        shown(&self.workspace.store.private().join("agent"))
                    ),
                ));
            }
            // In step with a run's length: minutes for a real trainer, whose night can outlast an outage.
            let pause = if backs_off {
                run_length.max(Duration::from_secs(1)) / 4 * (1 << (setbacks - 1).min(4))
            } else {
                Duration::ZERO
            };
            notice(format_args!("{cause}\nasking again in {:.0} s", pause.as_secs_f64()));
            self.feedback = Some(format!("It led to no experiment: {cause}"));
            let resume = Instant::now() + pause;
            while Instant::now() < resume && self.reason_to_stop().is_none() {
                std::thread::sleep(TICK);
            }
        }
    }

    fn round(&mut self) -> Result<Round> {
        let workspace = self.workspace;
        let (memory, choice, claim) = claim::choose_dimension(&workspace.store)?;
        let setup = workspace.setup(&memory.settings, None)?;
        let baseline = workspace
            .baseline(&memory, &setup)?
            .ok_or_else(|| workspace.missing_baseline(&memory, &setup))?;
        let base = baseline.commit.clone().unwrap_or_default();
        let settings_file = &workspace.store.location.settings_file;
        let settings = read_bytes_if_present(settings_file)?.unwrap_or_default();
        workspace.remember_untracked()?;

        notice(format_args!("asking the agent for a change in {}", choice.selected()));
        let prompt = turn::prompt(&memory, &choice, baseline, self.feedback.as_deref())?;
        let finished = workspace.ask(
            &self.options.agent,
            &prompt,
            choice.selected(),
            self.options.agent_timeout,
        )?;
        let new_files = workspace.new_untracked()?;
        let withdraw = |cause: String| self.withdraw(&base, &new_files, cause);

        let settings_now = read_bytes_if_present(settings_file)?.unwrap_or_default();
        if settings_now != settings {
            let saved = workspace.store.keep_dated("refused", "duse.toml", &settings_now)?;
            replace_file(settings_file, &settings)?;
            return withdraw(format!(
                "the edit changes duse.toml, which is protected (see {})",
                shown(&saved)
            ))
            .map(Round::Refused);
        }
        if !finished.succeeded() {
            let cause = withdraw(excerpt(&finished.account("the agent"), 600))?;
            if finished.ending == Ending::Exited(keeper::NOT_FOUND) {
                return Err(problem(cause, "install the agent, or correct --agent"));
            }
            return Ok(Round::Failed(cause));
        }
        let (dimension, delta, recombines) = match Reply::read(&finished.stdout, &choice.dimensions)
        {
            Reply::Change { dimension, delta, recombines } => (dimension, delta, recombines),
            Reply::Pass { why } => {
                notice(withdraw(format!("the agent passed on {}", choice.selected()))?);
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
        let plan = match workspace.plan(&memory, request.clone())? {
            Err(Refusal::Repeats { earlier, on_same_baseline: false, .. })
                if warned_of == Some(earlier) =>
            {
                workspace.plan(&memory, Request { again: true, ..request })?
            }
            plan => plan,
        };
        match plan {
            Ok(plan) => {
                let experiment = Experiment::open(workspace, plan)?;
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
        let edit = self.workspace.capture(base, new_files)?;
        if edit.paths.is_empty() {
            return Ok(cause);
        }
        let saved = self.workspace.store.keep_dated(
            "refused",
            "edit.patch",
            &self.workspace.patch(&edit)?,
        )?;
        self.workspace.undo(&edit, "Undo an edit that was not run\n")?;
        Ok(format!("{cause}\nThe edit was undone, and is saved in {}", shown(&saved)))
    }
}

fn crash_feedback(record: &Record) -> Option<String> {
    let lines = record.last_lines.as_ref()?.join("\n");
    Some(format!(
        "#{} crashed, and was undone. If that was a slip, you may make the change again, corrected, under its own dimension ({}). \
         The log ended with:\n\n{lines}",
        record.id,
        record.dimension.as_deref().unwrap_or_default(),
    ))
}
