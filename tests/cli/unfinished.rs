//! A run that ends with no verdict is no crash and no try, and may be repeated.

use serde_json::{Value, json};

use crate::common::{Folder, Ran, column, write_sum_task};
use crate::night::PAUSE;

const TRY: &str = "try -d optimizer -m change";

const HANG_ON_THE_SIXTH_CALL: &str =
    "echo >> calls; [ $(wc -l < calls) != 6 ] || { echo $$ > ../worker; sleep 600; }";

fn interrupt(folder: &Folder, line: &str, worker: &str, signal: &str) -> Ran {
    let duse = folder.start(line);
    folder.pid_in(worker);
    folder.sh(&format!("kill -{signal} {}", duse.id())).exits(0);
    duse.wait_with_output().unwrap().into()
}

fn sum_over_dimensions(report: &Value, key: &str) -> u64 {
    report["dimensions"].as_array().unwrap().iter().map(|own| own[key].as_u64().unwrap()).sum()
}

#[test]
fn an_experiment_that_was_interrupted_or_lost_its_supervisor_counts_nowhere() {
    for signal in ["INT", "KILL"] {
        let folder = Folder::night();
        let (scores, table) = (folder.json("ucb"), folder.read("results.tsv"));
        folder.edit(0.9, PAUSE);
        interrupt(&folder, TRY, "../worker", signal);
        folder.ok("wait").says("#2 unfinished");
        assert_eq!(folder.records()[1]["cut_short"], true);

        let report = folder.json("report");
        assert_eq!((&report["crashed"], &report["unfinished"]), (&json!(0), &json!(1)));
        assert_eq!(sum_over_dimensions(&report, "tries"), 1);
        assert_eq!((folder.json("ucb"), folder.read("results.tsv")), (scores, table));
        folder.ok("brief").says("nothing was tried in optimizer yet");
        assert_eq!(folder.json("list --status crash"), json!([]));
        assert_eq!(folder.json("list --status unfinished")[0]["id"], 2);

        folder.write("../go", "");
        folder.edit(0.9, PAUSE);
        assert_eq!(folder.json(TRY)["status"], "keep");
    }
}

#[test]
fn a_search_that_was_interrupted_reports_no_crash() {
    let folder = Folder::new();

    write_sum_task(&folder, 30, HANG_ON_THE_SIXTH_CALL);
    let result = interrupt(&folder, "run task --dir out --json", "worker", "INT").exits(0).json();
    let report = folder.json("report --dir out");
    assert!(result["total_unfinished"].as_u64().unwrap() > 1, "{result}");
    assert_eq!(report["unfinished"], result["total_unfinished"]);
    assert_eq!((&result["total_failed"], &report["crashed"]), (&json!(0), &json!(0)));
    assert_eq!(sum_over_dimensions(&report, "tries"), result["total_success"]);
}

#[test]
fn amend_gives_an_unfinished_run_a_verdict_only_when_asked() {
    let folder = Folder::new();
    let unfinished = |id| json!({"id": id, "status": "crash", "cut_short": true});
    folder.write("experiments.json", json!([1, 2, 3].map(unfinished)).to_string());
    for line in ["1 --baseline 1", "2 --status crash", "3 --value 0.9"] {
        folder.ok(&format!("amend {line}"));
    }
    assert_eq!(column(&folder.records(), "status"), json!(["crash", "crash", "keep"]));
    assert_eq!(column(&folder.records(), "cut_short"), json!([true, null, null]));
}

#[test]
fn a_baseline_is_known_by_its_id_though_another_keep_has_its_value() {
    let folder = Folder::with_baseline();
    folder.ok("log -m 'another night' --new-baseline --val-bpb 1.0");
    assert_eq!(folder.json("log -d optimizer -m a --parent 1 --val-bpb 2")["compared_with"], 1);
    assert_eq!(folder.json("log -d optimizer -m b --val-bpb 2")["compared_with"], 2);
}

#[test]
fn a_trainer_that_answers_a_shutdown_with_an_early_result_gets_no_verdict() {
    let folder = Folder::night();
    folder.configure("gate_shadow = true");
    let shutdown = "until [ -s ../duse ]; do sleep 0.02; done; kill -TERM $(cat ../duse)";
    folder.edit(1.5, &format!("HALFWAY='{shutdown}; echo val_bpb: 0.5; exit 0'"));
    let duse = folder.start(TRY);
    folder.write("../duse", duse.id().to_string());
    Ran::from(duse.wait_with_output().unwrap()).exits(0).says("#2 unfinished");
    assert_eq!(
        (folder.scale(), &folder.json("report")["spared"]["runs"]),
        ("1".to_owned(), &json!(0))
    );
}

#[test]
fn a_loop_whose_jobs_are_refused_gives_up_after_its_retries() {
    let folder = Folder::night();
    let refusal = "echo srun: error: Unable to allocate resources: Invalid account; exit 1";
    folder.install("agent", &format!("sed -i '2s/.*/{refusal}/' train.sh; echo the same idea"));
    folder
        .run("loop --agent agent --max 1 --retries 1")
        .exits(1)
        .says("no run had a verdict in 2 attempts");
    assert_eq!(column(&folder.records(), "cut_short"), json!([null, null, null, true, true]));
    folder.assert_clean();
}

#[test]
fn an_unfinished_run_stays_one_when_its_memory_is_imported() {
    let folder = Folder::new();
    let records = json!([
        {"id": 1, "delta": "baseline", "val_bpb": 1.0, "status": "keep"},
        {"id": 2, "delta": "wider", "val_bpb": null, "status": "crash", "cut_short": true},
    ]);
    folder.write("other.json", records.to_string());
    folder.ok("import other.json");
    assert_eq!(column(&folder.records(), "cut_short"), json!([null, true]));
}

#[test]
fn ctrl_c_during_the_loops_baseline_ends_the_night_like_any_other() {
    let folder = Folder::repository();
    folder.edit(1.0, PAUSE);
    let night = interrupt(&folder, "loop --agent true --json", "../worker", "INT").exits(0).json();
    assert_eq!((&night["stop_reason"], &night["experiments"]), (&json!("interrupted"), &json!([])));
}

#[test]
fn a_driver_can_record_a_run_as_unfinished() {
    let folder = Folder::with_baseline();
    let scores = folder.json("ucb");
    folder.ok("log -d optimizer -m lost --status unfinished").says("#2 unfinished");
    folder.ok("log -d optimizer -m mislabelled --status crash");
    folder.ok("amend 3 --status unfinished").says("#3 unfinished");
    assert_eq!(folder.json("ucb"), scores);
}

#[test]
fn a_search_takes_up_no_more_than_a_lowered_budget_allows() {
    let folder = Folder::new();
    write_sum_task(&folder, 30, HANG_ON_THE_SIXTH_CALL);
    interrupt(&folder, "run task --dir out", "worker", "KILL");
    let result = folder.json("run --resume --dir out --max-total-tasks 5");
    assert_eq!(result["total_submitted"], 5);
    assert!(folder.records_in("out").iter().all(|record| record["status"] != "running"));
}
