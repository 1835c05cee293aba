//! The JSON of each coding agent, in a search and in a night.

use serde_json::{Value, json};

use crate::common::{Folder, column};
use crate::model::{answer, task};

const LIMIT: &str = "You've hit your usage limit";

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

/// Each format's reply, which used 1,000 tokens in and 200 out, with the cost that it names.
fn replies(text: &str) -> [(String, Option<f64>); 7] {
    let claude = json!({
        "type": "result", "subtype": "success", "is_error": false, "result": text,
        "total_cost_usd": 0.25,
        "usage": {"input_tokens": 10, "cache_read_input_tokens": 990, "output_tokens": 200},
    });
    let mut with_helper = claude.clone();
    with_helper["usage"] = json!({"input_tokens": 1});
    with_helper["modelUsage"] = json!({
        "large": {"inputTokens": 10, "cacheCreationInputTokens": 900, "outputTokens": 150},
        "small": {"cacheReadInputTokens": 90, "outputTokens": 50},
    });
    let item = |kind, text| json!({"type": "item.completed", "item": {"type": kind, "text": text}});
    let codex = [
        json!({"type": "error", "message": "Reconnecting after a rate limit"}),
        item("agent_message", "I will look first."),
        item("agent_message", text),
        item("reasoning", "hm"),
        json!({"type": "turn.completed", "usage": {"input_tokens": 1000, "cached_input_tokens": 900, "output_tokens": 200, "reasoning_output_tokens": 50}}),
    ];
    let tokens = json!({"prompt": 1000, "cached": 900, "candidates": 50, "thoughts": 150});
    let gemini = json!({"response": text, "stats": {"models": {"m": {"tokens": tokens}}}});
    let piece = |role, text| json!({"type": "message", "role": role, "content": text});
    let gemini_stream = [
        piece("user", "the prompt"),
        piece("assistant", &text[..3]),
        piece("assistant", &text[3..]),
        json!({"type": "result", "status": "success", "stats": {"input_tokens": 1000, "cached": 900, "output_tokens": 50, "total_tokens": 1200}}),
    ];
    let tokens = json!({"input": 100, "output": 60, "reasoning": 40, "cache": {"read": 400}});
    let step = json!({"type": "step_finish", "part": {"cost": 0.125, "tokens": tokens}});
    let opencode = [step.clone(), json!({"type": "text", "part": {"text": text}}), step];
    let message = json!({
        "role": "assistant", "content": [{"thinking": "hm"}, {"text": text}], "stopReason": "stop",
        "usage": {"input": 100, "cacheRead": 900, "output": 200, "cost": {"total": 0.25}},
    });
    let pi = [
        json!({"type": "message_end", "message": message}),
        json!({"type": "turn_end", "message": message}),
        json!({"type": "agent_end", "messages": [message]}),
    ];
    [
        (claude.to_string(), Some(0.25)),
        (json!([{"type": "system", "subtype": "init"}, with_helper]).to_string(), Some(0.25)),
        (lines(&codex), None),
        (format!("Loaded credentials.\n{gemini:#}"), None),
        (lines(&gemini_stream), None),
        (lines(&opencode), Some(0.25)),
        (lines(&pi), Some(0.25)),
    ]
}

/// Each format's failure.
fn failures(message: &str) -> [String; 6] {
    let pi = json!({"role": "assistant", "stopReason": "error", "errorMessage": message});
    [
        json!({"type": "result", "subtype": "success", "is_error": true, "result": message}),
        json!({"type": "turn.failed", "error": {"message": message}}),
        json!({"error": {"type": "Error", "message": message}}),
        json!({"type": "error", "sessionID": "s", "error": {"data": {"message": message}}}),
        json!({"type": "error", "sessionID": "", "error": {"message": message}}),
        json!({"type": "message_end", "message": pi}),
    ]
    .map(|event| event.to_string())
}

/// An agent that prints the nth output on its nth call and exits with 0, after an edit of its own.
fn install(folder: &Folder, outputs: &[&str]) {
    for (output, turn) in outputs.iter().zip(1..) {
        folder.write(&format!("../output{turn}"), output);
    }
    let script = "echo >> ~/turns; n=$(wc -l < ~/turns); echo \"# $n\" >> train.sh; cat ~/output$n";
    folder.install("agent", script);
}

fn usage(result: &Value) -> Value {
    ["input_tokens", "output_tokens", "cost", "usage_estimated"]
        .map(|key| result[key].clone())
        .into()
}

const SEARCH: &str = "run task --dir out --agent agent --max-concurrent 1";

#[test]
fn a_search_reads_each_agents_reply_and_count_and_waits_out_its_limit() {
    let limits = failures(LIMIT).into_iter().cycle();
    let caches = [[990, 0], [90, 900], [900, 0], [900, 0], [900, 0], [800, 0], [900, 0]];
    for (((reply, cost), limit), cache) in replies(&answer(1)).into_iter().zip(limits).zip(caches) {
        let folder = task();
        install(&folder, &[&limit, &reply]);
        let result = folder.json(&format!("{SEARCH} --max-total-tasks 1 --repairs 0"));
        assert_eq!(usage(&result), json!([1000, 200, cost, false]), "{reply}");
        let counts = json!([result["cached_input_tokens"], result["cache_write_tokens"]]);
        assert_eq!(counts, json!(cache), "{reply}");
        assert_eq!(folder.read("out/logs/1-1-reply.md").trim_end(), answer(1));
    }
}

#[test]
fn a_night_reads_each_agents_last_line_and_count() {
    let (folder, replies) = (Folder::night(), replies("Done.\nschedule: a warm-up"));
    install(&folder, &replies.each_ref().map(|(reply, _)| reply.as_str()));
    let night = folder.json("loop --agent agent --max 7 --retries 0");
    let mut records = folder.records();
    records.retain(|record| record["dimension"] == "schedule");
    assert_eq!(column(&records, "delta"), json!(vec!["a warm-up"; 7]));
    // Three of the agents name no cost.
    assert_eq!(usage(&night), json!([7000, 1400, 1.0, true]));
}

#[test]
fn an_error_in_the_json_fails_the_turn_whatever_the_exit_code() {
    let folder = Folder::night();
    for failure in failures("Please log in") {
        folder.sh("rm -f ~/turns");
        install(&folder, &[&failure]);
        folder.run("loop --agent agent --retries 0").exits(1).says("error: Please log in");
    }
    folder.sh("rm ~/turns");
    let (reply, limit) = (&replies("a change")[0].0, &failures(LIMIT)[0]);
    install(&folder, &[reply, limit, reply]);
    folder
        .ok("loop --agent agent --max 2 --retries 0")
        .says("2000 tokens in and 400 out, at a cost of 0.50");
}

#[test]
fn an_agents_error_about_one_prompt_fails_only_its_task() {
    let (folder, refusal) = (task(), &failures("Prompt is too long")[0]);
    install(&folder, &[refusal, refusal, &answer(1)]);
    folder.ok(&format!("{SEARCH} --max-total-tasks 3")).says("1 of 3 correct");
}

#[test]
fn the_cap_goes_by_the_users_prices_or_else_by_the_agents_figure() {
    let folder = task();
    let replies = [1, 2, 3].map(|number| replies(&answer(number))[0].0.clone());
    install(&folder, &[&replies[0], &replies[1], &replies[2]]);
    let result = folder.json(&format!("{SEARCH} --max-cost 0.4"));
    assert_eq!(json!([result["stop_reason"], result["cost"]]), json!(["max_cost reached", 0.5]));
    let result = folder.json("run --resume --dir out --input-price 150 --output-price 0");
    assert_eq!(usage(&result), json!([3000, 600, 0.45, false]));
}

#[test]
fn a_guess_is_marked_as_one_and_cannot_hold_a_cap_without_prices() {
    let folder = task();
    install(&folder, &[&answer(1), &answer(2)]);
    folder.run(&format!("{SEARCH} --max-cost 1")).exits(2).says("--max-cost needs your prices");
    folder
        .ok("run --resume --dir out --max-total-tasks 1 --input-price 1 --output-price 1")
        .says("tokens: about ")
        .says("cost about 0.00 (estimated)");
    assert!(folder.read("out/result.json").contains("\"usage_estimated\": true"));
}

#[test]
fn opencode_gets_a_server_of_its_own_unless_it_is_too_old_for_that() {
    for (version, is_standalone) in
        [("1.18.31", false), ("0.15.2", false), ("opencode v2.1.1", true), ("0.0.0-beta-1", true)]
    {
        let folder = task();
        folder.write("../reply", answer(1));
        let script = "echo \"$@\" > ~/flags; cat ~/reply";
        folder.install("opencode", &format!("[ $1 = --version ] && exec echo {version}; {script}"));
        folder.ok("run task --agent opencode --max-total-tasks 1");
        assert_eq!(folder.read("../flags").contains("--standalone"), is_standalone, "{version}");
    }
}
