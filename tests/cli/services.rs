//! Where the hosted services differ: their counts, their errors, and the Responses API.

use serde_json::{Value, json};

use crate::common::column;
use crate::model::{SERIAL, answer, kernel, run, task};
use crate::server::{Server, events, response};

const ONLY_RESPONSES: &str = "This model is only supported in v1/responses";

fn error(status: &str, message: &str) -> String {
    response(status, "", &json!({"error": {"message": message}}).to_string())
}

/// A whole response of the Responses API, which used 100 tokens in and 50 out.
fn whole(status: &str, part: Value) -> Value {
    let thought = json!({"type": "reasoning", "content": [{"text": "```\nbroken\n```"}]});
    json!({
        "status": status, "error": null,
        "output": [{"type": "message", "content": [part]}, thought],
        "usage": {"input_tokens": 100, "output_tokens": 50, "total_tokens": 150},
    })
}

fn streamed(number: usize) -> String {
    let text = answer(number);
    events(&[
        json!({"type": "response.output_text.delta", "delta": text}),
        json!({"type": "response.completed", "response": whole("completed", json!({"text": text}))}),
    ])
}

#[test]
fn thinking_that_shows_only_in_the_total_counts_towards_the_cap() {
    let server = Server::start(|number, _| {
        events(&[json!({
            "choices": [{"delta": {"content": answer(number)}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 20_100},
        })])
    });
    let flags = format!("{SERIAL} --max-cost 0.1 --input-price 0 --output-price 10");
    let result = task().ok(&run(&server, &flags)).json();
    assert_eq!(
        json!([result["output_tokens"], result["cost"], result["usage_estimated"]]),
        json!([20_000, 0.2, false])
    );
}

#[test]
fn an_error_about_one_prompt_fails_only_its_task_and_is_not_sent_again() {
    let folder = task();
    let blocked = "Output blocked by content filtering policy";
    let server = Server::start(move |number, _| match number {
        0 => events(&[
            json!({"type": "error", "error": {"type": "invalid_request_error", "message": blocked}}),
        ]),
        1 => error("400 Bad", "The input token count (9) exceeds the maximum number of tokens"),
        2 => error("429 Too Many", "Request too large for m on tokens per min (TPM)"),
        3 => events(&[json!({"choices": [{"finish_reason": "content_filter: RECITATION"}]})]),
        5 => error("400 Bad", "words that no list holds"),
        _ => kernel(number),
    });
    let result = folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 7"))).json();
    assert_eq!((&result["total_failed"], server.requests().len()), (&json!(5), 7));
    assert!(folder.records_in("out")[0]["reason"].as_str().unwrap().ends_with(blocked));
}

#[test]
fn an_error_about_the_account_stops_the_search_even_in_unknown_words() {
    for (replies, message, requests) in
        [(1, "Your credit balance is too low", 2), (0, "no", 1), (1, "no", 5)]
    {
        let server = Server::start(move |number, _| {
            if number < replies { kernel(number) } else { error("400 Bad", message) }
        });
        task().run(&run(&server, SERIAL)).exits(1).says(message);
        assert_eq!(server.requests().len(), requests);
    }
}

#[test]
fn a_model_that_refuses_chat_completions_is_asked_through_the_responses_api() {
    let server = Server::start(|number, request| {
        if request.head.starts_with("post /v1/responses ") {
            streamed(number)
        } else {
            error("404 Not Found", ONLY_RESPONSES)
        }
    });
    let flags = r#"--max-concurrent 3 --max-total-tasks 9 --max-reply-tokens 77 --request-json '{"reasoning_effort": "high"}'"#;
    let result = task().ok(&run(&server, flags)).json();
    assert_eq!(json!([result["total_success"], result["output_tokens"]]), json!([9, 450]));
    assert!(server.requests().len() <= 12);
    let mut body = server.requests().pop().unwrap().body;
    assert_eq!(body["input"].take()[0]["role"], "user");
    let expected = json!({
        "model": "m", "stream": true, "input": null, "store": false, "max_output_tokens": 77,
        "reasoning": {"effort": "high"},
    });
    assert_eq!(body, expected);
    task().run(&run(&server, "--protocol openai")).exits(1).says(ONLY_RESPONSES);
}

#[test]
fn the_responses_api_has_its_own_endings_and_errors() {
    let folder = task();
    let ending = |status: &str, key: &str, details: Value| {
        let mut response = whole(status, json!({"text": answer(0)}));
        response[key] = details;
        events(&[json!({"type": format!("response.{status}"), "response": response})])
    };
    let server = Server::start(move |number, _| match number {
        0 => ending("failed", "error", json!({"code": "server_error", "message": "oops"})),
        1 => events(&[json!({"type": "response.output_text.delta", "delta": answer(1)})]),
        2 => response("200 OK", "", &whole("completed", json!({"text": answer(2)})).to_string()),
        3 => ending("incomplete", "incomplete_details", json!({"reason": "max_output_tokens"})),
        4 => ending("incomplete", "incomplete_details", json!({"reason": "content_filter"})),
        5 => response("200 OK", "", &whole("completed", json!({"refusal": "No."})).to_string()),
        6 => {
            events(&[json!({"type": "error", "code": "context_length_exceeded", "message": "big"})])
        }
        _ => ending("failed", "error", json!({"code": "insufficient_quota", "message": "pay"})),
    });
    folder
        .run(&run(&server, &format!("{SERIAL} --protocol responses --repairs 0")))
        .exits(1)
        .says("pay");
    let reasons = column(&folder.records_in("out"), "reason");
    assert_eq!(reasons[0], Value::Null);
    for (index, part) in (1..).zip(["cut off", "content_filter", "answer: No.", "big"]) {
        assert!(reasons[index].as_str().unwrap().contains(part), "{reasons}");
    }
    assert_eq!(server.requests().len(), 8);
}

#[test]
fn a_refused_limit_is_renamed_and_a_refused_stream_is_done_without() {
    let server = Server::start(|number, request| {
        if request.body["max_tokens"].is_number() {
            error("400 Bad", "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        } else if request.body["stream"] == true {
            response("400 Bad", "", r#"{"error": {"message": "not verified", "param": "stream"}}"#)
        } else {
            let reply = json!({"choices": [{"message": {"content": answer(number)}}]});
            response("200 OK", "", &reply.to_string())
        }
    });
    let flags = format!("{SERIAL} --max-total-tasks 2 --max-reply-tokens 77");
    let result = task().ok(&run(&server, &flags)).json();
    assert_eq!(json!([result["total_success"], result["usage_estimated"]]), json!([2, true]));
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[3].body["max_completion_tokens"]), (4, &json!(77)));
}
