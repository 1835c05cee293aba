//! One turn of a coding agent: the prompt, the call, and the check of what it changed.

use std::time::Duration;

use anyhow::Result;
use minijinja::context;

use super::answer::AgentAnswer;
use super::guard::Guard;
use super::{Assignment, Proposal, ProposedEdit, Proposer, feedback};
use crate::llm::presets::{self, Role};
use crate::memory::Private;
use crate::night::NightContext;
use crate::night::brief::{Brief, LocalBaseline};
use crate::night::checkout::{Edit, Note, protection};
use crate::night::experiment::plan::Refusal;
use crate::os::files::replace_file;
use crate::os::process::{self, Ending, Finished, keeper};
use crate::record::event::Event;
use crate::support::error::problem;
use crate::support::numbers::some_of;
use crate::support::text::excerpt;

const PROMPT: &str = include_str!("../text/prompt.md");

pub struct AgentProposer {
    /// A preset's name, or a shell command.
    pub agent: String,
    /// The time limit for one turn.
    pub timeout: Duration,
}

impl Proposer for AgentProposer {
    fn recover(&self, cx: NightContext<'_>) -> Result<()> {
        let Some(note) = cx.checkout.notes.read(Note::Turn) else { return Ok(()) };
        let (head, base) = note.split_once(' ').unwrap_or_default();
        if cx.checkout.repository.head()? == head {
            let saved = Edit::capture(cx.checkout, base, &[])?.withdraw(cx.checkout, cx.store)?;
            cx.emit(Event::DeadTurnUndone { saved: saved.as_deref() });
        }
        cx.checkout.notes.remove(Note::Turn);
        Ok(())
    }

    fn propose(&self, cx: NightContext<'_>, assignment: &Assignment) -> Result<Proposal> {
        let (checkout, Assignment { memory, choice, baseline, .. }) = (cx.checkout, assignment);
        let base = baseline.training.commit.as_deref().unwrap_or_default();
        let guard = Guard::before_turn(cx, &memory.settings.protected)?;
        let head = checkout.repository.head()?;
        checkout.notes.write(Note::Turn, &format!("{head} {base}"))?;
        let finished = self.ask(cx, assignment)?;
        checkout.notes.remove(Note::Turn);

        let (guarded, new_files) = (guard.put_back()?, guard.new_files()?);
        // It is taken against the baseline, because the agent may have committed its change.
        let edit = Edit::capture(checkout, base, &new_files)?;
        let withdraw = |cause| -> Result<String> {
            Ok(feedback(cause, edit.withdraw(checkout, cx.store)?.as_deref()))
        };
        if !checkout.repository.is_ancestor_of_head(&head) {
            let cause = withdraw("the agent moved HEAD away from the kept work".to_owned())?;
            checkout.repository.git.run(&["reset", "--quiet", &head])?;
            return Ok(Proposal::Refused(cause));
        }
        if !guarded.is_empty() {
            return withdraw(Refusal::Protected(guarded).describe()).map(Proposal::Refused);
        }
        if !finished.succeeded() {
            let cause = withdraw(excerpt(&finished.account("the agent"), 600))?;
            if finished.ending == Ending::Exited(keeper::NOT_FOUND) {
                return Err(problem(cause, "install the agent, or correct --agent"));
            }
            return Ok(Proposal::Failed(cause));
        }
        let (dimension, delta, recombines) =
            match AgentAnswer::read(&finished.stdout, &choice.dimensions) {
                AgentAnswer::Change { dimension, delta, recombines } => {
                    (dimension, delta, recombines)
                }
                AgentAnswer::Pass { why } => {
                    return Ok(Proposal::Pass { why, saved: edit.withdraw(checkout, cx.store)? });
                }
            };
        let protected =
            protection::changed_between(checkout, base, &edit.tree, &memory.settings.protected)?;
        if !protected.is_empty() {
            return withdraw(Refusal::Protected(protected).describe()).map(Proposal::Refused);
        }
        Ok(Proposal::Edit(ProposedEdit {
            dimension: dimension.unwrap_or_else(|| choice.selected().to_owned()),
            delta: if delta.is_empty() {
                format!("an edit to {}", some_of(&edit.paths))
            } else {
                delta
            },
            recombines: recombines.filter(|id| memory.get(*id).is_ok()),
            edit,
            new_files,
        }))
    }
}

impl AgentProposer {
    /// Runs the agent, and keeps its prompt and its reply in the memory's folder.
    fn ask(&self, cx: NightContext<'_>, assignment: &Assignment) -> Result<Finished> {
        let dimension = assignment.choice.selected();
        cx.emit(Event::AgentAsked { dimension });
        let file = cx.store.save_dated(
            Private::AgentTurns,
            "prompt.md",
            prompt(assignment)?.as_bytes(),
        )?;
        let mut command =
            presets::command(&self.agent, Role::Edit, &file, &cx.checkout.work_folder)?;
        command.env("DUSE_DIMENSION", dimension);
        let finished = process::run(command, self.timeout.into(), cx.cancel)?;
        replace_file(&file.with_extension("reply.txt"), finished.account("the agent").as_bytes())?;
        Ok(finished)
    }
}

fn prompt(Assignment { memory, choice, baseline, feedback }: &Assignment) -> Result<String> {
    let context = context! {
        metric => memory.metric.describe(),
        command => memory.settings.command.clone(),
        budget => memory.settings.budget_seconds.map(|seconds| seconds.to_string()),
        protected => memory.settings.protected.clone(),
        brief => Brief::new(memory, choice, &LocalBaseline::Found(baseline)).text(),
        dimension => choice.selected(),
        dimensions => choice.dimensions.iter().map(|dimension| dimension.name.clone()).collect::<Vec<_>>(),
        feedback => feedback.as_deref(),
    };
    Ok(minijinja::Environment::new().render_str(PROMPT, context)? + "\n")
}
