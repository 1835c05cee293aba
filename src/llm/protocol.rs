//! The two wire formats: what to send, and what a server's events and errors mean.

use std::time::Duration;

use serde_json::{Value, json};

use super::endpoint::{Endpoint, Protocol};
use super::{Message, Reply, Usage};
use crate::support::text::one_line;

/// The most bytes of a reply's text, which is several times what the longest reply of any model
/// holds.
const LONGEST_TEXT: usize = 4 << 20;

#[derive(Debug, PartialEq)]
pub enum RequestFailure {
    /// A failure that is worth another try, after any time that the server named.
    Passing(String, Option<Duration>),
    Unreachable(String),
    /// This prompt is at fault, and another may work.
    Prompt(String),
    Fatal(String),
}

impl RequestFailure {
    pub fn too_long(limit: usize) -> Self {
        Self::Prompt(format!("the reply is longer than {} MiB", limit >> 20))
    }
}

/// The body of a request. Replies are streamed, because an idle connection does not outlast a long
/// reasoning phase.
pub fn request(endpoint: &Endpoint, messages: &[Message]) -> Value {
    let mut body = json!({"model": endpoint.model, "messages": messages, "stream": true});
    if let Some(most) = endpoint.max_reply_tokens {
        // OpenAI's reasoning models refuse the old name, which is the only one that some servers know.
        body[if endpoint.is_openai { "max_completion_tokens" } else { "max_tokens" }] = most.into();
    }
    if endpoint.protocol == Protocol::Openai && endpoint.fields.get("stream") != Some(&false.into())
    {
        body["stream_options"] = json!({"include_usage": true});
    }
    for (key, value) in &endpoint.fields {
        body[key] = value.clone();
    }
    body
}

pub fn classify(status: u16, body: &str, retry_after: Option<Duration>) -> RequestFailure {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    let error = if parsed["error"].is_null() { &parsed } else { &parsed["error"] };
    let message = format!(
        "the server answered {status}: {}",
        one_line(error["message"].as_str().or(error.as_str()).unwrap_or(body), 300)
    );
    let mentions = |words: &[&str]| words.iter().any(|word| body.to_lowercase().contains(word));
    match status {
        429 if mentions(&["insufficient_quota", "spend_limit", "credit_balance_exhausted"]) => {
            RequestFailure::Fatal(message)
        }
        403 if mentions(&["flagged", "moderation"]) => RequestFailure::Prompt(message),
        // llama.cpp's slots share one context.
        500 if mentions(&["context size has been exceeded"]) => RequestFailure::Prompt(format!(
            "{message} Give the server a larger context, or lower --max-concurrent"
        )),
        402 if mentions(&["in_flight"]) => RequestFailure::Passing(message, retry_after),
        408 | 409 | 425 | 429 | 500 | 502.. => RequestFailure::Passing(message, retry_after),
        413 => RequestFailure::Prompt(message),
        400 | 422 if mentions(&["context", "too long", "content_filter", "invalid_prompt"]) => {
            RequestFailure::Prompt(message)
        }
        _ => RequestFailure::Fatal(message),
    }
}

/// Puts a reply together from streamed events, or from one whole body, in either protocol.
#[derive(Default)]
pub struct Assembly {
    pub reply: Reply,
    is_finished: bool,
    /// The bytes of text and of reasoning so far. It is none until the first event.
    received: Option<usize>,
    refusal: String,
}

impl Assembly {
    pub fn add(&mut self, data: &str) -> Result<(), RequestFailure> {
        if data == "[DONE]" {
            self.is_finished = true;
            return Ok(());
        }
        let event: Value = serde_json::from_str(data).map_err(|_| {
            RequestFailure::Passing(
                format!("the server sent no JSON: {}", one_line(data, 100)),
                None,
            )
        })?;
        let choice = &event["choices"][0];
        // Once a stream has begun, an error can only come inside it.
        if let Some(error) =
            [&event["error"], &choice["error"]].into_iter().find(|error| !error.is_null())
        {
            let by_type = if error["type"] == "invalid_request_error" { 400 } else { 500 };
            let status =
                error["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(by_type);
            return Err(classify(status, &error.to_string(), None));
        }
        let blocks = event["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
        let texts =
            [&choice["delta"]["content"], &choice["message"]["content"], &event["delta"]["text"]]
                .into_iter()
                .chain(blocks);
        let text: String = texts.filter_map(Value::as_str).collect();
        let thoughts = [
            &choice["delta"]["reasoning_content"],
            &choice["delta"]["reasoning"],
            &event["delta"]["thinking"],
        ];
        let thought = thoughts.into_iter().find_map(Value::as_str).unwrap_or_default();
        *self.received.get_or_insert(0) += text.len() + thought.len();
        self.reply.text += &text;
        let refusals = [&choice["delta"]["refusal"], &choice["message"]["refusal"]];
        let details = [&event["delta"]["stop_details"], &event["stop_details"]];
        let explanations =
            details.into_iter().flat_map(|own| [&own["category"], &own["explanation"]]);
        self.refusal.extend(refusals.into_iter().filter_map(Value::as_str));
        self.refusal.extend(explanations.filter_map(Value::as_str).flat_map(|text| [" ", text]));
        if self.reply.text.len() + self.refusal.len() > LONGEST_TEXT {
            return Err(RequestFailure::too_long(LONGEST_TEXT));
        }
        for counts in [&event["usage"], &event["message"]["usage"]]
            .into_iter()
            .filter(|counts| counts.is_object())
        {
            let sum = |keys: &[&str]| {
                keys.iter().filter_map(|key| counts[key].as_u64()).fold(0, u64::saturating_add)
            };
            let usage = self.reply.usage.get_or_insert_default();
            let read = sum(&[
                "prompt_tokens",
                "input_tokens",
                "cache_read_input_tokens",
                "cache_creation_input_tokens",
            ]);
            usage.input_tokens = usage.input_tokens.max(read);
            usage.output_tokens =
                usage.output_tokens.max(sum(&["completion_tokens", "output_tokens"]));
        }
        let reasons =
            [&choice["finish_reason"], &event["delta"]["stop_reason"], &event["stop_reason"]];
        match reasons.into_iter().find_map(Value::as_str).filter(|reason| !reason.is_empty()) {
            None => return Ok(()),
            Some(reason @ ("error" | "abort" | "aborted" | "insufficient_system_resource")) => {
                return Err(RequestFailure::Passing(
                    format!("the server gave up on the reply: {reason}"),
                    None,
                ));
            }
            Some("length" | "max_tokens" | "model_context_window_exceeded") => {
                let flaw = "the reply was cut off at the token limit (see --max-reply-tokens, and the server's context size)";
                self.reply.flaw = Some(flaw.to_owned());
            }
            Some(reason @ ("content_filter" | "refusal")) => self.refusal.insert_str(0, reason),
            Some(_) => {}
        }
        self.is_finished = true;
        Ok(())
    }

    /// What a reply that broke off has cost. The server's count comes only at the end.
    pub fn usage_so_far(&self, prompt: &str) -> Option<Usage> {
        let (least, told) = (Usage::estimated(prompt.len(), self.received?), self.reply.usage);
        Some(told.map_or(least, |told| Usage {
            output_tokens: told.output_tokens.max(least.output_tokens),
            ..told
        }))
    }

    pub fn finish(&self, was_streamed: bool) -> Result<(), RequestFailure> {
        if !self.refusal.is_empty() {
            return Err(RequestFailure::Prompt(format!(
                "the model declined to answer: {}",
                one_line(&self.refusal, 300)
            )));
        }
        if was_streamed && !self.is_finished {
            return Err(RequestFailure::Passing(
                "the connection ended before the reply did".to_owned(),
                None,
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn assemble(events: &[Value]) -> Result<Reply, RequestFailure> {
        let mut assembly = Assembly::default();
        events.iter().try_for_each(|event| assembly.add(&event.to_string()))?;
        assembly.finish(true).map(|()| assembly.reply)
    }

    #[test]
    fn both_streams_give_the_text_without_the_reasoning() {
        let openai = [
            json!({"choices": [{"delta": {"reasoning_content": "hm", "content": null}}]}),
            json!({"choices": [{"delta": {"content": "ab"}, "finish_reason": "stop"}]}),
            json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}),
        ];
        let anthropic = [
            json!({"type": "message_start", "message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 2, "output_tokens": 1}}}),
            json!({"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "hm"}}),
            json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "ab"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}),
        ];
        let expected = Reply {
            text: "ab".into(),
            usage: Some(Usage { input_tokens: 7, output_tokens: 3 }),
            ..Reply::default()
        };
        assert_eq!((assemble(&openai), assemble(&anthropic)), (Ok(expected.clone()), Ok(expected)));
        assert!(matches!(assemble(&anthropic[..3]), Err(RequestFailure::Passing(..))));
    }

    #[test]
    fn a_refusal_gives_its_reason_and_a_broken_reply_its_cost() {
        let details = json!({"category": "cyber", "explanation": "No."});
        let refused = json!({"delta": {"stop_reason": "refusal", "stop_details": details}});
        assert_eq!(
            assemble(&[refused]),
            Err(RequestFailure::Prompt("the model declined to answer: refusal cyber No.".into()))
        );
        let mut assembly = Assembly::default();
        assert_eq!(assembly.usage_so_far("12345678"), None);
        assembly
            .add(
                &json!({"choices": [{"delta": {"reasoning_content": "hm".repeat(20)}}]})
                    .to_string(),
            )
            .unwrap();
        assert_eq!(
            assembly.usage_so_far("12345678"),
            Some(Usage { input_tokens: 2, output_tokens: 10 })
        );
    }

    #[test]
    fn errors_are_sorted_by_whether_another_try_can_help() {
        assert!(matches!(
            assemble(&[json!({"type": "error", "error": {"type": "overloaded_error"}})]),
            Err(RequestFailure::Passing(..))
        ));
        assert!(matches!(
            assemble(&[json!({"error": {"code": 402, "message": "no credit"}})]),
            Err(RequestFailure::Fatal(_))
        ));
        assert!(matches!(
            classify(429, r#"{"error": {"code": "insufficient_quota"}}"#, None),
            RequestFailure::Fatal(_)
        ));
        assert!(matches!(classify(400, "prompt is too long", None), RequestFailure::Prompt(_)));
        assert!(matches!(classify(529, "", None), RequestFailure::Passing(..)));
        assert_eq!(
            classify(404, r#"{"error": "no model x"}"#, None),
            RequestFailure::Fatal("the server answered 404: no model x".into())
        );
    }
}
