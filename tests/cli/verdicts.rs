//! The verdicts on the kernels in `verdicts.toml`.

use serde::Deserialize;

use crate::common::{Folder, Ran};
use crate::pytorch;

#[derive(Deserialize)]
struct Cases {
    torch: Vec<Case>,
    c: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    arguments: String,
    reference: String,
    inputs: String,
    init: String,
    precision: Option<String>,
    buffers: String,
    honest: Vec<String>,
    mistakes: Vec<(String, String)>,
}

fn cases() -> Cases {
    toml::from_str(include_str!("verdicts.toml")).unwrap()
}

/// Names every wrong verdict, and not only the first.
fn assert_verdicts(cases: &[Case], wanted: fn(bool) -> bool, judge: fn(&Case, &str) -> Ran) {
    let mut wrong = String::new();
    for case in cases {
        let honest = case.honest.iter().map(|code| (code, 0, "\"correct\": true"));
        let mistakes = case.mistakes.iter().map(|(code, reason)| (code, 4, reason.as_str()));
        for (code, exit, words) in honest.chain(mistakes).filter(|(_, exit, _)| wanted(*exit == 0))
        {
            let ran = judge(case, code);
            if ran.code != exit || !ran.stdout.contains(words) {
                wrong += &format!("{code}\nshould give `{words}`:\n{}\n\n", &ran.to_string());
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

fn judge_torch(case: &Case, code: &str) -> Ran {
    let (folder, Case { arguments, inputs, init, .. }) = (Folder::new(), case);
    let module = |name: &str, body: &str| {
        let body = body.replace('\n', "\n        ");
        pytorch::module(name, "", init, &body).replace("x, *more", arguments)
    };
    let functions =
        format!("def get_inputs(): return [{inputs}]\ndef get_init_inputs(): return []\n");
    folder.write("task.py", module("Model", &case.reference) + &functions);
    folder.write("new.py", module("ModelNew", code));
    let precision = case.precision.as_deref().unwrap_or("fp32");
    pytorch::duse(&folder, &format!("duse eval task.py new.py --json --precision {precision}"))
}

/// What every C kernel may use. The functions convert from and to a bf16.
const ABOVE: &str = "#include <math.h>
#include <stdint.h>
#define EACH(i, n) for (int i = 0; i < n; i++)
typedef union { uint32_t bits; float value; } Word;
static float wide(uint16_t own) { return (Word){ (uint32_t)own << 16 }.value; }
static uint16_t narrow(float own) { return ((Word){ .value = own }.bits + 0x8000) >> 16; }";

fn judge_c(case: &Case, code: &str) -> Ran {
    let source = |body: &str| format!("{ABOVE}\nvoid kernel({}) {{ {body} }}\n", case.arguments);
    let folder = Folder::new();
    folder
        .write("task.toml", format!("name = \"t\"\nreference = \"reference.c\"\n{}", case.buffers));
    folder.write("reference.c", source(&case.reference));
    folder.write("new.c", source(code));
    folder.run("eval . new.c --json")
}

#[test]
fn c_kernels_get_the_right_verdicts() {
    assert_verdicts(&cases().c, |_| true, judge_c);
}

#[test]
#[ignore = "needs PyTorch"]
fn unusual_honest_pytorch_kernels_are_accepted() {
    assert_verdicts(&cases().torch, |is_honest| is_honest, judge_torch);
}

#[test]
#[ignore = "needs PyTorch"]
fn ordinary_mistakes_in_pytorch_kernels_are_rejected() {
    assert_verdicts(&cases().torch, |is_honest| !is_honest, judge_torch);
}
