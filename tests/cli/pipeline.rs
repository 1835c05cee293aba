//! The agent and the tuner work while the trainer runs.

use serde_json::json;

use crate::common::{Folder, column};
use crate::lab::AWAIT;

const KNOB: &str = "V=2.0 # tune: 1.0 1.5 2.0 2.5\n";

fn lab_with(cfg: &str) -> Folder {
    let folder = Folder::unmeasured_lab("");
    folder.write("cfg.sh", cfg);
    folder.git("commit -qam cfg && duse try -m b && duse try --repeat && duse try --repeat");
    folder
}

/// Has the next run end only once the agent's second turn has its prompt.
fn hold_run(folder: &Folder) {
    folder.during_run(&format!("{AWAIT}; await '[ -e ~/prompt2 ]'"));
}

#[test]
fn the_next_edit_is_made_during_a_run_and_merged_onto_its_keep() {
    let folder = lab_with("A=5\nB=5\nV=$((A + B))\n");
    hold_run(&folder);
    folder.agent_of_turns([
        "sed -i s/A=5/A=4/ cfg.sh; touch new.sh; echo 'Hypothesis: less is less'; echo lower A",
        "ls > ~/files; sed -i s/B=5/B=2/ cfg.sh; echo lower B; echo 'Lesson: sums add up'",
    ]);
    let ran = folder.ok("loop --agent agent --max 2 --retries 0");
    ran.says("#4 starts: [optimizer] lower A (cfg.sh, new.sh)");
    assert!(folder.read("../prompt2").contains("#4 running [optimizer] lower A"));
    assert!(!folder.read("../files").contains("new.sh") && !folder.has("../prompt3"));
    let records = folder.experiments();
    assert_eq!(column(&records, "val_bpb"), json!([9.0, 6.0]));
    assert_eq!(column(&records, "baseline_bpb"), json!([10.0, 9.0]));
    assert_eq!(column(&records, "hypothesis"), json!(["less is less", null]));
    assert_eq!(column(&records, "lesson"), json!([null, "sums add up"]));
    folder.assert_keeps_are_true();
}

#[test]
fn an_edit_goes_back_only_if_it_conflicts_or_nothing_is_left_of_it() {
    for (second, told) in [("V=1.7", "+V=1.7"), ("V=1.9", "already made this change")] {
        let folder = Folder::lab_for_loop("");
        hold_run(&folder);
        let edit = |cfg| format!("echo {cfg} > cfg.sh; echo {cfg}");
        folder.agent_of_turns(["V=1.9", second, "V=1.5"].map(edit));
        folder.ok("loop --agent agent --max 2 --retries 0").says("2 kept");
        assert!(folder.read("../prompt3").contains(told), "{second}");
        assert_eq!(column(&folder.experiments(), "delta"), json!(["V=1.9", "V=1.5"]));
        folder.sh("cat .duse/refused/*").says(second);
    }
}

#[test]
fn no_turn_begins_whose_run_would_not_fit() {
    let folder = Folder::lab_for_loop("");
    let slow = r#"sed -i 's/"wall_seconds": [0-9.]*/"wall_seconds": 2000/' experiments.json"#;
    folder.sh(slow).exits(0);
    folder.agent_of_turns(["echo V=2.5 > cfg.sh"]);
    folder.ok("loop --agent agent --hours 0.5").says("0 experiments, 0 kept; the time is up");
    assert!(!folder.has("../turns"));

    // While one run is under way, the hour has no room for a second.
    let look = "grep -c dimension .duse/loops/*.json > ~/turns_in_flight";
    folder.during_run(&format!(
        "{AWAIT}; await 'grep -q run.:4 .duse/loops/*.json'; {look}; kill -INT $(cat ~/loop)"
    ));
    folder.sh("echo $$ > ~/loop; exec duse loop --agent agent --hours 1").says("interrupted");
    assert_eq!(
        (folder.line("../turns_in_flight").as_str(), folder.read("../turns").len()),
        ("0", 1)
    );
}

#[test]
fn the_tuner_needs_no_agent_and_goes_on_where_it_was() {
    Folder::lab("").run("loop").exits(2).says("no knob");
    let folder = lab_with(KNOB);
    folder.ok("loop --max 1").says("1 experiment");
    folder.ok("loop").says("2 experiments").says("nothing left to try");
    assert_eq!(folder.read("cfg.sh"), KNOB.replace("V=2.0", "V=1.0"));
    assert_eq!(column(&folder.experiments(), "dimension"), json!(["tuning", "tuning", "tuning"]));
    folder.assert_keeps_are_true();
}

#[test]
fn the_tuner_fills_in_during_a_usage_limit_unless_it_is_told_not_to() {
    let line = "loop --agent 'echo Usage limit reached; exit 1' --max 2 --retries 0";
    let folder = lab_with(KNOB);
    folder.run(&format!("{line} --no-tune")).exits(1).says("nothing to run in 1 attempt");
    folder.ok(line).says("2 experiments");
}

#[test]
fn a_knob_that_cannot_be_read_does_not_stop_an_agent() {
    let folder = lab_with("V=2.0 # tune: 1..\n");
    folder.run("loop").exits(1).says("cfg.sh");
    folder
        .ok("loop --agent 'echo W=-1 > more.sh' --max 1")
        .says("the tuner stays out")
        .says("1 kept");
}

#[test]
fn the_cost_is_recorded_and_stays_within_its_cap() {
    let folder = Folder::lab_for_loop("");
    let answer = r#"{"type":"result","result":"a change","total_cost_usd":0.4,"usage":{"input_tokens":7,"output_tokens":3}}"#;
    folder
        .agent_of_turns([1, 2, 3].map(|turn| format!("echo V=2.{turn} > cfg.sh; echo '{answer}'")));
    let night = folder.json("loop --agent agent --max-cost 1");
    assert_eq!(night["stop_reason"], "another turn would pass --max-cost");
    let spent = &night["spent"];
    assert_eq!((&spent["turns"], &spent["agent"]["cost"]), (&json!(2), &json!(0.8)));
    assert!(spent["idle_seconds"].as_f64() < spent["device_seconds"].as_f64(), "{spent}");
    assert_eq!(folder.last_record()["agent_turn"]["input_tokens"], 7);

    let unpriced = "loop --agent 'echo V=1.5 > cfg.sh' --max-cost 1";
    folder.run(unpriced).exits(2).says("--input-price");
    assert_eq!(folder.value_of("HEAD"), 1.5);
}

#[test]
fn the_users_commands_hear_of_each_keep_and_of_the_end() {
    let folder = Folder::lab_for_loop("");
    folder.agent_of_turns(["echo V=1.5 > cfg.sh; echo '$(touch ~/ran) `x`'", "echo W=1 > more.sh"]);
    let hooks = r#"--on-keep 'echo "$DUSE_ID $DUSE_MESSAGE" >> ~/kept; exit 3' --on-end 'echo "$DUSE_MESSAGE" > ~/end'"#;
    folder.ok(&format!("loop --agent agent --max 2 {hooks}")).says("exited with code 3");
    let kept = folder.line("../kept");
    assert!(
        kept.starts_with("4 #4 keep: val_bpb 1.5") && kept.ends_with(": $(touch ~/ran) `x`"),
        "{kept}"
    );
    assert!(folder.read("../end").starts_with("2 experiments, 1 kept") && !folder.has("../ran"));
    folder.run(&format!("loop --agent false --retries 0 {hooks}")).exits(1);
    assert!(folder.read("../end").starts_with("error: the loop ended after 0 experiments"));
}

#[test]
fn a_branchs_night_goes_on_until_its_hours_are_over_or_another_is_asked_for() {
    let folder = Folder::lab_for_loop("");
    let night = |flags: &str| {
        let agent = "--agent 'date +W=0.%N > more.sh' --max 1";
        folder.json(&format!("loop {agent} {flags}"))["night"].clone()
    };
    assert_eq!(["", "--hours 1", "", "--new-night"].map(night), [1, 1, 2, 3].map(|id| json!(id)));
    folder.git("checkout -qb other");
    assert_eq!(night(""), 4);
}

#[test]
fn a_night_is_steered_while_it_runs_and_verified_at_its_end() {
    let folder = Folder::lab_for_loop("");
    let steer = "(cd ~/work; duse note 'try Muon'; duse steer --ban schedule; duse drop 4 -m leak) > ~/steered";
    folder.agent_of_turns([
        "echo W=-1.5 > more.sh; echo cheat".to_owned(),
        format!("{steer}; echo V=1.75 > cfg.sh; echo 'schedule: banned by now'"),
        "echo V=1.5 > cfg.sh; echo honest".to_owned(),
    ]);
    let night = folder.json("loop --agent agent --max 2 --hours 1 --verify-runs 2 --no-overlap");
    assert!(folder.read("../steered").contains("the loop drops #4"));
    let prompt = folder.read("../prompt3");
    assert!(prompt.contains("try Muon") && prompt.contains("no change in schedule"), "{prompt}");
    let records = folder.experiments();
    assert_eq!(column(&records, "status"), json!(["discard", "keep"]));
    assert_eq!((&records[1]["baseline_bpb"], folder.value_of("HEAD")), (&json!(2.0), 1.5));
    let verification = &night["verification"];
    assert_eq!((&verification["gain"], &verification["confirmed"]), (&json!(0.5), &json!(true)));
    folder.ok("report").says("Confirmed");
}
