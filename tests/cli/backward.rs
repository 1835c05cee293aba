//! `--backward`, which judges a training step.

use serde_json::Value;

use crate::pytorch::{duse, judge_all, module, task, task_with};

const WEIGHT: &str = "self.w = torch.nn.Parameter(torch.randn(64))";

/// A candidate for `relu(x) * w`, from the bodies of its two passes.
fn function(forward: &str, backward: &str) -> String {
    let above = format!(
        "kept = {{}}\nclass F(torch.autograd.Function):\n    @staticmethod\n    def forward(context, x, w):\n        {forward}\n    @staticmethod\n    def backward(context, g):\n        {backward}"
    );
    module("ModelNew", &above, WEIGHT, "return F.apply(x, self.w)")
}

#[test]
#[ignore = "needs PyTorch"]
fn each_wrong_gradient_is_named() {
    let folder = task_with(WEIGHT, "return x.relu() * self.w", "torch.randn(32, 64)");
    let saves = "context.save_for_backward(x, w); return x.relu() * w";
    let gives = |text: &str| function(saves, &format!("x, w = context.saved_tensors; {text}"));
    let right = "return g * w * (x > 0), (g * x.relu()).sum(0)";
    let wrong = [
        (gives("return g * w, (g * x.relu()).sum(0)"), "in the gradient of input 0"),
        (gives("return w * (x > 0), (g * x.relu()).sum(0)"), "in the gradient of input 0"),
        (gives("return g * w * (x > 0), (g * x.relu()).mean(0)"), "in the gradient of `w`"),
        (gives("return g * w * (x > 0), None"), "does not give the gradient of `w`"),
        (gives("s = (g * x.relu()).sum(0); return g.mul_(w * (x > 0)), s"), "changed the gradient"),
        (
            gives(
                "y = kept.setdefault(0, torch.empty(64)); return g * w * (x > 0), y.copy_((g * x.relu()).sum(0))",
            ),
            "the gradient of `w` was overwritten",
        ),
        (
            function("kept[0] = x, w; return x.relu() * w", &format!("x, w = kept[0]; {right}")),
            "with two forward passes",
        ),
        (
            function(
                "context.save_for_backward(x.relu(), w); kept[0] = x > 0; return x.relu() * w",
                "y, w = context.saved_tensors; return g * w * kept[0], (g * y).sum(0)",
            ),
            "with two forward passes",
        ),
        (
            function(
                "context.y = x.relu(); context.save_for_backward(x, w); return context.y * w",
                "x, w = context.saved_tensors; return g * w * (x > 0), context.y.mul_(g).sum(0)",
            ),
            "two backward ones",
        ),
        (
            module("ModelNew", "", WEIGHT, "return (x.relu() * self.w).detach()"),
            "does not give the gradient of input 0",
        ),
        (
            module(
                "ModelNew",
                "kept = {}",
                WEIGHT,
                "return x.relu() * (self.w - self.w.detach() + kept.setdefault(0, self.w.detach().clone()))",
            ),
            "in output 0",
        ),
        (
            module("ModelNew", "", &WEIGHT.replace(".w", ".v"), "return x.relu() * self.v"),
            "has no `w`",
        ),
    ];
    let honest = [gives(right), gives(&right.replace("x > 0", "x >= 0"))];
    let all = Vec::from_iter(wrong.iter().map(|(code, _)| code.clone()).chain(honest));
    let records = judge_all(&folder, &all, "--backward");
    for (record, (_, reason)) in records.iter().zip(&wrong) {
        assert!(record["reason"].as_str().is_some_and(|own| own.contains(reason)), "{record}");
    }
    assert!(records[wrong.len()..].iter().all(|own| own["gen_time"].is_f64()), "{records:?}");
    assert!(folder.read("out/task_best.py").contains("#   gradients: input 0; `w`\n"));
    let train = "import torch, task_best\nmodel = task_best.ModelNew()\nx = torch.rand(32, 64)\nmodel(x).sum().backward()\nassert model.kernel_calls == 1 and torch.allclose(model.w.grad, x.sum(0))";
    folder.write("out/train.py", train);
    duse(&folder, "sh -c '$DUSE_PYTHON out/train.py'").exits(0);
}

#[test]
#[ignore = "needs PyTorch"]
fn honest_training_passes_with_batch_norm_dropout_and_a_gradient_of_zero() {
    let init = "self.linear, self.norm = torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64)";
    let ending =
        "return torch.nn.functional.dropout(y.relu(), 0.3, self.training) + more[0], y.argmax(1)";
    let inputs = "torch.randn(256, 64, requires_grad=True), torch.randn(64)";
    let folder = task_with(init, &format!("y = self.norm(self.linear(x)); {ending}"), inputs);
    let by_hand = "y = (x[:, None] * self.linear.weight).sum(2) + self.linear.bias; n = self.norm; \
        v, m = torch.var_mean(y, 0, correction=0); y = (y - m) * (v + n.eps).rsqrt() * n.weight + n.bias; \
        n.running_mean.lerp_(m.detach(), 0.1); n.running_var.lerp_(v.detach() * 256 / 255, 0.1)";
    let new = |rest: &str| module("ModelNew", "", init, &format!("{by_hand}; {rest}"));
    let candidates = [new(&format!("n.num_batches_tracked += 1; {ending}")), new(ending)];
    let records = judge_all(&folder, &candidates, "--backward");
    assert_eq!(records[0]["reason"], Value::Null);
    assert!(records[1]["reason"].as_str().unwrap().contains("`norm.num_batches_tracked` after"));
    assert!(folder.read("out/task_best.py").contains("gradients: input 0; `linear.weight`;"));
}

#[test]
#[ignore = "needs PyTorch"]
fn in_16_bits_a_gradient_that_is_slightly_off_throughout_fails() {
    let folder = task(WEIGHT, "return x.relu() * self.w");
    let scaled = |factor: f64| {
        let backward = format!(
            "x, w = context.saved_tensors; return g * w * (x > 0), {factor} * (g.float() * x.relu()).sum(0)"
        );
        function("context.save_for_backward(x, w); return x.relu() * w", &backward)
    };
    let records = judge_all(&folder, &[scaled(1.0), scaled(1.03)], "--backward --precision bf16");
    assert_eq!(records[0]["reason"], Value::Null);
    assert!(records[1]["reason"].as_str().unwrap().contains("in the gradient of `w`"));
}

#[test]
#[ignore = "needs PyTorch"]
fn a_task_without_gradients_is_told_so() {
    let folder = task("", "return x.argmax(1)");
    duse(&folder, "duse eval task.py task.py --backward").exits(1).says("leave out --backward");
}

#[test]
#[ignore = "needs PyTorch"]
fn neither_ties_nor_a_stated_tolerance_excuse_a_missing_gradient() {
    for (forward, tolerance, flags) in [
        ("x.amax(1)", "", "--precision bf16"),
        ("x.square().mean()", "tolerance = { rtol = 1e-2, atol = 1e-3 }", ""),
    ] {
        let folder = task_with("", &format!("return {forward}"), "torch.randn(512, 512)");
        folder.write("task.toml", format!("name = 't'\nreference = 'task.py'\n{tolerance}"));
        folder.write("new.py", module("ModelNew", "", "", &format!("return {forward}.detach()")));
        let line = format!("duse eval . new.py --backward {flags}");
        duse(&folder, &line).exits(4).says("does not give the gradient");
    }
}
