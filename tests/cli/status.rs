use duse::memory::{Location, Store};
use duse::night::activity::{Activity, ActivityFile, DeviceActivity, QueuedEdit, TurnActivity};
use duse::record::event::Events;
use duse::record::{Spending, TurnCost};
use serde_json::json;

use crate::common::{Folder, eventually, write_sum_task};
use crate::night::PAUSE;

impl Folder {
    /// Starts an experiment that waits half-way, with a loss 1% below the baseline's.
    pub fn start_paused_run(&self, delta: &str) {
        self.edit(0.99, PAUSE);
        self.ok(&format!("try --detach -d optimizer -m '{delta}'"));
        self.pid_in("../worker");
    }

    pub fn finish_paused_run(&self) {
        self.write("../go", "");
        self.ok("wait");
    }
}

#[test]
fn a_try_shows_with_its_loss_against_the_baselines_and_then_as_the_last_night() {
    Folder::new().ok("status").says("Nothing is running\nso far  0 records");
    let folder = Folder::night();
    folder.start_paused_run("lower");
    folder.ok("status").says("Night 1 on main: `duse try` is running").says("#2 [optimizer] lower");
    folder.ok("status").says("49% of the budget, loss 3.5278 against 3.5634 in #1");
    let status = folder.json("status");
    assert_eq!((&status["is_running"], &status["runs"][0]["share"]), (&json!(true), &json!(0.49)));
    folder.finish_paused_run();
    folder.ok("status").says(
        "Nothing is running. Night 1 on main was the last\n\
         result  1 experiment, 1 kept; val_bpb from 1.000000 to 0.990000 (#2), unconfirmed",
    );
    let _worktree = duse::os::lock::Lock::try_acquire(&folder.path.join(".git/duse-lock")).unwrap();
    folder.ok("status").says("another command is at work");
}

#[test]
fn a_loop_shows_its_devices_turns_queue_and_spending() {
    let folder = Folder::night();
    folder.start_paused_run("lower");
    let store = Store::new(Location::near(&folder.path), Events::default());
    let file = ActivityFile::create(&store, "loop").unwrap();
    let in_hours = |hours| (chrono::Utc::now() + chrono::TimeDelta::hours(hours)).to_rfc3339();
    let device = |name: &str, run| DeviceActivity { name: Some(name.into()), run };
    let agent = TurnCost {
        seconds: 30.0,
        input_tokens: 7,
        output_tokens: 2,
        cost: Some(0.5),
        usage_estimated: false,
    };
    file.write(&Activity {
        night: 1,
        host: duse::os::machine::name(),
        ends: Some(in_hours(5)),
        devices: vec![device("0", Some(2)), device("1", None)],
        turns: vec![TurnActivity { dimension: "schedule".into(), began: in_hours(-2) }],
        queue: vec![QueuedEdit {
            dimension: "tuning".into(),
            delta: "a\nb".into(),
            rerun_of: Some(7),
        }],
        obstacle: Some("a merge is going on".into()),
        agent_pause: Some("a usage limit".into()),
        spent: Spending { turns: 3, agent, device_seconds: 200.0, idle_seconds: 20.0 },
        ..Activity::default()
    });
    let mut ran = folder.ok("status");
    for part in [
        "Night 1 on main: a loop is running, 5.0 hours left\n",
        "blocked   a merge is going on\npaused    a usage limit\ndevice 0  #2 [optimizer] lower\n",
        "device 1  idle\nagent     [schedule] working for 2.0 hours\n",
        "queued    [tuning] a b (the win #7 again)\n",
        "3 turns: 30 s, 7 tokens in and 2 out, at a cost of 0.50; devices were idle for 20 s, 10%",
    ] {
        ran = ran.says(part);
    }
    folder.finish_paused_run();
}

#[test]
fn a_run_whose_duse_died_is_named_and_left_alone() {
    let folder = Folder::night();
    folder.edit(0.99, PAUSE);
    let mut supervisor = folder.start("try -d optimizer -m lower");
    folder.pid_in("../worker");
    supervisor.kill().unwrap();
    supervisor.wait().unwrap();
    eventually(|| folder.json("status")["runs"][0]["phase"] == "abandoned");
    folder.ok("status").says("Nothing is running").says("its duse has died");
    assert_eq!((&folder.last_record()["status"], &*folder.scale()), (&json!("running"), "0.99"));
}

#[test]
fn a_search_shows_its_running_kernels() {
    let folder = Folder::new();
    write_sum_task(&folder, 1, "echo $$ > ../judge; until [ -e ../go ]; do sleep 0.02; done");
    let mut search = folder.start("run task --dir out");
    folder.pid_in("judge");
    let ran = folder.ok("status --dir out");
    folder.write("go", "");
    assert!(search.wait().unwrap().success());
    ran.says("A search is running").says("being written or judged");
    folder.ok("status --dir out").says("Nothing is running").says("2.00 us");
}
