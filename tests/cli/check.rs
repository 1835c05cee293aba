//! `check` refuses an edit before it costs a run.

use serde_json::json;

use crate::common::{Folder, column};

fn lab_with_check() -> Folder {
    let folder = Folder::lab_for_loop("echo >> ~/runs");
    folder.configure("check = \"! grep broken cfg.sh\"");
    folder.git("commit -qam check && : > ~/runs");
    folder
}

#[test]
fn try_leaves_an_edit_that_fails_in_the_files() {
    let folder = lab_with_check();
    folder.set("cfg.sh", "V=1.0 # broken");
    folder.run("try -d optimizer -m change").exits(1).says("exited with code 1:\nV=1.0 # broken");
    assert_eq!((folder.records().len(), folder.read("../runs").len()), (3, 0));
    assert_eq!(folder.line("cfg.sh"), "V=1.0 # broken");
    assert_eq!(folder.attempt("V=1.0", "")["status"], "keep");
}

#[test]
fn the_loop_sends_it_straight_back_with_the_output_and_the_diff() {
    for devices in ["", "--devices 0,1"] {
        let folder = lab_with_check();
        folder.agent_of_turns([
            "echo 'V=1.0 # broken' > cfg.sh; touch new.sh",
            "echo V=1.5 > cfg.sh",
        ]);
        let night = folder.json(&format!("loop --agent agent --max 1 --retries 0 {devices}"));
        assert_eq!((&night["failed_checks"], &night["experiments"]), (&json!(1), &json!([4])));
        let prompt = folder.read("../prompt2");
        assert!(
            prompt.contains("exited with code 1") && prompt.contains("+V=1.0 # broken"),
            "{prompt}"
        );
        assert_eq!(column(&folder.experiments(), "val_bpb"), json!([1.5]));
        assert_eq!(folder.git("status --porcelain"), "");
        if devices.is_empty() {
            assert_eq!(folder.read("../runs").len(), 1);
        }
    }
}

#[test]
fn a_check_that_nothing_passes_ends_the_night() {
    let folder = lab_with_check();
    let ran = folder.run("loop --agent 'echo broken > cfg.sh'").exits(1);
    ran.says("10 edits in a row got no run");
    assert_eq!((folder.records().len(), folder.line("cfg.sh").as_str()), (3, "V=2.0"));
}

#[test]
fn the_tuners_values_are_checked_too() {
    let folder = lab_with_check();
    folder.configure("check = \"! grep V=1.0 cfg.sh\"");
    folder.set("cfg.sh", "V=2.0 # tune: 1.0 1.5 2.0");
    folder.git("commit -qam knob");
    assert_eq!(folder.json("loop")["failed_checks"], 1);
    assert_eq!(folder.value_of("HEAD"), 1.5);
}

#[test]
fn no_bytecode_of_an_undone_edit_is_left_for_the_next_run() {
    let folder = lab_with_check();
    folder.git("status && touch model.py && git add -A && git commit -qm model && duse try -m b");
    folder.set("model.py", "SIZE = 2");
    for name in ["model.cpython-311.pyc", "other.cpython-311.pyc"] {
        folder.write(&format!("__pycache__/{name}"), "");
    }
    assert_eq!(folder.attempt("V=2.5", "")["status"], "discard");
    assert_eq!(folder.sh("ls __pycache__").stdout, "other.cpython-311.pyc\n");
}

#[test]
fn a_check_that_the_baseline_fails_costs_no_turn() {
    let folder = Folder::lab_for_loop("");
    folder.ok("init --check false");
    folder.run("loop --agent 'touch ~/asked'").exits(1).says("fails its check before any edit");
    assert!(!folder.has("../asked"));
}

#[test]
fn a_check_at_the_end_of_the_settings_is_not_taken_for_a_dimension() {
    let folder = Folder::lab("");
    folder.sh("echo 'check = \"false\"' >> duse.toml").exits(0);
    folder.run("brief").exits(1).says("move its line above [dimensions]");
}

#[test]
fn a_check_that_changes_the_code_is_named() {
    let folder = Folder::lab_for_loop("");
    folder.ok("init --check 'echo >> cfg.sh'");
    folder.run("loop --agent true").exits(1).says("the check has changed cfg.sh");
}
