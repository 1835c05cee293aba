//! One turn of a coding agent: the prompt, the call, and the check of what it changed.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use minijinja::context;

use super::agent_checkout::{AgentChanges, AgentCheckout};
use super::answer::{self, AgentAnswer};
use super::{Assignment, Failure, Proposal, ProposedEdit, feedback, set_aside};
use crate::llm::agent_output::AgentOutput;
use crate::llm::labelled::Label;
use crate::llm::presets::{self, Role};
use crate::llm::{Usage, usage_limit};
use crate::memory::{EXPERIMENTS, Private, RESCUE_POOL, settings};
use crate::night::NightContext;
use crate::night::brief::{Brief, LocalBaseline};
use crate::night::checkout::file_kind::{FileKind, is_document};
use crate::night::checkout::{Checkout, PROGRAM};
use crate::night::experiment::plan::RunRequest;
use crate::night::experiment::refusal::Refusal;
use crate::os::files::replace_file;
use crate::os::git::{self, Git};
use crate::os::process::{self, Ending, keeper};
use crate::record::event::Event;
use crate::support::error::problem;
use crate::support::numbers::some_of;
use crate::support::sync::lock;
use crate::support::text::{excerpt, shell_word};

const PROMPT: &str = include_str!("../text/prompt.md");

pub struct AgentProposer {
    /// A preset's name, or a shell command.
    agent: String,
    /// The time limit for one turn.
    timeout: Duration,
    /// The checkouts that no turn is using.
    spare: Mutex<Vec<AgentCheckout>>,
}

impl AgentProposer {
    pub fn new(agent: &str, timeout: Duration, user: &Checkout) -> Result<Self> {
        ensure_installed(agent)?;
        let spare = Mutex::new(vec![AgentCheckout::new(user)?]);
        Ok(Self { agent: with_program_found(agent, user), timeout, spare })
    }

    /// Has the agent edit the assignment's commit, and changes none of the user's files. Several
    /// turns may run at once. An error ends the night.
    pub fn propose(
        &self,
        cx: NightContext<'_>,
        assignment: &Assignment,
        usage: &mut Usage,
    ) -> Result<Proposal> {
        let spare = lock(&self.spare).pop();
        let checkout = spare.map_or_else(|| AgentCheckout::new(cx.checkout), Ok)?;
        let proposal = self.take_turn(cx, &checkout, assignment, usage);
        lock(&self.spare).push(checkout);
        proposal
    }

    fn take_turn(
        &self,
        cx: NightContext<'_>,
        checkout: &AgentCheckout,
        assignment: &Assignment,
        usage: &mut Usage,
    ) -> Result<Proposal> {
        let Assignment { memory, choice, head, in_flight, .. } = assignment;
        let placed = Vec::from_iter(in_flight.iter().flat_map(|own| &own.paths));
        let start = match checkout.prepare(cx.checkout, head, &placed) {
            Ok(start) => start,
            Err(cause) => {
                return Ok(Proposal::Failed(
                    Failure::Error,
                    format!("the agent's checkout cannot be made: {cause:#}"),
                ));
            }
        };
        let prompt = prompt(assignment)?;
        let output = self.ask(cx, &checkout.folder, &prompt, choice.selected())?;
        let changes = checkout.changes(cx.checkout, &start);
        let answer = AgentAnswer::read(output.text(), &choice.dimensions);
        let has_work = matches!(answer, AgentAnswer::Pass { .. })
            || changes.as_ref().is_ok_and(|changes| !changes.edit.paths.is_empty());
        let is_limited = usage_limit::has_stopped(&output, has_work);
        *usage = output.usage(&prompt, is_limited);
        let changes = match changes {
            Ok(changes) => changes,
            Err(cause) => {
                return Ok(Proposal::Refused(format!("its edit cannot be read: {cause:#}")));
            }
        };
        let patch = changes.edit.patch(&cx.checkout.repository)?;
        let explain = |cause| {
            Ok::<_, anyhow::Error>(feedback(cause, set_aside(cx.store, &patch)?.as_deref()))
        };
        for (path, content) in &changes.outside {
            let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
            cx.store.save_dated(Private::Refused, &name, content)?;
        }
        let mut account = excerpt(&output.account(), 600);
        match output.finished.ending {
            _ if output.succeeded() && !is_limited => {}
            Ending::Exited(keeper::NOT_FOUND) => {
                let hint = "install the agent, or correct --agent. It starts in a checkout of its \
                            own, so give any file outside git by its full path";
                return Err(problem(explain(account)?, hint));
            }
            ending => {
                account += if let Ending::TimedOut(_) = ending {
                    "\n--agent-timeout sets that limit"
                } else {
                    ""
                };
                let failure = if is_limited { Failure::UsageLimit } else { Failure::Error };
                return Ok(Proposal::Failed(failure, explain(account)?));
            }
        }
        let lesson = answer::remark(output.text(), Label::Lesson);
        let (dimension, delta, recombines) = match answer {
            AgentAnswer::Change { dimension, delta, recombines } => (dimension, delta, recombines),
            AgentAnswer::Pass { why } => {
                return Ok(Proposal::Pass { why, lesson, saved: set_aside(cx.store, &patch)? });
            }
        };
        let excluded =
            dimension.clone().filter(|name| choice.allowed().all(|own| own.name != *name));
        if let Some(refusal) = trespass(cx.checkout, &changes).or(excluded.map(Refusal::Excluded)) {
            return explain(refusal.describe()).map(Proposal::Refused);
        }
        let left_out = Vec::from_iter(changes.outside.into_keys().chain(changes.ignored));
        let left_out = (!left_out.is_empty()).then(|| {
            format!(
                "the agent's change to {} is no part of the edit, since that file is ignored or not committed",
                some_of(&left_out)
            )
        });
        if patch.is_empty() {
            let cause = left_out.unwrap_or("the agent changed nothing".to_owned());
            return Ok(Proposal::Failed(Failure::Idle, cause));
        }
        let request = RunRequest {
            dimension: dimension.or_else(|| Some(choice.selected().to_owned())),
            delta: if delta.is_empty() {
                format!("an edit to {}", some_of(&changes.edit.paths))
            } else {
                delta
            },
            recombines: recombines.filter(|id| memory.get(*id).is_ok()),
            remarks: Vec::from_iter(left_out),
            hypothesis: answer::remark(output.text(), Label::Hypothesis),
            lesson,
            ..RunRequest::default()
        };
        Ok(Proposal::Edit(Box::new(ProposedEdit { made: changes.edit, patch, request })))
    }

    /// Runs the agent, and keeps its prompt and its reply in the memory's folder.
    fn ask(
        &self,
        cx: NightContext<'_>,
        folder: &Path,
        prompt: &str,
        dimension: &str,
    ) -> Result<AgentOutput> {
        cx.emit(Event::AgentAsked { dimension });
        let file = cx.store.save_dated(Private::AgentTurns, "prompt.md", prompt.as_bytes())?;
        let mut command = presets::command(&self.agent, Role::Edit, &file, folder, cx.cancel)?;
        git::clear_variables(
            command.env("DUSE_DIMENSION", dimension).env("DUSE_DIR", cx.store.folder()),
        );
        let output = AgentOutput::read(process::run(command, self.timeout.into(), cx.cancel)?);
        replace_file(&file.with_extension("reply.txt"), output.account().as_bytes())?;
        Ok(output)
    }
}

/// Fails if the command begins with a name that the shell does not know. A slip then costs no baseline.
fn ensure_installed(agent: &str) -> Result<()> {
    let program = agent.split_whitespace().next().unwrap_or_default();
    let is_name = program.chars().all(|own| own.is_alphanumeric() || "._-".contains(own));
    let look = || Command::new("sh").args(["-c", "command -v -- \"$0\"", program]).output();
    if is_name && look().is_ok_and(|found| !found.status.success()) {
        return Err(problem(
            format!("the agent `{program}` is not found"),
            format!(
                "install the agent, or correct --agent. A file in this folder is `./{program}`"
            ),
        ));
    }
    Ok(())
}

/// The command with the full path of its program, if that is one such as `.venv/bin/agent`, which
/// git ignores or which lies outside the repository.
fn with_program_found(agent: &str, user: &Checkout) -> String {
    let program = agent.split_whitespace().next().unwrap_or_default();
    let path = user.work_folder.join(program);
    let listing = [
        "--literal-pathspecs",
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
        "--",
        program,
    ];
    let is_in_checkout =
        || Git::at(&user.work_folder).run(&listing).is_ok_and(|own| !own.is_empty());
    if program.contains('/') && path.is_file() && !is_in_checkout() {
        return agent.replacen(program, &shell_word(&path.to_string_lossy()), 1);
    }
    agent.to_owned()
}

/// Refuses a turn that changed its instructions, the memory, or code that git does not track.
fn trespass(user: &Checkout, changes: &AgentChanges) -> Option<Refusal> {
    let (own, others): (Vec<_>, Vec<_>) =
        changes.outside.keys().cloned().partition(|path| user.is_own(path));
    let is_guarded = |path: &String| {
        [settings::FILE, PROGRAM, EXPERIMENTS, RESCUE_POOL]
            .iter()
            .any(|name| Path::new(path).ends_with(name))
    };
    let guarded = Vec::from_iter(own.into_iter().filter(is_guarded));
    let untracked = Vec::from_iter(
        others.into_iter().filter(|path| FileKind::of(path).is_source() && !is_document(path)),
    );
    if guarded.is_empty() {
        (!untracked.is_empty()).then_some(Refusal::InTheWay(untracked))
    } else {
        Some(Refusal::Protected(guarded))
    }
}

fn prompt(
    Assignment { memory, choice, baseline, feedback, in_flight, .. }: &Assignment,
) -> Result<String> {
    let context = context! {
        metric => memory.metric.describe(),
        command => memory.settings.command.clone(),
        budget => memory.settings.budget_seconds.filter(|_| memory.project_kind().is_training()).map(|seconds| seconds.to_string()),
        protected => memory.settings.protected.clone(),
        brief => Brief::new(memory, choice, &LocalBaseline::Found(baseline)).text(),
        dimension => choice.selected(),
        dimensions => choice.allowed().map(|dimension| dimension.name.clone()).collect::<Vec<_>>(),
        feedback => feedback.clone(),
        check => memory.settings.check.clone(),
        is_beside_others => !in_flight.is_empty(),
        in_flight => Vec::from_iter(in_flight.iter().filter_map(|own| own.line.clone())),
    };
    Ok(minijinja::Environment::new().render_str(PROMPT, context)? + "\n")
}
