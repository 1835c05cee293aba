use serde_json::json;

use crate::common::{Folder, column, write_sum_task};

fn kernels() -> Folder {
    let folder = Folder::new();
    for time in [5, 8, 12, 6] {
        folder.write("k.cu", format!("// {time}"));
        folder.ok(&format!("log -m 'kernel of {time}' --gen-time {time} --source k.cu"));
    }
    folder.ok("log -m broken --reason 'does not compile'");
    folder
}

#[test]
fn selections_are_counted_and_can_be_taken_back() {
    let folder = kernels();
    insta::assert_snapshot!(folder.transcript(&[
        "select --random-factor 0",
        "select --random-factor 0 --dry-run --inspirations 1",
        "select --rollback 1",
        "select --rollback 1",
    ]));
}

#[test]
fn a_source_opens_from_the_current_folder_and_a_seed_repeats() {
    let folder = kernels();
    let answer = folder.sh("mkdir sub && cd sub && duse select --json --seed 7 --dry-run").json();
    let source = answer["inspirations"][0]["source"].as_str().unwrap();
    assert_eq!(folder.sh(&format!("cd sub && cat {source}")).stdout, "// 6");
    assert_eq!(answer["inspirations"][0]["tier"], "good");
    assert_eq!(folder.json("select --seed 7 --dry-run")["scores"], answer["scores"]);
}

#[test]
fn the_count_comes_back_once_when_the_last_child_fails() {
    let folder = kernels();
    folder.ok("select --random-factor 0");
    let answer = folder.json("select --start --children 2 --random-factor 0 --exploration-coef 0");
    assert_eq!(
        column(answer["started"].as_array().unwrap(), "dimension"),
        json!(["tiling", "memory access"])
    );
    folder.ok("log --finish 6 --reason wrong");
    assert_eq!(folder.records()[0]["selection_count"], 2);
    folder.ok("log --finish 7 --reason wrong");
    folder.run("log --finish 7 --reason again").exits(1);
    assert_eq!(folder.records()[0]["selection_count"], 1);
}

#[test]
fn a_driver_can_start_before_the_metric_is_known() {
    let folder = Folder::new();
    assert!(folder.json("select --start --children 2")["parent"].is_null());
    folder.ok("log --finish 2 -m mine --gen-time 3");
    assert_eq!(column(&folder.records(), "gen_time"), json!([null, 3.0]));
    assert!(!folder.read("experiments.json").contains("bpb"));
}

#[test]
#[ignore = "needs Python"]
fn the_example_driver_runs_the_main_loop_with_eight_workers() {
    let folder = Folder::new();
    write_sum_task(&folder, 9, "grep -q 'A [12] ' \"$1\" && exit 1");
    let driver = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/driver/search.py");
    folder
        .sh(&format!("python3 '{driver}' task task/kernel.c --dir out --budget 48 --no-sandbox"))
        .exits(0);
    let records = folder.records_in("out");
    let total = |key: &str| records.iter().filter_map(|record| record[key].as_u64()).sum::<u64>();
    let successful_children =
        records.iter().filter(|record| record["parent"].is_u64() && record["gen_time"].is_f64());
    assert_eq!(records.iter().filter(|record| record["status"] != "running").count(), 48);
    // A parent's failed selections are taken back only three times in a row.
    assert!(total("selection_count") >= successful_children.count() as u64);
    assert!(total("generation") > 0 && folder.has("out/sum_best.c"));
}
