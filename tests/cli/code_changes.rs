//! A run whose code may have changed gets no verdict. Notes and the trainer's outputs are no code.

use serde_json::json;

use crate::common::{Folder, column, eventually};

const TRY: &str = "try -d optimizer -m change";

#[test]
fn an_edit_just_after_a_detached_try_leaves_both_versions_and_no_verdict() {
    let folder = Folder::lab("");
    folder.during_run("sleep 600");
    folder.attempt("V=9.0", "--detach");
    folder.set("cfg.sh", "V=1.0");
    folder.ok("wait").says("#2 unfinished").says("cfg.sh changed during the run");
    assert_eq!((folder.value_of("HEAD"), folder.line("cfg.sh").as_str()), (2.0, "V=1.0"));
    folder.ok("show 2").says("+V=9.0");
    folder.ok("brief").says("nothing was tried in optimizer yet");
}

#[test]
fn any_write_to_the_code_counts_even_if_it_is_taken_back() {
    for (before, after) in [
        ("echo W=-8 > more.sh", ""),
        ("echo W=-8 > more.sh", "echo W=0 > more.sh"),
        ("git stash -q", "git stash pop -q"),
        ("echo W=-8 > local.sh", "echo > local.sh"),
        ("touch model.py; git add model.py; git commit -qm new model.py", ""),
    ] {
        let folder = Folder::unmeasured_lab(". ./local.sh");
        folder
            .sh("echo local.sh > .git/info/exclude; echo > local.sh; duse try -m baseline")
            .exits(0);
        folder.during_run(before);
        folder.write("../after", after);
        let record = folder.attempt("V=1.9", "");
        assert_eq!(
            (&record["cut_short"], &record["val_bpb"]),
            (&json!(true), &json!(null)),
            "{before}"
        );
        assert_eq!((folder.value_of("HEAD"), folder.line("cfg.sh").as_str()), (2.0, "V=1.9"));
    }
}

#[test]
fn a_baseline_whose_code_changes_is_none() {
    let folder = Folder::unmeasured_lab("");
    folder.during_run("echo V=1 > cfg.sh");
    folder.ok("try -m baseline").says("#1 unfinished");
}

#[test]
fn notes_cost_no_run_and_are_neither_undone_nor_committed() {
    let folder = Folder::lab("");
    for (cfg, status) in [("V=2.5", "discard"), ("V=1.5", "keep"), ("V=2.6", "discard")] {
        folder.during_run("echo idea >> README.md; echo idea >> notes.txt; echo > plot.py");
        assert_eq!(folder.attempt(cfg, "")["status"], status);
    }
    assert_eq!(folder.line("README.md"), "# Lab\nidea\nidea\nidea");
    assert_eq!(folder.git("status --porcelain"), " M README.md\n?? notes.txt\n?? plot.py\n");
    folder.during_run("git commit -qm notes README.md");
    assert_eq!(folder.attempt("V=1.4", "")["status"], "keep");
    assert_eq!(folder.git("log -2 --format=%s"), "V=1.4\nnotes\n");
}

#[test]
fn what_the_trainer_rewrites_is_pointed_out_once_and_never_copied() {
    let writes =
        "head -c 3M /dev/urandom > model.bin; date +%N > score.json; date +%N > saved.yaml";
    let folder = Folder::unmeasured_lab(writes);
    folder.sh("touch model.bin score.json; git add -A; git commit -qm outputs").exits(0);
    folder
        .ok("try -m baseline")
        .says("#1 keep")
        .says("rewrites the tracked model.bin (3 MiB), score.json");
    for cfg in ["V=2.5", "V=1.5"] {
        assert!(!folder.attempt(cfg, "")["remarks"].to_string().contains("rewrites"));
    }
    folder.ok("loop --max 1 --agent 'echo V=1.4 > cfg.sh'").says("1 kept");
    folder.git("worktree add -q ../second && cd ../second && echo V=1.3 > cfg.sh");
    folder.sh(&format!("cd ../second && duse {TRY}")).exits(0).says("keep");
    assert!(folder.records().iter().all(|record| record["cut_short"].is_null()));
    assert_eq!(folder.git("diff --name-only main"), "cfg.sh\nmodel.bin\nscore.json\n");
    assert_eq!(folder.sh("find .git .duse -size +1M").stdout, "");
}

#[test]
fn a_change_to_code_that_git_does_not_watch_is_credited_to_nothing() {
    let folder = Folder::unmeasured_lab(". ./local.sh; echo val_bpb: $V");
    folder
        .sh("echo local.sh > .gitignore; git add -A; git commit -qm ignore; touch local.sh")
        .exits(0);
    folder.ok("try -m baseline");
    folder.set("local.sh", "V=1.0");
    folder.set("cfg.sh", "V=2.0 # a comment");
    folder.run(TRY).exits(1).says("local.sh is new or has changed since the baseline");
    folder.git("checkout cfg.sh");
    folder.ok("loop --max 1 --agent 'echo >> cfg.sh'").says("0 kept");
    assert_eq!(folder.last_record()["baseline_bpb"], 1.0);

    folder.set("helper.sh", "W=1");
    folder.set("more.sh", ". ./helper.sh");
    folder.run(TRY).exits(1).says("helper.sh is new").says("git add");
    folder.git("add helper.sh");
    folder.ok(TRY);
}

#[test]
fn a_change_anywhere_in_a_large_protected_file_counts() {
    let folder = Folder::unmeasured_lab("");
    folder.sh("echo val.bin > .git/info/exclude; truncate -s 17M val.bin; duse init --protected val.bin").exits(0);
    folder.ok("try -m baseline");
    eventually(|| folder.ok("brief").code == 0 && folder.has(".git/duse-hashes"));
    let change = "printf x | dd of=val.bin bs=1 seek=17000000 conv=notrunc";
    folder.sh(&format!("touch -r val.bin ~/time; {change}; touch -r ~/time val.bin")).exits(0);
    folder.set("cfg.sh", "V=1");
    folder.run(TRY).exits(1).says("the protected val.bin has changed");
}

#[test]
fn a_run_outlives_git_gc_and_git_clean() {
    let folder = Folder::lab_for_loop("");
    let sweep = "git reflog expire --expire=now --all; git gc -q --prune=now; git clean -fdxq";
    for cfg in ["V=2.5", "V=1.5"] {
        folder.during_run(sweep);
        folder.attempt(cfg, "");
    }
    folder.during_run(sweep);
    folder.agent_beside(sweep, "echo V=1.4 > cfg.sh");
    folder.ok("loop --max 1 --agent agent");
    assert_eq!(column(&folder.records()[3..], "status"), json!(["discard", "keep", "keep"]));
    assert_eq!((folder.value_of("HEAD"), folder.git("for-each-ref refs/duse").as_str()), (1.4, ""));
}

#[test]
fn a_secret_that_git_add_swept_in_is_neither_committed_nor_deleted() {
    let folder = Folder::lab("");
    folder.sh("echo TOKEN=made-up > .env; git add -A").exits(0);
    folder.run(TRY).exits(1).says("no tracked code has changed");
    for (cfg, status) in [("V=2.5", "discard"), ("V=1.5", "keep")] {
        assert_eq!(folder.attempt(cfg, "")["status"], status);
    }
    assert_eq!(folder.git("status --porcelain"), "A  .env\n");
}

#[test]
fn a_trainer_may_save_a_copy_of_its_code_with_each_run() {
    let folder = Folder::lab("run=saved/$(date +%N); mkdir -p $run; cp train.sh cfg.sh $run");
    for (cfg, status) in [("V=2.5", "discard"), ("V=1.5", "keep")] {
        assert_eq!(folder.attempt(cfg, "")["status"], status);
    }
}

#[test]
fn a_notebook_that_runs_in_place_is_still_kept_and_undone() {
    let folder = Folder::unmeasured_lab(
        ". ./train.ipynb; sed -i \"s/#.*/#$(date +%N)/\" train.ipynb; echo val_bpb: $V",
    );
    folder.sh("echo 'V=2 #' > train.ipynb; git add -A; git commit -qm notebook").exits(0);
    folder.ok("try -m baseline");
    for (value, verdict, left) in [(3, "discard", "V=2"), (1, "keep", "V=1"), (4, "discard", "V=1")]
    {
        folder.sh(&format!("sed -i s/V=./V={value}/ train.ipynb")).exits(0);
        folder.ok(TRY).says(verdict);
        assert!(
            folder.read("train.ipynb").starts_with(left)
                && folder.git("show HEAD:train.ipynb").starts_with(left)
        );
    }
}

#[test]
fn data_that_the_user_changes_during_a_baseline_is_no_output() {
    let lab = |reading: &str| {
        let folder = Folder::unmeasured_lab(reading);
        folder.sh("echo 1 > mix.csv; git add -A; git commit -qm data").exits(0);
        folder.during_run("echo 5 > mix.csv");
        folder
    };
    lab("cat mix.csv").ok("try -m baseline").says("#1 unfinished");
    let folder = lab("data=mix.csv");
    folder.ok("try -m baseline").says("#1 keep");
    folder.set("cfg.sh", "V=1");
    folder.ok(TRY).says("mix.csv changed during an earlier run, and the trainer does not write it");
    assert_eq!(column(&folder.records(), "cut_short"), json!([true, true]));
    assert_eq!(folder.git("status --porcelain"), " M cfg.sh\n M mix.csv\n");

    let folder = lab("data=mix.csv");
    folder.sh("duse try -m baseline && git commit -qam mine && duse try -m baseline").exits(0);
    folder.during_run("echo 1 > mix.csv");
    assert_eq!(folder.attempt("V=1", "")["reason"], "mix.csv changed during the run");
}

#[test]
fn outputs_that_come_later_or_by_hand_cost_no_run() {
    let folder = Folder::unmeasured_lab("echo $V >> table.csv; [ $V = 2.0 ] || echo $V > best.pt");
    folder.sh("touch table.csv best.pt; git add -A; git commit -qm outputs; sh train.sh").exits(0);
    folder.sh("duse try -m baseline && sh train.sh").exits(0);
    assert_eq!(folder.attempt("V=2.5", "")["status"], "discard");
    assert_eq!(folder.attempt("echo V=1.5 > made.sh; . ./made.sh", "")["status"], "keep");
    assert_eq!(folder.line("table.csv"), "2.0\n2.0\n2.0\n2.5\n1.5");
}

#[test]
fn settings_that_appear_or_a_changed_env_file_hand_no_gain_to_an_edit() {
    let folder = Folder::unmeasured_lab("[ ! -e local.conf ] || . ./local.conf; . ./.env");
    folder.sh("echo KEY= > .env; git add -A; git commit -qm env; duse try -m baseline").exits(0);
    folder.during_run("echo V=1 > local.conf");
    assert_eq!(folder.attempt("V=1.9", "")["reason"], "local.conf changed during the run");
    folder.sh("rm local.conf; echo KEY=made-up > .env").exits(0);
    folder.run(TRY).exits(1).says(".env is new or has changed");
    folder.git("stash -q -- cfg.sh && duse try -m baseline && git stash pop -q");
    folder.ok(TRY).says("keep");
    assert_eq!(folder.git("status --porcelain"), " M .env\n");
}

#[test]
fn each_baseline_remembers_the_untracked_code_that_it_ran_with() {
    let folder = Folder::unmeasured_lab(". ./local.sh");
    folder.sh("echo local.sh > .git/info/exclude; touch local.sh; duse try -m baseline").exits(0);
    folder.git(
        "worktree add -q ../second && cd ../second && echo W=1 > local.sh && echo V=1 > cfg.sh",
    );
    folder
        .sh(&format!("cd ../second && duse {TRY}"))
        .exits(1)
        .says("local.sh is new or has changed");
    folder.sh("cd ../second && git checkout cfg.sh && duse try -m baseline").exits(0);
    assert_eq!(folder.attempt("V=1.5", "")["compared_with"], 1);
}

#[test]
fn an_amended_commit_during_a_run_neither_loses_a_keep_nor_saves_a_discard() {
    for amend in ["git commit -q --amend -m reworded", "git commit -qa --amend --no-edit"] {
        let folder = Folder::lab("");
        for (cfg, value) in [("V=2.5", 2.0), ("V=1.5", 1.5)] {
            folder.during_run(amend);
            folder.attempt(cfg, "");
            assert_eq!(
                (folder.value_of("HEAD"), folder.git("status --porcelain").as_str()),
                (value, "")
            );
        }
    }
}

#[test]
fn an_output_that_was_dirty_before_the_first_baseline_stays_out_of_git() {
    let folder = Folder::unmeasured_lab("to=samples.dat; head -c 2M /dev/urandom > $to");
    folder.sh("touch samples.dat; git add -A; git commit -qm output; sh train.sh").exits(0);
    folder.ok("loop --max 1 --agent 'echo V=1 > cfg.sh'").says("1 kept");
    assert_eq!(folder.git("diff --name-only HEAD~1 HEAD && git show HEAD:samples.dat"), "cfg.sh\n");
    assert_eq!(folder.sh("find .duse -size +1M").stdout, "");
}

#[test]
fn an_edit_that_reads_a_file_which_was_not_added_is_refused() {
    for (prepare, cfg) in [
        ("echo 1.0 > hp.json", "V=$(cat hp.json)"),
        ("mkdir configs; echo V=1 > configs/big.cfg", ". configs/big.cfg"),
        ("echo local >> .git/info/exclude; mkdir local; echo V=1 > local/a.sh", ". ./local/a.sh"),
    ] {
        let folder = Folder::lab("");
        folder.sh(prepare).exits(0);
        folder.set("cfg.sh", cfg);
        folder.run(TRY).exits(1).says("no commit holds that version");
    }
    let dump = "V=1; to=run_config.json; echo > $to";
    assert_eq!(Folder::lab("").attempt(dump, "")["status"], "keep");
}

#[test]
fn a_file_that_only_an_untracked_script_names_is_watched_too() {
    let folder = Folder::unmeasured_lab(". ./site.sh");
    folder.sh("echo . ./local.sh > site.sh; touch local.sh; duse try -m baseline").exits(0);
    folder.sh("echo W=1 > local.sh; echo V=1 > cfg.sh").exits(0);
    folder.run(TRY).exits(1).says("local.sh is new or has changed");
}
