//! `verify`: a night's first code against its best, on fresh seeds.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::common::{Folder, Ran, assert_ends, column};

/// Notes each run's seed, settings and device.
const NOTING: &str = "echo $DUSE_SEED $V $W $CUDA_VISIBLE_DEVICES >> ~/runs";

/// The runs since the last call, as words.
fn runs(folder: &Folder) -> Vec<Vec<String>> {
    let text = folder.sh("cat ~/runs; rm ~/runs").stdout;
    text.lines().map(|line| line.split(' ').map(str::to_owned).collect()).collect()
}

fn keep_in_more(folder: &Folder, line: &str, flags: &str) {
    folder.set("more.sh", line);
    assert_eq!(folder.json(&format!("try -d other -m '{line}' {flags}"))["status"], "keep");
}

fn gain(answer: &Value) -> Value {
    json!([answer["gain"], answer["confirmed"]])
}

#[test]
fn the_codes_take_turns_on_fresh_seeds_and_the_users_work_stays() {
    let folder = Folder::lab(NOTING);
    folder.ok("verify").says("Nothing to confirm");
    folder.run("verify --runs 1").exits(2);
    folder.run("verify --night 7").exits(1).says("night 7 has no record");
    folder.attempt("V=1.9", "");
    folder.sh("echo W=5 > more.sh; git add more.sh; echo V=7 > cfg.sh; echo mine > new.txt");
    let state = "git status --short; git diff; git diff --cached; git rev-parse HEAD; \
                 git worktree list; cat experiments.json";
    let (before, _) = (folder.sh(state).stdout, runs(&folder));

    let answer = folder.json("verify --runs 2");
    assert_eq!(gain(&answer), json!([0.1, true]));
    assert_eq!(answer["ignores_seed"], true);
    let first = runs(&folder);
    assert_eq!(Vec::from_iter(first.iter().map(|run| &run[1])), ["2.0", "1.9", "1.9", "2.0"]);
    assert!(first[0][0] == first[1][0] && first[2][0] == first[3][0]);

    folder.ok("verify --runs 2 --devices 3,4").says("over 4 pairs").says("may ignore its seed");
    let second = runs(&folder);
    let seeds = HashSet::<&String>::from_iter(first.iter().chain(&second).map(|run| &run[0]));
    assert!(seeds.len() == 4 && seeds.iter().all(|seed| seed.len() > 8), "{seeds:?}");
    let places = HashSet::<_>::from_iter(second.iter().map(|run| (&run[0], &run[3])));
    assert_eq!(places.len(), 2, "{second:?}");
    assert_eq!(folder.sh(state).stdout, before);
}

#[test]
fn a_gain_that_holds_for_one_seed_is_not_confirmed() {
    let folder = Folder::unmeasured_lab("");
    folder.set("more.sh", "SEED=42; W=0");
    let setting = r#"seed = { file = "more.sh", pattern = 'SEED=(\d+)' }"#;
    folder.write("duse.toml", format!("{setting}\n{}", folder.read("duse.toml")));
    folder.sh("git commit -qam seed && duse try -m baseline").exits(0);
    keep_in_more(&folder, "SEED=42; W=0; [ $SEED != 42 ] || W=-0.5", "");
    assert_eq!(gain(&folder.json("verify --runs 2")), json!([0.0, false]));
}

#[test]
fn a_crash_of_the_best_code_stands_until_its_seed_has_run_well() {
    let folder = Folder::lab(&format!("{NOTING}; [ $V = 2.0 ] || ! rm ~/crash"));
    folder.attempt("V=1.9", "");
    folder.set("../crash", "");
    runs(&folder);
    folder.ok("verify --runs 3").says("Not confirmed").says("failed on 1 of 3 seeds").says(".log");
    let crashed = runs(&folder)[0][0].clone();
    folder.ok("verify --runs 2").says("Confirmed").says("over 4 pairs");
    assert_eq!(runs(&folder)[0][0], crashed);
}

#[test]
fn each_keep_is_taken_out_or_else_compared_with_its_parent() {
    let folder = Folder::lab("");
    folder.attempt("V=1.9", "");
    keep_in_more(&folder, "W=0 # nothing", "--keep-if-equal");
    folder.attempt("V=1.6", "");
    let answer = folder.json("verify --runs 2 --each");
    assert_eq!(gain(&answer), json!([0.4, true]));
    let each = answer["each"].as_array().unwrap();
    assert_eq!(column(each, "id"), json!([2, 3, 4]));
    assert_eq!(column(each, "gain"), json!([0.1, 0.0, 0.3]));
    assert_eq!(column(each, "confirmed"), json!([true, false, true]));
    assert_eq!(column(each, "against_parent"), json!([true, false, false]));
}

#[test]
fn the_line_holds_after_a_drop_a_commit_and_a_squash_merge() {
    let folder = Folder::lab("");
    keep_in_more(&folder, "W=-1.5", "");
    folder.attempt("V=1.9", "");
    folder.ok("drop 2 -m leak");
    folder.sh("echo '# mine' >> train.sh; git commit -qam mine; duse try -m baseline").exits(0);
    folder.attempt("V=1.7", "");
    folder.git("checkout -q main && git merge -q --squash night && git commit -qm squashed");
    let answer = folder.json("verify --runs 2");
    assert_eq!(gain(&answer), json!([0.3, true]));
    assert_eq!([&answer["night"], &answer["first"], &answer["best"]], [1, 1, 6]);
    let remarks = answer["remarks"].to_string();
    assert!(remarks.contains("the baseline #5") && !remarks.contains("#4"), "{remarks}");

    folder.attempt("V=1.2", "");
    assert_eq!(gain(&folder.json("verify --runs 2")), json!([0.5, true]));
    assert_eq!(gain(&folder.json("verify --runs 2 --night 1")), json!([0.3, true]));

    folder.git("branch -qD night && git reflog expire --expire=now --all && git gc -q --prune=now");
    let pruned = folder.json("verify --runs 2 --night 1 --each");
    assert_eq!(column(pruned["each"].as_array().unwrap(), "gain"), json!([0.1, 0.2]));
}

#[test]
fn both_codes_get_the_protected_files_of_today() {
    let folder = Folder::lab("");
    folder.attempt("V=1.9", "");
    folder.sh("sed -i.old '/^protected/d' duse.toml").exits(0);
    folder.write("duse.toml", format!("protected = ['more.sh']\n{}", folder.read("duse.toml")));
    folder.sh("echo W=-1 > more.sh; git commit -qam easier; duse try -m baseline").exits(0);
    let answer = folder.json("verify --runs 2");
    assert_eq!(gain(&answer), json!([0.1, true]));
    assert_eq!(answer["pairs"][0]["before"], 1.0);
}

#[test]
fn an_interrupt_keeps_the_finished_pairs() {
    let hanging = "[ $(wc -l < ~/runs) != 5 ] || { echo $$ > ~/trainer; sleep 60; }";
    let folder = Folder::lab(&format!("{NOTING}; {hanging}"));
    folder.attempt("V=1.9", "");
    let duse = folder.start("verify");
    let trainer = folder.pid_in("../trainer");
    folder.sh(&format!("kill -INT {}", duse.id())).exits(0);
    let ended = Ran::from(duse.wait_with_output().unwrap());
    ended.exits(0).says("Not confirmed").says("only 1 of 5 pairs");
    assert_ends(trainer);
    folder.ok("verify --runs 2").says("over 3 pairs");
}

#[test]
fn records_from_before_there_were_nights_are_verified_and_dropped() {
    let folder = Folder::lab("");
    keep_in_more(&folder, "W=-1.5", "");
    folder.attempt("V=1.9", "");
    let mut records = folder.records();
    for record in &mut records {
        record.as_object_mut().unwrap().retain(|key, _| key != "night" && key != "tree");
    }
    folder.write("experiments.json", json!(records).to_string());
    folder.sh("rm .duse/nights.json; duse drop 2 -m leak").exits(0);
    let answer = folder.json("verify --runs 2");
    assert_eq!([&answer["night"], &answer["gain"]], [0.0, 0.1]);
}

#[test]
fn neither_a_reset_nor_a_morning_repeat_nor_a_table_hides_the_answer() {
    let folder = Folder::lab_for_loop("");
    folder.ok("loop --agent 'echo V=1.5 > cfg.sh' --max 1 --hours 1 --verify-runs 2");
    folder.git("reset -q --hard main");
    folder.ok("verify --runs 2").says("gains +0.500000").says("over 4 pairs");
    folder.git("reset -q --hard ORIG_HEAD && duse try --repeat");
    folder.ok("status").says("Night 1").says("over 4 pairs");
    folder.ok("verify --runs 2").says("over 6 pairs");
    folder.write("../theirs.tsv", "commit\tval_bpb\tstatus\tdescription\nabc1234\t1.1\tkeep\tx\n");
    folder.ok("import ../theirs.tsv");
    folder.ok("report").says("from 2.000000 to 1.500000").says("over 6 pairs");
    folder.ok("report --night 0").says("1 record");
}

#[test]
fn every_view_of_the_answer_has_its_caveats() {
    let folder = Folder::lab("echo val_bpb: $V$$");
    folder.attempt("V=1.5", "");
    folder.set("more.sh", "W=0 # mine");
    folder.git("commit -qam mine && duse try --new-baseline -m mine && duse verify --runs 2");
    for command in ["status", "report --markdown"] {
        folder.ok(command).says("may have a fixed seed").says("commits that were no experiments");
    }
}

#[test]
fn a_large_file_that_the_trainer_writes_is_not_written_through_a_link() {
    for write in ["head -c 2000000 /dev/zero > net.dat", "F=net.dat; truncate -s 5 $F"] {
        let folder = Folder::unmeasured_lab(write);
        folder.set(".gitignore", "net.dat");
        folder.git("add -A && git commit -qm ignore && duse try -m baseline");
        folder.attempt("V=1.5", "");
        folder.sh("yes mine | head -c 3000000 > net.dat; touch -d tomorrow net.dat").exits(0);
        folder.ok("verify --runs 2").says("Confirmed");
        assert_eq!(folder.read("net.dat").len(), 3_000_000, "{write}");
    }
}
