use serde_json::json;

use crate::common::Folder;

#[test]
fn the_brief_has_the_best_the_choice_its_history_and_any_stall() {
    let folder = Folder::with_baseline();
    folder.write(
        "duse.toml",
        "[dimensions]\nrate = \"the learning rate\"\nsize = \"the model's size\"\n",
    );
    folder.ok("log -d rate -m 'LR up' --val-bpb 0.99");
    for number in 0..9 {
        folder.ok(&format!("log -d size -m 'depth {number}' --val-bpb 1.1"));
    }
    folder.ok("log -d rate -m 'LR far up' --reason 'diverged at step 4'");
    folder.ok("rescue add --from 12 --mechanism 'a fast start' --reuse-signal 'with clipping'");
    insta::assert_snapshot!(folder.ok("brief"));
    assert_eq!(folder.json("brief")["best"]["id"], 2);
}

#[test]
fn it_fits_whatever_the_memory_holds() {
    let folder = Folder::new();
    let long = "a long story ".repeat(400);
    let dimensions: String =
        (0..100).map(|number| format!("\"{number}{}\" = \"{long}\"\n", &long[..300])).collect();
    folder.write("duse.toml", format!("[dimensions]\n{dimensions}"));
    let dimension = format!("0{}", &long[..300]);
    let record = |id: u32| json!({"id": id, "dimension": dimension, "delta": long, "reason": long, "val_bpb": 1.5, "baseline_bpb": 2, "status": "keep"});
    folder.write("experiments.json", json!(Vec::from_iter((1..500).map(record))).to_string());
    let entry = json!({"from_experiment": 1, "dimension": dimension, "mechanism": long, "reuse_signal": long});
    folder.write("rescue_pool.json", json!(vec![entry; 100]).to_string());
    let brief =
        folder.ok("brief").says("best: #1").says("rescue from #1").says("recent:\n#492").stdout;
    assert!(brief.chars().count() <= 6000, "{}", brief.chars().count());
}

#[test]
fn notes_and_the_goal_are_whole_in_the_fullest_brief() {
    let folder = Folder::new();
    let (long, goal, note) = ("a long story ".repeat(40), "g".repeat(500), "n".repeat(1990));
    folder.write("duse.toml", format!("goal = \"{goal}\"\n"));
    let record = |id: u32| {
        let (status, value) = if id > 60 { ("running", None) } else { ("keep", Some(100 - id)) };
        json!({"id": id, "parent": id - 1, "dimension": "optimizer", "delta": long, "reason": long,
            "hypothesis": long, "lesson": format!("{id} {long}"), "val_bpb": value, "baseline_bpb": 100, "status": status})
    };
    folder.write("experiments.json", json!(Vec::from_iter((1..80).map(record))).to_string());
    folder.sh(&format!("duse note {note} && duse steer --pin optimizer")).exits(0);
    let brief = folder.ok("brief").says(&goal).says(&note).says("- 79 a long").says("#79 running");
    assert!(brief.stdout.chars().count() <= 6000, "{}", brief.stdout);
}

#[test]
fn the_tuner_is_summed_up_and_a_rerun_counts_in_place_of_an_overtaken_win() {
    let folder = Folder::new();
    let record = |id: u32, dimension: &str, status: &str, gain: f64| {
        json!({"id": id, "parent": 1, "dimension": dimension, "delta": dimension, "status": status,
            "val_bpb": 2.0 - gain, "baseline_bpb": 2, "improvement": gain})
    };
    let mut records = vec![
        json!({"id": 1, "val_bpb": 2, "status": "keep"}),
        record(2, "tuning", "keep", 0.1),
        record(3, "schedule", "discard", 0.2),
        record(4, "schedule", "keep", 0.2),
    ];
    records[2]["overtaken"] = json!(true);
    (records[3]["rerun_of"], records[3]["parent"]) = (json!(3), json!(2));
    records.extend((5..200).map(|id| record(id, "tuning", "discard", -0.1)));
    folder.write("experiments.json", json!(records).to_string());
    let brief = folder
        .ok("brief")
        .says("tuner: 196 runs, not listed below; 1 kept in this code, for +0.100000. It tunes")
        .says("#3 won, run again +0.200000 [schedule]");
    assert!(!brief.stdout.contains("stall") && !brief.stdout.contains("[tuning]"));
    let schedule = &folder.json("ucb")["dimensions"][4];
    assert_eq!((&schedule["n"], &schedule["reward"]), (&json!(1), &json!(1.0)));
}
