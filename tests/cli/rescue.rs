use crate::common::Folder;

#[test]
fn an_entry_takes_its_experiments_dimension_and_shows_its_use() {
    let folder = Folder::with_baseline();
    folder.ok("log -d schedule -m warm-up --val-bpb 1.1");
    insta::assert_snapshot!(folder.transcript(&[
        "rescue add --from 2 --mechanism 'a fast start' --reuse-signal 'lower peak'",
        "rescue add --from 1 --mechanism m --reuse-signal s",
        "rescue add --from 9 --mechanism m --reuse-signal s",
        "log -d schedule -m 'warm-up, lower peak' --val-bpb 0.9 --recombines 2",
        "rescue list",
        "rescue list -d optimizer",
        "rescue list --json",
    ]));
}

#[test]
fn keys_written_by_hand_survive() {
    let folder = Folder::with_baseline();
    folder.write("rescue_pool.json", r#"[{"from_experiment": 1, "dimension": "Optimizer", "mechanism": "m", "reuse_signal": "s", "by": "me"}]"#);
    folder.ok("rescue add --from 1 -d batching --mechanism m --reuse-signal s");
    assert_eq!(folder.json("ucb")["rescue"][0]["by"], "me");
}
