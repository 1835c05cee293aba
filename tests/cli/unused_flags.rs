//! A flag that has no effect is named in a warning, and one that has an effect is not.

use regex::Regex;

use crate::common::{Folder, write_sum_task};

#[track_caller]
fn assert_warns(folder: &Folder, line: &str, expected: &str) {
    let (warning, ran) =
        (Regex::new("warning: --([a-z-]+) has no effect").unwrap(), folder.ok(line));
    let mut named = Vec::from_iter(warning.captures_iter(&ran.stderr).map(|own| own[1].to_owned()));
    named.sort();
    assert_eq!(named.join(" "), expected, "{line}: {ran}");
}

#[test]
fn a_run_names_each_flag_that_its_generator_or_its_task_has_no_use_for() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    folder.ok("example matmul batch/matmul");
    folder.ok("example triton-norm torch");
    let rule = "--exploration-coef 2 --random-factor 0 --softmax --softmax-temperature 2";
    let server = "--base-url http://127.0.0.1:1 --protocol openai --api-key-env K --max-reply-tokens 9 --request-json {}";
    let judging =
        "--python p --allow-framework --dsl cpp --allow-trivial --readable . --memory-limit 1";
    for (line, expected) in [
        ("task --seed 1 --hours 1 --max-concurrent 2 --timeout 9".to_owned(), ""),
        (format!("task {rule}"), "exploration-coef random-factor softmax softmax-temperature"),
        (format!("task {rule} --tuner ucb"), ""),
        (format!("task {rule} --agent a --tuner ucb"), "tuner"),
        ("task --tuner ucb --softmax-temperature 2".to_owned(), "softmax-temperature"),
        (
            "task --template t --repairs 1 --request-timeout 9 --inspirations 1 --max-tokens 9"
                .to_owned(),
            "inspirations max-tokens repairs request-timeout template",
        ),
        (
            "task --max-cost 1 --input-price 1 --output-price 1".to_owned(),
            "input-price max-cost output-price",
        ),
        (format!("task --model m {server} --template t --inspirations 1"), ""),
        (
            format!("task --agent a {server}"),
            "api-key-env base-url max-reply-tokens protocol request-json",
        ),
        ("task --agent a --input-price 1".to_owned(), "input-price"),
        ("task --cache-write-price 1".to_owned(), "cache-write-price"),
        ("task --agent a --cached-input-price 1".to_owned(), "cached-input-price"),
        ("task --agent a --input-price 1 --output-price 1 --cached-input-price 1".to_owned(), ""),
        (
            "task --agent a --handwrite-sample-num 0 --suggestions s --handwrite-decay-rate 1"
                .to_owned(),
            "handwrite-decay-rate suggestions",
        ),
        (
            format!("task {judging} --no-sandbox"),
            "allow-framework allow-trivial dsl memory-limit no-sandbox python readable",
        ),
        (format!("task {judging} --agent a"), "allow-framework allow-trivial python"),
        (format!("batch/matmul {judging} --op-name n"), "allow-framework dsl python"),
        (format!("torch {judging}"), ""),
        (format!("torch {judging} --no-sandbox"), "readable"),
        ("batch --op-name n".to_owned(), "op-name"),
    ] {
        assert_warns(&folder, &format!("run --dry-run {line}"), expected);
    }
}

#[test]
fn a_run_names_each_flag_whose_variable_its_template_leaves_out() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    let line = "run --dry-run task --agent a --template t --inspirations 1 --suggestions s";
    for (template, expected) in [
        ("Speed up {{ task.name }}; no inspirations or suggestions.", "inspirations suggestions"),
        ("{% for text in suggestions %}{{ text }}{% endfor %}", "inspirations"),
        ("{% if parent %}{{ inspirations[0].code }}{% endif %}", "suggestions"),
        ("{{ inspirations }} {{ suggestions }}", ""),
    ] {
        folder.write("t", template);
        assert_warns(&folder, line, expected);
    }
}

#[test]
fn a_resumed_run_names_only_the_flags_that_it_is_given_again() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    assert_warns(&folder, "run task --dir out --exploration-coef 2", "exploration-coef");
    assert_warns(&folder, "run --resume --dir out", "");
    assert_warns(&folder, "run --resume --dir out --repairs 1", "repairs");
    assert_warns(&folder, "eval task task/kernel.c --python p", "python");
}

#[test]
fn the_small_commands_name_theirs() {
    let folder = Folder::repository();
    assert_warns(
        &folder,
        "try -m baseline --no-gate --keep-if-equal --again",
        "again keep-if-equal no-gate",
    );
    assert_warns(&folder, "try --repeat --no-gate", "no-gate");
    assert_warns(&folder, "select --softmax-temperature 2 --seed 1", "softmax-temperature");
    assert_warns(&folder, "select --rollback 1 --seed 1 --softmax --all", "all seed softmax");
    assert_warns(
        &folder,
        "gate --loss 1 --baseline-loss 1 --rule learned --validation",
        "rule validation",
    );
    assert_warns(&folder, "gate --loss 1 --rule learned --validation", "rule");
}

#[test]
fn a_config_is_warned_of_as_its_flags_would_be() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    for devices in ["['0,1']", "[0, 1]", "0,1"] {
        let config = format!(
            "environment:\n  device_list: {devices}\nucb_selection:\n  exploration_coef: 2\n"
        );
        folder.write("search.yaml", config);
        let line = "run task --config search.yaml --dry-run";
        assert_warns(&folder, line, "exploration-coef");
        assert_warns(&folder, &format!("{line} --tuner ucb"), "");
        assert_eq!(folder.json(line)["devices"], serde_json::json!(["0", "1"]));
    }
}
