//! `try` in repositories that are set up in less usual ways.

use crate::common::Folder;

const SUBMODULE: &str = "git init -q ../lib && (cd ../lib && echo 1 > eval.py && git add -A && git commit -qm one) \
    && git -c protocol.file.allow=always submodule -q add ../lib lib && git commit -qm lib";

fn night_after(script: &str) -> Folder {
    let folder = Folder::repository();
    folder.sh(script).exits(0);
    folder.ok("try -m baseline");
    folder
}

#[test]
fn an_undo_leaves_work_in_a_submodule_and_runs_no_hook() {
    let hook = "printf '#!/bin/sh\\nexit 1' > .git/hooks/post-checkout; chmod +x .git/hooks/*";
    let folder = night_after(&format!("{SUBMODULE}; git config submodule.recurse true; {hook}"));
    folder.sh("cd lib && git commit -q --allow-empty -m two && echo mine > eval.py").exits(0);
    folder.edit(1.01, "");
    folder.run("try -d optimizer -m worse").exits(1).says("lib/eval.py is new or has changed");
    folder.sh("cd lib && git commit -qam three").exits(0);
    folder.ok("try -d optimizer -m worse").says("`git submodule update` finishes the undo: lib");
    assert_eq!((folder.scale(), folder.read("lib/eval.py")), ("1".into(), "mine\n".into()));
}

#[test]
fn a_file_that_became_a_folder_is_undone_and_restored() {
    let folder = night_after("echo 1 > model; touch HEAD; git add -A; git commit -qm model");
    folder.sh("git rm -q model; mkdir model; echo 2 > model/part; git add model").exits(0);
    folder.ok("try -d architecture -m split").says("discard");
    assert_eq!(folder.read("model"), "1\n");
    folder.ok("restore 2");
    assert_eq!(folder.read("model/part"), "2\n");
}

#[test]
fn protection_reaches_where_git_does_not_look() {
    for (set_up, entry, file) in [
        ("mkdir ../set; echo 1 > ../set/val; ln -s ../set data", "data", "../set/val"),
        ("mkdir ../set; echo 1 > ../set/val", "../set", "../set/val"),
        (SUBMODULE, "lib/eval.py", "lib/eval.py"),
        (
            "echo 1 > own; git add own; git commit -qm own; git update-index --skip-worktree own",
            "prepare.py",
            "own",
        ),
    ] {
        let folder = night_after(&format!("{set_up}; duse init --protected {entry}"));
        folder.edit(0.9, "");
        folder.ok("try -d optimizer -m fair").says("keep");
        folder.edit(0.8, "");
        folder.write(file, "2");
        folder.run("try -d optimizer -m unfair").exits(1).says("has changed");
    }
}

#[test]
fn gits_variables_and_line_end_checks_change_nothing() {
    let folder =
        night_after("mkdir sub; git config core.autocrlf input; git config core.safecrlf true");
    folder.edit(0.9, "# a line from Windows\r");
    let variables = "GIT_DIR=$PWD/.git GIT_LITERAL_PATHSPECS=1";
    folder
        .sh(&format!("export {variables}; cd sub; duse try -d optimizer -m better"))
        .exits(0)
        .says("keep");
    assert_eq!(folder.git("show --format= --name-status"), "M\ttrain.sh\n");
}

#[test]
fn an_empty_file_that_was_only_announced_is_undone() {
    let folder = Folder::night();
    folder.sh("touch new.py; git add --intent-to-add new.py").exits(0);
    folder.ok("try -d other -m nothing").says("discard");
    assert!(!folder.has("new.py"));
}

#[test]
fn the_trainer_may_write_a_file_that_git_was_told_to_overlook() {
    let folder = night_after(
        "echo 1 > own; git add own; git commit -qm own; git update-index --skip-worktree own",
    );
    for scale in [0.9, 0.8] {
        folder.edit(scale, "echo >> own");
        folder.ok("try -d optimizer -m better").says("keep");
    }
}
