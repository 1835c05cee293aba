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
