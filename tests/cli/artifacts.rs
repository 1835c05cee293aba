//! `DUSE_ARTIFACTS`: a keep's checkpoint stays, and no other does.

use crate::common::{Folder, assert_ends};

/// Fails unless its folder is empty and absolute, and saves its setting and seed there.
const SAVING: &str = r#"cd / && [ -z "$(ls -A "$DUSE_ARTIFACTS" 2>&1)" ] || exit 1
echo $V $DUSE_SEED > "$DUSE_ARTIFACTS/model.pt"
[ ! -e ~/hang ] || { echo $$ > ~/trainer; sleep 60; }"#;

fn checkpoints(folder: &Folder) -> String {
    folder.sh("find .duse -name model.pt | sort | xargs -r cat").stdout
}

#[test]
fn only_a_keeps_folder_stays_and_it_follows_its_record() {
    let folder = Folder::lab(SAVING);
    assert_eq!(folder.attempt("V=1.5", "")["artifacts"], ".duse/artifacts/2");
    assert!(folder.attempt("V=2.5", "").get("artifacts").is_none());
    folder.ok("try --repeat");
    assert_eq!(checkpoints(&folder), "2.0 42\n1.5 42\n");

    let shown = folder.sh("mkdir below && cd below && duse show 2 --json").json();
    let model = folder.path.join("below").join(shown["artifacts"].as_str().unwrap());
    assert_eq!(std::fs::read_to_string(model.join("model.pt")).unwrap(), "1.5 42\n");

    folder.ok("remove 2");
    assert_eq!(folder.sh("cat .duse/replaced/*-artifacts-2/model.pt").stdout, "1.5 42\n");
    folder.ok("reset");
    assert_eq!(folder.sh("cat .duse/archive/*/.duse/artifacts/1/model.pt").stdout, "2.0 42\n");
}

#[test]
fn an_empty_folder_is_not_kept() {
    let folder = Folder::lab("");
    assert!(folder.last_record().get("artifacts").is_none() && !folder.has(".duse/artifacts/1"));
}

#[test]
fn the_second_run_of_a_marginal_win_leaves_the_firsts_checkpoint() {
    let folder = Folder::lab(SAVING);
    folder.sh("echo V=2.2 > cfg.sh; duse try --repeat").exits(0);
    folder.write("duse.toml", format!("rerun_marginal_wins = true\n{}", folder.read("duse.toml")));
    let keep = folder.attempt("V=2.05", "");
    assert!(keep["status"] == "keep" && keep["remarks"].to_string().contains("twice"), "{keep}");
    assert_eq!(checkpoints(&folder), "2.0 42\n2.05 42\n");
}

#[test]
fn the_next_command_deletes_what_a_killed_run_has_left() {
    let folder = Folder::lab(SAVING);
    folder.attempt("V=1.5", "");
    folder.set("cfg.sh", "V=1.0");
    folder.set("../hang", "");
    for command in ["try -d optimizer -m killed", "verify"] {
        folder.sh("rm -f ~/trainer");
        let mut duse = folder.start(command);
        let trainer = folder.pid_in("../trainer");
        folder.ok("list");
        assert_eq!(checkpoints(&folder).lines().count(), 3, "{command}");
        duse.kill().and_then(|()| duse.wait()).unwrap();
        assert_ends(trainer);
        folder.ok("list");
        assert_eq!(checkpoints(&folder), "2.0 42\n1.5 42\n", "{command}");
    }
}
