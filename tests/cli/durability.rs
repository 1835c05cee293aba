use std::time::Instant;

use serde_json::json;

use crate::common::{Folder, column};

const LOG: &str = "log -d optimizer -m x --val-bpb 2";

fn repository() -> Folder {
    let folder = Folder::with_baseline();
    folder.sh("git init -q && git commit -q --allow-empty -m start").exits(0);
    folder
}

#[test]
fn thirty_two_writers_lose_nothing() {
    let folder = Folder::new();
    std::thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                for line in [LOG, "select", "rescue add --from 1 --mechanism m --reuse-signal s"] {
                    assert_eq!(folder.ok(line).stderr, "");
                }
            });
        }
    });
    assert_eq!(column(&folder.records(), "id"), json!(Vec::from_iter(1..=32)));
    assert_eq!(
        folder
            .records()
            .iter()
            .filter_map(|record| record["selection_count"].as_u64())
            .sum::<u64>(),
        32
    );
    assert_eq!(folder.json("rescue list").as_array().unwrap().len(), 32);
}

#[test]
fn a_writer_killed_at_any_moment_leaves_a_whole_file() {
    let folder = Folder::new();
    let record = |id| json!({"id": id, "delta": "x", "val_bpb": 1.5, "status": "discard"});
    folder.write("experiments.json", json!(Vec::from_iter((1..=1000).map(record))).to_string());
    let began = Instant::now();
    folder.ok(LOG);
    let (usual, mut count) = (began.elapsed(), 1001);
    for moment in 0..48 {
        let mut writer = folder.start(LOG);
        std::thread::sleep(usual * moment / 40);
        writer.kill().unwrap();
        let acknowledged = usize::from(writer.wait().unwrap().success());
        let now = folder.records().len();
        assert!(now >= count + acknowledged, "{count} records became {now}");
        count = now;
    }
    assert_eq!(folder.json(LOG)["id"], count + 1);
}

#[test]
fn a_write_that_runs_out_of_space_changes_nothing() {
    let folder = Folder::with_baseline();
    let before = folder.read("experiments.json");
    let long = format!("duse log -d optimizer -m {} --val-bpb 2", "x".repeat(5000));
    folder
        .sh(&format!("trap '' XFSZ; ulimit -f 2; {long}"))
        .exits(1)
        .says("cannot write experiments.json");
    assert_eq!(folder.read("experiments.json"), before);
    assert_eq!(folder.json(LOG)["id"], 2);
}

#[test]
fn git_cannot_roll_the_memory_back() {
    let folder = repository();
    let rollbacks = [
        "git clean -fdq",
        "git add -A && git commit -qm a && git reset -q --hard HEAD~1",
        "git add -A && git commit -qm a && LOG && git reset -q --hard",
        "git stash -q",
        "git stash pop -q 2> /dev/null || (git checkout -q . && git stash pop -q)",
        "git commit -qam b && git checkout -q HEAD~1 -- .",
        "git commit -qam c && git revert --no-edit HEAD",
    ];
    for rollback in rollbacks {
        folder.ok(LOG);
        let expected = folder.records().len() + rollback.matches("LOG").count();
        folder.sh(&rollback.replace("LOG", &format!("duse {LOG}"))).exits(0);
        folder.ok("ucb").says("restored experiments.json");
        assert_eq!(folder.records().len(), expected, "{rollback}");
    }
}

#[test]
fn a_version_from_before_a_clone_is_a_rollback_too() {
    let folder = repository();
    let commit = "git add -A && GIT_COMMITTER_DATE='2020-01-01 00:00' git commit -qm night";
    folder.sh(&format!("{commit} && duse {LOG} && {commit} && git clone -q . ../clone")).exits(0);
    let listed = folder.sh(&format!(
        "cd ../clone && duse {LOG} >&2 && git reset -q --hard HEAD~1 && duse list --json"
    ));
    assert_eq!(listed.json().as_array().unwrap().len(), 3);
}

#[test]
fn the_metric_outlives_a_cleaned_settings_file() {
    let folder = Folder::new();
    folder.sh("git init -q && duse log -m k --gen-time 3 && git clean -fdq").exits(0);
    assert_eq!(folder.json("list")[0]["gen_time"], 3.0);
    folder
        .sh("mkdir ../copy && cp experiments.json ../copy && duse list --dir ../copy")
        .exits(1)
        .says("holds gen_time, not val_bpb");
}

#[test]
fn a_hand_edit_stands_even_when_committed_and_what_it_replaced_is_kept() {
    let folder = repository();
    let first_version = folder.read("experiments.json");
    folder.ok(LOG);
    folder.write("experiments.json", &first_version);
    folder.ok("list").says("edited by hand");
    assert!(folder.sh("cat .duse/replaced/*").stdout.contains("\"id\": 2"));
    folder.write("experiments.json", first_version.replace("baseline\"", "mine\""));
    folder.sh("git add -A && git commit -qm edit").exits(0);
    assert_eq!(column(folder.json("list").as_array().unwrap(), "delta"), json!(["mine"]));
}

#[test]
fn a_damaged_file_is_never_overwritten() {
    let folder = Folder::with_baseline();
    let damaged = folder.read("experiments.json").replace("1.0,", "1.0");
    folder.write("experiments.json", &damaged);
    insta::assert_snapshot!(folder.run(LOG));
    assert_eq!(folder.read("experiments.json"), damaged);
    folder.write("experiments.json", "");
    folder.run(LOG).exits(1);
    folder.sh("mv experiments.json damaged.json").exits(0);
    assert_eq!(folder.json(LOG)["id"], 2);
}

#[test]
fn a_newer_format_is_refused() {
    let folder = Folder::with_baseline();
    folder.write(
        ".duse/state.json",
        folder.read(".duse/state.json").replace("\"format\": 1", "\"format\": 2"),
    );
    folder.run(LOG).exits(1).says("upgrade duse");
}

#[test]
fn nothing_is_lost_while_git_resets_at_the_same_time() {
    let folder = repository();
    folder
        .sh("for n in $(seq 100); do echo > file$n; done; git add -A; git commit -qm files")
        .exits(0);
    let churn = "until [ -e ../stop ]; do date +%N > file1; git add -A && git commit -qm x && git reset -q --hard HEAD~1; done";
    let mut git = folder
        .command("sh")
        .args(["-c", churn])
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let failures: Vec<_> = (0..60)
        .map(|_| folder.run(LOG))
        .filter(|ran| ran.code != 0)
        .map(|ran| ran.stderr)
        .collect();
    folder.write("../stop", "");
    git.wait().unwrap();
    assert_eq!((folder.json("list").as_array().unwrap().len(), failures), (61, vec![]));
}

#[test]
fn a_night_with_its_diffs_and_curves_outlives_git_clean_and_git_stash() {
    let folder = Folder::night();
    folder.edit(1.01, "");
    folder.ok("try -d optimizer -m loser");
    for sweep in [
        "git clean -fdxq",
        "git stash -q --all",
        "git add -f . && git commit -qm all && git status && git reset -q --hard HEAD~1",
        "cp -r . ../copy && cd ../copy && git clean -fdxq",
    ] {
        let script = format!("{sweep} && duse show 2 && cat .duse/curves/2.json");
        folder.sh(&script).exits(0).says("+SCALE=1.01").says("points");
        assert_eq!(folder.git("status --porcelain"), "");
    }
    folder
        .sh("echo mine > draft; git stash -q --all; duse list; git stash pop; cat draft")
        .says("mine");
    folder.sh("rm -rf .git && git init -q && git add -A && ! git ls-files | grep ^.duse").exits(0);
}

#[test]
fn a_linked_file_stays_a_link() {
    let folder = Folder::with_baseline();
    let link = "mkdir ../kept && mv experiments.json ../kept && ln -s ../kept/experiments.json .";
    folder.sh(&format!("{link} && duse {LOG} && rm ../kept/* && duse {LOG}")).exits(0);
    assert!(folder.path.join("experiments.json").is_symlink());
    assert_eq!(folder.records_in("../kept").len(), 3);
    assert_eq!(folder.sh("ls -A ../kept").stdout, "experiments.json\n");
}
