//! What a candidate's author is told of a C task, and what a result holds for.

use anyhow::Result;

use super::buffers::{Element, Role};
use super::compiler::predefined_macros;
use super::extent::definitions;
use super::spec::{CTask, Case};
use crate::evaluate::Facts;
use crate::os::files::read_source;
use crate::os::machine;

pub fn of(task: &CTask) -> Result<Facts> {
    let conditions = [
        ("device", Some(machine::describe_cpu())),
        ("inputs", Some(describe_buffers(task, false))),
        ("outputs", Some(describe_buffers(task, true))),
        ("updated in place", task.names_of(Role::Inout)),
        ("assumed constant", task.names_of(Role::Constant)),
        ("16-bit floats", spell_halves(task)?),
        ("tolerance", task.tolerance.map(|tolerance| tolerance.to_string())),
        ("build flags", Some(describe_build(task))),
        ("sizes", describe_sizes(task)),
    ];
    let present =
        conditions.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let reference = format!("reference.{}", task.reference_language().extension());
    Ok(Facts {
        kind: "c".to_owned(),
        language: task.language.extension().to_owned(),
        files: [(reference, read_source(&task.reference)?)].into(),
        conditions: present.collect(),
        cases: task.cases.iter().map(Case::label).collect(),
        file_name: Some(format!("candidate.{}", task.language.extension())),
        base_time: None,
        has_one_core: machine::cores() == 1,
    })
}

/// The inputs or the outputs. Over several cases, their shapes are as the task writes them.
fn describe_buffers(task: &CTask, are_outputs: bool) -> String {
    let all = task.cases[0].buffers.iter().zip(&task.shapes);
    let chosen = all.filter(|(buffer, _)| buffer.role.is_output() == are_outputs);
    let described = Vec::from_iter(chosen.map(|(buffer, written)| match task.cases.len() {
        1 => buffer.describe(&buffer.shape),
        _ => buffer.describe(written),
    }));
    if described.is_empty() { "none".to_owned() } else { described.join("; ") }
}

/// The compiler's command, with the sizes that all cases share.
fn describe_build(task: &CTask) -> String {
    let mut shared = task.cases[0].sizes.clone();
    shared.retain(|name, size| task.cases.iter().all(|case| case.sizes[name] == *size));
    let mut words = vec![task.language.compiler()];
    words.extend(task.language.flags());
    words.extend(definitions(&shared));
    words.extend(task.flags.written(task.language).chain(["-lm"]).map(str::to_owned));
    words.join(" ")
}

fn describe_sizes(task: &CTask) -> Option<String> {
    let names = task.cases.iter().map(|case| case.name.as_deref()).collect::<Option<Vec<_>>>()?;
    Some(format!("one build for each of {}", names.join("; ")))
}

/// How the compiler spells those of the 16-bit floats that the task has.
fn spell_halves(task: &CTask) -> Result<Option<String>> {
    let has = |element| task.cases[0].buffers.iter().any(|buffer| buffer.element == element);
    let mut spellings = Vec::new();
    if has(Element::F16) {
        let macros = predefined_macros(task.language, &task.flags)?;
        spellings.push(match macros.iter().any(|name| name == "__FLT16_MAX__") {
            true => "f16 is _Float16",
            false => {
                "f16 is a uint16_t with the bits of an IEEE half, as this compiler has no _Float16"
            }
        });
    }
    if has(Element::Bf16) {
        spellings
            .push("bf16 is a uint16_t with the upper 16 bits of a float, rounded to the nearest");
    }
    Ok((!spellings.is_empty()).then(|| spellings.join("; ")))
}
