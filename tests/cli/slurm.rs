//! Against the real Slurm that `.ci/with-slurm` starts, one test at a time.

use std::process::Child;

use serde_json::json;

use crate::common::{Folder, Ran, column, eventually, write_sum_task};
use crate::lab::AWAIT;
use crate::night::PAUSE;
use crate::pytorch;

const RUN: &str = "run task --dir out --json --executor slurm";
/// The starter is measured three times, and the evaluation after that waits to be ended from outside.
const HANG_ONCE: &str =
    "echo >> calls; if [ $(wc -l < calls) = 4 ]; then touch ../hanging; sleep 600; fi";
const PREEMPT: &str = "srun --partition urgent --cpus-per-task 2 true";
const LOSE_NODE: &str = "scontrol update nodename=n1 state=down reason=test; scontrol update nodename=n1 state=resume; true";

fn finish(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

impl Folder {
    /// These tests take nodes down, so they must never meet a cluster that people use.
    fn on_test_cluster(self) -> Self {
        let settings = std::fs::read_to_string(std::env::var("SLURM_CONF").unwrap()).unwrap();
        assert!(settings.starts_with("ClusterName=test\n"), "run this under .ci/with-slurm");
        self
    }

    fn jobs(&self, state: &str) -> usize {
        self.sh(&format!("squeue --noheader --states {state}")).exits(0).stdout.lines().count()
    }

    /// Takes the whole node until the file `../free` exists.
    fn fill_node(&self) -> Child {
        let wait = "until [ -e ../free ]; do sleep 0.05; done";
        let job = self.command("srun").args(["--cpus-per-task=2", "sh", "-c", wait]).spawn();
        eventually(|| self.jobs("running") == 1);
        job.unwrap()
    }

    fn night_on_slurm() -> Self {
        let folder = Self::repository().on_test_cluster();
        folder.configure("command = 'srun --gres=gpu:1 sh train.sh'");
        folder.ok("try -m baseline");
        folder
    }
}

#[test]
#[ignore = "needs Slurm"]
fn each_evaluation_is_a_job_with_the_users_request_and_without_the_key() {
    let folder = Folder::new().on_test_cluster();
    let note = "echo $SLURM_JOB_ID >> jobs; echo $SLURM_JOB_PARTITION $SLURM_JOB_ACCOUNT $SLURM_GPUS_ON_NODE $SLURM_CPUS_PER_TASK $OPENAI_API_KEY >> requests";
    write_sum_task(
        &folder,
        3,
        &format!("{note}; grep -q 'A 2 ' \"$1\" && echo too wide && exit 1; true"),
    );
    // As from inside another job, whose steps these must not become.
    let flags = "--partition urgent --account lab --gres gpu:1 --srun-arg=--cpus-per-task=1";
    let result = folder
        .sh(&format!("SLURM_JOB_ID=99999 OPENAI_API_KEY=k duse {RUN} {flags}"))
        .exits(0)
        .json();
    assert_eq!((&result["total_success"], &result["total_failed"]), (&json!(6), &json!(3)));
    assert_eq!(
        folder.sh("sort -u task/requests; sort task/jobs | uniq -d").stdout,
        "urgent lab 1 1\n"
    );
    folder.ok("list --dir out --text 'too wide' --breakdown").says("crashed");
    assert_eq!(folder.json("run --resume --dir out --dry-run")["gres"], "gpu:1");
    assert!(folder.json("run --resume --dir out --dry-run --executor local")["gres"].is_null());
}

#[test]
#[ignore = "needs Slurm"]
fn the_commands_in_the_cluster_guide_run() {
    let folder = Folder::repository().on_test_cluster();
    folder.install("uv", "sh train.sh");
    let script = crate::docs::commands_in("docs/clusters.md").replace("PARTITION", "usual");
    folder.sh(&script).exits(0);
    let records = folder.records_in("out");
    assert!(records.iter().all(|record| record["base_time"].is_number()), "{records:?}");
    assert_eq!(column(&folder.records(), "status"), json!(["keep"]));
}

#[test]
#[ignore = "needs Slurm"]
fn a_pytorch_candidate_is_judged_in_a_job() {
    let folder = pytorch::task("", "return x.relu()").on_test_cluster();
    folder.write("new.py", pytorch::module("ModelNew", "", "", "return x.clamp(min=0)"));
    pytorch::duse(&folder, "duse eval task.py new.py --executor slurm")
        .exits(0)
        .says("no GPU in the job")
        .says("against the reference's");
}

#[test]
#[ignore = "needs Slurm"]
fn a_wrong_request_or_task_is_named_at_once() {
    let folder = Folder::new().on_test_cluster();
    folder.ok("example softmax task");
    folder.run(&format!("{RUN} --partition none")).exits(1).says("invalid partition");
    folder.write("task/reference.c", "no C");
    folder.run(RUN).exits(1).says("on the node").says("the task is at fault").says("hint: see");
    assert!(!folder.has("out"));
}

#[test]
#[ignore = "needs Slurm"]
fn the_queue_does_not_count_against_the_time_limit_and_the_run_does() {
    let folder = Folder::new().on_test_cluster();
    write_sum_task(&folder, 2, HANG_ONCE);
    let mut blocker = folder.fill_node();
    let search = folder.start(&format!("{RUN} --timeout 1 --srun-arg=--cpus-per-task=2"));
    eventually(|| folder.jobs("pending") == 1);
    folder.sh("sleep 2; touch ../free");
    blocker.wait().unwrap();
    assert_eq!(finish(search).exits(0).json()["total_success"], 3);
    folder.ok("list --dir out --json --status crash").says("time limit of 1 s");
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_slurm_ends_is_submitted_again() {
    for (failure, warning) in
        [(PREEMPT, "pre-empted"), (LOSE_NODE, "node was lost"), ("scancel --me", "cancelled")]
    {
        let folder = Folder::new().on_test_cluster();
        write_sum_task(&folder, 2, HANG_ONCE);
        let search = folder.start(&format!("{RUN} --max-concurrent 1 --max-total-tasks 2"));
        eventually(|| folder.has("hanging"));
        folder.sh(failure).exits(0);
        assert_eq!(finish(search).exits(0).says(warning).json()["total_success"], 2);
    }
}

#[test]
#[ignore = "needs Slurm"]
fn stopping_duse_in_any_way_cancels_its_running_and_queued_jobs() {
    for signal in ["INT", "KILL"] {
        let folder = Folder::new().on_test_cluster();
        write_sum_task(&folder, 30, "grep -c ' 30 //' \"$1\" | grep -q 2 || sleep 600");
        let search = folder.start(RUN);
        eventually(|| folder.jobs("pending") >= 5 && folder.jobs("running") == 2);
        folder.sh(&format!("kill -{signal} {}", search.id())).exits(0);
        finish(search);
        eventually(|| folder.jobs("pending,running,completing") == 0);
        let records = folder.records_in("out");
        assert!(
            records[1..]
                .iter()
                .all(|record| record["cut_short"] == true || record["status"] == "running")
        );
    }
}

#[test]
#[ignore = "needs Slurm"]
fn times_from_another_kind_of_card_are_not_recorded() {
    let folder = Folder::new().on_test_cluster();
    write_sum_task(&folder, 3, "");
    folder
        .install("nvidia-smi", "echo >> cards; [ $(wc -l < cards) -le 4 ] && echo H100 || echo L4");
    folder
        .run(&format!("{RUN} --gres gpu:1"))
        .exits(1)
        .says("has L4, so its times cannot be compared with those on H100");
    assert_eq!(
        folder.records_in("out").iter().filter(|record| record["gen_time"].is_number()).count(),
        1
    );
}

#[test]
#[ignore = "needs Slurm"]
fn a_task_that_is_edited_meanwhile_stops_the_search() {
    let folder = Folder::new().on_test_cluster();
    write_sum_task(&folder, 3, "grep -c ' 3 //' \"$1\" | grep -q 2 || echo >> task.toml");
    folder.run(RUN).exits(1).says("task.toml has changed");
    assert_eq!(folder.records_in("out")[1]["cut_short"], true);
}

#[test]
#[ignore = "needs Slurm"]
fn the_gate_cancels_a_hopeless_training_job() {
    let folder = Folder::night_on_slurm();
    folder.edit(1.5, PAUSE);
    assert_eq!(folder.json("try -d optimizer -m worse")["early_abort"], true);
    eventually(|| folder.jobs("pending,running,completing") == 0);
    assert_eq!(folder.scale(), "1");
}

#[test]
#[ignore = "needs Slurm"]
fn a_training_job_waits_in_the_queue_off_the_clock_and_on_unchanged_files() {
    let folder = Folder::night_on_slurm();
    folder.configure("timeout_seconds = 2");
    for (scale, meanwhile, status) in
        [(0.9, "sleep 3", "keep"), (0.8, "echo >> train.sh; duse wait", "crash")]
    {
        let mut blocker = folder.fill_node();
        folder.edit(scale, "");
        folder.ok("try -d optimizer -m better --detach");
        eventually(|| folder.run("wait --timeout 0").stdout.contains("waits in Slurm's queue"));
        folder.sh(&format!("{meanwhile}; touch ../free"));
        blocker.wait().unwrap();
        let record = folder.json("wait");
        assert!(record["status"] == status && record["took_longer"].is_null(), "{record}");
        folder.sh("rm ../free");
    }
    folder.ok("show 3").says("train.sh changed during the run");
}

#[test]
#[ignore = "needs Slurm"]
fn a_lost_training_job_runs_again_and_its_last_evaluation_is_no_result() {
    let folder = Folder::night_on_slurm();
    for (scale, failure) in [(0.9, PREEMPT), (0.8, LOSE_NODE)] {
        // Like a trainer that evaluates and exits cleanly when it is told to stop.
        let hang = r#"[ -e ../hanging ] || { echo; echo step 49 val_bpb 0.1; trap "echo ---; echo val_bpb: 0.2; exit" TERM; touch ../hanging; sleep 600; }"#;
        folder.edit(scale, &format!("HALFWAY='{hang}'"));
        let experiment = folder.start("try -d optimizer -m better --json");
        eventually(|| folder.has("../hanging"));
        folder.sh(failure).exits(0);
        assert_eq!(
            finish(experiment).exits(0).says("submitting it again").json()["val_bpb"],
            scale
        );
        folder.sh("rm ../hanging");
    }
}

#[test]
fn the_slurm_flags_need_the_executor_and_srun() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    folder.run("run task --partition gpu").exits(2).says("add --executor slurm");
    folder.run(&format!("{RUN} --devices 0")).exits(2).says("--gres gpu:1");
    folder.run(&format!("{RUN} --srun-arg 10")).exits(2).says("--time=10");
    folder
        .sh(&format!("duse=$(command -v duse); PATH=/none $duse {RUN}"))
        .exits(1)
        .says("where Slurm is installed");
}

#[test]
#[ignore = "needs Slurm"]
fn a_training_job_is_its_own_and_a_refusal_does_not_block_the_edit() {
    let folder = Folder::night_on_slurm();
    folder.edit(0.9, "");
    let refused = folder.sh("SLURM_PARTITION=none duse try -d optimizer -m better").exits(0);
    refused.says("Slurm refused the job").says("invalid partition");
    folder.edit(0.9, "");
    folder.sh("srun --cpus-per-task=1 duse try -d optimizer -m better").exits(0).says("keep");
}

#[test]
#[ignore = "needs Slurm"]
fn a_night_on_two_devices_runs_two_jobs_that_build_on_each_other() {
    let meet = "echo $CUDA_VISIBLE_DEVICES >> ~/cards; await '[ $(wc -l < ~/cards) -ge 2 ]'";
    let folder = Folder::unmeasured_lab(&format!("{AWAIT}; [ $V$W = 2.00 ] || {{ {meet}; }}"))
        .on_test_cluster();
    folder.configure("command = 'srun --gres=gpu:1 sh train.sh'");
    folder.git("commit -qam srun");
    folder.agent_of_turns(["echo V=1.5 > cfg.sh", "echo W=-0.25 > more.sh"]);
    folder.ok("loop --agent agent --devices 0,1 --max 2").says("2 experiments, 2 kept");
    assert_eq!(folder.sh("head -2 ~/cards | sort").stdout, "0\n1\n");
    assert_eq!((folder.value_of("HEAD"), folder.jobs("running")), (1.25, 0));
    folder.assert_keeps_are_true();
}
