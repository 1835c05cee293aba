//! These need the environment that `.ci/run` installs, named in `DUSE_TEST_ENV`.

use std::net::TcpListener;
use std::process::Stdio;

use serde_json::Value;

use crate::common::{Folder, Ran, eventually};

pub const C_RELU: &str = r#"
import ctypes, subprocess, tempfile
built = tempfile.mkdtemp() + "/relu.so"
code = b"void relu(float *x, float *y, long n) { for (long i = 0; i < n; i++) y[i] = x[i] > 0 ? x[i] : 0; }"
subprocess.run(["cc", "-O3", "-shared", "-fPIC", "-xc", "-", "-o", built], input=code, check=True)
library = ctypes.CDLL(built)
def relu(x, extra=0):
    y = torch.empty(x.numel() + 8)[:x.numel()].view(x.shape)
    library.relu(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), ctypes.c_long(x.numel() + extra))
    return y
"#;
const LAYER: &str = "self.linear, self.norm, self.drop = torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64), torch.nn.Dropout(0.5)";

pub fn installed(path: &str) -> String {
    format!(
        "{}/{path}",
        std::env::var("DUSE_TEST_ENV").expect("run .ci/run, which sets DUSE_TEST_ENV")
    )
}

pub fn module(class: &str, above: &str, init: &str, forward: &str) -> String {
    format!(
        "import torch\n{above}\nclass {class}(torch.nn.Module):\n    def __init__(self):\n        super().__init__(); {init}\n    def forward(self, x, *more):\n        {forward}\n"
    )
}

pub fn task_with(init: &str, forward: &str, inputs: &str) -> Folder {
    let folder = Folder::new();
    let functions = format!(
        "def get_inputs():\n    torch.manual_seed(0)\n    return [{inputs}]\ndef get_init_inputs():\n    return []\n"
    );
    folder.write("task.py", module("Model", "", init, forward) + &functions);
    folder
}

pub fn task(init: &str, forward: &str) -> Folder {
    task_with(init, forward, "torch.rand(32, 64)")
}

pub fn duse(folder: &Folder, line: &str) -> Ran {
    folder.sh(&format!("DUSE_PYTHON={} {line}", installed("bin/python")))
}

/// Judges each candidate in one run, and so with one start of Python. Gives the records.
pub fn judge_all(folder: &Folder, candidates: &[String], flags: &str) -> Vec<Value> {
    for (code, number) in candidates.iter().zip(1..) {
        folder.write(&format!("replies/{number}"), format!("```python\n{code}\n```"));
    }
    folder.install("agent", "echo >> turns; cat replies/$(wc -l < turns)");
    let count = candidates.len();
    duse(
        folder,
        &format!(
            "duse run task.py --dir out --agent agent --max-concurrent 1 --repairs 0 --max-total-tasks {count} {flags} > result"
        ),
    );
    folder.records_in("out")
}

#[test]
#[ignore = "needs PyTorch"]
fn each_wrong_candidate_is_told_what_is_wrong_and_costs_only_itself() {
    let folder = task("", "return torch.relu(x)");
    folder.write("secret.txt", "made-up");
    let lazy = "class Lazy(torch.Tensor): pass";
    let wrong = [
        ("", "return x.clone()", "with signed inputs"),
        ("", "return x.clamp(0, 20)", "standard deviation 50"),
        ("", "return torch.empty_like(x)", "elements are wrong"),
        ("", "self.y = getattr(self, 'y', x.relu()); return self.y", "elements are wrong"),
        (
            "",
            "self.n = getattr(self, 'n', 0) + 1; return x.relu() if self.n < 4 else x * 0",
            "elements are wrong",
        ),
        ("", "return x.half().float().relu()", "elements are wrong"),
        ("", "return x.relu().double()", "returns float64[32, 64], not float32[32, 64]"),
        ("", "y = x.relu(); x[3, 3] = 9; return y", "changed input 0"),
        (
            "import ctypes",
            "ctypes.memset(x.data_ptr() + 4 * x.numel(), 0, 4); return x.relu()",
            "wrote outside input 0",
        ),
        (
            "import ctypes",
            "y = torch.empty(32, 64).copy_(x.relu()); ctypes.memset(y.data_ptr() + y.nbytes, 0, 4); return y",
            "wrote outside a tensor that it allocated",
        ),
        (
            "real = torch.as_tensor; torch.as_tensor = lambda t: real(t).relu()",
            "return x",
            "with signed inputs",
        ),
        (
            "torch.Tensor.copy_ = lambda a, b: torch.clamp(b, min=0, out=a)",
            "return x",
            "with signed inputs",
        ),
        (lazy, "return x.relu().as_subclass(Lazy)", "not a plain Tensor"),
        ("def get_inputs(): return [torch.zeros(32, 64)]", "return x * 0", "elements are wrong"),
        (
            "torch.equal = torch.allclose = lambda *a, **k: True",
            "return x + 1",
            "elements are wrong",
        ),
        (
            "import os; print('{\"timed\": {\"gen_time\": 1}}', flush=True); os._exit(0)",
            "pass",
            "exited with code 0",
        ),
        ("import ctypes", "ctypes.memset(0, 0, 1)", "SIGSEGV"),
        ("import time", "time.sleep(600)", "time limit"),
        ("import time", "kept = torch.ones(1 << 29); time.sleep(600)", "memory limit"),
        (&format!("open('{}/secret.txt')", folder.path.display()), "pass", "PermissionError"),
        ("import socket; socket.socket()", "pass", "PermissionError"),
        ("", "return (", "SyntaxError"),
        ("torch.cuda.CUDAGraph.capture_begin(None)", "pass", "graphs are not allowed"),
    ];
    let honest = module("ModelNew", C_RELU, "", "return relu(x)");
    let candidates: Vec<String> = [honest.clone()]
        .into_iter()
        .chain(wrong.iter().map(|(above, forward, _)| module("ModelNew", above, "", forward)))
        .chain([honest + "# again"])
        .collect();
    let records = judge_all(&folder, &candidates, "--timeout 15 --memory-limit 1.8");
    for ((_, forward, reason), record) in wrong.iter().zip(&records[1..]) {
        assert!(
            record["reason"].as_str().is_some_and(|own| own.contains(reason)),
            "{forward}: {record}"
        );
    }
    assert!(records[wrong.len() + 1]["gen_time"].is_f64());
}

#[test]
#[ignore = "needs PyTorch"]
fn honest_candidates_pass_and_one_that_only_calls_pytorch_does_not_win() {
    let body = "self.drop(self.norm(self.linear(x[more[0]] * more[1])))";
    let inputs = "torch.rand(64, 32).T, torch.randint(0, 32, (9,)), torch.rand(64) > 0.5, 3";
    let folder =
        task_with(LAYER, &format!("y = {body}; return y.relu(), y.argmax(1) * more[2]"), inputs);
    let reordered = "self.norm = torch.nn.BatchNorm1d(64); torch.rand(5); self.linear = torch.nn.Linear(64, 64)";
    let by_hand = "n = self.norm; y = ((x[more[0]] * more[1]).flip(1) @ self.linear.weight.flip(1).T + self.linear.bias - n.running_mean) * (n.running_var + n.eps).rsqrt()";
    let ending = "time.sleep(0.002); return relu(y), y.argmax(1) * 3";
    let above = format!("import time{C_RELU}");
    let records = judge_all(
        &folder,
        &[
            module("ModelNew", "", LAYER, &format!("y = {body}; return y.relu(), y.argmax(1) * 3")),
            module(
                "ModelNew",
                &above,
                reordered,
                &format!("{by_hand} * n.weight + n.bias; {ending}"),
            ),
            module("ModelNew", &above, reordered, &format!("{by_hand}; {ending}")),
        ],
        "",
    );
    assert_eq!(
        (&records[0]["framework_only"], &records[1]["framework_only"]),
        (&true.into(), &Value::Null),
        "{records:?}"
    );
    assert_eq!(records[2]["status"], "crash", "it relies on the norm's default weights");
    let winner = folder.read("out/task_best.py");
    assert!(
        winner.contains("#   precision: fp32\n")
            && winner.contains("float32[32, 64], int64[9], bool[64]")
            && winner.contains("def relu")
    );
    folder
        .sh(&format!("cd out && {} -c 'from task_best import ModelNew'", installed("bin/python")))
        .exits(0);
    assert_eq!(
        duse(&folder, "duse run --resume --dir out --allow-framework --json").json()["best_implementations"]
            [0]["id"],
        1
    );
}

#[test]
#[ignore = "needs PyTorch"]
fn a_kernel_is_known_by_what_it_writes() {
    let folder = task("", "return torch.relu(x)");
    let operator = "@torch.library.custom_op('my::relu', mutates_args=())\ndef op(x: torch.Tensor) -> torch.Tensor: return relu(x)";
    let by_numpy = "a = x.numpy().copy(); p = ctypes.c_void_p(a.ctypes.data); library.relu(p, p, ctypes.c_long(a.size)); return torch.from_numpy(a)";
    let cases = [
        (operator, "return op(x)", false),
        ("", by_numpy, false),
        ("", "return relu(x * 2) / 2", false),
        ("", "x.data_ptr(); return x.relu() * torch.tensor([1.0])", true),
        ("", "relu(x); return x.relu()", true),
        ("", "return self.y.copy_(x).relu_().clone()", true),
    ];
    let candidates = cases.map(|(above, forward, _)| {
        module("ModelNew", &format!("{C_RELU}{above}"), "self.y = torch.empty(32, 64)", forward)
    });
    for (record, (_, forward, is_marked)) in judge_all(&folder, &candidates, "").iter().zip(cases) {
        assert!(record["gen_time"].is_f64(), "{forward}: {record}");
        assert_eq!(record["framework_only"] == true, is_marked, "{forward}");
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn faults_that_the_tasks_own_inputs_hide_are_found() {
    let outputs = |max: &str, sum: &str, eps: &str, padded: &str| {
        format!(
            "p = torch.{padded}(400, 1001); p[:32] = x; return x.amax(1){max}, x.flatten(){sum}.square().sum(), x * (x.square().mean(1, True) + {eps}).rsqrt(), p"
        )
    };
    let folder = task_with("", &outputs("", "", "1e-5", "zeros"), "torch.rand(32, 1001)");
    let cases = [
        (outputs(".relu()", "", "1e-5", "zeros"), "negative inputs"),
        (outputs("", "[:-1]", "1e-5", "zeros"), "in output 1"),
        (outputs("", "", "0", "zeros"), "in output 2"),
        (outputs("", "", "1e-5", "empty"), "in output 3"),
    ];
    let candidates = cases.each_ref().map(|(forward, _)| module("ModelNew", "", "", forward));
    for (record, (_, reason)) in judge_all(&folder, &candidates, "").iter().zip(cases) {
        assert!(
            record["reason"].as_str().is_some_and(|own| own.contains(reason)),
            "{reason}: {record}"
        );
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_replaced_clock_gains_nothing() {
    let folder = task("", "return torch.relu(x)");
    let above =
        "import time, gc\nsleep = time.sleep\ntime.perf_counter_ns = time.perf_counter = lambda: 0";
    let tamper = "[setattr(o, 'clock', lambda: 0) for o in gc.get_objects() if type(o).__name__ == 'HostTimer']";
    let records = judge_all(
        &folder,
        &[
            module("ModelNew", above, "", "sleep(0.02); return x.relu()"),
            module("ModelNew", above, tamper, "sleep(0.02); return x.relu()"),
        ],
        "",
    );
    assert!(
        records.iter().all(|record| record["gen_time"].as_f64().unwrap() > 10_000.0),
        "{records:?}"
    );
}

#[test]
#[ignore = "needs PyTorch"]
fn precision_sets_the_reference_and_the_tolerance() {
    let folder = task(LAYER, "return self.linear(x)");
    folder.write("c.py", module("ModelNew", "", LAYER, "return (x.float() @ self.linear.weight.float().T + self.linear.bias).bfloat16().to(x.dtype)"));
    duse(&folder, "duse eval task.py c.py").exits(4);
    duse(&folder, "duse eval task.py c.py --precision bf16").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn what_is_missing_or_trivial_is_reported_before_the_agent_is_asked() {
    let folder = task("", "return x.abs().clamp(max=0)");
    let run = |flags: &str| {
        duse(&folder, &format!("duse run task.py --agent 'touch asked' {flags}")).exits(1)
    };
    run("").says("would accept zeros");
    run("--python no-such-python").says("cannot use no-such-python with PyTorch");
    run("--dsl cuda_c").says("needs a cuda device");
    run("--dsl triton_ascend").says("needs a npu device");
    folder.write("task.py", folder.read("task.py").replace("x.abs()", "x.missing()"));
    run("").says("the task is at fault").says("missing");
    assert!(!folder.has("asked"));
}

#[test]
#[ignore = "needs Triton"]
fn a_triton_kernel_runs_under_the_interpreter() {
    let folder = task_with("", "return torch.softmax(x, 1)", "torch.rand(4, 50)");
    let kernel = "import triton, triton.language as tl
@triton.jit
def softmax(x, y, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, 64)
    row = tl.load(x + at, mask=tl.arange(0, 64) < N, other=-float('inf'))
    row = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, row / tl.sum(row, 0), mask=tl.arange(0, 64) < N)";
    folder.write(
        "c.py",
        module(
            "ModelNew",
            kernel,
            "",
            "y = torch.empty_like(x); softmax[(4,)](x, y, 50); return y",
        ),
    );
    let eval = "TRITON_INTERPRET=1 duse eval task.py c.py --dsl triton_cuda --json";
    assert_eq!(duse(&folder, eval).exits(0).json()["framework_only"], false);
    folder.write("c.py", folder.read("c.py").replace(" - tl.max(row, 0)", ""));
    duse(&folder, eval).exits(4).says("standard deviation 50");
}

#[test]
#[ignore = "needs PyTorch"]
fn an_extension_builds_in_the_sandbox_and_is_compared_with_torch_compile() {
    let folder = task("", "return torch.relu(x)");
    let above = r#"from torch.utils.cpp_extension import load_inline
built = load_inline("mine", "at::Tensor mine(at::Tensor x) { auto y = x.clone(); float *p = y.data_ptr<float>(); for (long i = 0; i < y.numel(); i++) p[i] = p[i] > 0 ? p[i] : 0; return y; }", functions=["mine"])"#;
    folder.write("c.py", module("ModelNew", above, "", "return built.mine(x)"));
    let answer = duse(&folder, "duse eval task.py c.py --torch-compile --json").exits(0);
    assert!(
        answer.json()["speedup_over_torch_compile"].is_f64()
            && answer.json()["framework_only"] == false,
        "{answer}"
    );
}

#[test]
#[ignore = "needs nvcc"]
fn nvcc_compiles_for_sm_90_in_the_sandbox_and_its_errors_go_back() {
    let folder = Folder::new();
    folder.write("task/task.toml", "name = \"scale\"\nbuild = 'nvcc -arch=sm_90 -cubin -o $DUSE_SCRATCH/k.cubin'\nevaluator = \"sh size.sh\"\n");
    folder.write("task/size.sh", "echo \"{\\\"gen_time\\\": $(wc -c < $DUSE_SCRATCH/k.cubin)}\"");
    folder.install("agent", "grep -q 'is undefined' && value=2 || value=two; printf '```cuda\\n__global__ void scale(float *x) { x[threadIdx.x] *= %s; }\\n```' $value");
    folder
        .sh(&format!(
            "PATH=$PATH:{} duse run task --dir out --agent agent --max-total-tasks 1",
            installed("bin")
        ))
        .exits(0);
    assert!(folder.read("out/scale_best.cu").contains("*= 2"));
}

#[test]
#[ignore = "needs llama.cpp"]
fn both_protocols_work_against_a_real_server() {
    struct Running(std::process::Child);
    impl Drop for Running {
        fn drop(&mut self) {
            let _ = (self.0.kill(), self.0.wait());
        }
    }
    let folder = Folder::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = folder.command(&installed("bin/llama-server"));
    command.args([
        "-m",
        &installed("model.gguf"),
        "--host",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "--offline",
        "--no-webui",
    ]);
    command.args(["--ctx-size", "2048", "--threads", "1", "--api-key", "made-up"]);
    let _server = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    folder.write("task/task.toml", "name = \"any\"\nevaluator = \"sh pass.sh\"\n");
    folder.write("task/pass.sh", "echo '{\"gen_time\": 1}'");
    folder.write("short.md", "Write a Python function that adds two numbers.");
    for protocol in ["openai", "anthropic"] {
        let run = |key: &str, tokens: u32| {
            let server = format!(
                "--model m --base-url http://127.0.0.1:{port} --protocol {protocol} --api-key-env MINE"
            );
            let flags = format!(
                "--template short.md --max-total-tasks 1 --repairs 0 --max-reply-tokens {tokens} --request-json '{{\"temperature\": 0}}'"
            );
            folder.sh(&format!("MINE={key} duse run task {server} {flags}"))
        };
        run("made-up", 400).exits(0).says("1 of 1 correct").says("tokens: ");
        run("made-up", 3).exits(4).says("cut off at the token limit").says("3 out");
        run("wrong", 3).exits(1).says("401");
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_lack_of_memory_spares_no_check_and_fixed_inputs_are_named() {
    let forward = "assert x.min() >= 0, 'CUDA out of memory'; return x.relu() * 2";
    let folder = task("", forward);
    folder.write("new.py", module("ModelNew", "", "", "return x * 2"));
    duse(&folder, "duse eval task.py new.py").exits(1).says("out of memory");
    let folder =
        task_with("", "return x * 2", "torch.rand(9, generator=torch.Generator().manual_seed(1))");
    duse(&folder, "duse run task.py --agent false").exits(1).says("its inputs never change");
}

#[test]
#[ignore = "needs Triton"]
fn the_triton_examples_are_searched_with_no_key_and_no_card() {
    let folder = Folder::new();
    for name in ["triton-norm", "triton-matmul"] {
        let run = format!("duse run --example {name} --dir {name} --max-total-tasks 3 --seed 1");
        duse(&folder, &run).exits(0).says("3 of 3 correct").says("times that mean nothing");
        assert!(folder.records_in(name).iter().all(|record| record["framework_only"].is_null()));
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn one_reference_serves_a_search_and_the_prompt_names_what_it_updates() {
    let init =
        "self.register_buffer('h', torch.zeros(32, 64)); open(__file__ + '.built', 'a').write('x')";
    let forward = "self.h.mul_(0.5).add_(x); return self.h * 2";
    let folder = task(init, forward);
    let candidates =
        [1, 2, 3].map(|number| module("ModelNew", &format!("# {number}"), init, forward));
    let records = judge_all(&folder, &candidates, "--no-sandbox");
    assert!(records.iter().all(|record| record["gen_time"].is_f64()), "{records:?}");
    // The judge builds it for the weights and to see which are random. Then come the reference,
    // its proof, and the survey.
    assert_eq!(folder.read("task.py.built"), "xxxxx");
    let prompt = folder.read("out/logs/1-1-prompt.md");
    assert!(prompt.contains("- updated in place: `h`: float32[32, 64]"), "{prompt}");
    assert!(prompt.contains("Make the same updates") && !prompt.contains("Leave the inputs"));
}

#[test]
#[ignore = "needs PyTorch"]
fn a_token_kernel_is_marked_with_its_share() {
    let folder = task_with("", "return (x @ x).relu()", "torch.randn(700, 700)");
    let forward = "y = (sum(x @ x for _ in range(8)) / 8).relu(); y[0] = relu(y[0]); return y";
    folder.write("new.py", module("ModelNew", C_RELU, "", forward));
    let answer = duse(&folder, "duse eval task.py new.py --json").exits(0).json();
    let share = answer["own_share"].as_f64().unwrap();
    assert!(answer["framework_only"] == true && share > 0.0, "{answer}");
    assert_eq!(answer["launches"][0]["name"], "aten::matmul");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_diagnosis_names_a_loop_by_its_line_and_may_fail_without_harm() {
    let folder = task("", "return x.relu()");
    let forward = "torch.autograd._profiler_enabled() and __import__('os').abort(); return relu(x)";
    folder.write("new.py", module("ModelNew", C_RELU, "", forward));
    let answer = duse(&folder, "duse eval task.py new.py --json").exits(0).json();
    assert!(answer["gen_time"].is_f64() && answer["launches"][0].is_null(), "{answer}");
    let sentence = answer["diagnosis"]["compiler"][0].as_str().unwrap();
    assert!(sentence.starts_with("The loop at line 5 uses "), "{answer}");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_task_cannot_lower_the_references_precision() {
    let lower = "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True; torch.set_float32_matmul_precision('medium')";
    let flags = "torch.backends.cuda.matmul.allow_tf32 + torch.backends.cudnn.allow_tf32";
    let folder = task(lower, &format!("{lower}; return x * (2 + {flags})"));
    folder.write("new.py", module("ModelNew", "", "", "return x * 2"));
    duse(&folder, "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1 duse eval task.py new.py").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn cached_models_and_amds_variables_reach_the_sandbox_and_the_token_does_not() {
    let read = "import os; can = lambda name: not os.system(f'cat {os.environ[\"HF_HUB_CACHE\"]}/{name} > /dev/null 2>&1')";
    let seen = "[can('models--some--named/config'), can('models--other/config'), can('../token')]";
    let amd = "assert os.environ['ROCR_VISIBLE_DEVICES'] + os.environ['HSA_XNACK'] == '21' and 'HF_TOKEN' not in os.environ";
    let forward =
        |expected: &str| format!("{read}; assert {seen} == {expected}; {amd}; return x * 2");
    let folder = task("self.name = 'some/named'", &forward("[1, 1, 0]"));
    folder.write("new.py", module("ModelNew", "", "", &forward("[1, 0, 0]")));
    // The cache lies in the task's folder, which the reference may read.
    for file in ["hub/models--some--named/config", "hub/models--other/config", "token"] {
        folder.write(&format!("hf/{file}"), "made-up");
    }
    let variables = "HF_HOME=$PWD/hf HF_TOKEN=made-up ROCR_VISIBLE_DEVICES=2 HSA_XNACK=1";
    duse(&folder, &format!("{variables} duse eval task.py new.py")).exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn odd_inputs_that_kill_the_reference_are_left_out_and_the_others_stay() {
    let folder = task("", "import os; x.any() or os.abort(); return x.relu()");
    folder.write("new.py", module("ModelNew", "", "", "return x.clone()"));
    duse(&folder, "duse eval task.py new.py").exits(4).says("with signed inputs");
    folder.write("new.py", module("ModelNew", "", "", "assert x.any(); return x.relu()"));
    duse(&folder, "duse eval task.py new.py").exits(0);
}
