//! One night on several devices.

use serde_json::json;

use crate::common::{Folder, assert_ends, column};
use crate::lab::AWAIT;

const LOOP: &str = "loop --agent agent --devices 0,1 --retries 0";

/// A lab whose trainer ends with the shell command in `THEN`, which an edit can set.
fn lab() -> Folder {
    Folder::lab_for_loop(&format!("{AWAIT}; eval \"$THEN\""))
}

/// Turns that both win: the first once the second runs, and the second once the first is kept.
fn two_wins(second: &str) -> [String; 2] {
    [
        r#"echo "V=1.5; THEN=\${THEN:-'await \"[ -e ~/second ]\"'}" > cfg.sh; echo first"#
            .to_owned(),
        format!(
            r#"{second}; echo "THEN='touch ~/second; await \"grep -q 1.5 ~/work/cfg.sh\"'" >> more.sh; echo second"#
        ),
    ]
}

#[test]
fn a_win_on_an_older_baseline_is_run_again_before_it_is_kept() {
    for (second, status, value) in [
        ("echo W=-0.25 > more.sh", "keep", 1.25),
        ("echo '[ $V = 2.0 ] && W=-1 || W=1' > more.sh", "discard", 1.5),
    ] {
        let folder = lab();
        folder.agent_of_turns(two_wins(second));
        let night = folder.json(&format!("{LOOP} --max 2"));
        assert_eq!(night["experiments"].as_array().unwrap().len(), 2);
        let mut records = folder.experiments();
        records.sort_by_key(|record| record["delta"].to_string());
        assert_eq!(column(&records, "status"), json!(["keep", "discard", status]));
        assert_eq!(column(&records, "overtaken"), json!([null, true, null]));
        assert_eq!(
            (&records[2]["rerun_of"], &records[2]["baseline_bpb"]),
            (&records[1]["id"], &json!(1.5))
        );
        assert_ne!(records[0]["device_name"], records[1]["device_name"]);
        assert_eq!(folder.value_of("HEAD"), value);
        folder.assert_keeps_are_true();
        assert_eq!(
            folder.git(
                "status --porcelain && git worktree list | wc -l && git for-each-ref refs/duse"
            ),
            "1\n"
        );
    }
}

#[test]
fn an_overtaken_win_that_conflicts_goes_to_the_agent_and_the_rescue_pool() {
    let folder = lab();
    let [first, second] = two_wins("echo V=1.0 > cfg.sh");
    let third = "await 'grep -qs older ~/work/rescue_pool.json'; echo pass".to_owned();
    let last = "echo W=1 > more.sh".to_owned();
    folder.agent_of_turns([first, second, third, last]);
    folder.ok(&format!("{LOOP} --max 3")).says("conflicts with a newer change to cfg.sh");
    let prompt = folder.read("../prompt4");
    assert!(prompt.contains("on older code") && prompt.contains("+V=1.0"), "{prompt}");
    assert_eq!(folder.value_of("HEAD"), 1.5);
    let again = folder.ok("loop --agent 'echo W=2 > more.sh' --max 1");
    assert!(!again.stderr.contains("no run for"), "{}", again.stderr);
}

#[test]
fn each_trainer_gets_its_device_and_its_id() {
    let folder = Folder::lab_for_loop(&format!(
        "{AWAIT}; [ $V = 2.0 ] || {{ echo $CUDA_VISIBLE_DEVICES $DUSE_ID >> ~/seen; await '[ $(wc -l < ~/seen) = 2 ]'; }}"
    ));
    folder.agent_of_turns(["echo V=2.1 > cfg.sh", "echo V=2.2 > cfg.sh"]);
    folder.ok("loop --agent agent --devices 3,5 --max 2");
    assert_eq!(folder.sh("sort ~/seen").stdout, "3 4\n5 5\n");
    assert_eq!(column(&folder.experiments(), "device_name"), json!(["3", "5"]));
}

#[test]
fn a_win_is_not_written_over_what_the_user_has_changed_meanwhile() {
    let folder = lab();
    folder.agent_of_turns([r#"echo "V=1.5; THEN='echo V=7 > ~/work/cfg.sh'" > cfg.sh"#]);
    folder.run(&format!("{LOOP} --max 1")).exits(1).says("not committed");
    assert_eq!((folder.line("cfg.sh").as_str(), folder.value_of("HEAD")), ("V=7", 2.0));
    folder.ok("rescue list").says("on older code");
}

#[test]
fn a_killed_night_leaves_no_trainer_and_starts_again() {
    let folder = lab();
    let hang = |number| {
        format!(r#"echo "V=1.{number}; THEN='echo \$\$ > ~/worker{number}; sleep 600'" > cfg.sh"#)
    };
    folder.agent_of_turns([hang(1), hang(2), "echo V=1.5 > cfg.sh".to_owned()]);
    let mut night = folder.start(&format!("{LOOP} --max 2"));
    let workers = ["../worker1", "../worker2"].map(|file| folder.pid_in(file));
    night.kill().unwrap();
    night.wait().unwrap();
    workers.into_iter().for_each(assert_ends);
    assert_eq!(folder.git("status --porcelain"), "");
    folder.ok(&format!("{LOOP} --max 1")).says("1 kept");
    assert_eq!(column(&folder.experiments(), "cut_short"), json!([true, true, null]));
    assert_eq!(folder.git("worktree list | wc -l"), "1\n");
}

#[test]
fn a_device_that_beats_the_baseline_with_its_own_code_ends_the_night() {
    let on_second = |value| format!("[ \"$CUDA_VISIBLE_DEVICES\" != 1 ] || echo val_bpb: {value}");
    let line = "loop --devices 0,1 --max 1 --agent 'touch ~/asked; echo : >> more.sh'";
    let folder = Folder::lab_for_loop(&on_second(1.8));
    folder.run(line).exits(1).says("on device 1").says("beats the baseline by 0.2");
    assert!(!folder.has("../asked"));
    Folder::lab_for_loop(&on_second(2.5)).ok(line).says("worse by 0.5").says("0 kept");
}

#[test]
fn a_baseline_that_the_proof_shows_to_be_out_of_date_is_measured_again() {
    let folder = Folder::lab_for_loop("[ ! -e ~/faster ] || echo val_bpb: 1.8");
    folder.write("../faster", "");
    let line = "loop --devices 0,1 --max 1 --agent 'echo : >> more.sh'";
    folder.ok(line).says("0 kept").says("val_bpb is 1.800000");
    assert_eq!(folder.last_record()["baseline_bpb"], 1.8);

    // What the baseline has moved by is no noise that excuses a device.
    let folder = Folder::lab_for_loop(
        "[ ! -e ~/faster ] || echo val_bpb: 1.9; [ -d .git ] || echo val_bpb: 1.6",
    );
    folder.write("../faster", "");
    folder.run(line).exits(1).says("beats the baseline by 0.3");
}

#[test]
fn two_winning_trials_are_not_merged_against_their_condition() {
    let both_run = "[ $V = 8 ] || { echo >> ~/ran; await '[ $(wc -l < ~/ran) -ge 2 ]'; }";
    let folder = Folder::unmeasured_lab(&format!("{AWAIT}; {both_run}"));
    let knobs = "A=1 # tune: 1 2\nB=1 # tune: 1 2\n# tune-if: A * B <= 2\nV=$((10 - A - B))";
    folder.set("cfg.sh", knobs);
    folder.git("commit -qam knobs");
    folder.ok("loop --devices 0,1").says("breaks a `tune-if:`").says("nothing left to try");
    assert_eq!(folder.value_of("HEAD"), 7.0);
}

#[test]
fn a_win_that_a_loop_left_undecided_is_run_again_by_the_next() {
    let folder = lab();
    let dirty = r#"echo "V=1.5; THEN='mkdir ~/once && echo : >> ~/work/more.sh; :'" > cfg.sh"#;
    folder.agent_of_turns([dirty, "echo W=1 > more.sh"]);
    folder.run(&format!("{LOOP} --max 1")).exits(1).says("#4 overtaken");
    folder.git("checkout -q more.sh");
    folder.ok(&format!("{LOOP} --max 1")).says("as a rerun of #4");
    assert_eq!(folder.value_of("HEAD"), 1.5);
    folder.assert_keeps_are_true();
}

#[test]
fn a_drop_waits_for_the_loops_own_branch() {
    let folder = lab();
    folder.attempt("V=1.0", "");
    let user = "cd ~/work; duse drop 4 -m cheat; git checkout -qb mine";
    folder.agent_of_turns([format!(r#"echo "W=1; THEN='{user}'" > more.sh"#)]);
    folder.ok(&format!("{LOOP} --max 1")).says("#4 is not dropped");
    assert_eq!([folder.value_of("mine"), folder.value_of("night")], [1.0, 1.0]);
    folder.git("checkout -q night");
    folder.ok("status").says("#4 is still to be dropped");
    folder.run("verify").exits(1).says("duse drop 4");
    folder.run("try -d other -m more").exits(1).says("duse drop 4");
    folder.ok("drop 4 -m cheat");
    folder.ok("verify").says("Nothing to confirm");
}
