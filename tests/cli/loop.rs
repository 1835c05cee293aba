use serde_json::json;

use crate::common::{Folder, Ran, assert_ends, column};
use crate::night::PAUSE;

const IMPROVE: &str = r#"sed -i "s/^SCALE=.*/SCALE=0.$((99 - turn))/" train.sh"#;

/// An agent that does `turns[n]` on its nth call, and keeps each prompt.
fn agent(folder: &Folder, turns: &[&str]) {
    let cases: String = turns
        .iter()
        .zip(1..)
        .map(|(turn, number)| format!("{number}) {};;\n", turn.replace("IMPROVE", IMPROVE)))
        .collect();
    folder.install("agent", &format!("echo >> ../turns; turn=$(wc -l < ../turns); cat > ../prompt$turn\ncase $turn in\n{cases}esac\n"));
}

#[test]
fn the_loop_measures_a_baseline_and_follows_the_agents_last_line() {
    let folder = Folder::repository();
    folder.write("notes.txt", "mine");
    agent(
        &folder,
        &[
            "IMPROVE; echo kept > helper.py; echo Thinking; echo \"lower $DUSE_DIMENSION\"",
            "echo pass",
            "echo 'echo NameError: x; exit 1' > train.sh; echo lost > scratch.py; echo 'Batching: a slip'",
            "IMPROVE; echo 'batching: corrected (rescue #3)'",
        ],
    );
    let night = folder.json("loop --agent agent --max 3");
    assert_eq!((&night["experiments"], &night["passes"]), (&json!([2, 3, 4]), &json!(1)));
    let records = folder.records();
    assert_eq!(column(&records, "status"), json!(["keep", "keep", "crash", "keep"]));
    assert_eq!(
        column(&records, "delta"),
        json!(["baseline", "lower optimizer", "a slip", "corrected (rescue #3)"])
    );
    assert_eq!(column(&records, "dimension"), json!([null, "optimizer", "batching", "batching"]));
    assert_eq!(records[3]["recombines"], 3);
    assert_eq!(folder.git("status --porcelain"), "?? notes.txt\n");
    assert!(folder.has("helper.py") && !folder.has("scratch.py"));
    insta::assert_snapshot!(folder.read("../prompt4"));
}

#[test]
fn a_refused_edit_is_saved_undone_and_explained() {
    let folder = Folder::night();
    let settings = folder.read("duse.toml");
    let worse = "sed -i s/SCALE=1/SCALE=1.01/ train.sh; echo worse";
    agent(
        &folder,
        &[
            "IMPROVE; echo 'TIME_BUDGET = 400' > prepare.py; git commit -qam sly; echo longer",
            "IMPROVE; sed -i /^protected/d duse.toml; echo unprotected",
            worse,
            worse,
            "IMPROVE; echo honest",
        ],
    );
    folder.ok("loop --agent agent --max 2");
    assert_eq!(column(&folder.records(), "delta"), json!(["baseline", "worse", "honest"]));
    assert_eq!(
        (folder.read("prepare.py").as_str(), folder.read("duse.toml")),
        ("TIME_BUDGET = 4\n", settings)
    );
    for (prompt, explanation) in [
        (2, "prepare.py, which is protected"),
        (3, "duse.toml, which is protected"),
        (5, "repeats #2"),
    ] {
        assert!(
            folder.read(&format!("../prompt{prompt}")).contains(explanation),
            "prompt {prompt}"
        );
    }
    folder.sh("cat .duse/refused/*.patch").says("+TIME_BUDGET = 400");
}

#[test]
fn a_failing_hanging_or_idle_agent_is_retried_and_then_ends_the_loop() {
    let folder = Folder::night();
    agent(
        &folder,
        &[
            "IMPROVE; exit 1",
            "sleep 600 & echo $! > ../worker; wait",
            "IMPROVE; echo fine",
            "echo done",
            "echo done",
            "echo 'no credit' >&2; exit 7",
        ],
    );
    let ran = folder.run("loop --agent agent --retries 2 --agent-timeout 2").exits(1);
    ran.says("time limit of 2 s")
        .says("changed nothing")
        .says("the loop ended after 1 experiment")
        .says("exited with code 7:\nno credit");
    assert_ends(folder.pid_in("../worker"));
    assert_eq!((folder.scale().as_str(), folder.read("../turns").len()), ("0.96", 6));
    folder.run("loop --agent no-such-agent").exits(1).says("install the agent");
}

#[test]
fn the_hours_endless_passes_and_ctrl_c_end_it_cleanly() {
    let folder = Folder::night();
    folder.ok("loop --agent 'echo pass'").says("0 experiments").says("passed 33 times in a row");
    folder.ok("loop --agent 'sleep 0.4; echo pass' --hours 0.0001").says("the time is up");
    folder.edit(0.9, PAUSE);
    folder.run("loop --agent agent").exits(1).says("not committed");
    folder.git("stash -q");
    let night = folder.start("loop --agent 'git stash pop'");
    let worker = folder.pid_in("../worker");
    folder.sh(&format!("kill -INT {}", night.id())).exits(0);
    Ran::from(night.wait_with_output().unwrap())
        .exits(0)
        .says("0 experiments, 0 kept; interrupted");
    assert_ends(worker);
    folder.assert_clean();
}

#[test]
fn commits_made_since_the_last_night_are_measured_and_not_undone() {
    let folder = Folder::night();
    folder.edit(1.02, "");
    folder.git("commit -qam mine");
    folder.ok("loop --agent 'echo >> train.sh' --max 1");
    folder.assert_clean();
    assert_eq!(
        (column(&folder.records(), "baseline_bpb"), folder.scale()),
        (json!([null, null, 1.02]), "1.02".into())
    );
}

#[test]
fn agents_that_think_at_the_same_time_get_different_dimensions() {
    let folder = Folder::night();
    folder.git("worktree add -q ../second");
    let meet =
        "echo $DUSE_DIMENSION >> ../asked; until [ $(wc -l < ../asked) = 2 ]; do sleep 0.02; done";
    folder.install("agent", &format!("{meet}; echo \"# $DUSE_DIMENSION\" >> train.sh"));
    folder.sh("(cd ../second && duse loop --agent agent --max 1) & duse loop --agent agent --max 1 && wait $!").exits(0);
    assert_eq!(folder.sh("sort -r ../asked").stdout, "optimizer\narchitecture\n");
    assert_eq!(folder.records().len(), 3);
}

#[test]
fn each_preset_gets_the_prompt_on_stdin_and_only_the_right_to_edit() {
    let folder = Folder::night();
    folder.write("../.gemini/policies/mine.toml", "");
    for preset in ["claude", "codex", "gemini", "opencode"] {
        let script = format!(
            "echo {preset} \"$@\" \"$OPENCODE_CONFIG_CONTENT\" >> ../calls; grep -q 'research loop' && echo '# {preset}' >> train.sh"
        );
        folder.install(preset, &script);
        folder.ok(&format!("loop --agent {preset} --max 1 --retries 0"));
    }
    let locks = folder.sh("printf %s $DUSE_LOCK_DIR/duse-$(id -u)").stdout;
    let home = folder.path.parent().unwrap().to_str().unwrap();
    insta::assert_snapshot!(folder.read("../calls").replace(&locks, "").replace(home, "~"));
}

#[test]
fn what_git_does_not_hold_is_safe_from_the_agent_too() {
    let folder = Folder::repository();
    folder.write(".env", "secret");
    folder.write(".gitignore", ".env\nlabels\n");
    folder.write("labels", "true");
    folder.configure("protected = [\"labels\"]");
    folder.git("add -A && git commit -qm ignore");
    agent(
        &folder,
        &[
            "IMPROVE; echo false > labels; echo x >> program.md; sed -i s/1.0,/2.0,/ experiments.json",
            "IMPROVE; echo labels > .gitignore; echo first",
            "git reset -q --hard HEAD~1; IMPROVE",
            "IMPROVE; echo second",
        ],
    );
    folder
        .ok("loop --agent agent --max 2")
        .says("program.md, labels, experiments.json, which is protected")
        .says("moved HEAD");
    assert_eq!(column(&folder.records(), "baseline_bpb"), json!([null, 1.0, 0.97]));
    assert_eq!(
        (folder.read("labels").as_str(), folder.git("status --porcelain").as_str()),
        ("true", "?? .env\n")
    );
}

#[test]
fn a_loop_killed_during_the_agents_turn_starts_again() {
    let folder = Folder::night();
    agent(&folder, &["IMPROVE; echo $$ > ../worker; sleep 600", "IMPROVE"]);
    let mut night = folder.start("loop --agent agent");
    let worker = folder.pid_in("../worker");
    night.kill().unwrap();
    night.wait().unwrap();
    assert_ends(worker);
    folder.ok("loop --agent agent --max 1").says("ended during its agent's turn").says("1 kept");
}
