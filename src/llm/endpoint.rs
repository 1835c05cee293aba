//! From the user's options to a server, a protocol and the one key that belongs to that server.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::{Display, EnumMessage, IntoStaticStr, VariantArray};
use ureq::http::Uri;

use super::keys::{ANTHROPIC, MODEL_KEYS, OPENAI};
use crate::support::error::problem;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// Chat completions
    Openai,
    /// Messages
    Anthropic,
    /// OpenAI's Responses API
    Responses,
}

impl Protocol {
    fn route(self) -> &'static str {
        match self {
            Self::Openai => "/chat/completions",
            Self::Anthropic => "/messages",
            Self::Responses => "/responses",
        }
    }
}

/// Something in a request that a model may refuse, and that duse can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    ChatCompletions,
    /// The older name of the limit on a reply, which is the only one that some servers know.
    MaxTokens,
    Streaming,
}

/// A model, and what the user said of its server. Whatever is `None` follows from the rest.
#[derive(Clone, Debug, Default)]
pub struct ServerOptions {
    pub model: String,
    pub base_url: Option<String>,
    pub protocol: Option<Protocol>,
    pub api_key_env: Option<String>,
    pub max_reply_tokens: Option<usize>,
    /// More fields for each request.
    pub fields: Map<String, Value>,
}

/// Where requests go, and with which key. It has no `Debug`, so that the key cannot be printed by mistake.
#[derive(Clone)]
pub struct Endpoint {
    /// The address without the protocol's route.
    root: String,
    pub protocol: Protocol,
    /// Whether the user has named the protocol, which then stays.
    is_protocol_fixed: bool,
    pub model: String,
    pub key: Option<String>,
    pub key_variable: Option<String>,
    /// A stream keeps the connection alive through a long reasoning phase.
    pub is_streamed: bool,
    pub takes_max_tokens: bool,
    /// Whether a prompt's stable part is marked for the cache. The other protocols need no mark.
    pub takes_cache_mark: bool,
    pub max_reply_tokens: Option<usize>,
    pub fields: Map<String, Value>,
}

impl Endpoint {
    pub fn url(&self) -> String {
        format!("{}{}", self.root, self.protocol.route())
    }

    /// Does without a feature from now on, and says whether that changes the requests.
    pub fn avoid(&mut self, feature: Feature) -> bool {
        let is_chat = self.protocol == Protocol::Openai;
        match feature {
            Feature::ChatCompletions if is_chat && !self.is_protocol_fixed => {
                self.protocol = Protocol::Responses;
            }
            Feature::MaxTokens if is_chat && self.takes_max_tokens => self.takes_max_tokens = false,
            Feature::Streaming if self.is_streamed => self.is_streamed = false,
            _ => return false,
        }
        true
    }
}

impl ServerOptions {
    /// Works out the address and reads the key, and fails if that is missing.
    pub(super) fn endpoint(&self) -> Result<Endpoint> {
        let model = &self.model;
        let is_claude = self
            .protocol
            .map_or(model.starts_with("claude"), |protocol| protocol == Protocol::Anthropic);
        let usual = format!("https://{}/v1", if is_claude { ANTHROPIC } else { OPENAI });
        let base = self.base_url.as_ref().unwrap_or(&usual).trim_end_matches('/');
        let uri: Uri = base.parse()?;
        let host = uri.host().unwrap_or_default();
        let protocol = self.protocol.unwrap_or(if host == ANTHROPIC {
            Protocol::Anthropic
        } else if base.ends_with(Protocol::Responses.route()) {
            Protocol::Responses
        } else {
            Protocol::Openai
        });
        let own_key = MODEL_KEYS
            .iter()
            .find(|(own, _)| *own == host && uri.scheme_str() == Some("https"))
            .map(|(_, variable)| (*variable).to_owned());
        let key_variable = self.api_key_env.clone().or(own_key);
        let read = |variable: &String| {
            let key = std::env::var(variable)
                .ok()
                .map(|key| key.trim().to_owned())
                .filter(|key| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()));
            key.ok_or_else(|| {
                problem(
                    format!("{variable} holds no key"),
                    "export it, or name another server with --base-url",
                )
            })
        };
        let root = base.trim_end_matches(protocol.route());
        let lacks_version = match protocol {
            Protocol::Openai | Protocol::Responses => uri.path() == "/",
            Protocol::Anthropic => !root.ends_with("/v1"),
        };
        // The Messages API needs a limit, which has to hold Claude's thinking too.
        let usual_reply_tokens = (protocol == Protocol::Anthropic)
            .then_some(if host == ANTHROPIC { 64_000 } else { 16_000 });
        Ok(Endpoint {
            root: format!("{root}{}", if lacks_version { "/v1" } else { "" }),
            protocol,
            is_protocol_fixed: self.protocol.is_some(),
            model: model.clone(),
            key: key_variable.as_ref().map(read).transpose()?,
            key_variable,
            is_streamed: self.fields.get("stream") != Some(&false.into()),
            takes_max_tokens: host != OPENAI,
            takes_cache_mark: protocol == Protocol::Anthropic,
            max_reply_tokens: self.max_reply_tokens.or(usual_reply_tokens),
            fields: self.fields.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(model: &str, base_url: Option<&str>) -> ServerOptions {
        let (model, base_url) = (model.to_owned(), base_url.map(str::to_owned));
        ServerOptions { model, base_url, ..ServerOptions::default() }
    }

    #[test]
    fn each_way_of_naming_a_server_gives_its_route() {
        let (local, anthropic) = ("http://127.0.0.1", Some(Protocol::Anthropic));
        for (model, path, protocol, url) in [
            ("claude-x", None, None, "https://api.anthropic.com/v1/messages"),
            ("gpt-x", None, None, "https://api.openai.com/v1/chat/completions"),
            ("claude-x", Some(":8000"), None, "http://127.0.0.1:8000/v1/chat/completions"),
            ("m", Some("/api/v4/"), None, "http://127.0.0.1/api/v4/chat/completions"),
            ("m", None, Some(Protocol::Responses), "https://api.openai.com/v1/responses"),
            ("m", Some("/v1/responses/"), None, "http://127.0.0.1/v1/responses"),
            ("m", Some("/anthropic"), anthropic, "http://127.0.0.1/anthropic/v1/messages"),
        ] {
            let base_url = path.map(|path| format!("{local}{path}"));
            let api_key_env = Some("CARGO_PKG_NAME".to_owned());
            let options =
                ServerOptions { protocol, api_key_env, ..server(model, base_url.as_deref()) };
            assert_eq!(options.endpoint().unwrap().url(), url);
        }
    }

    #[test]
    fn no_key_is_picked_up_for_a_host_that_only_looks_like_its_own() {
        for url in ["http://api.openai.com/v1", "https://api.openai.com.example/v1"] {
            assert_eq!(server("m", Some(url)).endpoint().unwrap().key_variable, None);
        }
    }
}
