//! PyTorch tasks with several cases.

use crate::common::Folder;
use crate::pytorch::{C_RELU, duse, judge_all, module};

fn task(forward: &str, lists: &str) -> Folder {
    let folder = Folder::new();
    let functions = format!(
        "def get_inputs_dyn_list():\n    return {lists}\ndef get_init_inputs():\n    return []\n"
    );
    folder.write("task.py", module("Model", "", "", forward) + &functions);
    folder
}

#[test]
#[ignore = "needs PyTorch"]
fn a_candidate_is_loaded_once_and_fails_at_its_first_wrong_case() {
    let folder = task("return x.relu()", "[[torch.randn(n, 33), n] for n in range(1, 17)]");
    let new = |above: &str, forward| module("ModelNew", above, "", forward);
    let counted = format!("{C_RELU}\nsizes = set()");
    let records = judge_all(
        &folder,
        &[
            new("", "return x.relu() if len(x) < 5 else x"),
            new("import os", "return os.abort() if len(x) == 9 else x.relu()"),
            new("", "self.n = getattr(self, 'n', len(x)); return x[:self.n].relu()"),
            new(&counted, "sizes.add(len(x)); assert len(x) <= len(sizes); return relu(x)"),
            new(C_RELU, "return relu(x)"),
        ],
        "--initial-task-count 4",
    );
    for (record, start) in records.iter().zip([
        "in case 5 of 16 (float32[5, 33], 5), the candidate is wrong",
        "in case 9 of 16 (float32[9, 33], 9), the candidate was ended by SIGABRT",
        "in case 2 of 16 (float32[2, 33], 2), the candidate returns float32[1, 33]",
    ]) {
        assert!(record["reason"].as_str().unwrap().starts_with(start), "{record}");
    }
    let cases = records[3]["cases"].as_array().unwrap();
    let mean = cases.iter().map(|own| own["gen_time"].as_f64().unwrap().ln()).sum::<f64>() / 16.0;
    assert!((mean.exp() - records[3]["gen_time"].as_f64().unwrap()).abs() < 1e-3, "{cases:?}");
    let prompts = folder.sh("cat out/logs/*prompt*").stdout;
    assert!(prompts.contains("\n16. float32[16, 33], 16\n") && prompts.contains("\n- case 16: "));
    assert!(folder.read("out/task_best.py").contains("\n#   float32[16, 33], 16: "));
}

#[test]
#[ignore = "needs PyTorch"]
fn a_task_is_trivial_only_if_every_case_is_or_one_has_fixed_inputs() {
    let search = "duse run task.py --agent false --max-total-tasks 1";
    let lists = "[[torch.randn(4, 1)], [torch.randn(0, 9)], [torch.randn(4, 9)]]";
    let folder = task("return x.softmax(1)", lists);
    folder.write("new.py", module("ModelNew", "", "", "return x.softmax(1)"));
    assert_eq!(duse(&folder, "duse eval task.py new.py").exits(0).stderr, "");
    let folder = task("return x.softmax(1)", "[[torch.randn(4, 1)], [torch.randn(8, 1)]]");
    duse(&folder, search).exits(1).says("would accept a constant");
    let folder = task("return x.softmax(1)", "[[torch.randn(4, 9)], [torch.eye(9)]]");
    duse(&folder, search).exits(1).says("its inputs never change");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_tasks_own_tolerance_is_wider_or_narrower_and_the_result_names_it() {
    let folder = task("return x.sin()", "[[torch.randn(64, 64)]]");
    let verdict = |tolerance: &str, factor: f64| {
        folder.write(
            "task.toml",
            format!("name = 't'\nreference = 'task.py'\ntolerance = {tolerance}"),
        );
        folder.write("new.py", module("ModelNew", "", "", &format!("return x.sin() * {factor}")));
        duse(&folder, "duse eval . new.py --json").json()
    };
    let loose = verdict("{ rtol = 0.02, atol = 0 }", 1.01);
    assert_eq!(
        (&loose["correct"], &loose["tolerance"]),
        (&true.into(), &"rtol 2e-2 and atol 0e0".into())
    );
    assert_eq!(verdict("{ rtol = 0.02, atol = 0 }", 1.03)["correct"], false);
    assert_eq!(verdict("1e-6", 1.00002)["correct"], false);
}

#[test]
fn a_batch_reaches_into_folders_of_folders_and_passes_over_results() {
    let folder = Folder::new();
    for place in ["L1/10_b", "L1/2_a", "L2/2_a", ".hidden/a", "old/task"] {
        folder.write(&format!("all/{place}/task.toml"), "name = 'x'\nevaluator = 'false'");
    }
    folder.write("all/old/experiments.json", "[]");
    folder.run("run all --dir out");
    let result: serde_json::Value = serde_json::from_str(&folder.read("out/result.json")).unwrap();
    let names =
        Vec::from_iter(result["tasks"].as_array().unwrap().iter().map(|own| &own["op_name"]));
    assert_eq!(names, ["L1-2_a", "L1-10_b", "L2-2_a"]);
}
