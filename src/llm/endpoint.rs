//! From the flags to a server, a protocol and the one key that belongs to that server.

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Map, Value};
use ureq::http::Uri;

use super::keys::{ANTHROPIC, MODEL_KEYS, OPENAI};
use crate::commands::values;
use crate::support::error::{misuse, problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// Chat completions
    Openai,
    /// Messages
    Anthropic,
}

#[derive(Clone, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// The model that writes the candidates: at Anthropic if it starts with claude, else at OpenAI
    #[arg(long, value_name = "NAME", value_parser = values::text)]
    pub model: Option<String>,
    /// Another server, such as http://127.0.0.1:8000/v1
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub base_url: Option<String>,
    /// The server's protocol [default: openai, except at Anthropic]
    #[arg(long, value_enum)]
    pub protocol: Option<Protocol>,
    /// The environment variable that holds this server's key
    #[arg(long, value_name = "VAR", value_parser = parse_variable)]
    pub api_key_env: Option<String>,
    /// Ask a coding agent instead: claude, codex, gemini, opencode, or a shell command
    #[arg(long, conflicts_with = "model", value_parser = values::text)]
    pub agent: Option<String>,
    /// The longest reply, reasoning included [default: the server's; 64000 at Anthropic, or 16000 with its protocol elsewhere]
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub max_reply_tokens: Option<usize>,
    /// More fields for each request, such as '{"reasoning_effort": "high"}'
    #[arg(long, value_name = "JSON", value_parser = parse_fields)]
    pub request_json: Option<Map<String, Value>>,
    /// Time limit for one reply
    #[arg(long, value_name = "SECONDS", default_value_t = 1800.0, value_parser = values::seconds)]
    pub request_timeout: f64,
}

/// Has no `Debug`, so that the key cannot be printed by mistake.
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

impl ModelFlags {
    pub(super) fn endpoint(&self) -> Result<Option<Endpoint>> {
        let Some(model) = &self.model else {
            return match self.base_url.is_some() && self.agent.is_none() {
                true => Err(misuse("--base-url names no model", "add --model")),
                false => Ok(None),
            };
        };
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
        let route = if protocol == Protocol::Anthropic { "/messages" } else { "/chat/completions" };
        let root = base.trim_end_matches('/').trim_end_matches(route);
        let lacks_version = if protocol == Protocol::Anthropic {
            !root.ends_with("/v1")
        } else {
            uri.path() == "/"
        };
        // The Messages API needs a limit, which has to hold Claude's thinking too.
        let usual_reply_tokens = (protocol == Protocol::Anthropic)
            .then_some(if host == ANTHROPIC { 64_000 } else { 16_000 });
        Ok(Some(Endpoint {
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
            fields: self.request_json.clone().unwrap_or_default(),
        }))
    }
}

/// The URL is saved with the run, so it may not hold a secret.
fn parse_url(text: &str) -> Result<String, String> {
    let is_plain = |uri: Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.query().is_none()
            && uri.authority().is_some_and(|host| !host.as_str().ends_with(':'))
    };
    match text.parse().is_ok_and(is_plain) && !text.contains('@') {
        true => Ok(text.to_owned()),
        false => {
            Err("expected http:// or https://, a host and a path; a key goes in --api-key-env"
                .to_owned())
        }
    }
}

fn parse_variable(text: &str) -> Result<String, String> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name
        .then(|| text.to_owned())
        .ok_or_else(|| "expected the name of an environment variable, not the key".to_owned())
}

fn parse_fields(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text).map_err(|cause| format!("expected a JSON object: {cause}"))
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn endpoint(flags: &str) -> Endpoint {
        let matches = ModelFlags::augment_args(clap::Command::new("run"))
            .get_matches_from(format!("run {flags}").split(' '));
        ModelFlags::from_arg_matches(&matches).unwrap().endpoint().unwrap().unwrap()
    }

    #[test]
    fn each_way_of_naming_a_server_gives_its_route() {
        for (flags, url) in [
            (
                "--model claude-x --api-key-env CARGO_PKG_NAME",
                "https://api.anthropic.com/v1/messages",
            ),
            (
                "--model gpt-x --api-key-env CARGO_PKG_NAME",
                "https://api.openai.com/v1/chat/completions",
            ),
            (
                "--model claude-x --base-url http://127.0.0.1:8000",
                "http://127.0.0.1:8000/v1/chat/completions",
            ),
            (
                "--model m --base-url http://127.0.0.1/api/v4/",
                "http://127.0.0.1/api/v4/chat/completions",
            ),
            (
                "--model m --base-url http://127.0.0.1/anthropic --protocol anthropic",
                "http://127.0.0.1/anthropic/v1/messages",
            ),
        ] {
            assert_eq!(endpoint(flags).url, url);
        }
    }

    #[test]
    fn no_key_is_picked_up_for_a_host_that_only_looks_like_its_own() {
        for url in ["http://api.openai.com/v1", "https://api.openai.com.example/v1"] {
            assert_eq!(endpoint(&format!("--model m --base-url {url}")).key_variable, None);
        }
    }
}
