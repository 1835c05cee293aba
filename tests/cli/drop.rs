//! `drop`: one keep leaves the code and the ranking, and all else stays.

use serde_json::json;

use crate::common::{Folder, column};
use crate::kills::KILLING_GIT;

/// A baseline of 2.0, the keep #2 that cheats by 1.5, and the honest keep #3.
fn lab_with_a_cheat() -> Folder {
    with_a_cheat(Folder::lab(""))
}

fn with_a_cheat(folder: Folder) -> Folder {
    folder.write("more.sh", folder.read("more.sh").replace("W=0", "W=-1.5"));
    folder.ok("try -d other -m cheat");
    folder.attempt("V=1.9", "");
    folder
}

#[test]
fn what_remains_is_measured_and_the_change_cannot_come_back() {
    let folder = lab_with_a_cheat();
    folder.ok("drop 2 -m 'it leaks'").says("to beat now: val_bpb 1.900000, from #4");
    assert_eq!([folder.line("more.sh"), folder.line("cfg.sh")], ["W=0", "V=1.9"]);
    let records = folder.records();
    assert_eq!(column(&records, "status"), json!(["keep", "discard", "keep", "keep"]));
    assert_eq!(column(&records, "holds_dropped"), json!([null, [2], [2], null]));
    assert_eq!([&records[3]["follows"], &records[3]["night"]], [3, 1]);
    folder.ok("brief").says("best: #4").says("#2 it leaks");
    assert!(!folder.ok("list --tsv").stdout.contains("0.400000"));
    assert!(!folder.has("rescue_pool.json") || folder.line("rescue_pool.json") == "[]");

    let head = folder.sh("git rev-parse HEAD").stdout;
    folder.ok("drop 2 -m 'it leaks'").says("out of the code already");
    assert_eq!((folder.sh("git rev-parse HEAD").stdout, folder.records()), (head, records));

    folder.set("more.sh", "W=-1.5");
    folder.run("try -d other -m again --keep-if-equal").exits(1).says("dropped: it leaks");
    folder.set("cfg.sh", "V=1.8");
    folder.run("try -d other -m both").exits(1).says("brings back #2");
    folder.set("more.sh", "W=0");
    assert_eq!(folder.attempt("V=1.8", "")["baseline_bpb"], 1.9);

    folder.ok("amend 2 --status keep");
    folder.ok("brief").says("best: #3");
}

#[test]
fn a_conflict_or_a_wrong_id_changes_nothing_and_the_last_keep_needs_no_run() {
    let folder = lab_with_a_cheat();
    folder.attempt("V=1.8", "");
    folder.attempt("V=3.0", "");
    let state = || folder.sh("git rev-parse HEAD; git status --short; cat experiments.json").stdout;
    let before = state();
    folder.run("drop 3 -m why").exits(1).says("#4 has changed the lines of #3 in cfg.sh");
    folder.run("drop 1 -m why").exits(1).says("is a baseline");
    folder.run("drop 5 -m why").exits(1).says("is no keep");
    folder.sh("git checkout -q main; duse drop 2 -m why").exits(1).says("does not hold #2");
    folder.git("checkout -q night");
    assert_eq!(state(), before);
    assert_eq!(folder.json("drop 4 -m why")["baseline"]["id"], 3);
    assert_eq!(folder.json("drop 3 -m why")["baseline"]["id"], 2);
    assert_eq!(folder.records().len(), 5);
}

#[test]
fn uncommitted_work_stays_and_is_no_part_of_the_new_baseline() {
    let folder = Folder::unmeasured_lab("");
    folder.sh("echo '# old' >> more.sh; duse try -m baseline").exits(0);
    let folder = with_a_cheat(folder);
    folder.set("more.sh", "W=-1.6");
    folder.run("drop 2 -m why").exits(1).says("uncommitted change to more.sh");
    assert_eq!(folder.line("more.sh"), "W=-1.6");

    folder.set("more.sh", "W=-1.5\n# mine");
    folder.sh("echo V=1.7 > cfg.sh; git add cfg.sh").exits(0);
    folder.ok("drop 2 -m why --detach").says("#4 measures");
    assert_eq!(folder.json("wait")["val_bpb"], 1.9);
    assert_eq!(folder.sh("git status --short").stdout, "M  cfg.sh\n M more.sh\n");
    assert_eq!(folder.line("more.sh"), "W=0\n# mine");
    let next = folder.json("try -d optimizer -m mine");
    assert_eq!([&next["val_bpb"], &next["baseline_bpb"]], [1.7, 1.9]);
}

#[test]
fn the_same_command_finishes_a_drop_that_was_killed_at_any_step() {
    let original = lab_with_a_cheat();
    for step in 1.. {
        let folder = original.copy();
        folder.install("git", KILLING_GIT);
        if folder.sh(&format!("STEP={step} duse drop 2 -m why")).code == 0 {
            return assert!(step > 5, "only {step} steps");
        }
        folder.sh("rm ~/bin/git; duse drop 2 -m why").exits(0).says("val_bpb 1.900000");
        let git = folder.sh("git status --short; git log --format=%s -2").stdout;
        assert_eq!(git, "Drop: cheat\nV=1.9\n", "step {step}");
        assert_eq!(folder.records()[1]["status"], "discard", "step {step}");
    }
}

#[test]
fn values_that_were_measured_after_a_revert_stay_valid() {
    let folder = Folder::lab("");
    folder.set("more.sh", "W=-1.5");
    folder.ok("try -d other -m cheat");
    folder.git("revert --no-edit HEAD && duse try --new-baseline -m again");
    folder.attempt("V=1.9", "");
    folder.ok("drop 2 -m why").says("to beat now: val_bpb 1.900000, from #4");
    assert_eq!(column(&folder.records(), "holds_dropped"), json!([null, [2], null, null]));
    folder.ok("status").says("from 2.000000 to 1.900000");
}

#[test]
fn the_status_names_the_keep_that_two_drops_lead_back_to() {
    let folder = Folder::lab("");
    folder.attempt("V=1.9", "");
    folder.set("more.sh", "W=-0.5");
    folder.ok("try -d other -m cheat");
    folder.attempt("V=1.8", "");
    folder.ok("drop 3 -m why");
    folder.ok("drop 4 -m why").says("from #2");
    folder.ok("status").says("from 2.000000 to 1.900000 (#2)");
}

#[test]
fn a_night_that_drops_an_earlier_nights_keep_begins_with_what_remains() {
    let folder = lab_with_a_cheat();
    folder.sh("git checkout -qb second && duse try --repeat && duse drop 2 -m why").exits(0);
    folder.attempt("V=1.8", "");
    folder.ok("status").says("from 1.900000 to 1.800000");
}
