use crate::common::{Folder, assert_ends, stock_log};

fn with_curve() -> Folder {
    let folder = Folder::new();
    folder.write("run.log", stock_log(1.0, 100));
    folder.ok("log -m baseline --from-log run.log");
    folder
}

#[test]
fn each_verdict_gives_its_reason() {
    let folder = with_curve();
    folder.write("early.log", stock_log(1.2, 20));
    folder.write("close.log", stock_log(1.04, 50));
    folder.write("worse.log", stock_log(1.06, 100));
    folder.write("failed.log", stock_log(1.0, 4) + "FAIL\n");
    insta::assert_snapshot!(folder.transcript(&[
        "gate --log early.log",
        "gate --log close.log",
        "gate --log worse.log -d attention",
        "gate --log worse.log --json",
        "gate --log worse.log --baseline-log close.log",
        "gate --log failed.log",
        "gate --log worse.log --dir empty",
        "gate --loss 3.16 --baseline-loss 3",
        "gate --loss 9 --at 30",
        "gate --loss 3.5 --at 150",
        "gate --loss 3.5 --validation",
    ]));
}

#[test]
fn following_ends_a_hopeless_trainer_and_its_descendants() {
    let folder = with_curve();
    folder.write("worse.log", stock_log(1.2, 40));
    folder.write(
        "train.sh",
        "setsid sleep 600 & echo $! > worker; trap '' TERM; sleep 0.3; cat worse.log; sleep 600",
    );
    folder.sh("sh train.sh > run.log 2>&1 & echo $! > trainer; duse gate --log run.log --follow --pid $!").exits(3).says("at 30.0%");
    assert_ends(folder.pid_in("trainer"));
    assert_ends(folder.pid_in("worker"));
}

#[test]
fn following_lets_a_good_trainer_finish() {
    let folder = with_curve();
    folder.write("better.log", stock_log(0.9, 100));
    let trainer = "(head -c 4000 better.log; sleep 0.6; tail -c +4001 better.log) > run.log &";
    folder
        .sh(&format!("{trainer} duse gate --log run.log --follow --pid $!"))
        .exits(0)
        .says("continue");
    assert_eq!(folder.read("run.log"), folder.read("better.log"));
}
