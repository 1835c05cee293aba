use serde_json::json;

use crate::common::{Folder, column, stock_log};

#[test]
fn verdicts_and_their_text() {
    let folder = Folder::new();
    folder.write(
        "oom.log",
        stock_log(1.0, 10) + "\nTraceback:\ntorch.OutOfMemoryError: CUDA out of memory\n",
    );
    insta::assert_snapshot!(folder.transcript(&[
        "log -m baseline --val-bpb 0.998",
        "log -d OPTIMIZER -m 'less decay' --val-bpb 0.991",
        "log -d schedule -m 'no change' --val-bpb 0.991",
        "log -d schedule -m simpler --val-bpb 0.991 --status keep",
        "log -d batching -m larger --from-log oom.log",
        "log -d attention -m gated --early-abort",
        "log -m 'another GPU' --new-baseline --val-bpb 1.2",
    ]));
    assert_eq!(
        column(&folder.records(), "improvement"),
        json!([null, 0.007, 0.0, 0.0, null, null, null])
    );
    assert_eq!(folder.records()[1]["dimension"], "optimizer");
}

#[test]
fn a_record_starts_with_the_published_keys_and_holds_the_summary() {
    let folder = Folder::with_baseline();
    folder.write("run.log", stock_log(0.9, 100));
    let record = folder.json("log -d optimizer -m '-5% LR' --from-log run.log");
    let keys: Vec<_> = record.as_object().unwrap().keys().take(7).collect();
    assert_eq!(
        keys,
        ["id", "dimension", "delta", "val_bpb", "baseline_bpb", "improvement", "status"]
    );
    assert_eq!((&record["val_bpb"], &record["peak_vram_mb"]), (&json!(0.9), &json!(45060.2)));
}

#[test]
fn bad_input_changes_nothing() {
    let folder = Folder::with_baseline();
    let before = folder.read("experiments.json");
    insta::assert_snapshot!(folder.transcript(&[
        "log -d optimiser -m x --val-bpb 1",
        "log -m x --val-bpb 1",
        "log -d optimizer -m x",
        "log -d optimizer -m x --val-bpb nan",
        "log -d optimizer -m x --val-bpb 0",
        "log -d optimizer -m x --gen-time 3",
        "log -d optimizer -m x --val-bpb 1 --parent 9",
        "log -d optimizer -m x --status keep",
        "log -d optimizer -m x --from-log absent.log",
        "log --finish 1 --val-bpb 0.5",
    ]));
    assert_eq!(folder.read("experiments.json"), before);
    folder.run("log --dir new -d optimiser -m x --val-bpb 1").exits(1);
    assert!(!folder.has("new"));
}

#[test]
fn a_run_over_a_limit_is_not_kept() {
    let folder = Folder::with_baseline();
    folder.write("duse.toml", "[limits]\npeak_vram_mb = 40000\n");
    folder.write("run.log", stock_log(0.9, 100));
    folder
        .ok("log -d architecture -m wider --from-log run.log")
        .says("#2 discard")
        .says("over the limit of 40000");
}

#[test]
fn another_metric_has_its_own_keys_and_direction() {
    let folder = Folder::new();
    folder.write(
        "duse.toml",
        "metric = \"score\"\nhigher_is_better = true\n[dimensions]\nprompt = \"wording\"\n",
    );
    folder.ok("log -m baseline --value -0.5");
    let record = folder.json("log -d prompt -m shorter --value 0");
    assert_eq!(column(&[record], "baseline_score"), json!([-0.5]));
    assert_eq!(column(&folder.records(), "status"), json!(["keep", "keep"]));
    folder.write("duse.toml", "metric = \"score\"\nhigher_is_better = false\n");
    folder.run("list").exits(1).says("the memory holds score (higher is better)");
    folder.write("duse.toml", "\nmetirc = \"score\"\n");
    folder.run("list").exits(1).says("duse.toml, line 2: unknown field `metirc`");
}

#[test]
fn a_first_kernel_time_makes_a_kernel_memory() {
    let folder = Folder::new();
    folder.write("duse.toml", "# mine\nbudget_seconds = 60\n");
    folder.ok("log -m first --gen-time 4 --base-time 8");
    folder.ok("log -m 'second root' --gen-time 9");
    folder.ok("log --parent 1 -d 'Memory Access' -m packed --gen-time 2 --base-time 8");
    assert!(
        folder
            .read("duse.toml")
            .starts_with("# mine\nbudget_seconds = 60\nmetric = \"gen_time\"\n")
    );
    assert_eq!(column(&folder.records(), "baseline_gen_time"), json!([null, null, 4.0]));
    assert_eq!(column(&folder.records(), "speedup"), json!([2.0, null, 4.0]));
    assert_eq!(column(&folder.records(), "generation"), json!([0, 0, 1]));
}
