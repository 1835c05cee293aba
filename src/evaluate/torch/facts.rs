//! What the author of a PyTorch candidate is told.

use indexmap::IndexSet;
use serde_json::json;

use super::definition::Definition;
use super::messages::{DeviceKind, Machine, TaskFacts};
use super::workers::Workers;
use crate::evaluate::Facts;
use crate::os::machine;
use crate::policy::timing::geometric_mean;

/// The most tolerances of workloads that are named.
const TOLERANCES_SHOWN: usize = 4;

pub fn of(workers: &Workers, task: &TaskFacts) -> Facts {
    let Workers { python, source, setting, .. } = workers;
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
    let mode = match setting.backward {
        true => "train(), forward and backward",
        false => "eval(), with no gradients",
    };
    let machine = [
        ("device", Some(device)),
        ("software", Some(software)),
        ("precision", json!(setting.precision).as_str().map(str::to_owned)),
        ("tolerance", tolerance(workers)),
    ];
    let call = match (&workers.definition, &task.cases[..]) {
        (Some(definition), _) => definition.conditions().into(),
        (None, [only]) => vec![("inputs", only.inputs.clone()), ("outputs", only.outputs.clone())],
        (None, cases) => vec![("outputs of the first case", cases[0].outputs.clone())],
    };
    let rest = [
        ("updated in place", listed(&task.updates)),
        ("weights", listed(&task.weights).or(Some("none".to_owned()))),
        ("mode", Some(mode.to_owned())),
        ("gradients", listed(&task.gradients)),
        ("clock", (*kind != DeviceKind::Cpu).then(|| clock.to_owned())),
        ("build flags", Some(build_flags)),
    ];
    let call = call.into_iter().map(|(name, value)| (name, Some(value)));
    let conditions = machine.into_iter().chain(call).chain(rest);
    let conditions = conditions.filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Facts {
        kind: "torch".to_owned(),
        language: python.language.name.to_owned(),
        files: [("reference.py".to_owned(), source.clone())].into(),
        conditions: conditions.collect(),
        cases: task.labels(),
        file_name: Some("candidate.py".to_owned()),
        base_time: geometric_mean(task.cases.iter().map(|case| Some(case.base_time))),
        has_one_core: *kind == DeviceKind::Cpu && *threads == 1,
    }
}

/// The tolerance that the task states, or the different ones of its workloads.
fn tolerance(Workers { definition, tolerance, .. }: &Workers) -> Option<String> {
    let Some(Definition { workloads, .. }) = definition.as_deref() else {
        return tolerance.map(|own| own.to_string());
    };
    let stated = workloads.iter().filter_map(|workload| Some(workload.tolerance?.to_string()));
    let mut stated = Vec::from_iter(IndexSet::<String>::from_iter(stated));
    if stated.len() > TOLERANCES_SHOWN {
        stated.splice(TOLERANCES_SHOWN.., ["and others".to_owned()]);
    }
    let is_common = stated.len() == 1 && workloads.iter().all(|own| own.tolerance.is_some());
    let start = if is_common { "" } else { "by workload, " };
    (!stated.is_empty()).then(|| start.to_owned() + &stated.join("; "))
}
