//! What `report` and `list` say of a batch.

use serde_json::{Value, json};

use crate::common::{Folder, Ran, column, write_sum_task};

/// Four tasks: one that cannot be loaded, one whose starter fails, and speedups of 30 and 7.5.
fn tasks(before: &str) -> Folder {
    let folder = Folder::new();
    write_sum_task(&folder, 2, before);
    let copy =
        "mkdir all; for name in '1_<b>' 2_wrong 3_fast 4_slow; do cp -r task all/$name; done";
    folder.sh(&format!("{copy}; sed -i 's/: 60/: 15/' all/4_slow/measure.sh")).exits(0);
    folder.write("all/1_<b>/task.toml", "name = 3");
    folder.write("all/2_wrong/measure.sh", "echo '<script>no</script>'; exit 1");
    folder
}

fn listed(folder: &Folder, key: &str) -> Value {
    column(folder.json("list --dir out").as_array().unwrap(), key)
}

#[test]
fn one_page_covers_every_task() {
    let folder = tasks("");
    let result = folder.json("run all --dir out");
    assert_eq!(result["tasks"][2]["task"], json!(folder.path.join("all/3_fast")));
    let report = folder.json("report --dir out");
    assert_eq!(report["fast_p"], result["fast_p"]);
    assert!((report["geometric_mean_speedup"].as_f64().unwrap() - 15.0).abs() < 1e-9);
    let page = folder.read("out/duse-report.html");
    for part in ["<b>15.00x</b>", "1_&lt;b&gt;", "invalid type", "&lt;script&gt;no", "A batch of"] {
        assert!(page.contains(part), "no {part}");
    }
    assert!(page.contains(">2.00</span><span class=\"number wide\">15.00</span>"));
    assert!(!page.contains("<script") && !page.contains("have not ended"));
    insta::assert_snapshot!(folder.transcript(&["list --dir out", "report --mermaid --dir out"]));
    folder.run("submit task task/kernel.c -m x --dir out").exits(2).says("holds a batch");
}

#[test]
fn a_batch_shows_how_far_it_is_while_it_runs_and_after_a_kill() {
    let folder = tasks("echo $$ > pid; until [ -e go ]; do sleep 0.02; done");
    let mut batch = folder.start("run all --dir out");
    folder.pid_in("task/pid");
    assert_eq!(listed(&folder, "state"), json!(["failed", "done", "running", "waiting"]));
    folder.ok("report --dir out");
    assert!(folder.read("out/duse-report.html").contains("Still running:</b> 2 of 4"));
    assert_eq!(folder.json("report --dir out/3_fast")["task"]["op_name"], "sum");

    batch.kill().unwrap();
    Ran::from(batch.wait_with_output().unwrap()).exits(-1);
    assert_eq!(listed(&folder, "state"), json!(["failed", "done", "stopped", "waiting"]));
    folder.write("task/go", "");
    folder.ok("run --resume --dir out");
    assert_eq!(listed(&folder, "speedup"), json!([null, null, 30.0, 7.5]));
}

#[test]
fn a_batch_that_has_only_its_results_is_reported_and_a_damaged_memory_costs_one_row() {
    let folder = tasks("");
    folder.ok("run all --dir out");
    let strip = r#"sed -i '/"task":/d; /"state":/d' out/result.json"#;
    folder.sh(&format!("rm out/.duse/batch.json out/*/.duse/task.json; {strip}")).exits(0);
    assert_eq!(listed(&folder, "state"), json!(["failed", "done", "done", "done"]));
    folder.write("out/3_fast/experiments.json", "[{");
    assert_eq!(listed(&folder, "speedup"), json!([null, null, null, 7.5]));
    assert!(listed(&folder, "error")[2].as_str().unwrap().contains("experiments.json"));
}
