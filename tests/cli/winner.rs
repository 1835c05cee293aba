//! The file that a search names as its best kernel.

use serde_json::Value;

use crate::common::Folder;
use crate::pytorch::{C_RELU, duse, judge_all, module, task};

const WEIGHT: &str = "self.w = torch.nn.Parameter(torch.randn(64))";

fn result(folder: &Folder) -> Value {
    serde_json::from_str(&folder.read("out/result.json")).unwrap()
}

#[test]
#[ignore = "needs PyTorch"]
fn a_pytorch_winner_works_far_from_its_task_and_builds_once() {
    let folder = task(WEIGHT, "import parts; return parts.relu(x) * self.w");
    folder.write(
        "parts.py",
        "def relu(x):\n    '''Its text holds \\\\ and \"quotes\".'''\n    return x.relu()",
    );
    let packs =
        "self.packed = getattr(self, 'packed', self.w.clone()); return relu(x) * self.packed";
    judge_all(&folder, &[module("ModelNew", C_RELU, WEIGHT, packs)], "");
    assert_eq!(result(&folder)["best_source_tested"], true);
    assert!(result(&folder)["best_source_speedup"].is_f64());
    let winner = folder.read("out/task_best.py");
    let receipt = winner.split("\n\n").next().unwrap();
    for part in ["and eager PyTorch ", "#   device: ", "#   inputs: float32[32, 64]", "guard"] {
        assert!(receipt.contains(part), "{receipt}");
    }
    folder.write("far/best.py", winner);
    folder.write("far/parts.py", "raise ImportError('the user has a module of the same name')");
    let user = "import best, io, torch
torch.set_grad_enabled(False)
model = best.ModelNew()
for x in torch.randn(32, 64), torch.randn(5, 64), torch.randn(64, 32).T, torch.randn(32, 64):
    model.w.data.normal_()
    assert torch.equal(model(x), x.relu() * model.w)
assert model.kernel_calls == 2
torch.save(model, file := io.BytesIO())
loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
assert torch.equal(loaded(x), model(x)) and loaded.kernel_calls == 3";
    folder.write("far/user.py", user);
    let run = "XDG_CACHE_HOME=$PWD/cache sh -c 'cd far && $DUSE_PYTHON user.py'";
    assert_eq!(duse(&folder, run).exits(0).stderr.matches("UserWarning").count(), 1);
    folder.install("cc", "exit 1");
    duse(&folder, run).exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn a_kernel_whose_file_would_miss_new_weights_gives_way_to_the_next() {
    let folder = task(WEIGHT, "return x.relu() * self.w");
    let hides = "return relu(x) * vars(ctypes).setdefault('packed', self.w.clone())";
    let slower = "sum(range(20000)); return x.relu() * self.w";
    let candidates =
        [module("ModelNew", C_RELU, WEIGHT, hides), module("ModelNew", "", WEIGHT, slower)];
    let shares = "self.n = getattr(self, 'n', 0) + 1; self.n > 1 or vars(ctypes).update(packed=self.w.clone()); sum(range(5000)); return relu(x) * ctypes.packed";
    let candidates = [&candidates[..], &[module("ModelNew", C_RELU, WEIGHT, shares)]].concat();
    judge_all(&folder, &candidates, "2> told");
    assert!(folder.read("told").contains("beside a second instance"), "{}", folder.read("told"));
    assert!(folder.read("told").contains("#1 is not exported"), "{}", folder.read("told"));
    assert_eq!(result(&folder)["best_source_id"], 2);
    assert!(folder.read("result").contains("best kernel: out/task_best.py (#2)"));
}

#[test]
fn a_c_winner_starts_with_its_receipt_and_compiles_alone() {
    let folder = Folder::new();
    folder.write(
        "task/task.toml",
        "name = 'twice'\nreference = 'reference.c'\nstarter = 'reference.c'\ncases = [{ N = 64 }, { N = 99 }]\n\
         inputs = [{ name = 'x', type = 'f32', shape = ['N'] }]\noutputs = [{ name = 'y', type = 'f32', shape = ['N'] }]",
    );
    folder.write("task/factor.h", "#define FACTOR 2");
    let loops = "for (int i = 0; i < N; i++) y[i] = FACTOR * x[i];";
    let source = format!(
        "#include \"factor.h\"\n#define A 1 // tune: 1 2\nvoid kernel(const float *x, float *y) {{ {loops} }}"
    );
    folder.write("task/reference.c", source);
    folder.ok("run task --dir out").says("each case of #");
    let winner = folder.read("out/twice_best.c");
    assert!(winner.starts_with("// Kernel #") && winner.contains("\n//   N=99: "), "{winner}");
    assert_eq!(result(&folder)["best_source_tested"], true);
    folder.sh("rm -r task && cc -c out/twice_best.c && cc -DN=99 -c out/twice_best.c").exits(0);
}
