//! The mark for Anthropic's cache, and the prices of cached tokens.

use std::time::Duration;

use duse::llm::meter::{Caps, Meter};
use duse::llm::{BackendChoice, LlmBackend, Message, Protocol, ServerOptions};
use duse::record::event::Events;
use duse::support::cancel::Cancel;
use serde_json::json;

use crate::common::Folder;
use crate::model::{SERIAL, answer, run, task};
use crate::server::{Request, Server, events, response};

/// A reply with 100 plain tokens in, 700 from the cache and 200 into it, and 10 out.
fn message(text: &str) -> String {
    let usage = json!({
        "input_tokens": 100, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 200,
        "cache_creation": {"ephemeral_5m_input_tokens": 160, "ephemeral_1h_input_tokens": 40},
    });
    events(&[
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "content_block_delta", "delta": {"text": text}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}}),
    ])
}

fn is_marked(request: &Request) -> bool {
    request.body.to_string().contains("cache_control")
}

/// Gets two replies from a server, and gives the requests that it took.
fn ask_twice(server: &Server) -> Vec<Request> {
    let (base_url, protocol) = (Some(server.url.clone()), Some(Protocol::Anthropic));
    let choice = BackendChoice::Server(ServerOptions { base_url, protocol, ..Default::default() });
    let backend = LlmBackend::new(&choice, Duration::from_secs(60)).unwrap();
    let (meter, logs) =
        (Meter::new(Caps::default(), &Events::default(), &Cancel::default()), Folder::new());
    for prompt in ["task, one", "task, two"] {
        let messages = [Message { stable: 5, ..Message::new("user", prompt.to_owned()) }];
        assert_eq!(backend.ask(&messages, &meter, &logs.path).unwrap().unwrap().text, "yes");
    }
    server.requests()
}

#[test]
fn the_stable_part_is_a_marked_block_also_after_a_passing_fault() {
    let requests = ask_twice(&Server::start(|number, _| match number {
        1 => response("529 Overloaded", "", ""),
        _ => message("yes"),
    }));
    let stable = json!({"type": "text", "text": "task,", "cache_control": {"type": "ephemeral"}});
    assert_eq!(
        requests[2].body["messages"][0]["content"],
        json!([stable, {"type": "text", "text": " two"}])
    );
}

#[test]
fn a_server_that_refuses_the_mark_is_asked_without_it() {
    for (status, body, marks) in [
        ("400 Bad Request", "Unknown parameter: 'cache_control'", &[true, false, false][..]),
        ("422 Unprocessable", "content: str type expected", &[true, false, false]),
        ("500 Error", "TypeError", &[true, false, true, false]),
    ] {
        let requests = ask_twice(&Server::start(move |_, request| {
            if is_marked(request) { response(status, "", body) } else { message("yes") }
        }));
        assert_eq!(Vec::from_iter(requests.iter().map(is_marked)), marks, "{body}");
        assert_eq!(requests[1].body["messages"][0]["content"], "task, one");
    }
}

#[test]
fn cached_tokens_have_their_own_prices_in_the_cost_and_the_cap() {
    let (folder, server) = (task(), Server::start(|number, _| message(&answer(number))));
    let prices = "--protocol anthropic --input-price 1000 --output-price 2000 --max-cost 1";
    let result = folder.ok(&run(&server, &format!("{SERIAL} {prices}"))).json();
    let keys = ["input_tokens", "cached_input_tokens", "cache_write_tokens", "cost"];
    // The reads cost as plain input does, and the writes 1.25 times and twice as much.
    assert_eq!(json!(keys.map(|key| &result[key])), json!([1000, 700, 200, 1.1]));
    folder
        .ok("run --resume --dir out --cached-input-price 100")
        .says("3000 in and 30 out, which cost 1.41; 2100 of the input came from the cache, and 600 went into it");
    folder.ok("run --resume --dir out --cache-write-price 1000").says("which cost 1.17");
}

#[test]
fn a_search_marks_all_that_its_prompts_share() {
    let (folder, server) = (task(), Server::start(|number, _| message(&answer(number))));
    folder.ok(&run(&server, &format!("{SERIAL} --max-total-tasks 3 --protocol anthropic")));
    let blocks = Vec::from_iter(
        server.requests().iter().map(|own| own.body["messages"][0]["content"].clone()),
    );
    assert!(blocks.iter().all(|own| own[0] == blocks[0][0] && own[0]["cache_control"].is_object()));
    assert!(blocks[2][1]["text"].as_str().unwrap().starts_with("# The kernel to improve"));
}
