use serde_json::json;

use crate::common::Folder;

#[test]
fn a_note_is_in_the_brief_until_it_is_removed_or_archived() {
    let folder = Folder::new();
    folder.ok("note").says("there are no notes");
    folder.ok("note '--compile is broken\nso leave it off'");
    folder.ok("note second");
    folder.ok("note second");
    folder.ok("brief").says("note 1: --compile is broken\n  so leave it off\nnote 2: second\n\n");
    folder.run(&format!("note {}", "x".repeat(1990))).exits(1).says("a brief has 2000");
    folder.run("note ' '").exits(2);
    folder.run("note --remove 1,3").exits(1).says("there is no note 3");
    assert_eq!(folder.ok("note --remove 1").stdout, "note 2: second\n");
    let archive = folder.json("reset")["archive"].as_str().unwrap().to_owned();
    assert_eq!(folder.json("note"), json!([]));
    assert_eq!(folder.json(&format!("note --clear new --dir {archive}"))[0]["text"], "new");
}

#[test]
fn pins_and_bans_hold_for_the_branchs_night() {
    let folder = Folder::lab("");
    folder.ok("steer --pin Schedule batching --ban optimizer tuning");
    folder
        .ok("brief")
        .says("pinned tonight: schedule, batching\nbanned tonight: optimizer, tuning");
    assert_eq!(folder.json("pass schedule")["selected"], "batching");
    assert_eq!(folder.json("pass batching")["selected"], "schedule");
    folder.set("cfg.sh", "V=1");
    folder.run("try -d OPTIMIZER -m x").exits(1).says("duse steer --clear");
    assert_eq!((folder.line("cfg.sh"), folder.records().len()), ("V=1".to_owned(), 1));
    folder.run("steer --pin other --ban other").exits(2);
    folder.run("steer --pin tuning").exits(2);
    folder.run("steer --ban nothing").exits(1).says("unknown dimension");
    assert_eq!(folder.json("steer --ban schedule")["pinned"], json!(["batching"]));
    folder.git("checkout -q main");
    assert_eq!(folder.json("ucb")["selected"], "optimizer");
    folder.git("checkout -q night");
    folder.ok("steer --clear").says("nothing is pinned or banned");
    folder.write("duse.toml", "[dimensions]\nonly = \"\"\n");
    folder.run("steer --ban only").exits(2).says("no dimension to choose");
}

#[test]
fn a_running_loop_takes_up_a_note_and_a_pin() {
    let folder = Folder::lab_for_loop("");
    let user = "duse note 'try Muon'; duse steer --pin batching";
    folder.install(
        "agent",
        &format!(
            "cat > ~/$DUSE_DIMENSION; (cd ~/work; {user}) > /dev/null\n\
             [ $DUSE_DIMENSION = batching ] && echo V=1 > cfg.sh && echo change || echo pass"
        ),
    );
    folder.ok("loop --max 1 --agent agent");
    assert!(folder.read("../batching").contains("note 1: try Muon") && !folder.has("../schedule"));
}

#[test]
fn a_verdict_carries_the_next_brief_with_what_the_agent_has_said() {
    let folder = Folder::lab("");
    folder.attempt("V=1.9", "--hypothesis 'too high' --lesson 'Lower is better.'");
    assert_ne!(
        folder.json("pass optimizer -m tuned --lesson 'W matters'")["selected"],
        "optimizer"
    );
    folder.ok("ucb").says("passed after #2 [optimizer]: tuned");
    folder.ok("steer --pin optimizer");
    folder.set("cfg.sh", "V=3");
    let verdict = folder.ok("try -d other -m up --lesson 'lower is better'").says("#3 discard");
    let brief = folder
        .ok("brief")
        .says("V=1.9 | hypothesis: too high\npassed after #2 [optimizer]: tuned\n")
        .says("keeps in the current code:\n#2 keep +0.100000 [optimizer] V=1.9\n")
        .says("newest first:\n- lower is better\n- W matters\n\n");
    assert!(verdict.stdout.ends_with(&brief.stdout));
    assert_eq!(folder.ok("wait").stdout, verdict.stdout);
    folder.ok("show 2").says("too high").says("Lower is better.");
}

#[test]
fn a_slip_is_no_note_and_a_hyphen_stands_for_a_space() {
    let folder = Folder::lab("");
    for slip in ["note list", "note --list"] {
        folder.run(slip).exits(2).says("that is no advice");
    }
    folder.ok("init --kind speed");
    folder.ok("steer --pin hot-loops").says("pinned tonight: hot loops");
    folder.run("loop --devices 0-2").exits(2).says("with commas");
}
