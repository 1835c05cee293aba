//! The judge's path for a GPU, on a stand-in card: the CPU behind CUDA's interfaces, with a `libcuda`
//! that is compiled against the real `cuda.h`.

use crate::common::{Folder, Ran};
use crate::pytorch::{self, installed, module};

const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/harness/tests/stand_in");

pub fn with_card(folder: Folder) -> Folder {
    let headers = installed("targets/*/include");
    let build = format!("cc -shared -fPIC -I $(echo {headers}) libcuda.c -o libcuda.so.1");
    folder.sh(&format!("cp -r {STAND_IN} ../card && cd ../card && {build}")).exits(0);
    folder
}

pub fn on_card(folder: &Folder, line: &str) -> Ran {
    pytorch::duse(folder, &format!("PYTHONPATH=$HOME/card LD_LIBRARY_PATH=$HOME/card {line}"))
}

#[test]
#[ignore = "needs PyTorch"]
fn a_kernel_is_judged_through_the_cards_memory_or_else_the_hosts() {
    let folder = with_card(pytorch::task("", "x.mul_(2); return x.relu()"));
    let spin = "torch.cuda._sleep(1_500_000); idle[(3,)](x); x.add_(x)";
    let kernel = "import triton\n@triton.jit\ndef idle(x): pass";
    folder.write(
        "right.py",
        module("ModelNew", kernel, "", &format!("{spin}; return x.clamp(min=0)")),
    );
    folder.write("wrong.py", module("ModelNew", "", "", "return (2 * x).relu()"));
    for failing in ["", "cuMemImportFromShareableHandle"] {
        let eval = format!("CUDA_STAND_IN_FAILS={failing} duse eval task.py --json");
        let right = on_card(&folder, &format!("{eval} right.py")).exits(0);
        let warning = format!("host memory, which is slower, because {failing} failed");
        assert_eq!(right.stderr.contains(&warning), !failing.is_empty(), "{right}");
        let number = |key: &str| right.json()[key].as_f64().unwrap();
        assert!(number("gen_time") >= 1000.0 && number("host_time") >= 1000.0, "{right}");
        assert!(number("sm_clock_mhz") <= 1500.0, "{right}");
        right.says("`idle` runs as 3 programs").says("uses 40 registers and spills 12 bytes");
        on_card(&folder, &format!("{eval} wrong.py")).exits(4).says("in input 0 after the call");
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn a_search_spreads_over_two_cards_and_outlives_a_fault_of_one() {
    // Each card's reference dies once, in its first call after a candidate has left a mark.
    let fault = "import os; mark = os.path.dirname(__file__) + '/../marks/' + os.environ['CUDA_VISIBLE_DEVICES']
        if os.path.exists(mark) and not os.path.exists(mark + '-hit'): open(mark + '-hit', 'w'); os.abort()
        return x.relu()";
    let folder = with_card(pytorch::task("", fault));
    let above = "V = 1  # tune: 1 2 3 4 5 6\nimport os";
    let mark = "type(x) is torch.Tensor and open(os.environ['MARKS'] + '/' + os.environ['CUDA_VISIBLE_DEVICES'], 'w'); return x.relu()";
    folder.write("starter.py", module("ModelNew", above, "", mark));
    folder.sh("mkdir ../marks").exits(0);
    let run = "duse run task.py --starter starter.py --devices 0,1 --no-sandbox --dir out --json";
    let result = on_card(&folder, &format!("MARKS=$HOME/marks {run}")).exits(0).json();
    assert_eq!(result["total_success"], 6);
    assert!(result["verified_on"]["clock"].is_string());
    assert_eq!(folder.sh("ls ../marks").stdout, "0\n0-hit\n1\n1-hit\n");
    assert!(folder.records_in("out").iter().all(|record| record["host_time"].is_f64()));
}

#[test]
#[ignore = "needs PyTorch"]
fn the_doctor_names_the_step_of_sharing_that_fails() {
    let folder = with_card(Folder::new());
    on_card(&folder, "CUDA_STAND_IN_FAILS=cuMemCreate duse doctor --devices 1")
        .exits(1)
        .says("FAILS   device 1: shared memory: tensors pass through host memory")
        .says("cuMemCreate failed with CUDA_ERROR_NOT_SUPPORTED")
        .says("ok      device 1: wrong kernel: rejected")
        .says(" MHz, and ");
}

#[test]
#[ignore = "needs PyTorch"]
fn a_float32_winner_with_products_is_also_compared_with_tf32() {
    let (init, forward) = ("self.linear = torch.nn.Linear(64, 64)", "return self.linear(x)");
    let folder = with_card(pytorch::task(init, forward));
    folder.write("starter.py", module("ModelNew", "V = 1  # tune: 1 2", init, forward));
    let run = "duse run task.py --starter starter.py --backward --max-total-tasks 1 --dir out";
    on_card(&folder, run).exits(0).says("speedup over TF32: ");
    assert!(folder.read("out/task_best.py").contains("\n# Against eager PyTorch with TF32, at "));
}
