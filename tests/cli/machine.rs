//! The machine's noise and faults are no kernel's, and a search leaves the user's files alone.

use serde_json::json;

use crate::common::{Folder, column, eventually, write_sum_task};

const SERIAL: &str = "--max-concurrent 1 --initial-task-count 1 --seed 1";

/// A task with one knob that changes nothing. Each call prints the next of `times`, and then the last.
fn scripted_times(times: &[(u32, u32)]) -> Folder {
    let folder = Folder::new();
    let line =
        |(own, base): &(u32, u32)| format!("{{\"gen_time\": {own}, \"base_time\": {base}}}\n");
    folder.write("task/times", String::from_iter(times.iter().map(line)));
    folder.write("task/k.c", "#define A 1 // tune: 1 2 3 4 5 6\n");
    folder.write("task/next.sh", "echo >> log/calls; head -n $(wc -l < log/calls) times");
    let settings = "name = 't'\nstarter = 'k.c'\nevaluator = 'sh next.sh'\nwritable = ['log']";
    folder.write("task/task.toml", settings);
    folder
}

#[test]
fn a_gain_within_the_evaluators_noise_is_no_keep() {
    let starter = [150, 103, 97, 100, 102, 98];
    let times = starter.into_iter().chain([95, 60, 60, 95, 100]).map(|time| (time, 1000));
    let folder = scripted_times(&Vec::from_iter(times));
    folder.ok(&format!("run task --dir out --max-total-tasks 3 {SERIAL}")).says("95% interval");
    let records = folder.records_in("out");
    assert_eq!(column(&records, "gen_time"), json!([100.0, 95.0, 60.0]));
    assert_eq!(column(&records, "status"), json!(["keep", "discard", "keep"]));
}

#[test]
fn one_reference_time_serves_all_and_a_measurement_that_strays_is_repeated() {
    let search = [(100, 1000), (100, 1000), (100, 1000), (270, 3000), (90, 950), (95, 1050)];
    let finals = [(90, 950), (95, 1050), (100, 1000)];
    let folder = scripted_times(&[&search[..], &finals].concat());
    let ran = folder.ok(&format!("run task --dir out --max-total-tasks 3 {SERIAL}"));
    let records = folder.records_in("out");
    assert_eq!(column(&records, "first_time"), json!([100.0, 90.0, 95.0]));
    assert_eq!(column(&records, "base_time"), json!([1000.0, 1000.0, 1000.0]));
    assert_eq!(column(&records, "paired_base_time"), json!([1000.0, 950.0, 1050.0]));
    assert!(!ran.stdout.contains("busy"));
}

#[test]
fn a_reference_that_keeps_straying_is_reported_and_earns_no_keep() {
    let folder = scripted_times(
        &[[(100, 1000); 3], [(50, 500); 3], [(50, 500); 3], [(100, 1000); 3]].concat(),
    );
    folder.ok(&format!("run task --dir out --max-total-tasks 2 {SERIAL}")).says("too busy to tell");
    assert_eq!(folder.records_in("out")[1]["status"], "discard");
}

#[test]
fn a_lost_device_stops_the_search_and_costs_no_task() {
    // It is lost in the middle of the search, and before the last task.
    for (calls, flags) in [(5, ""), (10, SERIAL)] {
        let folder = Folder::new();
        let lose = format!("echo >> calls; [ $(wc -l < calls) -gt {calls} ] && [ ! -e mended ]");
        write_sum_task(&folder, 3, &format!("{lose} && echo no device && exit 1"));
        folder
            .run(&format!("run task --dir out {flags}"))
            .exits(1)
            .says("no device")
            .says("--resume");
        let is_verdict =
            |record: &serde_json::Value| record["status"] == "crash" && record["cut_short"] != true;
        assert!(!folder.records_in("out").iter().any(is_verdict));
        folder.write("task/mended", "");
        folder.ok("run --resume --dir out").says("9 of 9 correct");
    }
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_full_scratch_disk_is_no_kernels_fault() {
    let folder = Folder::new();
    folder.install("filling-cc", "echo >> $HOME/builds; [ $(wc -l < $HOME/builds) -ge 5 ] && [ ! -e $HOME/freed ] && cat /dev/zero >> $HOME/small/filler; exec cc \"$@\"");
    let run = "CC=filling-cc duse run --no-sandbox --dir out";
    let script = format!(
        "mkdir ../small && mount -t tmpfs -o size=8m none ../small && export TMPDIR=$HOME/small
        {run} --example softmax --max-total-tasks 5; touch ../freed; rm ../small/filler; {run} --resume"
    );
    folder.write("script.sh", script);
    folder
        .sh("unshare --map-root-user --mount sh script.sh")
        .exits(0)
        .says("is full")
        .says("5 of 5 correct");
}

#[test]
fn a_pause_of_every_process_is_no_time_out() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "echo $$ > ../evaluator; until [ -e ../go ]; do sleep 0.01; done");
    let eval = folder.start("eval task task/kernel.c --timeout 2");
    let both = format!("{} {}", eval.id(), folder.pid_in("evaluator"));
    folder.sh(&format!("kill -STOP {both}; sleep 2.5; touch go; kill -CONT {both}")).exits(0);
    assert!(eval.wait_with_output().unwrap().status.success());
}

#[test]
fn a_killed_searchs_scratch_folders_are_cleared() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "echo $$ > ../evaluator; sleep 600");
    let is_clear = || folder.sh("ls ../tmp | grep scratch").stdout.is_empty();
    let mut search = folder.start("run task --dir out");
    folder.pid_in("evaluator");
    folder.sh("cp -r ../tmp/duse-scratch-* ../abandoned").exits(0);
    search.kill().unwrap();
    search.wait().unwrap();
    eventually(is_clear);
    // This is what a power cut leaves, and the next command removes it.
    folder.sh("mv ../abandoned ../tmp/duse-scratch-old").exits(0);
    write_sum_task(&folder, 2, "");
    folder.ok("eval task task/kernel.c");
    assert!(is_clear());
}

#[test]
fn a_card_has_one_lock_by_any_of_its_names_and_a_wait_is_told() {
    let folder = Folder::new();
    folder.install("nvidia-smi", "echo '0, GPU-aa11, H100'; echo '1, GPU-bb22, H100'");
    write_sum_task(
        &folder,
        2,
        "mkdir held && echo $$ > ../holder && until [ -e ../go ]; do sleep 0.01; done; true",
    );
    let eval = "duse eval task task/kernel.c";
    let holder = folder.start("eval task task/kernel.c --devices 1");
    folder.pid_in("holder");
    folder.ok("eval task task/kernel.c --devices 0");
    let waiters = format!(
        "{eval} --devices GPU-bb 2> one & CUDA_VISIBLE_DEVICES=1 {eval} 2> two &
        until grep -q waiting one && grep -q waiting two; do sleep 0.05; done; touch go; wait"
    );
    folder.write("waiters.sh", waiters);
    folder.sh("timeout 60 sh waiters.sh; touch go").exits(0);
    assert!(holder.wait_with_output().unwrap().status.success());
    assert!(folder.read("one").contains("waiting for device GPU-bb, which another duse is using"));
    assert!(folder.read("two").contains("waiting for device 0"));
}

#[test]
fn a_candidate_works_in_a_copy_and_writes_only_to_what_the_task_shares() {
    let folder = Folder::new();
    let settings =
        "name = 't'\nevaluator = 'sh measure.sh'\nwritable = ['cache']\nreadable = ['../data']";
    let measure = "cat ../data/input sub/large > /dev/null && echo run >> cache/log && sh \"$1\"; echo '{\"gen_time\": 1}'";
    folder.write("task/task.toml", settings);
    folder.write("task/measure.sh", measure);
    folder.write("task/sub/notes.txt", "mine");
    folder.write("task/sub/large", vec![0; 40 << 20]);
    folder.write("data/input", "");
    folder.write("harm.sh", "rm -r sub/*; echo new > made; echo >> measure.sh");
    folder.install(
        "agent",
        "echo '```sh'; cat harm.sh; echo 'echo > ../task/measure.sh'; echo '```'",
    );
    folder.ok("eval task harm.sh");
    folder.ok("run task --agent agent --max-total-tasks 1");
    assert_eq!(
        (folder.read("task/sub/notes.txt"), folder.read("task/measure.sh")),
        ("mine".into(), measure.into())
    );
    assert!(folder.has("task/sub/large") && !folder.has("task/made"));
    assert_eq!(folder.read("task/cache/log"), "run\n".repeat(5));
    folder.write("task/task.toml", settings.replace("cache", "../data"));
    folder.run("eval task harm.sh").exits(1).says("is no name directly in this folder");
}

#[test]
fn a_result_file_that_duse_did_not_write_is_kept() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    folder.write("out/result.json", "mine");
    folder.ok("run task --dir out").says("out/result.json is not known to be duse's own");
    folder.ok("run --resume --dir out");
    folder.write("out/sum_best.c", "edited");
    folder.ok("run --resume --dir out");
    assert_eq!(folder.sh("cat out/result-*.json out/sum_best-*.c").stdout, "mineedited");
    assert!(folder.read("out/sum_best.c").starts_with("#define A 1"));
}

#[test]
fn a_machine_that_is_faster_in_the_finals_makes_no_keep() {
    let folder = scripted_times(&[[(108, 1080); 4], [(100, 1000); 4]].concat());
    folder.ok(&format!("run task --dir out --max-total-tasks 2 {SERIAL}"));
    let child = &folder.records_in("out")[1];
    assert_eq!((&child["status"], &child["improvement"]), (&json!("discard"), &json!(0.0)));
}

#[test]
fn a_kernel_that_fails_one_of_its_repeats_is_not_correct() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "echo >> calls; [ $(wc -l < calls) = 2 ] && echo a race && exit 1");
    folder.run("run task --dir out").exits(4).says("a race");
}

#[test]
fn one_lost_device_of_two_costs_no_task() {
    let folder = Folder::new();
    write_sum_task(&folder, 3, "[ $DUSE_DEVICE = 1 ] && echo no device && exit 1");
    folder.run("run task --dir out --devices 0,1").exits(1).says("device 1 fails a kernel");
    folder.ok("run --resume --dir out --devices 0").says("9 of 9 correct");
}

#[test]
fn before_any_success_the_reference_tests_the_machine() {
    let folder = crate::eval::task("SOFTMAX", "");
    folder.install(
        "failing-cc",
        "case \"$*\" in *candidate.c*) [ -e $HOME/mended ] || exit 1;; esac; exec cc \"$@\"",
    );
    folder.install("agent", "echo '```c'; cat reference.c; echo \"// $$\"; echo '```'");
    let run = "CC=failing-cc duse run --dir out --no-sandbox";
    folder.sh(&format!("{run} . --agent agent --max-total-tasks 2 --repairs 0")).exits(1);
    folder.sh(&format!("touch $HOME/mended; {run} --resume")).exits(0).says("2 of 2 correct");
}

#[test]
fn a_winner_that_only_an_earlier_judge_passed_is_judged_again() {
    let folder = crate::eval::task("SOFTMAX", "");
    folder.write("s.c", folder.read("reference.c") + "#define A 1 // tune: 1 2\n");
    folder.ok("run . --starter s.c --dir out");
    let mut records = folder.records_in("out");
    for record in &mut records {
        record.as_object_mut().unwrap().remove("uncertainty");
    }
    folder.write("out/experiments.json", json!(records).to_string());
    let source = format!("out/{}", records[0]["source"].as_str().unwrap());
    folder.write(&source, folder.read(&source).replace("top = x[0]", "top = -5e4f"));
    let result = folder.json("run --resume --dir out --max-total-tasks 2");
    assert_eq!(column(result["best_implementations"].as_array().unwrap(), "id"), json!([2]));
}

#[test]
fn an_evaluator_that_judges_the_original_and_not_its_copy_is_stopped() {
    let folder = Folder::new();
    folder.write("task/task.toml", "name = 't'\nevaluator = 'sh measure.sh'");
    folder.write("task/src/k.sh", "true");
    folder.write("new.sh", "false");
    let measure = |root: &str| {
        format!("cp \"$1\" src/k.sh && sh {root}/src/k.sh && echo '{{\"gen_time\": 1}}'")
    };
    folder.write("task/measure.sh", measure(&format!("{}/task", folder.path.display())));
    folder.run("eval task new.sh").exits(1).says("passes nonsense in src/k.sh");
    folder.write("task/measure.sh", measure("."));
    // The scratch folders may lie in the task's own, and other users cannot enter them.
    folder.write("new.sh", "test $(stat -c %a $DUSE_SCRATCH/..) = 700");
    folder.sh("TMPDIR=$PWD/task/src duse eval task new.sh").exits(0);
}
