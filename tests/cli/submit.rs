use std::process::Child;

use serde_json::json;

use crate::common::{Folder, Ran, assert_ends, column, write_sum_task};
use crate::pytorch;

/// The tests' evaluators leave files in the task's folder, which the sandbox forbids.
const SUBMIT: &str = "submit task --no-sandbox --dir out";

/// A task whose time is the number in the candidate, and which rejects a candidate that says `wrong`.
fn sum_task(before: &str) -> Folder {
    let folder = Folder::new();
    write_sum_task(&folder, 3, &format!("grep wrong \"$1\" && exit 1\n{before}"));
    folder
}

/// Writes a candidate with a time, and gives the command that submits it.
fn command(folder: &Folder, time: &str, flags: &str) -> String {
    folder.write(&format!("{time}.c"), format!("#define A {time}\n"));
    format!("{SUBMIT} {time}.c -m 'takes {time}' {flags}")
}

fn submit(folder: &Folder, time: &str, flags: &str) -> Ran {
    folder.run(&command(folder, time, flags))
}

fn stored(folder: &Folder, key: &str) -> serde_json::Value {
    column(&folder.records_in("out"), key)
}

/// Starts a submission whose evaluator waits for the file `go`, and gives it with that one's id.
fn start_waiting(folder: &Folder, time: &str, flags: &str) -> (Child, u32) {
    folder.sh("rm -f task/pid task/go").exits(0);
    (folder.start(&command(folder, time, flags)), folder.pid_in("task/pid"))
}

const WAITS_ON_7: &str =
    "grep -q 'A 7' \"$1\" && echo $$ > pid && until [ -e go ]; do sleep 0.02; done";

#[test]
fn each_verdict_is_recorded_and_says_what_comes_next() {
    let folder = sum_task("");
    let lines = [
        command(&folder, "30", ""),
        command(&folder, "20", "-d tiling"),
        command(&folder, "25", ""),
        command(&folder, "wrong", "-d 'memory access' --parent 1"),
        command(&folder, "20", ""),
        command(&folder, "20", "--again"),
        "select --start --random-factor 0 --inspirations 0 --dir out".to_owned(),
        command(&folder, "10", "--finish 7"),
        format!("{SUBMIT} --finals"),
    ];
    insta::assert_snapshot!(folder.transcript(&lines.each_ref().map(String::as_str)));
    assert_eq!(stored(&folder, "parent"), json!([null, 1, 2, 1, 2, 2, 2]));
    assert_eq!(folder.read("out/.duse/sources/4.c"), "#define A wrong\n");
    assert_eq!(folder.read("out/sum_best.c").lines().last(), Some("#define A 10"));
    let result = folder.sh("cat out/result.json").json();
    let best = &result["best_implementations"][0];
    assert_eq!((&best["id"], &best["measured_again"]), (&json!(7), &json!(true)));
}

#[test]
fn a_gain_that_chance_explains_is_not_kept() {
    // The evaluator's times go round from 10% less to 10% more.
    let noisy = r#"echo >> calls
        awk -v n=$(wc -l < calls) '{ print "{\"gen_time\": " $3 * (0.9 + n % 3 / 10) "}" }' "$1"; exit"#;
    let folder = sum_task(noisy);
    submit(&folder, "100", "").exits(0);
    let calls = folder.read("task/calls").len();
    let slight = submit(&folder, "88", "--json").exits(0).json();
    assert!(slight["improvement"].as_f64().unwrap() > 0.0, "{slight}");
    assert_eq!((&slight["status"], &slight["exceeds_noise"]), (&json!("discard"), &json!(false)));
    assert_eq!(folder.read("task/calls").len(), calls + 1, "the noise is measured once");
    assert_eq!(submit(&folder, "20", "--json").json()["status"], "keep");
}

#[test]
fn an_empty_kernel_is_rejected_even_after_it_was_logged_with_a_time() {
    let folder = Folder::new();
    folder.ok("example softmax task");
    folder.write("empty.c", "void kernel(const float *x, float *y) {}\n");
    folder.ok("log -m typed --gen-time 0.01 --base-time 148 --source empty.c");
    folder.ok("log -m 'no code' --gen-time 0.02");
    let starter = folder.json("submit task task/starter.c -m starter");
    assert!(starter["speedup"].is_f64() && starter["uncertainty"].is_f64(), "{starter}");
    assert_eq!((&starter["best"]["id"], &starter["parent"]), (&json!(3), &json!(null)));
    let empty = folder.run("submit task empty.c -m empty --again --json").exits(4).json();
    assert_eq!((&empty["rejection"], &empty["gen_time"]), (&json!("mismatch"), &json!(null)));
    assert_eq!(column(&folder.records(), "status"), json!(["crash", "keep", "keep", "crash"]));
}

#[test]
fn a_broken_machine_is_not_the_candidates_fault() {
    let folder = sum_task("[ -e broken ] && exit 1");
    submit(&folder, "30", "").exits(0);
    folder.write("task/broken", "");
    submit(&folder, "20", "").exits(1).says("was not recorded").says("the machine or the task");
    folder.sh("rm task/broken").exits(0);
    submit(&folder, "20", "").exits(0).says("#2 keep");
}

#[test]
fn after_ctrl_c_or_a_kill_the_same_command_works() {
    let folder = sum_task(WAITS_ON_7);
    submit(&folder, "30", "").exits(0);
    folder.ok("select --start --dir out");
    let before = folder.records_in("out");
    for signal in ["INT", "KILL"] {
        let (child, evaluator) = start_waiting(&folder, "7", "--finish 2");
        folder.sh(&format!("kill -{signal} {}", child.id())).exits(0);
        assert!(!child.wait_with_output().unwrap().status.success());
        assert_ends(evaluator);
        assert_eq!(folder.records_in("out"), before);
    }
    folder.write("task/go", "");
    submit(&folder, "7", "--finish 2").exits(0).says("#2 keep");
}

#[test]
fn submissions_run_beside_each_other() {
    let folder = sum_task("");
    let start = |time: u32| folder.start(&command(&folder, &time.to_string(), ""));
    for child in Vec::from_iter((11..17).map(start)) {
        Ran::from(child.wait_with_output().unwrap()).exits(0);
    }
    let records = folder.records_in("out");
    assert_eq!(records.len(), 6);
    for record in records {
        let code = folder.read(&format!("out/{}", record["source"].as_str().unwrap()));
        assert_eq!(code, format!("#define A {}\n", record["gen_time"].as_f64().unwrap()));
    }
}

#[test]
fn a_finished_search_takes_more_kernels_under_its_name_and_a_running_one_none() {
    let folder = sum_task(WAITS_ON_7);
    folder.ok("run task --dir out --op-name mine");
    submit(&folder, "1", "").exits(0).says("#10 keep: gen_time 1.00 against 2.00");
    let result = folder.json(&format!("{SUBMIT} --finals"));
    assert_eq!((&result["op_name"], &result["total_success"]), (&json!("mine"), &json!(10)));
    assert!(folder.read("out/mine_best.c").ends_with("#define A 1\n"));

    folder.write("slow.c", "#define A 7 // tune: 7 8\n");
    let search = folder.start("run task --dir busy --starter slow.c");
    folder.pid_in("task/pid");
    folder.run("submit task 1.c -m x --dir busy --no-sandbox").exits(1).says("still running");
    folder.write("task/go", "");
    Ran::from(search.wait_with_output().unwrap()).exits(0);
}

#[test]
fn a_changed_task_has_its_kernels_measured_again_and_another_task_is_refused() {
    let folder = sum_task("");
    submit(&folder, "30", "").exits(0);
    folder.sh("cp -r task other; sed -i 's/sum += /sum += 2 * /' other/measure.sh").exits(0);
    folder.run("submit other 30.c -m x --dir out --no-sandbox").exits(1).says("another task, task");
    assert_eq!(stored(&folder, "gen_time"), json!([30.0]));

    folder.sh("cp other/measure.sh task").exits(0);
    submit(&folder, "20", "").exits(0).says("has changed").says("keep: gen_time 40.00 against 60");
}

#[test]
fn other_rules_are_refused_once_a_kernel_has_passed() {
    let folder = sum_task("");
    submit(&folder, "wrong", "--allow-framework --python /bin/sh")
        .exits(4)
        .says("'WHAT CHANGED' --allow-framework --python /bin/sh --dir out");
    submit(&folder, "30", "--dsl c").exits(0);
    let state = || (folder.records_in("out"), folder.read("out/.duse/task.json"));
    let before = state();
    for flag in ["--backward", "--precision bf16", "--allow-framework", "--dsl cpp"] {
        submit(&folder, "20", flag).exits(1).says("judged with `--dsl c`").says(flag).says("--dir");
    }
    assert_eq!(state(), before);
    submit(&folder, "20", "--precision fp32").exits(0).says("#3 keep");
}

#[test]
fn a_mistake_is_refused_before_anything_is_judged() {
    let folder = sum_task("touch judged");
    submit(&folder, "1", "--parent 5").exits(1).says("no record 5");
    submit(&folder, "1", "--finish 5").exits(1).says("no record 5");
    assert_ne!(submit(&folder, "1", "-d nonsense").says("tiling").code, 0);
    folder.run(&format!("{SUBMIT} --finals")).exits(1).says("no kernel yet");
    folder.run(&format!("{SUBMIT} 1.c")).exits(2);
    assert!(!folder.has("out"));
    folder.ok("log -m baseline --val-bpb 1 --dir out");
    submit(&folder, "1", "").exits(1).says("this memory is for val_bpb");
    assert!(!folder.has("task/judged"));
}

#[test]
fn an_own_evaluator_runs_in_the_sandbox() {
    let folder = sum_task("touch ../escaped");
    folder.ok("submit task task/kernel.c -m starter --dir out").says("#1 keep: gen_time 6.00");
    assert!(!folder.has("escaped"));
}

#[test]
#[ignore = "needs PyTorch"]
fn a_pytorch_memory_keeps_its_precision_and_marks_a_call_of_the_framework() {
    let folder = pytorch::task("", "return x.relu()");
    folder.write("k.py", pytorch::module("ModelNew", "", "", "return x.clamp(min=0)"));
    pytorch::duse(&folder, "duse submit task.py k.py -m first --precision bf16")
        .exits(0)
        .says("note: only calls PyTorch, so it ranks below");
    let finals = pytorch::duse(&folder, "duse submit task.py --finals --json").exits(0);
    assert_eq!(finals.json()["verified_on"]["precision"], "bf16");
    assert!(folder.has("task_best.py") && !finals.stderr.contains("has changed"));
}
