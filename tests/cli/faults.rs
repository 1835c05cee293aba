//! A fault of the machine is no fault of the idea, and a slow run is no hung one.

use serde_json::json;

use crate::common::{Folder, assert_ends};

#[test]
fn a_full_disk_or_a_lost_node_gives_no_verdict() {
    let folder = Folder::lab("");
    for (error, reason) in [
        ("OSError: [Errno 28] No space left on device", "the disk is full"),
        ("Connection to gpu7 closed by remote host.", "the trainer's node or its storage was lost"),
    ] {
        let record = folder.attempt(&format!("echo \"{}\"; exit 1", error.replace('\'', "")), "");
        assert_eq!((&record["cut_short"], &record["reason"]), (&json!(true), &json!(reason)));
    }
    let warned = folder.attempt("V=1; echo cache: No space left on device", "");
    assert_eq!(warned["status"], "keep");
}

#[test]
fn a_suspension_neither_times_a_run_out_nor_counts_against_it() {
    let folder = Folder::lab("");
    folder.configure("timeout_seconds = 3");
    for (cfg, verdict) in [("V=2.5", "#2 unfinished"), ("V=1.5", "#3 keep")] {
        folder.during_run("until [ -s ~/duse ]; do sleep 0.02; done; kill -STOP $(cat ~/duse); sleep 3.5; kill -CONT $(cat ~/duse); rm ~/duse; sleep 0.5");
        folder.set("cfg.sh", cfg);
        let duse = folder.start("try -d optimizer -m change");
        folder.write("../duse", duse.id().to_string());
        crate::common::Ran::from(duse.wait_with_output().unwrap()).exits(0).says(verdict);
    }
    assert!(folder.records()[1]["reason"].as_str().unwrap().starts_with("the run was suspended"));
    assert!(folder.last_record()["wall_seconds"].as_f64().unwrap() < 3.0);
}

#[test]
fn a_slower_run_may_use_its_whole_budget() {
    let folder = Folder::lab("");
    folder.during_run("cp .duse/supervisors/2.json ~/plan");
    folder.attempt("V=1", "");
    let plan: serde_json::Value = serde_json::from_str(&folder.read("../plan")).unwrap();
    assert!(plan["timeout_seconds"].as_f64().unwrap() > 60.0);
}

#[test]
fn a_trainer_that_outlived_duse_and_its_keeper_is_ended_by_the_next_command() {
    let folder = Folder::lab("");
    let workers = "env -i setsid sleep 600 & echo $! > ~/unmarked
        until grep -q \"id.:$!,\" .duse/supervisors/2.trainer; do sleep 0.05; done
        setsid sleep 600 & echo $! > ~/marked
        grep -l ^keeper $(grep -o '[0-9]*,' .duse/supervisors/2.trainer | sed 's|\\(.*\\),|/proc/\\1/cmdline|') | cut -d / -f 3 > ~/keeper; wait";
    folder.during_run(workers);
    folder.set("cfg.sh", "V=1");
    let mut duse = folder.start("try -d optimizer -m change");
    let keeper = folder.pid_in("../keeper");
    folder.sh("cp -a . ../copy && cd ../copy && duse list").exits(0);
    folder.sh(&format!("kill -STOP {0} && kill -9 {keeper} {0}", duse.id())).exits(0);
    duse.wait().unwrap();
    folder.sh("kill -0 $(cat ~/marked ~/unmarked)").exits(0);
    folder.ok("list").says("unfinished");
    assert_ends(folder.pid_in("../marked"));
    assert_ends(folder.pid_in("../unmarked"));
}
