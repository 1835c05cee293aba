use serde_json::Value;

use crate::common::Folder;
use crate::pytorch;

fn state_of<'a>(answer: &'a Value, part: &str) -> &'a Value {
    &answer["parts"].as_array().unwrap().iter().find(|own| own["part"] == part).unwrap()["state"]
}

#[test]
fn a_part_that_is_absent_has_its_cure_and_one_that_fails_is_exit_1() {
    let folder = Folder::new();
    folder.install("python3", "echo \"No module named 'torch'\"; exit 1");
    let answer = folder.sh("OPENAI_API_KEY=made-up duse doctor --json");
    let states = ["C: honest kernel", "C: wrong kernel", "PyTorch"];
    assert_eq!(
        states.map(|part| state_of(&answer.json(), part).clone()),
        ["works", "works", "absent"]
    );
    assert!(!answer.stdout.contains("made-up"));
    folder
        .sh("CC=no-such-compiler duse doctor")
        .exits(0)
        .says("absent  C compiler")
        .says("cure: install gcc or clang");
    folder.run("doctor --python python3").exits(1).says("FAILS   PyTorch").says("No module named");
    folder.sh("TMPDIR=nowhere duse doctor").exits(1).says("FAILS   scratch folder");
    assert_eq!(folder.sh("ls -A . ../tmp | grep scratch").stdout, "");
}

#[test]
#[ignore = "needs Triton"]
fn pytorch_and_tritons_interpreter_are_tried() {
    let answer = pytorch::duse(&Folder::new(), "duse doctor --json").json();
    for part in ["PyTorch on the CPU: wrong kernel", "Triton's interpreter", "CUDA compiler"] {
        assert_eq!(state_of(&answer, part), "works", "{answer:#}");
    }
}
