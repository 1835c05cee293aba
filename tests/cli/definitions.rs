//! Tasks in the form of SOL-ExecBench and flashinfer-bench.

use serde_json::{Value, json};

use crate::common::Folder;
use crate::pytorch::duse;

const REFERENCE: &str = "import torch
def make(sizes, device):
    return {'index': torch.randint(0, sizes['rows'], [sizes['picked']], device=device)}
def run(x, w, index, shift):
    return {'total': x.sum(1), 'y': x[index] * w + shift}
";

fn definition() -> Value {
    let tensor = |shape: Value, dtype| json!({"shape": shape, "dtype": dtype});
    json!({
        "name": "pick/rows",
        "axes": {
            "picked": {"type": "expr", "expression": "rows * 2 - 1"},
            "rows": {"type": "var"},
            "width": {"type": "const", "value": 100},
        },
        "inputs": {
            "x": tensor(json!(["rows", "width"]), "float32"),
            "w": tensor(json!(["width"]), "bfloat16"),
            "index": tensor(json!(["picked"]), "int64"),
            "shift": tensor(Value::Null, "float32"),
        },
        "outputs": {
            "y": tensor(json!(["picked", "width"]), "float32"),
            "total": tensor(json!(["rows"]), "float32"),
        },
        "custom_inputs_entrypoint": "make",
        "reference": REFERENCE,
    })
}

fn workload(rows: u32) -> Value {
    let inputs = json!({
        "x": {"type": "random"},
        "w": {"type": "random"},
        "index": {"type": "custom"},
        "shift": {"type": "scalar", "value": 0.5},
    });
    json!({"uuid": "a", "axes": {"rows": rows}, "inputs": inputs})
}

fn task(workloads: &[Value]) -> Folder {
    let folder = Folder::new();
    folder.write("task/definition.json", definition().to_string());
    folder.write(
        "task/workload.jsonl",
        String::from_iter(workloads.iter().map(|own| format!("{own}\n"))),
    );
    folder
}

fn judge(folder: &Folder, body: &str) -> Value {
    let code = format!(
        "def run(x, w, index, shift):\n    y = x[index] * w + shift; {body}; return y, x.sum(1)"
    );
    folder.write("new.py", code);
    duse(folder, "duse eval task new.py --json").json()
}

#[test]
#[ignore = "needs PyTorch"]
fn a_trace_set_gives_its_stored_tensors_and_gets_a_solution() {
    let folder = Folder::new();
    let mut stored = workload(33);
    stored["inputs"]["w"] =
        json!({"type": "safetensors", "path": "./blob/w.safetensors", "tensor_key": "w"});
    let trace =
        |workload| json!({"definition": "pick/rows", "workload": workload, "solution": null});
    folder.write("set/definitions/ops/pick.json", definition().to_string());
    folder.write(
        "set/workloads/ops/pick.jsonl",
        format!("{}\n\n{}", trace(workload(1)), trace(stored)),
    );
    folder.write("set/blob/save.py", "import torch, safetensors.torch\nsafetensors.torch.save_file({'w': torch.arange(100).bfloat16()}, 'set/blob/w.safetensors')");
    duse(&folder, "sh -c '$DUSE_PYTHON set/blob/save.py'").exits(0);
    let starter = "import torch\nA = 1  # tune: 1 2\ndef run(x, w, index, shift, y, total):\n    assert len(x) == 1 or (w.sort().values - torch.arange(100)).abs().max() == 0\n    y.copy_(x[index] * w + 0.5); total.copy_(x.sum(1))\n";
    folder.write("starter.py", starter);
    let batch =
        duse(&folder, "duse run set --starter starter.py --allow-framework --dir out --json")
            .exits(0)
            .json();
    let result = &batch["tasks"][0]["result"];
    assert_eq!(result["verified_on"]["function"], "run(x, w, index, shift)");
    let file = result["solution"].as_str().unwrap();
    let solution: Value = serde_json::from_str(&folder.read(file)).unwrap();
    assert_eq!(solution["definition"], "pick/rows");
    assert_eq!(solution["spec"]["destination_passing_style"], true);
    let again = duse(&folder, &format!("duse eval set/definitions/ops/pick.json {file} --json"));
    assert_eq!(again.exits(0).json()["cases"][1]["inputs"], "rows=33, shift=0.5");
    let remembers = starter
        .replace("* w +", "* (globals().setdefault('kept', w.clone()) if len(x) > 1 else w) +");
    folder.write("remembers.py", remembers);
    duse(&folder, "duse eval set/definitions/ops/pick.json remembers.py")
        .exits(4)
        .says("stored tensors in another order");

    let user = "import torch, pick_rows_best as best
for rows, shift in (1, 0.5), (1, 0.5), (1, 3), (7, 0.5):
    x, w = torch.randn(rows, 100), torch.randn(100).bfloat16()
    y = best.run(x, w, index=torch.tensor([0]), shift=shift)['y']
    assert torch.allclose(y, x[:1] * w + shift)
assert best.run.__self__.kernel_calls == 1";
    folder.write("out/definitions-ops-pick/user.py", user);
    duse(&folder, "sh -c '$DUSE_PYTHON out/*/user.py'").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_workloads_tolerance_holds_and_only_a_stated_ratio_lets_elements_be_far_off() {
    let with = |tolerance: Value| {
        let mut own = workload(5);
        own["tolerance"] = tolerance;
        task(&[own])
    };
    let passes = |folder: &Folder, body| judge(folder, body)["correct"] == true;
    assert!(!passes(&with(json!({"allow_negative_inf": true})), "y *= 1.015"));
    let loose = with(json!({"max_rtol": 0.02}));
    assert!(passes(&loose, "y *= 1.015") && !passes(&loose, "y[4, 4] += 1 + y[4, 4].abs()"));
    let partial = with(json!({"required_matched_ratio": 0.95, "max_error_cap": 2}));
    assert!(passes(&partial, "y[4, :40] += 1"));
    for body in ["y[4] += 1", "y[4, 4] += 3", "y[4, 4] = float('nan')"] {
        assert!(!passes(&partial, body), "{body}");
    }
}

#[test]
fn a_faulty_definition_or_workload_is_refused_with_its_cause() {
    let refuses = |folder: Folder, cause| {
        folder.write("new.py", "");
        folder.run("eval task new.py").exits(1).says(cause);
    };
    let stored = json!({"type": "safetensors", "path": "no/w.safetensors", "tensor_key": "w"});
    for (key, value, cause) in [
        ("axes", json!({}), "workload 2: the axis `rows` has no value"),
        ("axes", json!({"rows": 2, "width": 3}), "the axis `width` is 100 in the definition"),
        ("axes", json!({"row": 2}), "the definition has no axis `row`"),
        ("inputs", json!({}), "the number `shift` has no value"),
        ("tolerance", json!({"rtol": 1e-6}), "unknown field `rtol`"),
        ("inputs", json!({"z": {"type": "random"}}), "the definition has no input `z`"),
        ("inputs", json!({"x": {"type": "zeros"}}), "unknown variant `zeros`"),
        ("inputs", json!({"shift": {"type": "scalar", "value": "1"}}), "is no number"),
        ("inputs", json!({"w": stored}), "no/w.safetensors is not beside this file"),
        ("tolerance", json!({"required_matched_ratio": 0}), "a ratio above 0"),
    ] {
        let mut faulty = workload(2);
        faulty[key] = value;
        refuses(task(&[workload(1), faulty]), cause);
    }
    refuses(task(&[json!([workload(1), {}])]), "workload 2: missing field `inputs`");
    refuses(task(&[]), "there is no workload");
    refuses(task(&vec![workload(1); 257]), "more than 256 workloads");
    for (from, to, cause) in [
        ("bfloat16", "half", "`w` has the dtype `half`"),
        ("[\"width\"]", "[\"W\"]", "`W`, in the shape of `w`, is not in `axes`"),
        ("\"reference\"", "\"code\"", "missing field `reference`"),
    ] {
        let folder = task(&[workload(1)]);
        folder.write("task/definition.json", definition().to_string().replace(from, to));
        refuses(folder, cause);
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_definition_must_agree_with_its_reference() {
    for (from, to, cause) in [
        (
            "[\"picked\",\"width\"]",
            "[\"width\"]",
            "float32[3, 100], and is declared as float32[100]",
        ),
        ("run(x, w,", "run(w, x,", "in the order of run's parameters: w, x, index, shift"),
    ] {
        let folder = task(&[workload(2)]);
        folder.write("task/definition.json", definition().to_string().replace(from, to));
        folder.write("new.py", REFERENCE);
        duse(&folder, "duse eval task new.py").exits(1).says(cause);
    }
}
