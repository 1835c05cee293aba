use crate::common::Folder;

#[test]
fn the_nearest_memory_within_the_repository_is_used() {
    let folder = Folder::with_baseline();
    let id_in = |script: &str| {
        folder.sh(&format!("{script} duse log -d optimizer -m x --val-bpb 2 --json")).json()["id"]
            .clone()
    };
    assert_eq!(id_in("mkdir -p a/b && cd a/b &&"), 2);
    assert_eq!(id_in("git init -q repository && cd repository &&"), 1);
    assert_eq!(id_in("cd repository && DUSE_DIR=.."), 3);
}

#[test]
fn a_linked_worktree_shares_the_memory_but_not_the_settings() {
    let folder = Folder::with_baseline();
    folder
        .sh("git init -q && git add -A && git commit -qm start && git worktree add -q ../linked")
        .exits(0);
    folder.write("../linked/duse.toml", "[dimensions]\ndata = \"what is trained on\"\n");
    folder.sh("cd ../linked && duse log -d data -m x --val-bpb 0.9").exits(0).says("#2 keep");
    assert_eq!(folder.records().len(), 2);
    assert_eq!(folder.json("ucb")["selected"], "optimizer");
}
