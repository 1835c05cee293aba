use crate::common::{Folder, eventually};
use crate::night::PAUSE;

fn detached(scale: f64) -> Folder {
    let folder = Folder::night();
    folder.edit(scale, PAUSE);
    assert_eq!(folder.json("try -d optimizer -m change --detach")["status"], "running");
    folder.pid_in("../worker");
    folder
}

#[test]
fn a_detached_run_shows_its_progress_and_then_its_verdict() {
    let folder = detached(0.9);
    eventually(|| folder.run("wait --timeout 0.1").exits(5).stdout.contains("49% of the budget"));
    folder.run("reset").exits(1).says("still running");
    folder.run("try -d optimizer -m another").exits(1).says("already running");
    folder.write("../go", "");
    assert_eq!(folder.ok("wait").says("#2 keep").stdout, folder.ok("wait 2").stdout);
}

#[test]
fn the_verdict_before_a_refused_try_is_given_only_by_its_id() {
    let folder = Folder::night();
    folder.run("try -d optimizer -m nothing --detach").exits(1);
    folder.run("wait").exits(1).says("started no experiment").says("`duse wait 1`");
    folder.ok("wait 1").says("#1 keep");
}

#[test]
fn a_keep_is_not_committed_to_a_branch_that_was_checked_out_meanwhile() {
    let folder = detached(0.9);
    folder.git("checkout -qb other && touch ../go");
    folder.ok("wait").says("#2 keep").says("git cherry-pick");
    assert_eq!(folder.git("log --format=%s"), "start\n");
}

fn with_killed_supervisor() -> Folder {
    let folder = Folder::night();
    folder.edit(0.9, PAUSE);
    let mut supervisor = folder.start("try -d optimizer -m change");
    folder.pid_in("../worker");
    supervisor.kill().unwrap();
    supervisor.wait().unwrap();
    folder
}

#[test]
fn waiting_for_a_dead_supervisor_closes_its_record() {
    let folder = with_killed_supervisor();
    assert_eq!(folder.records()[1]["status"], "running");
    assert_eq!(folder.json("wait")["status"], "crash");
    assert_eq!(folder.scale(), "1");
}

#[test]
fn an_experiment_on_another_host_is_alive_until_it_falls_silent() {
    let folder = with_killed_supervisor();
    let plan = ".duse/supervisors/2.json";
    folder.write(plan, folder.read(plan).replace(r#""host":""#, r#""host":"other-"#));
    folder.run("wait --timeout 0").exits(5);
    folder.run("try -d optimizer -m here").exits(1).says("already running in this worktree");
    folder.sh("touch -t 202001010000 .duse/supervisors/*").exits(0);
    assert_eq!(folder.json("wait")["status"], "crash");
}
