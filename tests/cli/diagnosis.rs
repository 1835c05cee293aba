//! What the evaluators find out beside a time, and how they cut a slow trial short. What only a
//! search asks for is asked here as a Slurm job is.

use duse::evaluate::{EvalOptions, Measurement, Origin, Survey};
use duse::policy::timing::Effort;
use serde_json::{Value, json};

use crate::common::{Folder, write_sum_task};
use crate::eval::task;
use crate::pytorch;

const DOUBLE: &str = "for (int i = 0; i < N; i++) y[i] = 2 * x[i];";
/// The loop at line 6 has vector types and more sums than any CPU has registers, and that at line 8
/// copies blocks.
const LOOPS: &str = "#include <math.h>
typedef float vector __attribute__((vector_size(16), aligned(4), may_alias)); float panel[N];
void kernel(const float *restrict x, float *restrict y) { static volatile float sink; vector z = {0}; EACH(SUM)
    for (int i = 0; i < N; i++) y[i] = 2 * x[i];
    for (int i = 0; i < N; i++) sink = lgammaf(x[i]);
    for (int i = 0; i < N - 40; i++) { EACH(ADD) }
    sink = (z EACH(PLUS))[1];
    for (int i = 0; i < 30; i++) __builtin_memcpy(panel + 16 * i, x + 32 * i, 64);
}
";

fn loops() -> String {
    let each = String::from_iter((0..36).map(|number| format!(" F({number})")));
    let macros = format!(
        "#define EACH(F){each}\n#define SUM(n) vector s##n = z;\n#define PLUS(n) * s##n\n\
         #define ADD(n) s##n = s##n * x[i] + *(const vector *)(x + i + n);\n"
    );
    format!("{macros}#line 1\n{LOOPS}")
}

/// What a job finds that does this work for the task at `path`.
fn job(folder: &Folder, path: &str, work: Value) -> Value {
    job_with(folder, path, EvalOptions::default(), work)
}

fn job_with(folder: &Folder, path: &str, options: EvalOptions, work: Value) -> Value {
    let request = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "task": folder.path.join(path),
        "options": options,
        "origin": Origin::Unknown,
        "work": work,
    });
    folder.write("request.json", request.to_string());
    let output = folder.sh("duse evaluation < request.json").exits(0).stdout;
    let reply: Value = serde_json::from_str(output.split_once("duse-reply ").unwrap().1).unwrap();
    assert!(reply["outcome"]["Err"].is_null(), "{reply}");
    reply["outcome"]["Ok"][1].clone()
}

/// The verdict on a trial and its cost, after two kernels of the best time that took no seconds.
fn trial(folder: &Folder, path: &str, code: &str, best_time: f64) -> Value {
    let measurement = Measurement { best_time: Some(best_time), ..Measurement::new(Effort::Quick) };
    let cost = json!({ "seconds": 0, "gen_time": best_time });
    let candidate = json!({ "file_name": "trial.c", "code": code });
    job(folder, path, json!({ "Measure": [candidate, measurement, [cost, cost]] }))["Judged"]
        .clone()
}

#[test]
fn the_compiler_tells_of_each_innermost_loop() {
    let folder = task(DOUBLE, "");
    folder.write("new.c", loops());
    let answer = folder.json("eval . new.c");
    let sentences: Vec<String> =
        serde_json::from_value(answer["diagnosis"]["compiler"].clone()).unwrap();
    let has = |line: char, words: &str| {
        let about = |own: &&String| own.split(' ').any(|word| word == line.to_string());
        sentences.iter().filter(about).any(|own| own.contains(words))
    };
    assert!(has('4', " uses ") && has('6', " uses ") && has('6', "spill"), "{sentences:?}");
    assert!(has('5', "is not vectorised, because it calls"), "{sentences:?}");
    assert!(!has('6', "not") && !has('8', "not"), "{sentences:?}");
}

#[test]
fn the_report_changes_no_error_and_a_compiler_need_not_give_one() {
    let folder = task(DOUBLE, "");
    folder.write("new.c", loops() + "void absent(void); void other(void) { absent(); }");
    let refusal = folder.run("eval . new.c").exits(4).says("absent");
    assert!(!refusal.stdout.contains("vector"), "{refusal}");
    folder
        .install("plain-cc", "case \"$*\" in *opt-info*|*-record*) exit 1;; esac; exec cc \"$@\"");
    let answer = folder.sh("CC=plain-cc duse eval . reference.c --no-sandbox --json").exits(0);
    assert_eq!(answer.json()["diagnosis"], json!({}));
}

#[test]
fn a_survey_has_the_references_report_and_a_roofline_for_each_case() {
    let keys = "flops = \"2 * N\"\ncases = [{ N = 4000 }, { N = 8 }]";
    let folder = task("for (int i = 0; i < N; i++) y[i] += 2 * x[i];", keys);
    let file = folder.read("task.toml").replace("\"y\",", "\"y\", inout = true,");
    folder.write("task.toml", &file);
    let survey = job(&folder, ".", json!("Survey"))["Surveyed"]["Ok"].clone();
    let Survey { reference, rooflines } = serde_json::from_value(survey).unwrap();
    assert!(reference.compiler[0].starts_with("The loop at line 11 uses "), "{reference:?}");
    let demands =
        Vec::from_iter(rooflines.iter().flat_map(|own| [own.memory, own.arithmetic.unwrap()]));
    assert_eq!(Vec::from_iter(demands.iter().map(|own| own.amount)), [48000.0, 8000.0, 96.0, 16.0]);
    assert!(demands.iter().all(|own| own.rate > 0.0), "{demands:?}");
    for (old, new, error) in [
        ("2 * N", "2 * M", "`M`, in `flops`, is not in `sizes`"),
        ("f32", "i32", "no buffer holds floats"),
    ] {
        folder.write("task.toml", file.replace(old, new));
        folder.run("eval . reference.c").exits(1).says(error);
    }
}

#[test]
fn an_evaluator_may_add_a_diagnosis_and_a_least_time() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "");
    folder.write("task/measure.sh", "cat line");
    let diagnosis = |text: Value, least: Value| {
        let line = json!({ "gen_time": 3, "diagnosis": text, "least_time": least });
        folder.write("task/line", line.to_string());
        folder.json("eval task task/kernel.c")["diagnosis"].clone()
    };
    assert_eq!(diagnosis(json!({ "stalls": 4 }), json!("soon")), json!({}));
    let long = diagnosis(json!("€".repeat(1000)), json!(-1));
    assert_eq!(long, json!({ "evaluator": "€".repeat(666) + "…" }));
    let both = diagnosis(json!("Loads stall.\u{7}\n"), json!(2));
    assert_eq!(both, json!({ "evaluator": "Loads stall.", "least_time": 2.0 }));
    folder
        .ok("eval task task/kernel.c")
        .says("evaluator: Loads stall.\n")
        .says("less than 2.00 us");
}

#[test]
fn a_trial_that_outlasts_its_limit_is_too_slow_but_its_build_does_not_count() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "grep -q hang \"$1\" && sleep 600");
    let rejection = &trial(&folder, "task", "hang", 4.0)[0]["Rejected"];
    assert_eq!(rejection["kind"], "too_slow");
    let message = rejection["message"].as_str().unwrap();
    assert!(message.contains("after 2.0 s") && message.contains("4.00 us"), "{message}");
    folder.write("task/task.toml", folder.read("task/task.toml") + "build = 'sleep 2.2; test -f'");
    let judged = trial(&folder, "task", "#define A 5", 4.0);
    assert_eq!([&judged[0]["Correct"]["timing"]["gen_time"], &judged[1]["gen_time"]], [5.0, 5.0]);
}

#[test]
fn a_c_trial_that_hangs_is_too_slow() {
    let code = "void kernel(const float *x, float *y) { for (;;) __asm__(\"\"); }";
    assert_eq!(trial(&task(DOUBLE, ""), ".", code, 1.0)[0]["Rejected"]["kind"], "too_slow");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_pytorch_survey_counts_the_weights_that_a_call_uses() {
    let init = "self.used, self.unused = torch.nn.Linear(64, 16), torch.nn.Linear(64, 64)";
    let folder = pytorch::task(init, "return self.used(x).relu()");
    let python = Some(pytorch::installed("bin/python").into());
    let options = EvalOptions { python, ..EvalOptions::default() };
    let survey = job_with(&folder, "task.py", options, json!("Survey"))["Surveyed"]["Ok"].clone();
    let Survey { reference, rooflines } = serde_json::from_value(survey).unwrap();
    assert!(reference.launches.iter().any(|own| own.name == "aten::linear"), "{reference:?}");
    let demands = [rooflines[0].memory, rooflines[0].arithmetic.unwrap()];
    let (floats, flops) = (32 * 64 + 64 * 16 + 16 + 32 * 16, 2 * 32 * 64 * 16);
    assert_eq!(demands.map(|own| own.amount), [4 * floats, flops].map(f64::from));
    assert!(demands.iter().all(|own| own.rate > 0.0), "{demands:?}");
}
