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
    let hooks = r#"--on-keep 'echo "$DUSE_ID $DUSE_MESSAGE" >> ~/kept; echo $DUSE_COMMIT > ~/commit; exit 3' --on-end 'echo "$DUSE_MESSAGE" > ~/end'"#;
    folder.ok(&format!("loop --agent agent --max 2 {hooks}")).says("exited with code 3");
    let kept = folder.line("../kept");
    assert!(
        kept.starts_with("4 #4 keep: val_bpb 1.5") && kept.ends_with(": $(touch ~/ran) `x`"),
        "{kept}"
    );
    assert_eq!(folder.value_of(&folder.line("../commit")), 1.5);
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

#[test]
fn a_drop_during_the_closing_verify_is_made_and_the_gain_is_not_confirmed() {
    let folder = Folder::lab_for_loop("[ $DUSE_SEED = 42 ] || once verifying");
    folder.write("../verifying", "cd ~/work; duse drop 4 -m cheat");
    let line = "loop --agent 'echo V=1.0 > cfg.sh' --max 1 --hours 1 --verify-runs 2";
    let night = folder.json(line);
    assert_eq!((&night["verification"], &night["kept"]), (&json!(null), &json!(0)));
    assert_eq!(folder.value_of("HEAD"), 2.0);
}

#[test]
fn a_win_is_not_kept_on_top_of_a_keep_that_is_to_be_dropped() {
    let folder = Folder::lab_for_loop("");
    folder.attempt("V=1.0", "");
    folder.during_run("duse drop 4 -m cheat");
    folder.ok("loop --agent 'echo V=0.9 > cfg.sh' --max 1").says("#4 is dropped");
    assert_eq!(folder.value_of("HEAD"), 2.0);
}

#[test]
fn the_tuner_does_not_bring_a_dropped_keep_back() {
    let folder = lab_with("V=5 # tune: 1 5\n");
    folder.ok("loop").says("1 kept");
    folder.ok("drop 4 -m cheat");
    folder.set("more.sh", "W=-1");
    folder.ok("try -d other -m other");
    folder.ok("loop").says("brings back #4");
    assert_eq!(folder.value_of("HEAD"), 4.0);
}

#[test]
fn the_tuners_crashes_do_not_end_an_agents_night() {
    let folder = lab_with("A=1 # tune: 1..40\nV=2\n[ $A = 1 ] || exit 1\n");
    folder.agent_of_turns(["await 'grep -q stays.out ~/log'; echo W=-1 > more.sh"]);
    folder.sh("duse loop --agent agent --max 11 > ~/log 2>&1").exits(0);
    assert_eq!(folder.value_of("HEAD"), 1.0);
}

#[test]
fn a_file_that_git_does_not_watch_has_no_knobs_and_takes_no_edit() {
    let folder = lab_with(KNOB);
    folder.git("update-index --skip-worktree cfg.sh");
    folder.run("loop").exits(2).says("no knob");
    folder.agent_of_turns(["echo V=1.0 > cfg.sh", "echo W=-0.5 > more.sh"]);
    folder.ok("loop --agent agent --max 1 --hours 1 --verify-runs 0").says("1 kept");
    assert_eq!(folder.read("cfg.sh"), KNOB);
}

#[test]
fn an_edit_that_waits_outlives_a_kill() {
    let folder = Folder::lab_for_loop("");
    folder.during_run(&format!(
        "{AWAIT}; await 'grep -qs delta.:.two .duse/loops/*.json'; kill -9 $(cat ~/loop)"
    ));
    folder.agent_of_turns(["echo V=1.9 > cfg.sh; echo one", "echo W=-7 > more.sh; echo two"]);
    folder.sh("sh -c 'echo $$ > ~/loop; exec duse loop --agent agent --max 2'; true");
    let saved = folder.sh("cat .duse/refused/*").stdout;
    assert!(saved.contains("+W=-7") && !saved.contains("V=1.9"), "{saved}");
}

#[test]
fn a_slow_first_run_does_not_set_the_length_of_the_others() {
    let folder = Folder::lab_for_loop("");
    let slow = r#"sed -i '0,/"wall_seconds": [0-9.]*/s//"wall_seconds": 2000/' experiments.json"#;
    folder.sh(slow).exits(0);
    folder.ok("loop --agent 'echo V=2.5 > cfg.sh' --hours 0.5 --max 1").says("1 experiment,");
}

#[test]
fn a_turn_that_hangs_counts_at_the_usual_cost() {
    let folder = Folder::lab_for_loop("");
    let answer = r#"{"type":"result","result":"a change","total_cost_usd":1}"#;
    folder
        .agent_of_turns([format!("echo V=2.5 > cfg.sh; echo '{answer}'"), "sleep 600".to_owned()]);
    let night = folder.json("loop --agent agent --max-cost 2 --agent-timeout 3 --hours 1");
    assert_eq!((&night["spent"]["turns"], &night["cost"]), (&json!(2), &json!(2.0)));
}

#[test]
fn a_night_of_the_tuner_alone_says_what_steers_it() {
    let folder = lab_with(KNOB);
    folder.during_run("duse note 'try Muon'; duse steer --ban tuning");
    folder.ok("loop").says("1 experiment,").says("tuning is banned");
    assert_eq!(folder.read("../user.log").matches("the running loop has no agent").count(), 2);
}

#[test]
fn an_agent_that_is_not_installed_costs_no_baseline() {
    let folder = Folder::unmeasured_lab("touch ~/ran");
    folder.run("loop --agent 'agent.sh --fast'").exits(1).says("`./agent.sh`");
    assert!(!folder.has("../ran"));
}
