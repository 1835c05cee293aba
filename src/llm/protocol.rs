//! What a server's events mean, in each protocol.

use serde_json::Value;

use super::failure::RequestFailure;
use super::{Reply, Usage};
use crate::support::text::one_line;

/// The most bytes of a reply's text, which is several times what the longest reply of any model
/// holds.
const LONGEST_TEXT: usize = 4 << 20;

/// Puts a reply together from streamed events, or from one whole body.
#[derive(Default)]
pub struct Assembly {
    pub reply: Reply,
    is_finished: bool,
    /// The bytes of text and of reasoning so far. It is none until the first event.
    received: Option<usize>,
    counted: Usage,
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
        for holder in [&event, &event["message"], &event["response"]] {
            self.counted = self.counted.combine(Usage::read(&holder["usage"]), u64::max);
        }
        // Once a stream has begun, an error can only come inside it.
        let holders = [&event, &event[0], &event["choices"][0], &event["response"]];
        let error = holders.into_iter().map(|own| &own["error"]).find(|error| !error.is_null());
        if let Some(error) = error.or((event["type"] == "error").then_some(&event)) {
            return Err(RequestFailure::of_event(error));
        }
        let kind = event["type"].as_str().and_then(|kind| kind.strip_prefix("response."));
        let ending = match kind {
            Some(kind) => self.add_responses_event(kind, &event),
            None if event["output"].is_array() => self.add_response(&event),
            None => self.add_chat_event(&event),
        };
        if self.reply.text.len() + self.refusal.len() > LONGEST_TEXT {
            return Err(RequestFailure::too_long(LONGEST_TEXT));
        }
        ending.filter(|reason| !reason.is_empty()).map_or(Ok(()), |reason| self.end(reason))
    }

    /// Takes an event or a body of chat completions or of messages, and gives the reason if it ends
    /// the reply.
    fn add_chat_event<'a>(&mut self, event: &'a Value) -> Option<&'a str> {
        let choice = &event["choices"][0];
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
        let reasons =
            [&choice["finish_reason"], &event["delta"]["stop_reason"], &event["stop_reason"]];
        reasons.into_iter().find_map(Value::as_str)
    }

    /// The same for an event of the Responses API.
    fn add_responses_event<'a>(&mut self, kind: &'a str, event: &'a Value) -> Option<&'a str> {
        if let Some(delta) = event["delta"].as_str() {
            *self.received.get_or_insert(0) += delta.len();
            match kind {
                "output_text.delta" => self.reply.text += delta,
                "refusal.delta" => self.refusal += delta,
                _ => {}
            }
        }
        matches!(kind, "completed" | "incomplete" | "failed")
            .then(|| self.add_response(&event["response"]).unwrap_or(kind))
    }

    /// The same for a whole response, which repeats what was streamed.
    fn add_response<'a>(&mut self, response: &'a Value) -> Option<&'a str> {
        let items = response["output"].as_array().into_iter().flatten();
        let messages = items.filter(|item| item["type"] == "message");
        let parts = messages.filter_map(|message| message["content"].as_array()).flatten();
        for (key, whole) in [("text", &mut self.reply.text), ("refusal", &mut self.refusal)] {
            let texts = Vec::from_iter(parts.clone().filter_map(|part| part[key].as_str()));
            if !texts.is_empty() {
                *whole = texts.join("\n");
            }
        }
        self.received.get_or_insert(self.reply.text.len());
        response["incomplete_details"]["reason"].as_str().or(response["status"].as_str())
    }

    fn end(&mut self, reason: &str) -> Result<(), RequestFailure> {
        // Gemini names the filter after a colon.
        match reason.split_once(':').map_or(reason, |(kind, _)| kind) {
            "error"
            | "failed"
            | "abort"
            | "aborted"
            | "cancelled"
            | "insufficient_system_resource" => {
                let message = format!("the server gave up on the reply: {reason}");
                return Err(RequestFailure::Passing(message, None));
            }
            "length"
            | "max_tokens"
            | "max_output_tokens"
            | "incomplete"
            | "model_context_window_exceeded" => {
                let flaw = "the reply was cut off at the token limit (see --max-reply-tokens, and the server's context size)";
                self.reply.flaw = Some(flaw.to_owned());
            }
            "content_filter" | "refusal" | "sensitive" => self.refusal.insert_str(0, reason),
            _ => {}
        }
        self.is_finished = true;
        Ok(())
    }

    /// Says, once nothing more comes, whether there is a reply.
    pub fn finish(&mut self, was_streamed: bool) -> Result<(), RequestFailure> {
        self.is_finished |= !was_streamed;
        if !self.refusal.is_empty() {
            return Err(RequestFailure::Prompt(format!(
                "the model declined to answer: {}",
                one_line(&self.refusal, 300)
            )));
        }
        if !self.is_finished {
            return Err(RequestFailure::Passing(
                "the connection ended before the reply did".to_owned(),
                None,
            ));
        }
        Ok(())
    }

    /// What the request has used, if anything. The server's whole count comes only at the end.
    pub fn usage(&self, prompt: &str) -> Option<Usage> {
        let guess = Usage::estimated(prompt.len(), self.received.unwrap_or_default());
        match self.counted.tokens() {
            0 => self.received.map(|_| guess),
            _ if self.is_finished => Some(self.counted),
            _ => Some(Usage {
                output_tokens: self.counted.output_tokens.max(guess.output_tokens),
                is_estimated: true,
                ..self.counted
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assemble(events: &[Value]) -> Result<(String, Option<Usage>), RequestFailure> {
        let mut assembly = Assembly::default();
        events.iter().try_for_each(|event| assembly.add(&event.to_string()))?;
        assembly.finish(true)?;
        Ok((assembly.reply.text.clone(), assembly.usage("")))
    }

    #[test]
    fn each_stream_gives_the_text_without_the_reasoning() {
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
        let responses = [
            json!({"type": "response.created", "response": {"status": "in_progress", "error": null, "output": []}}),
            json!({"type": "response.reasoning_summary_text.delta", "delta": "hm"}),
            json!({"type": "response.output_text.delta", "delta": "ab"}),
            json!({"type": "response.output_text.done", "text": "ab"}),
            json!({"type": "response.completed", "response": {"usage": {"input_tokens": 7, "output_tokens": 3}}}),
        ];
        for (events, cached) in [(&openai[..], 0), (&anthropic, 2), (&responses, 0)] {
            let usage = Usage::counted(7, 3).with_cache(cached, 0);
            assert_eq!(assemble(events), Ok(("ab".into(), Some(usage))));
        }
        for events in [&anthropic[..3], &responses[..4]] {
            assert!(matches!(assemble(events), Err(RequestFailure::Passing(..))));
        }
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
        assert_eq!(assembly.usage("12345678"), None);
        assembly
            .add(
                &json!({"choices": [{"delta": {"reasoning_content": "hm".repeat(20)}}]})
                    .to_string(),
            )
            .unwrap();
        let guess = Usage { is_estimated: true, ..Usage::counted(2, 10) };
        assert_eq!(assembly.usage("12345678"), Some(guess));
    }
}
