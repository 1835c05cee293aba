//! Asking a language model, or an agent, for text.

mod client;
mod endpoint;
pub mod meter;
mod protocol;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use self::client::Client;
pub use self::endpoint::ModelFlags;
use self::meter::Meter;
use crate::agent::{self, Role};
use crate::error::problem;
use crate::process::sandbox::is_secret;
use crate::process::{self, Ending, keeper};
use crate::text::excerpt;

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    /// Why the text is not a whole answer.
    pub flaw: Option<String>,
    pub usage: Option<Usage>,
}

pub enum Voice {
    Model(Box<Client>),
    Agent { command: String, limit: Duration },
}

impl Voice {
    /// None if the flags name neither a model nor an agent.
    pub fn new(flags: &ModelFlags) -> Result<Option<Self>> {
        let limit = Duration::from_secs_f64(flags.request_timeout);
        Ok(match (&flags.agent, flags.endpoint()?) {
            (Some(command), _) => Some(Self::Agent { command: command.clone(), limit }),
            (None, endpoint) => {
                endpoint.map(|endpoint| Self::Model(Box::new(Client::new(endpoint, limit))))
            }
        })
    }

    pub fn key_variable(&self) -> Option<String> {
        if let Self::Model(client) = self { client.endpoint.key_variable.clone() } else { None }
    }

    /// None if the run stopped first. An error ends the run.
    pub fn ask(&self, messages: &[Message], meter: &Meter) -> Result<Option<Reply>> {
        let reply = match self {
            Self::Model(client) => client.ask(messages, meter),
            Self::Agent { command, limit } => ask_agent(command, messages, *limit),
        };
        let hide = |text: &str| self.without_secrets(text);
        Ok(reply?.map(|reply| Reply {
            text: hide(&reply.text),
            flaw: reply.flaw.as_deref().map(hide),
            ..reply
        }))
    }

    /// An agent can read its environment, and a server may echo a key.
    fn without_secrets(&self, text: &str) -> String {
        let own = self.key_variable();
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let is_key = |name: &String, value: &str| {
            value.trim().len()
                >= if Some(name) == own.as_ref() {
                    8
                } else if is_secret(name) {
                    16
                } else {
                    usize::MAX
                }
        };
        variables
            .filter(|(name, value)| is_key(name, value))
            .fold(text.to_owned(), |text, (name, value)| {
                text.replace(value.trim(), &format!("[{name}]"))
            })
    }
}

/// A preset runs in an empty folder, and a command in the current one.
fn ask_agent(agent: &str, messages: &[Message], limit: Duration) -> Result<Option<Reply>> {
    let scratch = tempfile::tempdir().context("cannot create a scratch folder")?;
    let prompt = scratch.path().join("prompt.md");
    std::fs::write(&prompt, transcript(messages))?;
    let here = std::env::current_dir()?;
    let folder: &Path = if agent::is_preset(agent) { scratch.path() } else { &here };
    let finished =
        process::run(agent::command(agent, Role::Answer, &prompt, folder)?, limit.into())?;
    let account = || excerpt(&finished.account("the agent"), 600);
    match finished.ending {
        Ending::Interrupted => Ok(None),
        Ending::Exited(keeper::NOT_FOUND) => {
            Err(problem(account(), "install the agent, or correct --agent"))
        }
        ending => Ok(Some(Reply {
            flaw: (ending != Ending::Exited(0)).then(account),
            text: finished.stdout,
            usage: None,
        })),
    }
}

/// A conversation as one text, for an agent and for the log.
pub fn transcript(messages: &[Message]) -> String {
    let part = |message: &Message| match message.role {
        "assistant" => format!("# Your earlier answer\n\n{}", message.content),
        _ => message.content.clone(),
    };
    messages.iter().map(part).collect::<Vec<_>>().join("\n\n") + "\n"
}
