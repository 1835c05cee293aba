//! What `extract` and `apply` share: the evaluation flags that a whole model has no use for.

use clap::Arg;

use crate::commands::Context;

const UNUSED: [&str; 2] = ["torch_compile", "allow_trivial"];
const SLURM: [&str; 5] = ["executor", "partition", "account", "gres", "srun_arg"];

/// Keeps these flags, and those in `more`, out of the help.
pub fn hide_unused(flag: Arg, more: &[&str]) -> Arg {
    let is_unused = UNUSED.iter().chain(&SLURM).chain(more).any(|name| flag.get_id() == name);
    match flag.get_id().as_str() {
        "devices" => flag.help("The device to use [default: the first]"),
        "timeout" => {
            flag.help("Time limit for each stage, such as building the model [default: 600]")
        }
        "memory_limit" => {
            flag.help("Limit on a model's resident memory [default: half of the machine's]")
        }
        _ => flag.hide(is_unused),
    }
}

pub fn warn_unused(cx: &Context) {
    cx.warn_unused(&UNUSED, "on a whole model");
}
