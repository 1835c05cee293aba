//! The body of a request, in each protocol.

use serde_json::{Value, json};

use super::Message;
use super::endpoint::{Endpoint, Protocol};

pub fn body(endpoint: &Endpoint, messages: &[Message]) -> Value {
    let is_responses = endpoint.protocol == Protocol::Responses;
    let mut body = json!({"model": endpoint.model, "stream": endpoint.is_streamed});
    if is_responses {
        // This protocol alone would otherwise keep the conversation on the server.
        (body["input"], body["store"]) = (json!(messages), false.into());
    } else {
        body["messages"] = json!(messages);
    }
    if let Some(blocks) = marked_blocks(endpoint, messages) {
        body["messages"][0]["content"] = blocks;
    }
    if endpoint.protocol == Protocol::Openai && endpoint.is_streamed {
        body["stream_options"] = json!({"include_usage": true});
    }
    let limit_name = if endpoint.takes_max_tokens { "max_tokens" } else { "max_completion_tokens" };
    let limit = endpoint.max_reply_tokens.map(|most| (limit_name.to_owned(), most.into()));
    for (key, value) in limit.into_iter().chain(endpoint.fields.clone()) {
        // The user may not know that duse has changed the protocol, so fields change their names.
        match key.as_str() {
            "max_tokens" | "max_completion_tokens" if is_responses => {
                body["max_output_tokens"] = value;
            }
            "reasoning_effort" if is_responses => body["reasoning"] = json!({"effort": value}),
            "verbosity" if is_responses => body["text"] = json!({"verbosity": value}),
            _ => body[key] = value,
        }
    }
    body
}

/// The first message as text blocks, with its stable part marked for Anthropic's cache, if the
/// request has such a mark. The API refuses a blank block, and ignores the mark on a short one.
///
/// The mark has the default lifetime of five minutes. Each request renews it, and several slots
/// start requests more often than that, so the dearer lifetime of an hour would gain nothing.
pub fn marked_blocks(endpoint: &Endpoint, messages: &[Message]) -> Option<Value> {
    let first = messages.first().filter(|_| endpoint.takes_cache_mark)?;
    let (stable, rest) = first.content.split_at_checked(first.stable)?;
    let marked =
        |text| json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}});
    match (stable.trim(), rest.trim()) {
        ("", _) => None,
        (_, "") => Some(json!([marked(first.content.as_str())])),
        _ => Some(json!([marked(stable), {"type": "text", "text": rest}])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llm::ServerOptions;

    fn content(protocol: Protocol, text: &str, stable: usize) -> Value {
        let (protocol, base_url) = (Some(protocol), Some("http://127.0.0.1".to_owned()));
        let endpoint = ServerOptions { protocol, base_url, ..ServerOptions::default() }.endpoint();
        let message = Message { stable, ..Message::new("user", text.to_owned()) };
        body(&endpoint.unwrap(), &[message])["messages"][0]["content"].clone()
    }

    #[test]
    fn only_anthropics_protocol_gets_a_mark_and_never_a_blank_block() {
        let whole =
            json!([{"type": "text", "text": "task\n", "cache_control": {"type": "ephemeral"}}]);
        assert_eq!(content(Protocol::Anthropic, "task\n", 4), whole);
        for stable in [0, 1, 2, 99] {
            assert_eq!(content(Protocol::Anthropic, " étude", stable), " étude");
        }
        assert_eq!(content(Protocol::Openai, "task, parent", 4), "task, parent");
    }
}
