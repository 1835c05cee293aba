//! The generator that has a language model, or an agent, write and repair candidates.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rand::rngs::StdRng;
use serde_json::{Map, json};

use super::prompt::Prompter;
use super::reply::{self, Answer, Entry, Expected};
use super::revision::Revisions;
use super::template::Template;
use super::{Draft, Generator, Offer, TaskProposal, Writer};
use crate::decide::parent::placeholder_delta;
use crate::evaluate::Candidate;
use crate::llm::meter::Meter;
use crate::llm::{LlmBackend, Message, Reply, transcript};
use crate::memory::Memory;
use crate::os::files::{read_text, shown};
use crate::record::Record;
use crate::support::text::excerpt;

const REPAIR: &str = include_str!("text/repair.md");
const ERROR_WIDTH: usize = 4000;

/// What all tasks of a run share.
pub struct GeneratorContext {
    pub backend: Arc<LlmBackend>,
    pub meter: Arc<Meter>,
    /// The folder that keeps every prompt and reply.
    pub logs: PathBuf,
    /// The name of a candidate's file. Where the task does not fix it, the code fence gives it.
    pub file_name: Option<String>,
    /// What a candidate must define, where the task says.
    pub entry: Option<Entry>,
    pub repairs: usize,
}

pub struct ModelGenerator<'a> {
    pub context: Arc<GeneratorContext>,
    pub prompter: &'a Prompter,
    pub starter: Option<Candidate>,
}

impl ModelGenerator<'_> {
    fn writer(&self, id: u64, prompt: String, revisions: Revisions) -> Writer {
        let file_name = self.context.file_name.as_deref().or(revisions.parents_file_name());
        let extension =
            file_name.and_then(|name| name.rsplit_once('.')).map(|(_, own)| own.to_owned());
        let stable = self.prompter.stable_bytes(&prompt);
        let mut conversation = Conversation {
            context: Arc::clone(&self.context),
            id,
            attempt: 0,
            messages: vec![Message { stable, ..Message::new("user", prompt) }],
            expected: Expected { entry: self.context.entry.clone(), extension },
            revisions,
        };
        Writer {
            repairs: self.context.repairs,
            best_time: None,
            draft: Box::new(move |failure| conversation.next(failure)),
        }
    }
}

impl Generator for ModelGenerator<'_> {
    fn starter(&self) -> Option<TaskProposal> {
        let write = Writer::of(self.starter.clone()?);
        Some(TaskProposal {
            parent: None,
            dimension: None,
            delta: "starter".to_owned(),
            facts: Map::new(),
            write,
        })
    }

    fn propose(
        &self,
        offer: &Offer,
        memory: &Memory,
        rng: &mut StdRng,
    ) -> Result<Option<TaskProposal>> {
        let id = memory.next_id();
        let delta = placeholder_delta(offer.parent);
        let write = self.writer(
            id,
            self.prompter.render(id, offer, memory, rng)?,
            Revisions::of_parent(offer.parent, memory),
        );
        Ok(Some(TaskProposal {
            parent: offer.parent,
            dimension: offer.dimension.clone(),
            delta,
            facts: Map::new(),
            write,
        }))
    }

    fn resume(&self, record: &Record, memory: &Memory, rng: &mut StdRng) -> Result<Writer> {
        let offer = Offer {
            parent: record.parent,
            dimension: record.dimension.clone(),
            ..Offer::default()
        };
        let prompt = read_text(&log_file(&self.context.logs, record.id, 1, "prompt"));
        Ok(self.writer(
            record.id,
            prompt.or_else(|_| self.prompter.render(record.id, &offer, memory, rng))?,
            Revisions::of_parent(record.parent, memory),
        ))
    }
}

fn log_file(logs: &Path, id: u64, attempt: usize, what: &str) -> PathBuf {
    logs.join(format!("{id}-{attempt}-{what}.md"))
}

struct Conversation {
    context: Arc<GeneratorContext>,
    id: u64,
    attempt: usize,
    /// The prompt and the latest reply only, so that repairs do not outgrow the model's context.
    messages: Vec<Message>,
    expected: Expected,
    revisions: Revisions,
}

impl Conversation {
    fn next(&mut self, failure: Option<&str>) -> Result<Draft> {
        self.attempt += 1;
        if let Some(failure) = failure {
            let repair = Template::compile(REPAIR.to_owned())?.fill(json!({
                "error": excerpt(failure, ERROR_WIDTH),
                "base": self.revisions.base(),
                "unseen": self.revisions.unseen_attempt(),
            }))?;
            self.messages.push(Message::new("user", repair));
        }
        let Some(Reply { text, flaw, is_refusal, .. }) = self.ask()? else {
            return Ok(Draft::Withheld);
        };
        let answer = reply::without_reasoning(&text);
        let shown = Some(answer.trim()).filter(|text| !text.is_empty());
        self.messages.truncate(1);
        self.messages.push(Message::new("assistant", shown.unwrap_or("(nothing)").to_owned()));
        // The last line of a flawed reply may be half of a lesson.
        let end = if flaw.is_some() { answer.rfind('\n').unwrap_or(0) } else { answer.len() };
        let Answer { body, notes, .. } = reply::read(&answer[..end], &self.expected);
        Ok(match self.revisions.add(flaw.map_or(body.map_err(str::to_owned), Err)) {
            Err(reason) if is_refusal => Draft::Refused(reason),
            Err(reason) => Draft::Unusable(reason, notes),
            Ok(Candidate { file_name, code }) => {
                let file_name = self.context.file_name.clone().unwrap_or(file_name);
                Draft::Code(Candidate { file_name, code }, notes)
            }
        })
    }

    /// Gets the next reply. A whole reply that an earlier start of the run has paid for is used
    /// again.
    fn ask(&self) -> Result<Option<Reply>> {
        let GeneratorContext { backend, meter, logs, .. } = &*self.context;
        let file = |what| log_file(logs, self.id, self.attempt, what);
        if let Ok(text) = read_text(&file("reply")) {
            return Ok(Some(Reply { text, ..Reply::default() }));
        }
        if meter.is_closed() {
            return Ok(None);
        }
        save(&file("prompt"), &transcript(&self.messages))?;
        let Some(mut reply) = backend.ask(&self.messages, meter, logs)? else {
            return Ok(None);
        };
        reply.flaw.take_if(|_| reply::read(&reply.text, &self.expected).ends_in_snippet);
        save(&file(if reply.flaw.is_none() { "reply" } else { "unfinished-reply" }), &reply.text)?;
        Ok(Some(reply))
    }
}

/// Writes a file so that it is whole or absent, without the wait for the disk that would idle the
/// slot.
fn save(path: &Path, text: &str) -> Result<()> {
    let partial = path.with_extension("partial");
    fs::write(&partial, text)
        .and_then(|()| fs::rename(&partial, path))
        .with_context(|| format!("cannot write {}", shown(path)))
}
