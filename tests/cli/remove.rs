use crate::common::Folder;

#[test]
fn a_removed_record_is_no_baseline_and_leaves_a_copy() {
    let folder = Folder::with_baseline();
    folder.ok("log -d optimizer -m typo --val-bpb 0.099");
    folder.ok("remove 2");
    folder.run("remove 2").exits(1);
    assert_eq!(folder.json("log -d optimizer -m meant --val-bpb 0.99")["status"], "keep");
    folder.sh("cat .duse/replaced/*").says("typo");
}
