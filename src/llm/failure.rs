//! Whose fault a failed request is: the prompt's, the account's or the set-up's, or nobody's.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde_json::Value;

use super::endpoint::Feature;
use crate::support::text::{any_of, one_line};

/// The prompt does not fit, or a filter has stopped it or its reply.
static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"context[ _]?(length|window|size|limit|overflow)|(exceeds|fit in) .{0,20}context",
        r"maximum (context|prompt|input|model|sequence)|(input|prompt) exceeds",
        r"(is|are) too long|(prompt|input|request|message|string|text)s?( is)?[ _]too[ _](long|large)",
        r"(input|prompt|message)s?`?[ _](tokens?|length|size).{0,60}(exceed|should be|must be)",
        r"exceeded model token limit|too many (input tokens|tokens:)|reduce the length|above_max_length",
        r"content[ _-]?(filter|policy|management|safety|exists risk|violates)|(bio|cyber)_policy",
        r"flagged|moderation|invalid_prompt|prohibited_content|data_?inspection_?failed|recitation",
        r"(inappropriate|sensitive|unsafe) content|considered high risk|violat.{0,20}usage polic",
        r"safety (filter|reasons|settings|system)|guardrail intervened",
    ])
});
/// The money is spent, or the account is closed. A quota that fills again is worded otherwise.
static ACCOUNT: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"insufficient[ _](quota|balance|credits|funds)|credit[ _]balance|available credits",
        r"spend(ing)?[ _](limit|cap)|specified .{0,20}usage limits|credits are depleted|arrearage",
        r"billing_(error|hard_limit|not_active)|exceeded_current_quota|\blimit: 0\b",
        r"access_terminated|(account|organization).{0,60}(suspended|deactivated|disabled)",
    ])
});
/// The key, the model or a field is wrong, which some services answer with a 400.
static SET_UP: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"api[ _-]?key|location is not supported|(unsupported|unknown)[ _](parameter|value|model)",
        r"model.{0,80}(not[ _]found|not exist|decommissioned)|(invalid|not a valid)[ _]model",
    ])
});
/// The ways in which a server turns down each feature.
static FEATURES: LazyLock<[(Feature, Regex); 3]> = LazyLock::new(|| {
    let chat = any_of(&[
        r"v1/responses|responses['` ]+(api|endpoint)|not a chat model|unsupported_api",
        r"operation_?not_?supported|operation is unsupported|operation does not work",
        r"(not |un)(support|accessible|allowed|available).{0,30}chat.?completion",
    ]);
    let limit = any_of(&[
        r"use .?max_completion_tokens|unsupported.{0,20}max_tokens|max_tokens.{0,9}not supported",
    ]);
    let streaming = any_of(&[
        r#""param": ?"stream"|stream_options|stream(ing)?.? is not supported|not support stream"#,
    ]);
    [(Feature::MaxTokens, limit), (Feature::Streaming, streaming), (Feature::ChatCompletions, chat)]
});

#[derive(Debug, PartialEq)]
pub enum RequestFailure {
    /// A failure that is worth another try, after any time that the server named.
    Passing(String, Option<Duration>),
    Unreachable(String),
    /// This prompt is at fault, and another may work.
    Prompt(String),
    /// The request may pass without this feature.
    Unsupported(Feature, String),
    /// The request was called invalid, in words that blame neither the prompt nor the set-up.
    Unexplained(String),
    /// The account or the set-up is at fault.
    Fatal(String),
}

impl RequestFailure {
    pub fn too_long(limit: usize) -> Self {
        Self::Prompt(format!("the reply is longer than {} MiB", limit >> 20))
    }

    /// The meaning of a response with an error's status.
    pub fn of_response(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let parsed: Value = serde_json::from_str(body).unwrap_or_default();
        // Gemini puts its error in a list.
        let parsed = parsed.get(0).unwrap_or(&parsed);
        let error = if parsed["error"].is_null() { parsed } else { &parsed["error"] };
        let message = format!(
            "the server answered {status}: {}",
            one_line(error["message"].as_str().or(error.as_str()).unwrap_or(body), 300)
        );
        let feature = FEATURES.iter().find(|(_, signs)| signs.is_match(body));
        match (status, feature) {
            (402, _) if body.contains("in_flight") => Self::Passing(message, retry_after),
            (..=500, _) if ACCOUNT.is_match(body) => Self::Fatal(message),
            (413, _) => Self::Prompt(message),
            (429, _) if is_over_allowance(body) => Self::Prompt(message),
            // llama.cpp's slots share one context.
            (500, _) if body.to_lowercase().contains("context size has been exceeded") => {
                let advice = "Give the server a larger context, or lower --max-concurrent";
                Self::Prompt(format!("{message} {advice}"))
            }
            (400 | 403 | 422 | 451 | 500, _) if blames_prompt(body) => Self::Prompt(message),
            (400 | 404 | 405 | 422, Some((feature, _))) => Self::Unsupported(*feature, message),
            (400 | 422 | 451, None) if !SET_UP.is_match(body) => Self::Unexplained(message),
            (408 | 409 | 425 | 429 | 500 | 502.., _) => Self::Passing(message, retry_after),
            _ => Self::Fatal(message),
        }
    }

    /// The meaning of an error inside a reply, which has no status of its own.
    pub fn of_event(error: &Value) -> Self {
        let named = |key| match error[key].as_str()? {
            "rate_limit_exceeded" | "rate_limit_error" => Some(429),
            "invalid_request_error" => Some(400),
            "authentication_error" | "invalid_api_key" => Some(401),
            "permission_error" | "data_residency_mismatch" => Some(403),
            "not_found_error" | "model_not_found" => Some(404),
            other => other.parse().ok(),
        };
        let number = error["code"].as_u64().and_then(|code| code.try_into().ok());
        let status =
            number.or(named("code")).or(named("type")).filter(|own| (400..600).contains(own));
        Self::of_response(status.unwrap_or(500), &error.to_string(), None)
    }
}

/// Whether an error says that the prompt is too long, or that a filter stopped it or its reply.
pub fn blames_prompt(error: &str) -> bool {
    PROMPT.is_match(error)
}

/// Whether an error says that one request is larger than a whole minute's allowance. It is worded
/// as a rate limit, but no pause can help.
pub fn is_over_allowance(error: &str) -> bool {
    error.to_lowercase().contains("request too large")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::RequestFailure::{Fatal, Passing, Prompt, Unexplained, Unsupported};
    use super::*;

    #[track_caller]
    fn assert_all(errors: &[(u16, &str)], is_right: impl Fn(&RequestFailure) -> bool) {
        for (status, body) in errors {
            let failure = RequestFailure::of_response(*status, body, None);
            assert!(is_right(&failure), "{failure:?}");
        }
    }

    #[test]
    fn length_and_filters_are_the_prompts_fault() {
        let errors = [
            (400, "Output blocked by content filtering policy"),
            (400, "The input token count (9) exceeds the maximum number of tokens allowed (8)"),
            (400, "prompt is too long: 9 tokens > 8 maximum"),
            (400, "This model's maximum prompt length is 8"),
            (400, "Please reduce the length of the messages"),
            (400, "Range of input length should be [1, 8]"),
            (400, "Content Exists Risk"),
            (400, "Prompt exceeds max length"),
            (422, "`inputs` tokens + `max_new_tokens` must be <= 8"),
            (400, "'max_completion_tokens' is too large for the maximum context length"),
            (403, "Content violates usage guidelines. API key ID: 1"),
            (413, ""),
            (429, "Request too large for m on tokens per min (TPM): Limit 8, Requested 9"),
            (500, "the input length exceeds the context length"),
        ];
        assert_all(&errors, |failure| matches!(failure, Prompt(_)));
    }

    #[test]
    fn money_keys_and_models_are_the_set_ups_fault() {
        let errors = [
            (400, "Your credit balance is too low"),
            (400, "You have reached your specified API usage limits"),
            (400, "API key expired"),
            (400, "Unknown parameter: 'context_management'"),
            (401, "the key is too long"),
            (402, ""),
            (403, "Your account was flagged and is suspended"),
            (404, "Cannot POST /v1/chat/completions"),
            (429, r#"{"error": {"code": "insufficient_quota"}}"#),
            (429, "Your team has reached its monthly spending limit"),
            (429, "Quota exceeded for metric: requests, limit: 0"),
        ];
        assert_all(&errors, |failure| matches!(failure, Fatal(_)));
        assert_all(&[(400, "no")], |failure| matches!(failure, Unexplained(_)));
        let expected = Fatal("the server answered 404: no model x".into());
        let bodies = [r#"{"error": "no model x"}"#, r#"[{"error": {"message": "no model x"}}]"#];
        assert_all(&bodies.map(|body| (404, body)), |failure| *failure == expected);
    }

    #[test]
    fn a_busy_server_passes_whatever_it_says_of_tokens_or_billing() {
        let errors = [
            (429, "Rate limit reached on tokens per min (TPM): Limit 8, Used 7, Requested 2"),
            (429, "You exceeded your current quota, check your billing details. limit: 250"),
            (429, "Too many tokens, please wait"),
            (429, "Input tokens would exceed your rate limit. Reduce the prompt length"),
            (500, "context deadline exceeded: the request took too long"),
            (529, ""),
        ];
        assert_all(&errors, |failure| matches!(failure, Passing(..)));
    }

    #[test]
    fn a_refused_feature_is_named() {
        let chat = [
            (404, "This model is only supported in v1/responses and not in v1/chat/completions."),
            (404, "This is not a chat model"),
            (400, "The chatCompletion operation does not work with the specified model"),
            (400, "The requested operation is unsupported."),
            (400, "m is not accessible via the /chat/completions endpoint"),
        ];
        assert_all(&chat, |failure| matches!(failure, Unsupported(Feature::ChatCompletions, _)));
        let limit = [(400, "Unsupported parameter: 'max_tokens' is not supported with this model")];
        assert_all(&limit, |failure| matches!(failure, Unsupported(Feature::MaxTokens, _)));
    }

    #[test]
    fn an_error_inside_a_reply_is_sorted_by_its_code_or_type() {
        let sorted = |error| RequestFailure::of_event(&error);
        assert!(matches!(sorted(json!({"type": "overloaded_error"})), Passing(..)));
        assert!(matches!(sorted(json!({"code": 402})), Fatal(_)));
        assert!(matches!(sorted(json!({"type": "authentication_error"})), Fatal(_)));
        assert!(matches!(sorted(json!({"code": "insufficient_quota"})), Fatal(_)));
        assert!(matches!(sorted(json!({"code": "context_length_exceeded"})), Prompt(_)));
        let large = json!({"code": "rate_limit_exceeded", "message": "Request too large for m"});
        assert!(matches!(sorted(large), Prompt(_)));
    }
}
