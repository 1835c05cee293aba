use crate::common::{Folder, assert_ends, stock_log};
use crate::night::PAUSE;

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

#[test]
fn only_the_published_rule_compares_losses_on_different_scales() {
    let folder = with_curve();
    folder.write("larger.log", stock_log(1.3, 50).replace("loss: 7.000000", "loss: 9.100000"));
    assert_eq!(folder.ok("gate --log larger.log --json").json()["rule"], "scale");
    folder.run("gate --log larger.log --rule published").exits(3).says("rule: published");
}

#[test]
fn the_brief_shows_how_far_an_aborted_run_trailed() {
    let folder = with_curve();
    folder.write("worse.log", stock_log(1.2, 30));
    folder.ok("log -d optimizer -m worse --early-abort --from-log worse.log");
    folder.ok("brief").says("#2 aborted (gap +20.0%, stopped at 30% of the budget)");

    let folder = Folder::night();
    folder.edit(1.1, PAUSE);
    folder.ok("try -d optimizer -m worse");
    folder.ok("brief").says("#2 aborted (gap +10.0%, stopped at 30% of the budget)");
}

#[test]
fn a_run_within_the_spread_of_the_repeats_is_not_stopped() {
    let folder = Folder::repository();
    folder.edit(1.0, "[ -e ../repeat ] && SCALE=0.93");
    folder.git("commit -qam noisy");
    folder.ok("try -m baseline");
    folder.write("run.log", stock_log(1.07, 50));
    folder.run("gate --log run.log").exits(3);
    folder.sh("touch ../repeat && duse try --repeat").exits(0);
    folder.ok("gate --log run.log").says("continue");
}

#[test]
fn keep_if_equal_widens_the_margin_by_the_noise() {
    let folder = Folder::repository();
    folder.edit(1.0, r#"[ -e ../repeat ] && HALFWAY='printf "\n---\nval_bpb: 1.04\n"; exit'"#);
    folder.git("commit -qam noisy");
    folder.ok("try -m baseline");
    folder.sh("touch ../repeat && duse try --repeat").exits(0).says("the noise is 0.04");
    for (flag, verdict) in [("", "aborted"), ("--keep-if-equal --again", "keep")] {
        folder.edit(1.0, "EARLY=1.07; HALFWAY='sleep 1'");
        folder.ok(&format!("try -d optimizer -m simpler {flag}")).says(verdict);
    }
}
