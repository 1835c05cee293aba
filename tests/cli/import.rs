use crate::common::Folder;

#[test]
fn what_was_left_out_is_reported() {
    let folder = Folder::new();
    folder.write(
        "results.csv",
        "Run,Val RMSE,Notes\n1,3.5,baseline\n2,pending,later\n3,3.1,dropout 0.1\n",
    );
    folder.write("prose.txt", "nothing to see\n");
    insta::assert_snapshot!(folder.transcript(&[
        "import results.csv",
        "import results.csv --json",
        "list",
        "import results.csv --metric mae",
        "import results.csv --higher-is-better",
        "import prose.txt",
    ]));
    assert_eq!(folder.read("duse.toml"), "metric = \"val_rmse\"\n");
}

#[test]
fn what_is_in_doubt_is_asked_or_said() {
    let folder = Folder::new();
    folder.write("one.tsv", "commit\tgizmos\tstatus\na\t10\tkeep\nb\t11\tparked\n");
    folder.write("rising.tsv", "commit\tgizmos\tstatus\nc\t10\tkeep\nd\t20\tkeep\ne\t30\tkeep\n");
    folder.run("import one.tsv").exits(1).says("give --higher-is-better or --lower-is-better");
    assert!(!folder.has("experiments.json"));
    folder.ok("import one.tsv --lower-is-better").says("line 3: the verdict `parked` is not");
    folder.ok("import rising.tsv").says("the file's keeps go against gizmos (lower is better)");
}

#[test]
fn a_metric_may_have_the_name_of_a_kernels_detail() {
    let folder = Folder::new();
    folder.write("duse.toml", "metric = 'speedup'\nhigher_is_better = true\n");
    folder.ok("log -m base --value 1");
    folder.write("run.log", "speedup: 1.5\n");
    folder.ok("log -d optimizer -m fused --from-log run.log");
    for line in ["list", "show 2", "report"] {
        folder.ok(line).says("1.5");
    }
    folder.write("own.tsv", folder.ok("list --tsv").stdout);
    assert_eq!(folder.json("import own.tsv")["already_present"], 2);
    for file in ["own.tsv", "experiments.json"] {
        let other = Folder::new();
        other.write("theirs", folder.read(file));
        other.ok("import theirs");
        let record = &other.records()[1];
        assert_eq!(["speedup", "baseline_speedup"].map(|key| &record[key]), [1.5, 1.0]);
    }
}
