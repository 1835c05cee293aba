//! Asking a language model, or an agent, for text.

mod agent;
pub mod agent_output;
mod client;
mod endpoint;
mod failure;
pub mod keys;
pub mod labelled;
pub mod meter;
mod network;
pub mod presets;
pub mod protocol;
mod request;
mod retry;
mod usage;
pub mod usage_limit;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use self::agent::Agent;
use self::client::Client;
pub use self::endpoint::{Protocol, ServerOptions};
use self::meter::Meter;
pub use self::usage::Usage;
use crate::os::secrets::is_secret;

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
    /// How many bytes at its start are the same in every request of the search.
    #[serde(skip)]
    pub stable: usize,
}

impl Message {
    pub fn new(role: &'static str, content: String) -> Self {
        Self { role, content, stable: 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    /// Why the text is not a whole answer.
    pub flaw: Option<String>,
    /// The prompt itself was turned down, so no repair can help.
    pub is_refusal: bool,
}

impl Reply {
    fn refusal(reason: String) -> Self {
        Self { text: String::new(), flaw: Some(reason), is_refusal: true }
    }
}

/// Who is asked for text.
#[derive(Clone, Debug)]
pub enum BackendChoice {
    Server(ServerOptions),
    /// A preset's name, or a shell command.
    Agent(String),
}

/// A model or an agent that is ready to be asked.
pub enum LlmBackend {
    Model(Box<Client>),
    Agent(Agent),
}

impl LlmBackend {
    /// Connects nowhere yet, and fails if a server's key is missing. `limit` is the time for one
    /// reply.
    pub fn new(choice: &BackendChoice, limit: Duration) -> Result<Self> {
        Ok(match choice {
            BackendChoice::Agent(command) => Self::Agent(Agent::new(command.clone(), limit)),
            BackendChoice::Server(server) => {
                Self::Model(Box::new(Client::new(server.endpoint()?, limit)?))
            }
        })
    }

    pub fn key_variable(&self) -> Option<String> {
        if let Self::Model(client) = self { client.endpoint().key_variable } else { None }
    }

    /// Asks for a reply, and counts its tokens in the ledger in `logs`. It gives none if the run
    /// stopped first, and an error ends the run.
    pub fn ask(&self, messages: &[Message], meter: &Meter, logs: &Path) -> Result<Option<Reply>> {
        let hide = |text: &str| self.without_secrets(text);
        let reply = match self {
            Self::Model(client) => client.ask(messages, meter, logs)?,
            Self::Agent(agent) => agent.ask(&transcript(messages), meter, logs, hide)?,
        };
        Ok(reply.map(|reply| Reply {
            text: hide(&reply.text),
            flaw: reply.flaw.as_deref().map(hide),
            ..reply
        }))
    }

    /// The text with each secret replaced by its variable's name. An agent can read its
    /// environment, and a server may echo a key.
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

fn starts_fence(line: &str) -> bool {
    ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence))
}

/// A conversation as one text, for an agent and for the log.
pub fn transcript(messages: &[Message]) -> String {
    let part = |message: &Message| match message.role {
        "assistant" => format!("# Your earlier answer\n\n{}", message.content),
        _ => message.content.clone(),
    };
    messages.iter().map(part).collect::<Vec<_>>().join("\n\n") + "\n"
}
