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
