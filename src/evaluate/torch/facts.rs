//! What the author of a PyTorch candidate is told.

use serde_json::json;

use super::messages::{DeviceKind, Machine, TaskFacts};
use super::workers::Workers;
use crate::evaluate::Facts;
use crate::os::machine;

pub fn of(Workers { python, source, setting, .. }: &Workers, task: &TaskFacts) -> Facts {
    let Machine { kind, name, details, capability, torch, triton, threads, .. } = &python.machine;
    let device = match name {
        Some(name) => [name].into_iter().chain(details).cloned().collect::<Vec<_>>().join(", "),
        None if *threads == 1 => {
            format!(
                "{}; both sides get one core, so more threads gain nothing",
                machine::describe_cpu()
            )
        }
        None => format!("{}; torch uses {threads} threads", machine::describe_cpu()),
    };
    let mut software = format!("torch {torch}");
    let triton = triton.as_ref().filter(|_| python.language.is_triton());
    software.extend(triton.map(|version| format!(", triton {version}")));
    if python.is_interpreted {
        software += " under its interpreter, whose times mean nothing";
    }
    let mut build_flags = "those in the candidate's own source".to_owned();
    build_flags.extend(capability.as_ref().map(|own| format!(", with TORCH_CUDA_ARCH_LIST={own}")));
    let listed = |names: &[String]| (!names.is_empty()).then(|| names.join("; "));
    let clock = "the device's, from a cleared L2 cache";
    let conditions = [
        ("device", Some(device)),
        ("software", Some(software)),
        ("precision", json!(setting.precision).as_str().map(str::to_owned)),
        ("inputs", Some(task.inputs.clone())),
        ("outputs", Some(task.outputs.clone())),
        ("updated in place", listed(&task.updates)),
        ("weights", listed(&task.weights).or(Some("none".to_owned()))),
        ("mode", Some("eval(), with no gradients".to_owned())),
        ("clock", (*kind != DeviceKind::Cpu).then(|| clock.to_owned())),
        ("build flags", Some(build_flags)),
    ];
    let conditions =
        conditions.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Facts {
        kind: "torch".to_owned(),
        language: python.language.name.to_owned(),
        files: [("reference.py".to_owned(), source.clone())].into(),
        conditions: conditions.collect(),
        cases: vec![task.inputs.clone()],
        file_name: Some("candidate.py".to_owned()),
        base_time: Some(task.base_time),
    }
}
