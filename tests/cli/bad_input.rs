//! The limits that the manual states, and text that tries to be more than text.

use serde_json::json;

use crate::common::{Folder, Ran, write_sum_task};

impl Folder {
    /// With 400 MB of address space.
    fn capped(&self, line: &str) -> Ran {
        self.sh(&format!("ulimit -v 400000; duse {line}"))
    }
}

#[test]
fn a_file_past_its_size_is_refused_unread() {
    for (file, mebibytes, line) in [
        ("experiments.json", 512, "list"),
        ("rescue_pool.json", 512, "ucb"),
        ("duse.toml", 1, "list"),
        ("task/task.toml", 1, "run task"),
        ("search.yaml", 1, "run task --config search.yaml"),
        ("task/kernel.c", 16, "run task"),
        ("task/kernel.c", 16, "eval task task/kernel.c"),
        ("results.tsv", 64, "import results.tsv"),
    ] {
        let folder = Folder::new();
        write_sum_task(&folder, 2, "");
        std::fs::File::create(folder.path.join(file))
            .unwrap()
            .set_len((mebibytes << 20) + 1)
            .unwrap();
        folder.capped(line).exits(1).says(&format!("{file} is larger than {mebibytes} MiB"));
    }
    Folder::new().capped("import /dev/zero").exits(1).says("larger than 64 MiB");
}

#[test]
fn a_file_that_would_swell_in_memory_is_refused() {
    let header = "status,val_bpb\n";
    let deep = |levels| "[".repeat(levels) + &"]".repeat(levels);
    let numbered =
        |line: &str| (0..2000).map(|n| line.replace('@', &n.to_string())).collect::<String>();
    let aliases =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect::<String>();
    for (file, text, line, cause) in [
        ("r", header.to_owned() + &"\n".repeat(20_000_000), "import r", "250000 rows"),
        ("r", header.to_owned() + &",".repeat(20_000_000), "import r", "bytes on one line"),
        (
            "r",
            header.to_owned() + &(",".repeat(999) + "\n").repeat(20_000),
            "import r",
            "5000000 cells",
        ),
        ("r", format!("status,val_bpb{}", numbered(",c@")), "import r", "1000 columns"),
        ("r", format!("[{{}}{}]", ",1".repeat(10_000_000)), "import r", "5000000 cells"),
        ("r", format!(r#"{{"val_bpb": 1, "x": {}}}"#, deep(126)), "import r", "32 levels"),
        ("experiments.json", format!(r#"[{{"x": {}}}]"#, deep(100_000)), "list", "recursion limit"),
        ("duse.toml", format!("protected = {}", deep(100_000)), "list", "recurs"),
        ("duse.toml", numbered("dimensions.d@ = ''\n"), "list", "256 dimensions"),
        ("y", format!("a: {}", deep(100_000)), "run task --config y", "error: y"),
        ("y", format!("a0: &a0 x\n{aliases}"), "run task --config y", "error: y"),
        ("task/kernel.c", numbered("k@ = 1 # tune: 1\n"), "run task", "256 knobs"),
        ("task/kernel.c", format!("k = 1 # tune:{}", numbered(" @")), "run task", "1000 values"),
    ] {
        let folder = Folder::new();
        write_sum_task(&folder, 2, "");
        folder.write(file, text);
        folder.capped(line).exits(1).says(cause);
    }
}

#[test]
fn an_error_quotes_the_place_and_spells_out_what_cannot_be_seen() {
    let folder = Folder::new();
    folder.write("experiments.json", "[{\"id\": 1, \"status\": \"crash\",\n \"val_bpb\": NaN;}]");
    folder.run("list").exits(1).says("line 2 column 16, near: \"val_bpb\": NaN;}]");
    folder.write("duse.toml", "# mine\nbudget_seconds\u{a0}= 300");
    folder.run("list").exits(1).says("duse.toml, line 2").says("near: budget_seconds\\u{a0}= 300");
}

#[test]
fn what_python_and_pandas_write_opens_and_is_stored_whole() {
    let folder = Folder::new();
    folder.write(
        "experiments.json",
        r#"[{"id": 1.0, "dimension": NaN, "delta": "a NaN", "val_bpb": 1.5, "parent": NaN,
             "improvement": -Infinity, "status": "keep", "seed": 7},
            {"id": 2.0, "dimension": "optimizer", "val_bpb": Infinity, "parent": 1.0, "status": "crash"}]"#,
    );
    folder.write(
        "rescue_pool.json",
        r#"[{"from_experiment": 2.0, "dimension": "optimizer", "mechanism": "m", "reuse_signal": NaN}]"#,
    );
    folder.ok("log -d optimizer -m next --value 1.25");
    let records = folder.records();
    let first = json!({"id": 1, "dimension": null, "delta": "a NaN", "val_bpb": 1.5,
        "baseline_bpb": null, "improvement": null, "status": "keep", "parent": null, "seed": 7});
    assert_eq!(records[0], first);
    assert!(records[1]["parent"] == 1 && records[2]["improvement"] == 0.25);
    assert!(folder.read("rescue_pool.json").contains("\"from_experiment\": 2,"));
    folder.write("experiments.json", r#"[{"id": 1.5, "status": "crash"}]"#);
    folder.run("list").exits(1).says("1.5 is no record's id");
}

#[test]
fn a_no_break_space_in_yaml_is_a_space() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    folder.write("y", "stopping\u{a0}:\n\u{a0}\u{a0}max_total_tasks:\u{a0}7\n");
    folder.ok("run task --config y --dry-run").says("max_total_tasks = 7");
}

#[test]
fn a_description_stays_text_in_git_and_at_the_terminal() {
    let folder = Folder::night();
    folder.edit(0.9, "");
    let text = "--amend $(touch run) \u{1b}]0;title\u{7}\u{1b}[2J\u{9b}1m\u{202e}end";
    let tried = folder.ok(&format!("try -d optimizer -m '{text}'"));
    let shown =
        folder.transcript(&["list", "list --tsv", "show 2", "brief", "select", "report --mermaid"]);
    for output in [tried.to_string(), shown, folder.git("log"), folder.read("results.tsv")] {
        assert!(!output.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']), "{output:?}");
    }
    assert!(
        folder.git("log -1 --format=%s").starts_with("--amend $(touch run)") && !folder.has("run")
    );
    assert_eq!(folder.records()[1]["delta"], text);
}

#[test]
fn with_json_an_error_is_one_document_and_stderr_keeps_the_text() {
    let folder = Folder::with_baseline();
    folder.write("empty.tsv", "");
    let ran = folder.run("show 9 --json").exits(1);
    let hint = "`duse list` shows the records";
    let expected =
        json!({"error": "there is no record 9", "causes": [], "hint": hint, "exit_code": 1});
    assert_eq!(
        (ran.json(), ran.stderr),
        (expected, format!("error: there is no record 9\nhint: {hint}\n"))
    );
    let document = folder.run("--json import empty.tsv").exits(1).json();
    assert_eq!(document["error"], "cannot import empty.tsv: the file is empty");
    assert_eq!(
        (&document["causes"], &document["hint"]),
        (&json!(["the file is empty"]), &json!(null))
    );
    for (line, cause) in [
        ("amend 1 --json", "nothing to change"),
        ("--json lsit", "unrecognized subcommand 'lsit'"),
        ("log --value x -m a --json", "expected a finite number"),
        ("show --json", "<ID>"),
        ("--json", "requires a subcommand"),
    ] {
        let ran = folder.run(line).exits(2);
        let document = ran.json();
        assert!(
            document["error"].as_str().unwrap().contains(cause) && ran.stderr.contains(cause),
            "{ran}"
        );
        assert!(document["exit_code"] == 2 && document["hint"].is_string(), "{ran}");
    }
    assert_eq!(folder.run("--json rescue").exits(2).json()["error"], "a subcommand is missing");
    assert_eq!(folder.run("list --json=true").exits(2).json()["exit_code"], 2);
    assert_eq!(folder.run("show 9").stdout + &folder.run("try --nope -- --json").stdout, "");
    assert!(folder.ok("list --json --help").stdout.starts_with("List the records"));
}
