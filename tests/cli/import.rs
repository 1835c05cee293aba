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
    assert_eq!(folder.read("duse.toml"), "metric = \"val_rmse\"\nhigher_is_better = false\n");
}
