//! `extract` and `apply`. The ignored tests need the environment that `.ci/run` installs.

use serde_json::json;

use crate::card::{on_card, with_card};
use crate::common::Folder;
use crate::docs::commands_in;
use crate::pytorch::{duse, installed, module};

/// A module that does its work many times over, so that doing it once is a gain on any machine.
const LAYERS: &str = "import torch
class Slow(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.weight = gain, torch.nn.Parameter(torch.randn(64))
    def forward(self, x):
        return sum(torch.tanh(x * self.weight) for _ in range(32)) * self.gain / 32
";
const WEIGHT: &str = "self.weight = torch.nn.Parameter(torch.randn(64))";

fn write_model(folder: &Folder, gain: u32, rows: u32) {
    let init =
        format!("self.a, self.head, self.b = Slow({gain}), torch.nn.Linear(64, 64), Slow({gain})");
    let model =
        module("Model", "from layers import Slow", &init, "return self.b(self.head(self.a(x)))");
    let functions = format!(
        "def get_inputs(): return [torch.randn({rows}, 64)]\ndef get_init_inputs(): return []\n"
    );
    folder.write("project/layers.py", LAYERS);
    folder.write("project/net.py", model + &functions);
}

/// Extracts the model's slowest task, and has a search end with this kernel.
fn search(folder: &Folder, above: &str, forward: &str, flags: &str) {
    write_model(folder, 2, 256);
    let line = format!("duse --json extract project/net.py --out tasks --top 1 {flags}");
    let found = duse(folder, &line).exits(0).json();
    assert_eq!(found["tasks"][0]["modules"], json!(["a", "b"]));
    let kernel = module("ModelNew", above, WEIGHT, forward);
    folder.write("reply", format!("```python\n{kernel}\n```"));
    let search = "--agent 'cat reply' --max-total-tasks 1 --repairs 0 --allow-framework";
    duse(folder, &format!("duse run tasks --dir run {search} {flags}")).exits(0);
}

fn apply(folder: &Folder, run: &str) -> serde_json::Value {
    duse(folder, &format!("duse --json apply project/net.py {run} --out project/fast.py"))
        .exits(0)
        .json()
}

#[track_caller]
fn assert_left_out(answer: &serde_json::Value, reason: &str) {
    assert_eq!((&answer["replaced"], &answer["speedup"]), (&json!([]), &json!(1.0)), "{answer}");
    assert!(answer["kernels"][0]["left_out"].as_str().unwrap().contains(reason), "{answer}");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_winner_goes_back_into_the_model_for_as_long_as_it_fits() {
    let folder = Folder::new();
    search(&folder, "", "return torch.tanh(x * self.weight) * 2", "");
    folder.sh("mv run moved; rm -r tasks").exits(0);
    let answer = apply(&folder, "moved");
    assert_eq!((&answer["correct"], &answer["replaced"]), (&json!(true), &json!(["a", "b"])));
    assert!(answer["speedup_interval"][0].as_f64().unwrap() > 1.0, "{answer}");

    folder.sh("cp -r project copy").exits(0);
    let script = "import torch, warnings, net, fast
torch.set_grad_enabled(False)
old, new, x = net.Model().eval(), fast.ModelNew().eval(), torch.randn(256, 64)
new.load_state_dict(old.state_dict())
wanted = old(x)
assert isinstance(new, net.Model) and torch.allclose(new(x), wanted, atol=1e-4)
assert torch.allclose(fast.use_kernels(old)(x), wanted, atol=1e-4)
other = net.Model()
other.a.gain = 3
fast.use_kernels(other)
print(new.a.kernel_calls, old.b.kernel_calls, hasattr(other.a, 'kernel_calls'))";
    folder.write("copy/script.py", script);
    let ran = folder.sh(&format!("{} copy/script.py", installed("bin/python"))).exits(0);
    ran.says("1 1 False").says("`a` is not the module that duse verified");

    folder.write("copy/layers.py", LAYERS.replace("tanh", "sin"));
    folder
        .write("copy/script.py", "import fast\nprint(hasattr(fast.ModelNew().b, 'kernel_calls'))");
    let ran = folder.sh(&format!("{} copy/script.py", installed("bin/python"))).exits(0);
    ran.says("False").says("`b` is not the module that duse verified");

    let good = folder.read("project/fast.py");
    write_model(&folder, 2, 100);
    let answer = apply(&folder, "moved/1_Slow");
    assert_left_out(&answer, "never called, because a call with float32[100, 64]");
    assert_eq!(folder.read(answer["earlier"].as_str().unwrap()), good);
    write_model(&folder, 3, 256);
    assert_left_out(&apply(&folder, "moved"), "no module of this model computes");
    duse(&folder, "duse apply project/net.py moved --out f.py --backward")
        .exits(2)
        .says("verified without");
    duse(&folder, "duse apply project/net.py moved --out f.py --precision bf16")
        .exits(2)
        .says("fp32");
    folder.sh("rm moved/1_Slow/result.json").exits(0);
    duse(&folder, "duse apply project/net.py moved --out f.py").exits(1).says("holds no winner");
    assert!(!folder.has("f.py"));
}

#[test]
#[ignore = "needs PyTorch"]
fn a_training_step_is_checked_by_its_gradients() {
    let folder = Folder::new();
    // The kernel has a fault that only a file in the model's folder brings out.
    let flag = folder.path.join("project/faulty");
    let above = format!("import os\nFACTOR = 1.0 + os.path.exists('{}')", flag.display());
    let forward =
        "y = torch.tanh(x * self.weight) * 2; return y.detach() + FACTOR * (y - y.detach())";
    search(&folder, &above, forward, "--backward");
    assert_eq!(apply(&folder, "run")["replaced"], json!(["a", "b"]));
    assert!(folder.read("project/fast.py").contains("mode: train(), forward and backward"));
    folder.write("project/faulty", "");
    assert_left_out(&apply(&folder, "run"), "wrong in the whole model: the gradient of");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_kernel_that_slows_the_model_or_leaves_the_sandbox_is_left_out() {
    let folder = Folder::new();
    folder.write("project/notes.txt", "made-up");
    let above = format!(
        "import os, time\nif os.path.exists('{0}/project/curious'): open('{0}/project/notes.txt')",
        folder.path.display()
    );
    search(&folder, &above, "time.sleep(0.05); return torch.tanh(x * self.weight) * 2", "");
    assert_left_out(&apply(&folder, "run"), "it slows the model down");
    folder.write("project/curious", "");
    assert_left_out(&apply(&folder, "run"), "PermissionError");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_submitted_winner_goes_into_a_model_that_reads_its_own_files() {
    let folder = Folder::new();
    write_model(&folder, 2, 256);
    let reads = "import os, torch
from parts.deep import gain
from layers import Slow
class Model(torch.nn.Module):
    def __init__(self, make):
        super().__init__()
        self.a = make(gain.read('gain.txt'))
        os.listdir('data'), gain.read('.env')
    def forward(self, x):
        import late
        return self.a(x)
def get_inputs(): return [torch.randn(256, 64)]
def get_init_inputs(): return [lambda gain: Slow(gain)]
";
    folder.write("project/net.py", reads);
    folder.write("project/parts/deep/gain.py", "def read(name): return int(open(name).read())");
    for name in ["project/late.py", "gain.txt", "data/1", ".env"] {
        folder.write(name, "2");
    }
    folder.write("k.py", module("ModelNew", "", WEIGHT, "return torch.tanh(x * self.weight) * 2"));
    duse(&folder, "duse extract project/net.py --out tasks").exits(0);
    let submit = "duse submit tasks/1_Slow.py --dir sub";
    duse(&folder, &format!("{submit} k.py -m once --allow-framework")).exits(0);
    duse(&folder, &format!("{submit} --finals")).exits(0);
    let refused = duse(&folder, "duse apply project/net.py sub --out project/fast.py").exits(1);
    refused.says("Permission denied: '.env'").says("--readable PATH");
    assert_eq!(apply(&folder, "sub --readable .env")["replaced"], json!(["a"]));
}

#[test]
#[ignore = "needs PyTorch"]
fn extracting_again_replaces_only_unedited_tasks() {
    let folder = Folder::new();
    write_model(&folder, 2, 256);
    let extract =
        |flags: &str| duse(&folder, &format!("duse extract project/net.py --out tasks {flags}"));
    extract("--min-share 0").exits(0).says("tasks/2_Linear.py");
    let second = extract("--modules head").exits(0).says("tasks/2_Linear.py");
    second.says("removed the model's earlier tasks/1_Slow.py\n");
    folder.write("tasks/3_Slow.py", "mine");
    extract("--min-share 0").exits(0).says("tasks/4_Slow.py").says("tasks/2_Linear.py");
    folder.sh("cp -r project other").exits(0);
    duse(&folder, "duse extract other/net.py --out tasks --top 1").exits(0).says("tasks/5_Slow.py");
    assert!(folder.has("tasks/4_Slow.py"));
    folder.sh("echo '# Mine.' >> tasks/2_Linear.py").exits(0);
    extract("--modules head").exits(1).says("tasks/2_Linear.py has been edited");
    assert_eq!(folder.read("tasks/3_Slow.py"), "mine");
    assert!(folder.read("tasks/2_Linear.py").ends_with("# Mine.\n"));
}

#[test]
#[ignore = "needs PyTorch"]
fn on_a_card_the_shares_come_from_its_events() {
    let folder = with_card(Folder::new());
    write_model(&folder, 2, 256);
    let line = "duse --json extract project/net.py --out tasks --backward --modules Slow";
    let found = on_card(&folder, line).exits(0).json();
    let (share, rest) = (found["tasks"][0]["share"].as_f64().unwrap(), &found["other_share"]);
    assert_eq!(found["tasks"][0]["modules"], json!(["a", "b"]));
    assert!(share > 0.0 && (share + rest.as_f64().unwrap() - 1.0).abs() < 1e-9, "{found}");
}

#[test]
fn bad_input_is_refused_before_python_starts() {
    let folder = Folder::new();
    folder.write("net.py", "");
    folder.write("mine.py", "mine");
    for (line, code, message) in [
        ("extract none.py --out t", 1, "none.py is no Python file"),
        ("extract net.py --out mine.py", 1, "mine.py is not a folder"),
        ("extract net.py --out t --min-share 5", 2, "a share is from 0 to 1"),
        ("extract net.py --out t --executor slurm", 2, "put srun before the command"),
        ("extract net.py --out t --devices 0,1", 2, "runs on one device"),
        ("apply net.py . --out net.py", 1, "is the model's own file"),
        ("apply net.py . --out mine.py", 1, "duse did not write it"),
        ("apply net.py . --out fast", 2, "end its name in .py"),
        ("apply net.py none --out fast.py", 1, "none holds no search"),
    ] {
        folder.run(line).exits(code).says(message);
    }
    assert!(folder.read("mine.py") == "mine" && !folder.has("t") && !folder.has("fast.py"));
}

#[test]
#[ignore = "needs PyTorch"]
fn the_commands_in_the_guide_run() {
    let folder = Folder::new();
    write_model(&folder, 2, 256);
    let kernel = module("ModelNew", "", WEIGHT, "return torch.tanh(x * self.weight) * 2");
    folder.write("project/reply.md", format!("```python\n{kernel}\n```"));
    let script = commands_in("docs/whole-model.md")
        .replace("--top 2", "--top 1")
        .replace("--max-total-tasks 2", "--max-total-tasks 1 --allow-framework");
    folder.write("guide.sh", format!("cd project && mv net.py model.py\n{script}"));
    duse(&folder, "sh guide.sh").exits(0).says("correct: the whole model takes");
}
