//! The JSON that each coding agent prints. It is known by its shape, so any command may print it.

use serde_json::Value;

use crate::llm::usage::{Usage, sum_at};

/// What an agent's events say of its turn.
#[derive(Default)]
pub struct Report {
    pub text: String,
    pub error: Option<String>,
    pub usage: Usage,
    /// Whether the usage was added up from events all over the output.
    pub is_sum_of_steps: bool,
}

pub fn read(events: &[Value]) -> Option<Report> {
    let formats = [claude_code, codex, gemini, gemini_stream, opencode, pi];
    formats.into_iter().find_map(|format| format(events))
}

fn claude_code(events: &[Value]) -> Option<Report> {
    let keys = ["result", "is_error", "total_cost_usd"];
    let is_result = |event: &&Value| keys.iter().any(|key| event.get(key).is_some());
    let Some(result) = of_type(events, "result").rfind(is_result) else {
        let has_begun = of_type(events, "system").any(|event| event["subtype"] == "init");
        return has_begun.then(Report::default);
    };
    let has_failed = result["is_error"] == true || text(&result["subtype"]).starts_with("error");
    let causes = [&result["result"], &result["errors"][0], &result["subtype"]];
    // `usage` leaves out subagents and helper models.
    let input = ["/inputTokens", "/cacheReadInputTokens", "/cacheCreationInputTokens"];
    let of_models: Usage = members(&result["modelUsage"])
        .map(|model| from_parts(model, input, &["/outputTokens"]))
        .sum();
    let main = Usage::read(&result["usage"]);
    let usage = match of_models.tokens() {
        0 => main,
        _ => Usage { hour_cache_write_tokens: main.hour_cache_write_tokens, ..of_models },
    };
    Some(Report {
        text: if has_failed { "" } else { text(&result["result"]) }.to_owned(),
        error: has_failed.then(|| first_text(&causes)),
        usage: costing(usage, &result["total_cost_usd"]),
        ..Report::default()
    })
}

fn codex(events: &[Value]) -> Option<Report> {
    let own_types = ["thread.started", "item.completed", "turn.completed", "turn.failed"];
    events.iter().find(|event| own_types.contains(&text(&event["type"])))?;
    let mut report = Report::default();
    for event in events {
        match text(&event["type"]) {
            "item.completed" if event["item"]["type"] == "agent_message" => {
                report.text = text(&event["item"]["text"]).to_owned();
            }
            "error" | "turn.failed" => report.error = Some(message_of(event)),
            "turn.completed" => {
                // An error before this was only a dropped connection.
                report.error = None;
                report.usage += Usage::read(&event["usage"]);
            }
            _ => {}
        }
    }
    Some(report)
}

fn gemini(events: &[Value]) -> Option<Report> {
    let is_result = |event: &&Value| {
        let has_reply = event["response"].is_string()
            && (event["stats"].is_object() || event["session_id"].is_string());
        event["type"].is_null() && (has_reply || event["error"]["type"].is_string())
    };
    let result = events.iter().rfind(is_result)?;
    let of_model = |model: &Value| {
        let sum = |paths| sum_at(&model["tokens"], paths);
        Usage::counted(sum(&["/prompt", "/tool"]), sum(&["/candidates", "/thoughts"]))
            .with_cache(sum(&["/cached"]), 0)
    };
    Some(Report {
        text: text(&result["response"]).to_owned(),
        error: result["error"].is_object().then(|| message_of(result)),
        usage: members(&result["stats"]["models"]).map(of_model).sum(),
        ..Report::default()
    })
}

fn gemini_stream(events: &[Value]) -> Option<Report> {
    let result = of_type(events, "result").rfind(|event| event["status"].is_string())?;
    let steps = events.rsplit(|event| event["type"] == "tool_result");
    let text_of = |step| {
        let replies = of_type(step, "message").filter(|event| event["role"] == "assistant");
        replies.map(|event| text(&event["content"])).collect::<String>()
    };
    Some(Report {
        text: steps.map(text_of).find(|text| !text.is_empty()).unwrap_or_default(),
        error: (result["status"] == "error").then(|| message_of(result)),
        usage: Usage::read(&result["stats"]),
        ..Report::default()
    })
}

fn opencode(events: &[Value]) -> Option<Report> {
    events.iter().find(|event| event["part"].is_object() || event["sessionID"].is_string())?;
    let mut report = Report { is_sum_of_steps: true, ..Report::default() };
    for event in events {
        match text(&event["type"]) {
            "text" => {
                report.text += &format!("{}\n", text(&event["part"]["text"]));
                report.error = None;
            }
            "step_finish" => {
                let input = ["/input", "/cache/read", "/cache/write"];
                let step = from_parts(&event["part"]["tokens"], input, &["/output", "/reasoning"]);
                report.usage += costing(step, &event["part"]["cost"]);
            }
            "error" => report.error = Some(message_of(event)),
            _ => {}
        }
    }
    Some(report)
}

fn pi(events: &[Value]) -> Option<Report> {
    let is_reply = |message: &&Value| message["role"] == "assistant";
    let ended = of_type(events, "message_end").map(|event| &event["message"]);
    let listed = of_type(events, "agent_end").flat_map(|event| items(&event["messages"]));
    let (ended, listed) =
        (Vec::from_iter(ended.filter(is_reply)), Vec::from_iter(listed.filter(is_reply)));
    // The list at the end repeats the replies, and outlasts a gap in the output.
    let is_sum_of_steps = ended.len() > listed.len();
    let replies = if is_sum_of_steps { ended } else { listed };
    let last = replies.last()?;
    let usage_of = |reply: &&Value| {
        let input = ["/input", "/cacheRead", "/cacheWrite"];
        let usage = from_parts(&reply["usage"], input, &["/output"]);
        costing(usage, &reply["usage"]["cost"]["total"])
    };
    let texts = items(&last["content"]).filter_map(|block| block["text"].as_str());
    Some(Report {
        text: Vec::from_iter(texts).join("\n"),
        error: matches!(text(&last["stopReason"]), "error" | "aborted")
            .then(|| first_text(&[&last["errorMessage"], &last["stopReason"]])),
        usage: replies.iter().map(usage_of).sum(),
        is_sum_of_steps,
    })
}

/// The usage of an agent that counts its input in three parts: plain, read from the cache, and
/// written to it.
fn from_parts(counts: &Value, input: [&str; 3], output: &[&str]) -> Usage {
    let [_, read, written] = input.map(|path| sum_at(counts, &[path]));
    Usage::counted(sum_at(counts, &input), sum_at(counts, output)).with_cache(read, written)
}

/// The usage with an agent's own figure. An agent gives 0 for a model whose prices it lacks.
fn costing(usage: Usage, cost: &Value) -> Usage {
    Usage { cost: cost.as_f64().filter(|cost| *cost > 0.0), ..usage }
}

fn message_of(event: &Value) -> String {
    let error = &event["error"];
    first_text(&[&event["message"], &error["message"], &error["data"]["message"], &error["name"]])
}

fn first_text(values: &[&Value]) -> String {
    let mut texts = values.iter().map(|value| text(value));
    texts.find(|text| !text.is_empty()).unwrap_or("no reason was given").to_owned()
}

fn of_type<'a>(events: &'a [Value], name: &str) -> impl DoubleEndedIterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == name)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|object| object.values())
}
