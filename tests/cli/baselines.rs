//! A baseline is found by its code, and no commit is undone that was not named as the experiment.

use serde_json::json;

use crate::common::Folder;

const TRY: &str = "try -d optimizer -m change";

#[test]
fn a_squash_merge_keeps_its_baseline_after_its_commits_are_pruned() {
    let folder = Folder::lab("");
    folder.attempt("V=1.5", "");
    folder.git("checkout -q main && git merge -q --squash night");
    folder.set("more.sh", "W=0.2");
    folder.run(TRY).exits(1).says("a merge or rebase is under way");
    folder.git("commit -qm night && git merge -q --squash night && git branch -qD night");
    folder.git("reflog expire --expire=now --all && git gc -q --prune=now");
    let harmful = folder.json(TRY);
    assert_eq!((&harmful["status"], &harmful["baseline_bpb"]), (&json!("discard"), &json!(1.5)));
    folder.set("more.sh", "exit 1");
    folder.ok(TRY).says("crash");
    assert_eq!((folder.value_of("HEAD"), folder.line("cfg.sh").as_str()), (1.5, "V=1.5"));
}

#[test]
fn a_reverted_keep_stays_reverted() {
    let folder = Folder::lab("");
    folder.attempt("V=0.1", "");
    folder.git("revert --no-edit HEAD");
    let honest = folder.attempt("V=1.8", "");
    assert_eq!((&honest["status"], &honest["baseline_bpb"]), (&json!("keep"), &json!(2.0)));
}

#[test]
fn commits_of_notes_need_no_new_baseline_and_are_never_undone() {
    let folder = Folder::lab("");
    folder.set("thesis.md", "chapter 1");
    folder.git("add -A && git commit -qm thesis");
    folder.run(TRY).exits(1).says("nothing has changed");
    assert_eq!(folder.attempt("V=2.5", "")["status"], "discard");
    folder.sh("echo V=2.6 > cfg.sh; echo 2 >> thesis.md; git commit -qam both").exits(0);
    folder.ok(TRY).says("discard");
    assert_eq!((folder.value_of("HEAD"), folder.line("thesis.md").as_str()), (2.0, "chapter 1\n2"));
    folder.assert_clean();
}

#[test]
fn only_one_commit_with_a_clean_tree_is_taken_for_the_edit() {
    let commit = |cfg| format!("echo {cfg} > cfg.sh; git commit -qam mine");
    for (script, line) in [
        (format!("{}; {}", commit("V=2.4"), commit("V=2.5")), TRY),
        (format!("{}; echo W=1 > more.sh", commit("V=2.5")), TRY),
        (commit("V=2.5"), "try --repeat"),
    ] {
        let folder = Folder::lab("");
        let baseline = folder.git("rev-parse --short=12 HEAD");
        folder.sh(&script).exits(0);
        let way_back = format!("git reset --soft {}", baseline.trim());
        folder.run(line).exits(1).says("duse try --new-baseline").says(&way_back);
        assert_eq!((folder.records().len(), folder.value_of("HEAD")), (1, 2.5));
        folder.sh(&format!("{way_back} && duse {TRY}")).exits(0).says("#2 discard");
    }
    let folder = Folder::lab("");
    folder.sh(&commit("V=2.5")).exits(0);
    folder.ok(TRY).says("#2 discard").says("a new commit undoes it");
    assert_eq!((folder.value_of("HEAD"), folder.line("cfg.sh").as_str()), (2.0, "V=2.0"));
}

#[test]
fn a_keep_that_was_taken_back_hands_its_gain_to_nothing() {
    for (take_back, refusal) in [
        ("duse amend 2 --status discard; echo W=0.1 > more.sh", "#2 is no keep any more"),
        ("duse remove 2; echo W=0.1 > more.sh", "no run has measured"),
        ("echo W=0.1 > more.sh; git commit -qa --amend --no-edit", "holds all of #2"),
        ("git reset -q --soft HEAD~1; echo W=0.1 > more.sh", "holds all of #2"),
    ] {
        let folder = Folder::lab("");
        folder.attempt("V=0.1", "");
        folder.sh(take_back).exits(0);
        folder.run(TRY).exits(1).says(refusal);
    }
    let folder = Folder::lab("");
    folder.attempt("V=0.1", "");
    folder.ok("amend 2 --status discard").says("still committed");
    folder.sh("echo more >> README.md; git commit -qam notes").exits(0);
    folder.run("loop --agent true").exits(1).says("take it out with `git revert");
}

#[test]
fn a_document_that_the_trainer_reads_is_code() {
    let folder = Folder::unmeasured_lab("echo val_bpb: $(cat prompt.md *.rst | wc -c)");
    folder
        .sh("echo long > prompt.md; echo long > a.rst; git add -A; git commit -qm texts")
        .exits(0);
    folder.ok("try -m baseline");
    folder.set("prompt.md", "a");
    assert_eq!(folder.json(TRY)["val_bpb"], 7.0);
    folder.set("a.rst", "a");
    folder.run(TRY).exits(1).says("untracked or notes: a.rst");
    folder.git("add a.rst");
    assert_eq!(folder.json(TRY)["val_bpb"], 4.0);
    folder.git("revert --no-edit HEAD");
    assert_eq!(folder.json("brief")["to_beat"], 7.0);
}

#[test]
fn a_squashed_night_with_a_commit_of_ones_own_is_not_taken_for_an_edit() {
    let folder = Folder::lab("");
    folder.attempt("V=1.8", "");
    folder.attempt("V=1.5", "");
    folder.sh("echo W=1 > more.sh; git commit -qam mine").exits(0);
    folder.git("checkout -q main && git merge -q --squash night && git commit -qm night");
    folder.run(TRY).exits(1).says("holds all of #3");
}
