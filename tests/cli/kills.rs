//! duse is killed after each step that changes anything, and the next command has to set it right.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::common::Folder;

/// A `git` that counts how often the state on disk has changed since its last call, and kills its
/// caller when that count is `$STEP`.
pub const KILLING_GIT: &str = r#"PATH=${PATH#*:}
if [ -n "$STEP" ]; then
    state=$(cd ~/work; { cat *.sh experiments.json .git/index .git/refs/heads/* .git/duse-latest .git/duse-untracked; ls .git/refs/duse/* .duse/supervisors; } 2> /dev/null | cksum)
    [ "$state" = "$(tail -1 ~/states 2> /dev/null)" ] || echo "$state" >> ~/states
    [ $(wc -l < ~/states) -lt $STEP ] || { kill -9 $PPID; exit 1; }
fi
exec git "$@""#;

/// What the user does next. It may begin with work of their own.
const NEXT_COMMANDS: [&str; 6] = [
    "duse list",
    "duse brief",
    "duse wait --json > ~/waited; true",
    "echo mine > thesis.md; git add thesis.md; git commit -qm thesis thesis.md; duse list",
    "git reset -q --hard; duse list",
    "duse try -d batching -m next --again; true",
];

/// Runs `prepare` and `command` with a kill at each step in turn, and then some next command.
fn kill_at_every_step(seed: u64, prepare: &str, command: &str) {
    let (original, mut random) = (Folder::lab_for_loop(""), StdRng::seed_from_u64(seed));
    for step in 1.. {
        let folder = original.copy();
        folder.install("git", KILLING_GIT);
        folder.sh(prepare).exits(0);
        if folder.sh(&format!("STEP={step} duse {command}")).code == 0 {
            assert!(step > 6, "only {step} steps");
            return;
        }
        let (next, is_loop) =
            (NEXT_COMMANDS.choose(&mut random).unwrap(), command.starts_with("loop"));
        let place = format!("step {step}, then `{next}`");
        let had_verdict = folder.records().get(3).is_some_and(|own| own["status"] != "running");
        folder.sh(&format!("rm ~/bin/git; {next}")).exits(0);

        let records = folder.records();
        assert!(records.iter().all(|record| record["status"] != "running"), "{place}");
        assert_eq!(folder.sh("ls .duse/supervisors | grep json").stdout, "", "{place}");
        if folder.has("../waited") && !is_loop {
            assert!(!folder.read("../waited").contains("repeat_of"), "{place}");
        }
        assert_eq!(folder.has("thesis.md"), next.contains("thesis"), "{place}");
        folder.assert_keeps_are_true();
        // Without a verdict, the user's own edit may stay.
        if had_verdict || is_loop {
            let best = records.iter().rfind(|record| record["status"] == "keep").unwrap();
            // A commit of the user's on top of a committed edit has made that edit theirs.
            if !(prepare.contains("commit") && next.contains("thesis")) {
                assert_eq!(best["val_bpb"], folder.value_of("HEAD"), "{place}");
            }
            assert_eq!(folder.git("status --porcelain"), "", "{place}");
            folder.ok("loop --max 1 --retries 0 --agent 'echo W=-1 > more.sh'").says("1 kept");
            assert_eq!(folder.git("show --format= --name-only"), "more.sh\n", "{place}");
        }
    }
}

const TRY: &str = "try -d optimizer -m change";

fn edit(value: f64) -> String {
    format!("echo V={value} > cfg.sh; echo new > helper.sh; git add helper.sh")
}

#[test]
fn a_try_that_keeps() {
    kill_at_every_step(1, &edit(1.5), TRY);
}

#[test]
fn a_try_that_discards() {
    kill_at_every_step(2, &edit(2.5), TRY);
}

#[test]
fn a_try_that_discards_a_commit() {
    kill_at_every_step(3, &format!("{}; git commit -qam edit", edit(2.5)), TRY);
}

#[test]
fn a_loop_that_keeps() {
    kill_at_every_step(4, "", &format!("loop --max 1 --agent 'STEP=; {}'", edit(1.5)));
}

#[test]
fn a_loop_that_discards() {
    kill_at_every_step(5, "", &format!("loop --max 1 --agent 'STEP=; {}'", edit(2.5)));
}

#[test]
fn a_discard_that_was_not_undone_stays_out_of_the_next_edit_to_its_file() {
    let folder = Folder::unmeasured_lab("");
    folder.write("cfg.sh", "V=2.0\n#\n#\n#\n#\n");
    folder.git("commit -qam long && duse try -m baseline && sed -i s/2.0/2.1/ cfg.sh");
    let kill = "! grep -q discard experiments.json || { kill -9 $PPID; exit 1; }";
    folder.install("git", &format!("{kill}\nPATH=${{PATH#*:}} exec git \"$@\""));
    assert_ne!(folder.run(TRY).code, 0);
    folder.sh("rm ~/bin/git; echo 'V=$(awk \"BEGIN { print $V - 1 }\")' >> cfg.sh").exits(0);
    folder.ok(TRY).says("cleaning up after #2 (discard)").says("#3 keep: val_bpb 1.000000");
}

#[test]
fn a_project_that_was_moved_after_a_kill_is_set_right_too() {
    let folder = Folder::lab_for_loop("");
    folder.during_run("echo $$ > ~/worker; sleep 600");
    let mut night = folder.start("loop --agent 'echo V=9 > cfg.sh'");
    folder.pid_in("../worker");
    night.kill().unwrap();
    night.wait().unwrap();
    let moved =
        folder.sh("mv ~/work ~/moved && cd ~/moved && duse list >&2 && git status --porcelain");
    assert_eq!(moved.exits(0).stdout, "");
}
