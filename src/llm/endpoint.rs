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
    pub url: String,
    pub protocol: Protocol,
    pub model: String,
    pub key: Option<String>,
    pub key_variable: Option<String>,
    pub is_local: bool,
    pub is_openai: bool,
    pub max_reply_tokens: Option<usize>,
    pub fields: Map<String, Value>,
}

impl ServerOptions {
    /// Works out the address and reads the key, and fails if that is missing.
    pub(super) fn endpoint(&self) -> Result<Endpoint> {
        let model = &self.model;
        let is_claude = self
            .protocol
            .map_or(model.starts_with("claude"), |protocol| protocol == Protocol::Anthropic);
        let usual = format!("https://{}/v1", if is_claude { ANTHROPIC } else { OPENAI });
        let base = self.base_url.as_ref().unwrap_or(&usual);
        let uri: Uri = base.parse()?;
        let host = uri.host().unwrap_or_default();
        let protocol = self.protocol.unwrap_or(if host == ANTHROPIC {
            Protocol::Anthropic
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
        let route = match protocol {
            Protocol::Openai => "/chat/completions",
            Protocol::Anthropic => "/messages",
        };
        let root = base.trim_end_matches('/').trim_end_matches(route);
        let lacks_version = match protocol {
            Protocol::Openai => uri.path() == "/",
            Protocol::Anthropic => !root.ends_with("/v1"),
        };
        // The Messages API needs a limit, which has to hold Claude's thinking too.
        let usual_reply_tokens = (protocol == Protocol::Anthropic)
            .then_some(if host == ANTHROPIC { 64_000 } else { 16_000 });
        Ok(Endpoint {
            url: format!("{root}{}{route}", if lacks_version { "/v1" } else { "" }),
            protocol,
            model: model.clone(),
            key: key_variable.as_ref().map(read).transpose()?,
            key_variable,
            is_local: host == "localhost"
                || host
                    .trim_matches(['[', ']'])
                    .parse()
                    .is_ok_and(|address: std::net::IpAddr| address.is_loopback()),
            is_openai: host == OPENAI,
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
            ("m", Some("/anthropic"), anthropic, "http://127.0.0.1/anthropic/v1/messages"),
        ] {
            let base_url = path.map(|path| format!("{local}{path}"));
            let api_key_env = Some("CARGO_PKG_NAME".to_owned());
            let options =
                ServerOptions { protocol, api_key_env, ..server(model, base_url.as_deref()) };
            assert_eq!(options.endpoint().unwrap().url, url);
        }
    }

    #[test]
    fn no_key_is_picked_up_for_a_host_that_only_looks_like_its_own() {
        for url in ["http://api.openai.com/v1", "https://api.openai.com.example/v1"] {
            assert_eq!(server("m", Some(url)).endpoint().unwrap().key_variable, None);
        }
    }
}
