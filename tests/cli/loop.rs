use serde_json::json;

use crate::common::{Folder, Ran, assert_ends, column};
use crate::night::PAUSE;

const IMPROVE: &str = r#"sed -i "s/^SCALE=.*/SCALE=0.$((99 - turn))/" train.sh"#;

fn agent(folder: &Folder, turns: &[&str]) {
    folder.agent_of_turns(turns.iter().map(|turn| turn.replace("IMPROVE", IMPROVE)));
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
            "echo 'echo NameError: \\`\\`\\`; exit 1' > train.sh; echo lost > scratch.py; echo 'Batching: a slip'",
            "IMPROVE; echo 'batching: corrected (rescue #5)'",
        ],
    );
    let night = folder.json("loop --agent agent --max 3 --no-overlap");
    assert_eq!((&night["experiments"], &night["passes"]), (&json!([4, 5, 6]), &json!(1)));
    let records = folder.experiments();
    assert_eq!(column(&records, "status"), json!(["keep", "crash", "keep"]));
    assert_eq!(
        column(&records, "delta"),
        json!(["lower optimizer", "a slip", "corrected (rescue #5)"])
    );
    assert_eq!(column(&records, "dimension"), json!(["optimizer", "batching", "batching"]));
    assert_eq!(records[2]["recombines"], 5);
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
    folder.ok("loop --agent agent --max 2 --no-overlap");
    assert_eq!(column(&folder.experiments(), "delta"), json!(["worse", "honest"]));
    assert_eq!(
        (folder.read("prepare.py").as_str(), folder.read("duse.toml")),
        ("TIME_BUDGET = 4\n", settings)
    );
    for (prompt, explanation) in [
        (2, "prepare.py, which is protected"),
        (3, "duse.toml, which is protected"),
        (5, "repeats #4"),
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
            "sleep 600 & echo $! > ~/worker; wait",
            "IMPROVE; echo fine",
            "echo done",
            "echo done",
            "echo 'no credit' >&2; exit 7",
        ],
    );
    let ran = folder.run("loop --agent agent --retries 2 --agent-timeout 2").exits(1);
    ran.says("time limit of 2 s")
        .says("--agent-timeout sets")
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
    folder.run("loop --agent true").exits(1).says("not committed");
    folder.sh("cp train.sh ~/next && git stash -q").exits(0);
    let night = folder.start("loop --agent 'cp ~/next train.sh'");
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
        (json!([null, null, 1.02, 1.02, 1.02]), "1.02".into())
    );
}

#[test]
fn agents_that_think_at_the_same_time_get_different_dimensions() {
    let folder = Folder::night();
    folder.git("worktree add -q ../second && duse try --repeat && duse try --repeat");
    let meet =
        "echo $DUSE_DIMENSION >> ~/asked; until [ $(wc -l < ~/asked) = 2 ]; do sleep 0.02; done";
    folder.install("agent", &format!("{meet}; echo \"# $DUSE_DIMENSION\" >> train.sh"));
    folder.sh("(cd ../second && duse loop --agent agent --max 1) & duse loop --agent agent --max 1 && wait $!").exits(0);
    assert_eq!(folder.sh("sort -r ../asked").stdout, "optimizer\narchitecture\n");
    assert_eq!(folder.experiments().len(), 2);
}

#[test]
fn each_preset_gets_the_prompt_on_stdin_and_only_the_right_to_edit() {
    let folder = Folder::night();
    folder.write("../.gemini/policies/mine.toml", "");
    for preset in ["claude", "codex", "gemini", "opencode"] {
        let script = format!(
            "[ $1 = --version ] && exec echo 2.0.10; echo {preset} \"$@\" \"$OPENCODE_CONFIG_CONTENT\" >> ~/calls; grep -q 'research loop' && echo '# {preset}' >> train.sh"
        );
        folder.install(preset, &script);
        folder.ok(&format!("loop --agent {preset} --max 1 --retries 0"));
    }
    let locks = folder.sh("printf %s $DUSE_LOCK_DIR/duse-$(id -u)").stdout;
    let home = folder.path.parent().unwrap().to_str().unwrap();
    insta::assert_snapshot!(folder.read("../calls").replace(&locks, "").replace(home, "~"));
}

#[test]
fn what_the_agent_does_to_its_checkout_reaches_the_user_only_as_its_edit() {
    let folder = Folder::repository();
    folder.write(".env", "secret");
    folder.write(".gitignore", ".env\nlabels\n");
    folder.write("labels", "true");
    folder.configure("protected = [\"labels\"]");
    folder.git("add -A && git commit -qm ignore && git branch paper");
    agent(
        &folder,
        &[
            "IMPROVE; echo x >> program.md; sed -i s/1.0,/2.0,/ experiments.json",
            "IMPROVE; echo labels > .gitignore; echo false > labels; echo first",
            "git reset -q --hard HEAD~1; git clean -fdxq; git checkout -q -B paper; git push; duse try --repeat; exit 1",
            "IMPROVE; git commit -qam mine; duse show 4 | tail -1 > ~/shown; echo second",
        ],
    );
    folder
        .ok("loop --agent agent --max 2 --no-overlap")
        .says("experiments.json, program.md, which is protected")
        .says("the agent's change to labels is no part of the edit")
        .says("already running");
    assert_eq!(column(&folder.experiments(), "baseline_bpb"), json!([1.0, 0.97]));
    assert_eq!(
        (folder.read("labels").as_str(), folder.git("status --porcelain").as_str()),
        ("true", "?? .env\n")
    );
    assert_eq!(folder.git("log --format=%s main"), "second\nfirst\nignore\nstart\n");
    assert_eq!(folder.git("log -1 --format=%s paper"), "ignore\n");
    assert!(!folder.read("../shown").is_empty());
}

#[test]
fn the_agent_reads_the_current_instructions_and_notes_but_no_secret_or_data() {
    let folder = Folder::unmeasured_lab("");
    folder.sh("head -c 17M /dev/zero > big.bin; git add big.bin; git commit -qm data").exits(0);
    folder.write(".git/info/exclude", "CLAUDE.local.md\n.claude\n.venv\ndata\n");
    let seen = [
        "CLAUDE.local.md",
        ".claude/settings.json",
        "AGENTS.md",
        "README.md",
        "ideas/a.txt",
        "program.md",
    ];
    for name in seen.iter().chain(&[".env", "data/shard"]) {
        folder.set(name, "now");
    }
    let script =
        "grep -rlx now . --exclude-dir=.git | sort > ~/seen; [ -e big.bin ] || echo V=1 > cfg.sh";
    folder.install("../work/.venv/agent", script);
    folder.ok("loop --agent .venv/agent --max 1 --retries 0").says("1 kept");
    let mut expected = seen.map(|name| format!("./{name}\n"));
    expected.sort();
    assert_eq!(folder.read("../seen"), expected.concat());
    assert_eq!(folder.git("show --format= --name-only"), "cfg.sh\n");
    assert_eq!(folder.sh("ls ~/tmp | grep scratch").stdout, "");
}

#[test]
fn a_loop_killed_during_the_agents_turn_leaves_nothing_and_starts_again() {
    let folder = Folder::night();
    agent(&folder, &["IMPROVE; touch half.py; echo $$ > ~/worker; sleep 600", "IMPROVE"]);
    let mut night = folder.start("loop --agent agent");
    let worker = folder.pid_in("../worker");
    night.kill().unwrap();
    night.wait().unwrap();
    assert_ends(worker);
    assert_eq!(folder.git("status --porcelain"), "");
    folder.ok("loop --agent agent --max 1").says("1 kept");
}

#[test]
fn a_usage_limit_is_waited_out_once_the_agent_has_worked() {
    let limit = "echo Usage limit reached; exit 1";
    for (failure, hours) in [
        (limit, ""),
        ("IMPROVE; echo You have hit your limit", ""),
        ("exit 1", "--hours 1 --verify-runs 0"),
    ] {
        let folder = Folder::night();
        agent(&folder, &["IMPROVE", failure, failure, failure, "IMPROVE"]);
        folder
            .ok(&format!("loop --agent agent --max 2 --retries 1 --no-overlap {hours}"))
            .says("2 kept");
    }
    let line = format!("loop --agent '{limit}' --retries 1 --hours 1");
    Folder::night().run(&line).exits(1).says("nothing to run in 2 attempts");
}
