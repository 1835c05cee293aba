//! The user works in the repository while a loop runs there.

use serde_json::json;

use crate::common::{Folder, Ran, column, eventually};

const LOOP: &str = "loop --max 1 --retries 0 --agent agent";
const WIN: &str = "echo V=1.5 > cfg.sh; echo new > helper.sh";
const LOSE: &str = "echo V=2.5 > cfg.sh; echo new > helper.sh";

fn lab_with_paper() -> Folder {
    let folder = Folder::lab_for_loop("");
    folder
        .git("checkout -qb paper && echo a week > paper.tex && git add -A && git commit -qm paper");
    folder.git("checkout -q night");
    folder
}

#[test]
fn files_saved_during_a_turn_stay_the_users() {
    let folder = Folder::lab_for_loop("");
    folder.agent_beside("echo mine > notes.md; echo mine >> README.md", LOSE);
    folder.ok(LOOP).says("discard");
    folder.agent_beside("echo TOKEN=made-up > .env; echo HINT >> program.md; sed -i s/change/typed/ experiments.json", WIN);
    folder.ok(LOOP).says("1 kept");
    assert_eq!(
        folder.git("status --porcelain"),
        " M README.md\n M program.md\n?? .env\n?? notes.md\n"
    );
    assert_eq!(folder.git("show --format= --name-only"), "cfg.sh\nhelper.sh\n");
    assert_eq!(column(&folder.records()[3..], "delta"), json!(["typed", "change"]));
}

#[test]
fn an_agents_change_to_a_file_outside_git_is_credited_to_nothing() {
    let folder = Folder::unmeasured_lab(". ./local.sh; . ./loose.sh; echo val_bpb: $V");
    folder.sh("echo local.sh > .git/info/exclude; touch local.sh loose.sh").exits(0);
    for (file, answer) in [("local.sh", "no part of the edit"), ("loose.sh", "not committed")] {
        folder.agent_beside("", &format!("echo V=1.0 > {file}"));
        folder.run(LOOP).exits(1).says(answer);
        assert_eq!(folder.read(file), "");
    }
}

#[test]
fn an_edit_never_overwrites_what_the_user_has_not_committed() {
    for (user, edit, file) in [
        ("echo mine > helper.sh", WIN, "helper.sh"),
        ("echo mine > README.md", "echo theirs > README.md", "README.md"),
        (
            "mkdir ~/set; echo mine > ~/set/a; ln -s ~/set data",
            "mkdir data; echo theirs > data/a",
            "data/a",
        ),
        ("mkdir model; echo mine > model/a", "echo theirs > model", "model/a"),
    ] {
        let folder = Folder::lab_for_loop("");
        folder.agent_beside(user, edit);
        folder.run(LOOP).exits(1).says("the user has a version that is not committed");
        assert_eq!((folder.line(file).as_str(), folder.records().len()), ("mine", 3));
    }
}

#[test]
fn a_checkout_during_a_turn_ends_the_loop_and_moves_no_branch() {
    let folder = lab_with_paper();
    let branches = folder.git("for-each-ref");
    folder.agent_beside("git checkout -q paper", WIN);
    folder.run(LOOP).exits(1).says("began on night, and paper is checked out").says("is saved in");
    assert_eq!(
        (folder.git("for-each-ref"), folder.git("status --porcelain")),
        (branches, String::new())
    );
    folder.sh("cat .duse/refused/*").says("+V=1.5");
}

#[test]
fn a_checkout_during_a_run_takes_the_edit_to_no_other_branch() {
    for (edit, value) in [(WIN, 1.5), (LOSE, 2.0)] {
        let folder = lab_with_paper();
        let others = folder.git("rev-parse paper main");
        folder.agent_beside("", edit);
        folder.during_run("git checkout -q paper");
        folder.ok(LOOP);
        assert_eq!(
            (folder.git("rev-parse paper main"), folder.git("status --porcelain")),
            (others, String::new())
        );
        assert_eq!((folder.value_of("night"), folder.has("paper.tex")), (value, true));
    }
}

#[test]
fn a_loop_with_hours_waits_for_the_user_and_then_runs_the_edit() {
    for (away, back, baseline) in [
        ("git checkout -q paper", "git checkout -q night", 2.0),
        ("echo W=1 > more.sh", "git commit -qam mine", 3.0),
    ] {
        let folder = lab_with_paper();
        folder.agent_beside(away, WIN);
        let script = format!("exec duse {LOOP} --hours 1 2> ~/notices");
        let night =
            folder.command("sh").args(["-c", &script]).stdout(std::process::Stdio::piped()).spawn();
        eventually(|| {
            folder.has("../notices") && folder.read("../notices").contains("the loop waits")
        });
        folder.sh(back).exits(0);
        Ran::from(night.unwrap().wait_with_output().unwrap()).exits(0).says("1 kept");
        assert_eq!(folder.last_record()["baseline_bpb"], baseline);
        folder.assert_keeps_are_true();
    }
}

#[test]
fn a_change_during_a_run_stays_and_the_agents_edit_goes() {
    let long = "V=2.0\n#\n#\n#\n#\n";
    for (user, file, left) in [
        ("echo W=1 > more.sh", "cfg.sh", long),
        ("echo '# mine' >> cfg.sh", "cfg.sh", "V=2.0\n#\n#\n#\n#\n# mine\n"),
        ("echo V=1.0 > cfg.sh", "cfg.sh", "V=1.0\n"),
    ] {
        let folder = Folder::unmeasured_lab("");
        folder.write("cfg.sh", long);
        folder.git("commit -qam long && duse try -m b && duse try --repeat && duse try --repeat");
        folder.agent_beside("", "sed -i s/2.0/9.0/ cfg.sh; echo new > helper.sh");
        folder.during_run(user);
        folder.run(LOOP).exits(1).says("#4 unfinished");
        assert_eq!((folder.read(file).as_str(), folder.has("helper.sh")), (left, false));
    }
}

#[test]
fn a_commit_that_sweeps_in_a_losing_edit_loses_only_that_edit() {
    let folder = Folder::lab_for_loop("");
    folder.agent_beside("", LOSE);
    folder.during_run("echo mine > thesis.md; git add -A; git commit -qm thesis");
    folder.ok(LOOP).says("discard");
    assert_eq!(folder.git("diff --name-only main"), "thesis.md\n");
    assert_eq!(folder.git("status --porcelain"), "");
}

#[test]
fn a_commit_that_mixes_the_users_line_with_the_agents_keeps_only_the_users() {
    let folder = Folder::unmeasured_lab("");
    folder.write("cfg.sh", "V=2.0\n#\n#\n#\n#\n");
    folder.git("commit -qam long && duse try -m b && duse try --repeat && duse try --repeat");
    folder.agent_beside("", "sed -i s/2.0/9.0/ cfg.sh");
    folder.during_run("echo '# mine' >> cfg.sh; git commit -qam mine");
    folder.run(LOOP).exits(1).says("a new commit undoes it");
    assert_eq!(folder.git("show HEAD:cfg.sh"), "V=2.0\n#\n#\n#\n#\n# mine\n");
    assert_eq!(folder.git("status --porcelain"), "");
}

#[test]
fn a_losing_edit_that_the_user_took_to_another_branch_is_pointed_out() {
    let folder = Folder::lab_for_loop("");
    folder.agent_beside("", LOSE);
    folder.during_run("git commit -qam notes; git checkout -qb feature");
    folder.ok(LOOP).says("a commit of yours in night holds the edit: cfg.sh");
}

#[test]
fn a_staged_version_and_work_in_progress_are_left_alone() {
    let folder = Folder::lab_for_loop("");
    folder.agent_beside("echo V=7 > cfg.sh; git add cfg.sh; echo V=2.0 > cfg.sh", LOSE);
    folder.run(LOOP).exits(1).says("not committed");
    assert_eq!(folder.git("show :cfg.sh"), "V=7\n");
    folder.sh("git reset -q; echo W=1 > more.sh; duse init --budget 30").exits(0);
    folder.run(LOOP).exits(1).says("more.sh has changes that are not committed");
}

#[test]
fn an_edit_that_cannot_be_written_is_taken_out_and_counts_as_a_failed_turn() {
    let folder = Folder::lab_for_loop("");
    folder.install("git", "case \"$*\" in *'read-tree -m -u'*) [ -e ~/failed ] || { touch ~/failed; echo V=1.5 > cfg.sh; exit 1; };; esac\nPATH=${PATH#*:} exec git \"$@\"");
    folder.agent_beside("", WIN);
    folder.run(&format!("{LOOP} --hours 1")).exits(1).says("no run had a verdict in 1 attempt");
    assert_eq!(folder.git("status --porcelain"), "");
}

#[test]
fn a_keep_goes_on_top_of_the_users_commit_to_a_note_that_it_changes_too() {
    let folder = Folder::lab_for_loop("");
    folder.agent_beside("", "echo V=1.5 > cfg.sh; echo theirs > README.md");
    folder.during_run("echo mine > README.md; git commit -qm mine README.md");
    folder.ok(LOOP).says("1 kept");
    assert_eq!(
        (folder.value_of("HEAD"), folder.git("show HEAD:README.md").as_str()),
        (1.5, "mine\n")
    );
}
