use crate::common::Folder;

fn stock_checkout() -> Folder {
    let folder = Folder::new();
    folder.write("train.py", "");
    folder.write("pyproject.toml", "");
    folder.write("prepare.py", "TIME_BUDGET = 120   # seconds\n");
    folder.write("program.md", "# Mine\n\n## The experiment loop\n\nReset by hand.\n");
    folder.write("results.tsv", "commit\tval_bpb\tstatus\tdescription\tmood\na\t1.5\tkeep\tbaseline\tgood\nb\t1.4\tkeep\tinit scale\tfine\n");
    folder.git("init -q");
    folder
}

#[test]
fn a_stock_checkout_needs_no_flags_and_a_second_init_changes_nothing() {
    let folder = stock_checkout();
    let first = folder.ok("init").says("yours is now .duse/replaced/");
    let files = || {
        ["duse.toml", "program.md", "results.tsv", "experiments.json", ".git/info/exclude"]
            .map(|name| folder.read(name))
    };
    let before = files();
    folder.ok("init").says("already set up");
    assert_eq!(files(), before);
    insta::assert_snapshot!(format!("{}\n{}", first.stdout, before[0]));
    assert!(
        before[1].starts_with("# Mine\n")
            && before[1].contains("skip the steps under \"The experiment loop\"")
    );
    assert!(
        folder.read(".claude/skills/duse/SKILL.md").starts_with("---\nname: duse\ndescription: ")
    );
    assert_eq!(folder.records()[1]["dimension"], "initialization");
    assert!(!folder.git("status --porcelain").contains(".json"));
}

#[test]
fn the_stock_file_stays_current_and_a_row_added_by_hand_is_saved() {
    let folder = stock_checkout();
    folder.ok("init");
    folder.write("results.tsv", folder.read("results.tsv") + "c\t1.3\t0.0\tkeep\tby hand\n");
    folder.ok("log -d other -m logged --val-bpb 1.2").says("`duse import` adds any new rows");
    assert!(folder.read("results.tsv").ends_with("\t1.200000\t0.0\tkeep\tlogged\n"));
    folder.sh("cat .duse/replaced/*").says("by hand").says("mood");
}

#[test]
fn another_repository_needs_a_flag_or_two() {
    let folder = Folder::new();
    folder.run("init").exits(1).says("git init");
    folder.git("init -q");
    folder.run("init").exits(2).says("--command");
    assert_eq!(folder.sh("ls -A").stdout, ".git\n");
    folder.write("duse.toml", "# mine\n[dimensions]\nprompt = \"wording\"\n");
    folder.ok("init --command 'make bench' --metric score --higher-is-better --protected tests");
    folder.ok("init --budget-seconds 2.5");
    insta::assert_snapshot!(folder.read("duse.toml"));
}

#[test]
fn a_stock_line_is_taken_out_of_program_md_and_the_old_file_is_saved() {
    let folder = stock_checkout();
    let old = "# Mine\n\n## Logging results\n\n```\ncommit\tval_bpb\tmemory_gb\tstatus\tdescription\n```\n";
    folder.write("program.md", old);
    let saved = folder.json("init")["saved"][0].as_str().unwrap().to_owned();
    assert_eq!(folder.read(&saved), old);
    assert!(folder.read("program.md").starts_with("# Mine\n\n<!-- duse: begin"));
    folder.ok("init").says("already set up");
}

#[test]
fn a_programs_speed_gets_its_own_dimensions_and_no_talk_of_training() {
    let folder = Folder::new();
    folder.write("bench.sh", "echo seconds: 2.5\n");
    folder.git("init -q");
    let init = "init --command 'sh bench.sh' --metric seconds --goal 'parse faster'";
    let said = folder
        .sh(&format!(
            "set -e; duse {init}; git add -A; git commit -qm start; duse try -m baseline\n\
             echo '# same' >> bench.sh; duse try -d caching -m tie\n\
             echo 'exit 3' >> bench.sh; duse try -d io -m crash\n\
             cat duse.toml program.md .claude/skills/duse/SKILL.md"
        ))
        .exits(0)
        .says("goal: parse faster")
        .says("the command exited with code 3")
        .says("selected: algorithm");
    let said = (said.stdout + &said.stderr).to_lowercase();
    for word in ["train", "loss", "model", "budget", "optimizer", "architecture", "learning"] {
        assert!(!said.contains(word), "{word}: {said}");
    }
    folder.write("duse.toml", folder.read("duse.toml") + "mine = \"my own\"\n");
    folder.ok("init").says("already set up");
    let saved = folder.json("init --kind ml")["saved"][0].as_str().unwrap().to_owned();
    assert!(
        folder.read(&saved).contains("my own") && folder.read("duse.toml").contains("features")
    );
    folder.ok("init").says("already set up");
}

#[test]
fn a_metrics_name_alone_leaves_the_dimensions_a_language_models() {
    let folder = Folder::new();
    folder.git("init -q");
    folder.ok("init --command true --metric tokens_per_sec").says("`duse init --kind speed`");
    folder.ok("log -d attention -m change --value 5");
}

#[test]
fn the_instructions_name_only_dimensions_that_the_project_has() {
    for (flags, dimension) in [("", "optimizer"), ("--goal faster", "concurrency")] {
        let folder = Folder::new();
        folder.git(&format!("init -q && duse init --command true --metric seconds {flags}"));
        assert!(folder.read("program.md").contains(&format!("duse pass {dimension}")));
        folder.ok(&format!("pass {dimension}"));
    }
}
