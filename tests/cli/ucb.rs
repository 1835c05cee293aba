use crate::common::Folder;

#[test]
fn both_rewards_print_every_term() {
    let folder = Folder::with_baseline();
    folder.ok("log -d optimizer -m a --val-bpb 0.99");
    folder.ok("log -d optimizer -m b --val-bpb 3.2");
    folder.ok("log -d architecture -m c --status crash");
    folder.ok("rescue add --from 3 --mechanism 'a fast start' --reuse-signal 'with a lower peak'");
    insta::assert_snapshot!(folder.transcript(&["ucb", "ucb --reward raw"]));
    let answer = folder.json("ucb --reward raw --exploration-coef 0");
    assert_eq!((&answer["selected"], &answer["total"]), (&"attention".into(), &3.into()));
}

#[test]
fn passing_moves_on_and_makes_no_record() {
    let folder = Folder::with_baseline();
    assert_eq!(folder.json("pass optimizer -m 'no idea'")["selected"], "architecture");
    assert_eq!(folder.json("pass architecture")["selected"], "attention");
    assert_eq!(folder.json("ucb --reward raw")["selected"], "optimizer");
    assert_eq!(folder.records().len(), 1);
}

#[test]
fn a_question_creates_no_memory() {
    let folder = Folder::new();
    for line in ["ucb", "select", "list", "rescue list", "gate --loss 1"] {
        folder.json(line);
    }
    assert_eq!(folder.sh("ls -A").stdout, "");
}
