use serde_json::json;

use crate::common::{Folder, Ran, assert_ends, column};
use crate::night::{PAUSE, trainer};

const TRY: &str = "try -d optimizer -m change";

#[test]
fn a_keep_is_committed_and_anything_else_is_undone_but_stays_readable() {
    let folder = Folder::night();
    let mut transcript = String::new();
    for (scale, before) in [
        (0.98, ""),
        (0.99, ""),
        (1.2, PAUSE),
        (0.5, "echo loading; echo 'MemoryError: no room' >&2; exit 1"),
        (0.5, "HALFWAY='echo FAIL; exit 1'"),
    ] {
        folder.edit(scale, before);
        transcript += &folder.transcript(&[TRY]);
        assert_eq!(folder.scale(), "0.98");
        folder.assert_clean();
    }
    let head = folder.git("rev-parse HEAD");
    insta::assert_snapshot!(transcript.replace(&head[..7], "COMMIT"));
    assert_eq!(folder.git("log --format=%s"), "change\nstart\n");
    assert_eq!(folder.records()[1]["commit"], head.trim());
    assert_eq!(folder.records()[3]["stopped_at"], 0.3);
    assert_ends(folder.pid_in("../worker"));
    folder.ok("show 3").says("-SCALE=0.98\n+SCALE=0.99\n");
    assert!(
        folder
            .read("results.tsv")
            .contains(&format!("{}\t0.980000\t2.0\tkeep\tchange\n", &head[..7]))
    );
}

#[test]
fn what_the_agent_committed_is_undone_by_a_new_commit() {
    let folder = Folder::night();
    folder.write("notes.txt", "mine");
    folder
        .ok("try --repeat")
        .says("new untracked files, left alone and no part of the edit: notes.txt");
    folder.edit(1.01, "");
    folder.write("new dir/[a] é.bin", [0, 159, 146, 150]);
    folder.write("program.md", "reworded");
    folder.git("add -A && git add -f experiments.json && git commit -qm mine && git rm -q .agents/skills/duse/SKILL.md");
    folder.ok(TRY).says("#3 discard");
    assert_eq!(folder.git("log --format=%s"), "Undo experiment 3: change\nmine\nstart\n");
    assert_eq!(
        (folder.scale().as_str(), folder.has("new dir"), folder.records().len()),
        ("1", false, 3)
    );
    assert_eq!(
        (folder.read("notes.txt"), folder.read("program.md")),
        ("mine".into(), "reworded".into())
    );

    folder.ok("restore 3").says("train.sh");
    assert_eq!(std::fs::read(folder.path.join("new dir/[a] é.bin")).unwrap(), [0, 159, 146, 150]);
    folder.edit(0.9, "");
    folder.ok(TRY).says("#4 keep");
    assert!(folder.git("ls-files").contains("new dir"));
}

#[test]
fn a_restore_merges_or_changes_nothing() {
    let folder = Folder::night();
    folder.write("train.sh", trainer(1.0, "") + "# idea\n");
    folder.ok(TRY);
    folder.edit(1.01, "");
    folder.ok(TRY);
    folder.edit(0.9, "");
    folder.ok(TRY);
    folder.run("restore 3").exits(1).says("conflicts");
    folder.assert_clean();
    folder.ok("restore 2");
    assert_eq!(folder.read("train.sh"), trainer(0.9, "") + "# idea\n");
    folder.ok(TRY).says("#5 discard");
}

#[test]
fn edits_that_are_not_worth_a_run_are_refused() {
    let folder = Folder::repository();
    folder.edit(1.01, "");
    folder.run(TRY).exits(1).says("has measured no baseline");
    folder.git("stash -q && duse try -m baseline && git stash pop -q");
    folder.run("try -m change").exits(2).says("the edit to train.sh has no dimension");
    folder.ok(TRY);
    folder.run(TRY).exits(1).says("nothing has changed");
    folder.edit(1.01, "");
    folder.run(TRY).exits(1).says("repeats #2, which was tried on the same baseline");
    folder.ok(&format!("{TRY} --again"));

    folder.write("prepare.py", "TIME_BUDGET = 400\n");
    folder.run("try --new-baseline -m sly").exits(1).says("prepare.py, which is protected");
    folder.git("commit -qam longer");
    folder.run(TRY).exits(1).says("the protected prepare.py has changed");
    assert_eq!((folder.records().len(), folder.read("prepare.py").contains("400")), (3, true));
    folder.ok("try -m 'a longer budget'").says("with no baseline");
}

#[test]
fn a_result_that_was_not_fairly_won_is_no_keep() {
    let folder = Folder::night();
    folder.edit(0.5, "trap 'exit 3' EXIT");
    folder.ok(TRY).says("#2 crash").says("exited with code 3");
    folder.edit(0.5, "echo 'TIME_BUDGET = 9' > prepare.py");
    folder.ok(TRY).says("#3 unfinished").says("the protected prepare.py changed during the run");
    folder.git("restore prepare.py");
    folder.configure("limits.peak_vram_mb = 2000");
    folder.edit(0.5, "");
    folder.ok(&format!("{TRY} --keep-if-equal")).says("#4 discard").says("over the limit");
}

#[test]
fn a_hang_is_killed_and_a_slow_win_is_flagged() {
    let folder = Folder::night();
    let baseline_seconds = folder.records()[0]["wall_seconds"].as_f64().unwrap();
    folder.edit(0.9, &format!("sleep {}", 2.0 * baseline_seconds + 1.1));
    assert_eq!(folder.json(TRY)["took_longer"], true);
    folder.configure("timeout_seconds = 1");
    folder.edit(0.8, PAUSE);
    folder.ok(TRY).says("#3 crash").says("time limit of 1 s; `timeout_seconds` in duse.toml");
    assert_ends(folder.pid_in("../worker"));
}

#[test]
fn the_agent_keeps_its_judgement() {
    let folder = Folder::night();
    folder.edit(1.0, "# simpler");
    folder.ok(TRY).says("#2 discard");
    folder.edit(1.0, "# simpler");
    folder.ok(&format!("{TRY} --keep-if-equal")).says("#3 keep");
    folder.edit(0.9, "EARLY=3; HALFWAY='sleep 0.6'");
    folder.ok(&format!("{TRY} --no-gate")).says("#4 keep");
}

#[test]
fn a_discard_that_led_for_a_while_is_rescued_and_its_reuse_is_followed() {
    let folder = Folder::night();
    folder.edit(1.01, "EARLY=0.97");
    folder
        .ok("try -d schedule -m 'no warm-up'")
        .says("led the baseline's training loss by 3.0% from 1% to 40% of the budget");
    folder.ok("rescue list").says("keep the schedule of \"no warm-up\" up to 40% of the budget");
    folder.ok("restore 2");
    folder.edit(0.99, "EARLY=0.97");
    folder.ok(TRY);
    let entries = folder.json("rescue list");
    assert_eq!(entries[0]["used_by"], json!([{"id": 3, "status": "keep", "improvement": 0.01}]));
    assert_eq!(entries.as_array().unwrap().len(), 1);
}

#[test]
fn a_killed_supervisor_takes_its_trainer_along_and_the_next_try_closes_the_record() {
    let folder = Folder::night();
    folder.edit(0.9, PAUSE);
    let mut supervisor = folder.start(TRY);
    let worker = folder.pid_in("../worker");
    folder.run(TRY).exits(1).says("already running");
    supervisor.kill().unwrap();
    supervisor.wait().unwrap();
    assert_ends(worker);
    folder.write("../go", "");
    folder.ok(TRY).says("#2 is recorded as unfinished").says("#3 keep");
}

#[test]
fn an_interrupted_run_is_recorded_and_undone() {
    let folder = Folder::night();
    folder.edit(0.9, PAUSE);
    let supervisor = folder.start(TRY);
    let worker = folder.pid_in("../worker");
    folder.sh(&format!("kill -INT {}", supervisor.id())).exits(0);
    Ran::from(supervisor.wait_with_output().unwrap()).exits(0).says("was interrupted");
    assert_ends(worker);
    assert_eq!(folder.scale(), "1");
}

#[test]
fn a_commit_that_git_refused_is_made_by_the_next_try() {
    let folder = Folder::night();
    folder.edit(0.9, "touch .git/refs/heads/main.lock");
    folder.run(TRY).exits(1).says("#2 is recorded as keep");
    folder.edit(0.95, "");
    folder.sh("rm .git/refs/heads/main.lock").exits(0);
    assert_eq!(folder.json(TRY)["baseline_bpb"], 0.9);
    assert_eq!(folder.scale(), "0.9");
}

#[test]
fn each_branch_worktree_and_device_has_its_own_baseline() {
    let folder = Folder::night();
    folder.git("worktree add -q ../second && git checkout -qb first");
    folder.edit(0.8, "");
    folder.ok(TRY);
    folder.write("../second/train.sh", trainer(0.9, ""));
    folder
        .sh(&format!("cd ../second && duse {TRY} && duse brief"))
        .exits(0)
        .says("best: #2")
        .says("to beat here: #3");
    folder.git("checkout -q main");
    folder.edit(0.95, "");
    folder.ok(TRY);
    assert_eq!(column(&folder.records(), "baseline_bpb"), json!([null, 1.0, 1.0, 1.0]));

    folder.edit(0.7, "");
    folder
        .run(&format!("{TRY} -- sh -e train.sh"))
        .exits(1)
        .says("the command was `sh train.sh` and is `sh -e train.sh`");
    folder.install("nvidia-smi", "echo '0, GPU-1, Stand-in 9000'");
    folder.run(TRY).exits(1).says("and is Stand-in 9000");
}

#[test]
fn it_commits_from_a_subfolder_with_no_git_identity_and_past_a_hook() {
    let folder = Folder::new();
    folder.write("lab/train.sh", trainer(1.0, ""));
    folder
        .git("init -q && git add -A && git commit -qm start && git config user.useConfigOnly true");
    folder.install("../work/.git/hooks/pre-commit", "exit 1");
    let anonymous = "unset GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL";
    let edit = "sed -i s/SCALE=1/SCALE=0.5/ train.sh";
    folder.sh(&format!("{anonymous}; cd lab && duse init --command 'sh train.sh' && duse try -m b && {edit} && duse {TRY}")).exits(0);
    assert_eq!(folder.git("show --format=%an --name-only"), "duse\n\nlab/train.sh\n");
}

#[test]
fn a_loser_that_made_fewer_steps_says_so() {
    let folder = Folder::night();
    folder.write("train.sh", trainer(1.01, "").replace("s, s, (s", "s / 2, s, (s"));
    folder.ok(TRY).says("it made 49 steps where the baseline made 99");
}

#[test]
fn the_baseline_follows_history_through_an_amend_a_merge_and_another_worktree() {
    let folder = Folder::night();
    folder.git("worktree add -q ../second");
    folder.edit(0.8, "");
    folder.ok(TRY);
    folder.git("commit -q --amend -m reworded");
    folder.sh(&format!("cd ../second && duse try -m again && sed -i s/SCALE=1/SCALE=0.9/ train.sh && echo >> train.sh && duse {TRY}")).exits(0);
    folder.edit(0.82, "");
    assert_eq!(folder.json(TRY)["baseline_bpb"], 0.8);
    folder.git("merge -q -X ours --no-edit second");
    folder.edit(0.83, "");
    folder.run(TRY).exits(1).says("no run has measured the code of HEAD");
}

#[test]
fn a_keep_that_left_the_branch_is_pointed_out() {
    let folder = Folder::night();
    folder.edit(0.8, "");
    folder.ok(TRY);
    folder.edit(0.9, "");
    folder.git("commit -qa --amend -m folded");
    folder.ok(TRY).says("the keep #2 is on no branch any more");
}

#[test]
fn protection_covers_ignored_files_and_outlasts_its_setting() {
    let folder = Folder::night();
    folder.write("eval/data", "1");
    folder.write(".git/info/exclude", "eval");
    folder.configure("protected = [\"prepare.py\", \"eval\"]");
    folder.ok("try -m baseline");
    folder.edit(0.5, "");
    folder.write("eval/data", "2");
    folder.run(TRY).exits(1).says("the protected eval has changed");
    folder.configure("protected = []");
    folder.write("prepare.py", "");
    folder.run(TRY).exits(1).says("prepare.py, which is protected");
}

#[test]
fn an_error_hidden_by_a_pipe_is_still_a_crash() {
    let folder = Folder::night();
    folder.write(
        "train.sh",
        "echo 'step 3/100 val_bpb: 0.5'; echo Traceback; echo 'MemoryError: no room'",
    );
    folder.ok(TRY).says("#2 crash");
}

#[test]
fn a_killed_keeper_leaves_no_worker() {
    let folder = Folder::night();
    folder.edit(0.9, "setsid sleep 600 & echo $! > ../worker; env -i sleep 600 & echo $! > ../unmarked; sleep 0.1; keeper=$PPID; grep -q ^keeper /proc/$keeper/cmdline || keeper=$(cut -d ' ' -f 4 /proc/$PPID/stat); kill -9 $keeper; sleep 600");
    folder.ok(TRY).says("#2 crash");
    assert_ends(folder.pid_in("../worker"));
    assert_ends(folder.pid_in("../unmarked"));
}

#[test]
fn the_gate_learns_to_stop_a_narrow_loser_and_lets_every_tenth_finish() {
    let folder = Folder::night();
    for loser in 0..13 {
        folder
            .edit(1.01 + f64::from(loser) / 1e3, if (3..12).contains(&loser) { PAUSE } else { "" });
        folder.ok(TRY);
    }
    let records = folder.records();
    assert!(records[4..13].iter().all(|record| record["stopped_at"] == 0.2), "{records:?}");
    assert_eq!(
        (&records[13]["would_stop_at"], &records[13]["val_bpb"]),
        (&json!(0.2), &json!(1.022))
    );
    folder.ok("report").says("would have stopped 1 finished run").says("0 of them won");
    folder
        .run("gate --log .duse/logs/14.log")
        .exits(3)
        .says("over the margin of 0.60%")
        .says("'WHAT CHANGED' --from-log");
    folder.ok("gate --log .duse/logs/14.log --rule published").says("within the limit");
}

#[test]
fn in_shadow_mode_the_gate_only_says_what_it_would_have_done() {
    let folder = Folder::night();
    folder.configure("gate_shadow = true");
    folder.edit(0.9, "EARLY=1.2; HALFWAY='sleep 1'");
    folder.ok(TRY).says("#2 keep").says("left to finish in shadow mode");
    assert_eq!(folder.json("report")["spared"]["kept"], 1);
    folder.ok("gate --loss 4 --baseline-loss 3").says("in shadow mode");
}

#[test]
fn a_result_waits_while_the_memory_cannot_be_written() {
    let folder = Folder::night();
    folder.edit(0.9, "cp duse.toml ../good; echo typo >> duse.toml");
    let mut experiment = folder
        .command("sh")
        .args(["-c", "duse try -d optimizer -m better 2> ../notices > /dev/null"])
        .spawn()
        .unwrap();
    crate::common::eventually(|| {
        folder.has("../notices") && folder.read("../notices").contains("trying again")
    });
    folder.sh("cp ../good duse.toml").exits(0);
    assert!(experiment.wait().unwrap().success());
    assert_eq!(folder.records()[1]["status"], "keep");
}
