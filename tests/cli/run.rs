use std::collections::HashSet;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use crate::common::{Folder, Ran, assert_ends, write_sum_task};

/// Decoded strictly, so that a renamed or dropped field fails here.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Summary {
    op_name: String,
    total_submitted: usize,
    total_success: usize,
    total_failed: usize,
    success_rate: f64,
    elapsed_time: f64,
    stop_reason: String,
    best_implementations: Vec<Value>,
    best_source: Option<PathBuf>,
    best_source_id: Option<u64>,
    best_source_tested: Option<bool>,
    best_source_speedup: Option<f64>,
    solution: Option<PathBuf>,
    speedup_over_tf32: Option<f64>,
    storage_dir: PathBuf,
    log_dir: PathBuf,
    lineage_graph: PathBuf,
    total_unfinished: usize,
    total_tuned: usize,
    limit: Option<Value>,
    verified_on: Value,
    speedup_over_torch_compile: Option<f64>,
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_tokens: u64,
    hour_cache_write_tokens: u64,
    output_tokens: u64,
    cost: Option<f64>,
    usage_estimated: bool,
}

fn summary(ran: &Ran) -> Summary {
    let summary: Summary = serde_json::from_value(ran.json()).expect(&ran.stdout);
    assert_eq!(summary.total_submitted, summary.total_success + summary.total_failed);
    assert!(!summary.usage_estimated);
    assert_eq!(summary.total_tuned, 0);
    assert!(summary.limit.as_ref().is_none_or(|limit| limit["least_time"].is_f64()));
    assert_eq!(
        [summary.cached_input_tokens, summary.cache_write_tokens, summary.hour_cache_write_tokens],
        [0; 3]
    );
    assert_eq!(summary.best_source_id.is_some(), summary.best_source.is_some());
    assert!(
        summary.solution.is_none()
            && summary.speedup_over_tf32.or(summary.best_source_speedup).is_none()
    );
    assert_eq!(summary.success_rate, summary.total_success as f64 / summary.total_submitted as f64);
    assert_eq!(
        summary.lineage_graph,
        summary.log_dir.join(format!("{}_lineage_graph.md", summary.op_name))
    );
    assert_eq!(
        std::fs::read_to_string(summary.storage_dir.join("result.json")).unwrap(),
        ran.stdout
    );
    assert_eq!(
        (
            summary.input_tokens + summary.output_tokens,
            summary.cost.or(summary.speedup_over_torch_compile)
        ),
        (0, None)
    );
    assert!(
        summary.verified_on.is_object()
            && summary.elapsed_time > 0.0
            && summary.lineage_graph.is_file()
    );
    summary
}

#[test]
fn a_small_space_is_measured_once_each_and_its_best_is_delivered() {
    let folder = Folder::new();
    write_sum_task(&folder, 5, "echo $(cat \"$1\") >> calls; grep -q 'A 3 ' \"$1\" && exit 1");
    let result = summary(&folder.ok("run task --json --tuner ucb --seed 1 --max-concurrent 1"));
    assert_eq!((result.total_success, result.total_failed), (20, 5));
    assert!(result.stop_reason.contains("used up"), "{}", result.stop_reason);
    let calls = folder.read("task/calls");
    assert_eq!(
        (calls.lines().count(), calls.lines().collect::<HashSet<_>>().len()),
        (25 + 2 + 1 + 5, 25),
        "only the starter, a known-good kernel after failures, and the finalists are measured again"
    );
    assert_eq!(result.best_implementations[0]["speedup"], 30.0);
    assert!(
        std::fs::read_to_string(result.best_source.unwrap())
            .unwrap()
            .starts_with("#define A 1 // tune: 1 2")
    );
    assert!(result.storage_dir.starts_with(folder.path.join("duse-runs")));
    let scores = folder.json(&format!("ucb --dir {}", result.storage_dir.display()));
    assert_eq!(scores["dimensions"][1]["name"], "B");
}

#[test]
fn a_seed_repeats_a_serial_search_and_a_used_folder_is_refused() {
    let folder = Folder::new();
    write_sum_task(&folder, 30, "");
    let search = |name: &str| {
        folder
            .ok(&format!("run task --dir {name} --seed 3 --max-concurrent 1 --max-total-tasks 20"))
            .says("max_total_tasks reached");
        folder.ok(&format!("list --tsv --dir {name}")).stdout
    };
    assert_eq!(search("one"), search("two"));
    folder.run("run task --dir one").exits(1).says("already holds 20 records");
}

#[test]
fn builds_overlap_while_each_device_runs_one_kernel_across_processes() {
    let folder = Folder::new();
    write_sum_task(
        &folder,
        30,
        "mkdir busy-$DUSE_DEVICE || exit 1; echo $DUSE_DEVICE >> used; sleep 0.02; rmdir busy-$DUSE_DEVICE",
    );
    // After the starter, a build ends only once three others have begun.
    folder.write("task/build.sh", "grep -c ' 30 //' \"$1\" | grep -q 2 && exit; echo >> log/began; while [ $(wc -l < log/began) -lt 4 ]; do sleep 0.01; done");
    folder.write(
        "task/task.toml",
        folder.read("task/task.toml") + "build = 'sh build.sh'\nwritable = ['log']\n",
    );
    let runs = ["one", "two"].map(|name| {
        folder.start(&format!("run task --dir {name} --devices 0,1 --max-total-tasks 16 --json"))
    });
    for run in runs {
        assert_eq!(summary(&run.wait_with_output().unwrap().into()).total_success, 16);
    }
    assert_eq!(folder.read("task/used").lines().collect::<HashSet<_>>(), HashSet::from(["0", "1"]));
}

#[test]
fn a_failing_starter_ends_the_run_with_its_reason() {
    let folder = Folder::new();
    write_sum_task(&folder, 5, "echo 'no such device' >&2; exit 1");
    folder
        .run("run task --dir out")
        .exits(4)
        .says("0 of 1 correct")
        .says("the starter failed")
        .says("no such device");
}

/// The starter is measured three times.
const HANG_ON_THE_FOURTH: &str = "echo >> calls; if [ $(wc -l < calls) = 6 ]; then setsid sleep 600 & echo $! > ../worker; wait; fi";

#[test]
fn ctrl_c_keeps_every_result_and_leaves_nothing_running() {
    let folder = Folder::new();
    write_sum_task(&folder, 30, HANG_ON_THE_FOURTH);
    let search = folder.start("run task --dir out --json");
    let worker = folder.pid_in("worker");
    folder.sh(&format!("kill -INT {}", search.id())).exits(0);
    let result = summary(&Ran::from(search.wait_with_output().unwrap()).exits(0));
    assert_eq!((result.total_success, result.stop_reason.as_str()), (3, "interrupted"));
    assert_eq!(folder.records_in("out").len(), 3 + result.total_unfinished);
    assert!(folder.records_in("out").iter().all(|record| record["status"] != "running"));
    assert_ends(worker);
}

#[test]
fn a_killed_search_leaves_no_process_behind_and_resumes() {
    let folder = Folder::new();
    write_sum_task(&folder, 30, HANG_ON_THE_FOURTH);
    let mut search = folder.start("run task --dir out");
    let worker = folder.pid_in("worker");
    search.kill().unwrap();
    search.wait().unwrap();
    assert_ends(worker);
    assert_eq!(
        summary(&folder.ok("run --resume --dir out --max-total-tasks 30 --json")).total_success,
        30
    );
    let configurations: HashSet<String> =
        folder.records_in("out").iter().map(|record| record["knobs"].to_string()).collect();
    assert_eq!(configurations.len(), 30);
}

#[test]
fn every_example_searches_and_can_be_written_out() {
    let folder = Folder::new();
    for name in ["matmul", "softmax", "conv2d"] {
        let result = summary(
            &folder.ok(&format!("run --example {name} --max-total-tasks 3 --seed 1 --json")),
        );
        assert_eq!((result.op_name.as_str(), result.total_success), (name, 3));
        assert_eq!(result.best_source_tested, Some(true));
    }
    folder.ok("example matmul mine");
    folder.write(
        "mine/task.toml",
        folder
            .read("mine/task.toml")
            .replace("M = 256, K = 256, N = 256", "M = 37, K = 19, N = 70"),
    );
    assert_eq!(
        summary(&folder.ok("run mine --max-total-tasks 6 --seed 1 --json")).total_success,
        6
    );
    folder.run("example matmul mine").exits(1).says("differs from the example");
}

#[test]
fn a_dry_run_gives_the_published_defaults_and_touches_nothing() {
    let folder = Folder::new();
    insta::assert_snapshot!(folder.ok("run --example matmul --dry-run"));
    assert_eq!(folder.sh("ls -A").stdout, "");
}

#[test]
fn results_wait_while_the_memory_cannot_be_written() {
    let folder = Folder::new();
    let slip = "echo >> calls; case $(wc -l < calls) in 5) echo typo >> ../out/duse.toml;; 7) sed -i /typo/d ../out/duse.toml;; esac";
    write_sum_task(&folder, 30, slip);
    assert_eq!(
        summary(&folder.ok("run task --dir out --max-total-tasks 20 --json")).total_success,
        20
    );
}

#[test]
fn the_default_tuner_finds_the_best_of_900_with_eight_in_flight_and_uses_up_a_small_space() {
    let folder = Folder::new();
    write_sum_task(&folder, 30, "");
    let result = summary(&folder.ok("run task --json --seed 1 --max-total-tasks 70"));
    assert!(result.best_implementations[0]["gen_time"].as_f64().unwrap() <= 4.0);
    write_sum_task(&folder, 5, "");
    let result = summary(&folder.ok("run task --json"));
    assert!(result.total_success == 25 && result.stop_reason.contains("used up"));
}

#[test]
fn a_resumed_run_tries_a_corrected_starter_anew_but_not_for_one_more_value() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "grep -q 'A 1 ' \"$1\" && ! grep -q mended \"$1\" && exit 1; true");
    folder.ok("run task --dir out").says("2 of 4 correct");
    folder.write("task/kernel.c", folder.read("task/kernel.c") + "// mended\n");
    folder.ok("run --resume --dir out").says("[8/8]").says("6 of 8 correct");
    folder.write("task/kernel.c", folder.read("task/kernel.c").replacen("tune:", "tune: 3", 1));
    folder.ok("run --resume --dir out").says("8 of 10 correct");
}

#[test]
fn a_killed_keeper_takes_its_own_tree_along_and_no_other() {
    let folder = Folder::new();
    // After the starter, while one candidate waits for the other's worker to end, that other kills its own keeper.
    let script = r#"if [ $(grep -c ' 30 //' "$1") = 2 ]; then :; elif mkdir waiter; then
    until [ -s worker ] && ! grep -qs sleeping /proc/$(cat worker)/status; do sleep 0.05; done
elif [ ! -e worker ]; then
    setsid sleep 600 & sleep 0.2; echo $! > worker
    keeper=$PPID; grep -q ^keeper /proc/$keeper/cmdline || keeper=$(cut -d ' ' -f 4 /proc/$keeper/stat)
    kill -KILL $keeper; sleep 600
fi"#;
    write_sum_task(&folder, 30, script);
    let line = "run task --dir out --json --max-total-tasks 3 --devices 0,1";
    assert!(summary(&folder.ok(line)).total_success >= 2);
    assert_ends(folder.pid_in("task/worker"));
}
