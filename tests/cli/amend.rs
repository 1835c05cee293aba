use crate::common::Folder;

#[test]
fn a_corrected_value_is_judged_again() {
    let folder = Folder::with_baseline();
    folder.ok("log -d optimizer -m typo --val-bpb 9.9");
    folder.ok("log -d optimizer -m 'no summary' --reason 'the log ends early'");
    insta::assert_snapshot!(folder.transcript(&[
        "amend 2 --val-bpb 0.99 -d schedule -m fixed",
        "amend 2 --status discard --reason noise",
        "amend 3 --status keep",
        "amend 3 --val-bpb 1.5",
        "amend 3",
        "list",
    ]));
}
