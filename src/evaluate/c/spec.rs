//! The cases, inputs and outputs of a C task, checked once.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::buffers::{Buffer, Element, Role};
use super::extent::Extent;
use super::flags::Flags;
use super::language::Language;
use super::runner::MOST_BUFFERS;
use crate::evaluate::tolerance::StatedTolerance;
use crate::record::Sizes;

const MOST_BYTES: usize = 4 << 30;
const MOST_CASES: usize = 64;

#[derive(Clone, Debug)]
pub struct CTask {
    pub reference: PathBuf,
    /// The language of the candidates that a search writes.
    pub(super) language: Language,
    /// There is at least one, and all have the same names in their sizes.
    pub(super) cases: Vec<Case>,
    /// The shape of each buffer as the task writes it.
    pub(super) shapes: Vec<Vec<Extent>>,
    pub(super) flags: Flags,
    pub(super) tolerance: Option<StatedTolerance>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    /// The sizes in which the cases differ, such as `N=1003`. A task's only case has no name.
    pub name: Option<String>,
    pub sizes: Sizes,
    /// The inputs, then the outputs.
    pub buffers: Vec<Buffer>,
    /// The floating-point operations that a call needs, if the task states them.
    pub flops: Option<usize>,
}

/// The keys of a `task.toml` that describe a C task.
pub struct CKeys<'a> {
    pub sizes: &'a Sizes,
    pub cases: Option<&'a [Sizes]>,
    pub inputs: &'a [BufferEntry],
    pub outputs: &'a [BufferEntry],
    pub flops: Option<&'a Extent>,
    pub flags: &'a [String],
    pub tolerance: Option<StatedTolerance>,
    pub starter: Option<&'a Path>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BufferEntry {
    name: String,
    #[serde(rename = "type")]
    element: Element,
    shape: Vec<Extent>,
    range: Option<(f64, f64)>,
    #[serde(default)]
    constant: bool,
    #[serde(default)]
    inout: bool,
}

impl CTask {
    /// The macros of each case.
    pub fn sizes(&self) -> Vec<Sizes> {
        self.cases.iter().map(|case| case.sizes.clone()).collect()
    }

    pub fn new(reference: PathBuf, keys: &CKeys<'_>) -> Result<Self, String> {
        let (entries, all_sizes) = (keys.entries()?, keys.sizes_of_cases()?);
        let flags = Flags::parse(keys.flags)?;
        if let Some((name, _)) = flags.macros().find(|(name, _)| all_sizes[0].contains_key(*name)) {
            return Err(format!("`flags` defines `{name}`, which is a size"));
        }
        if keys.flops.is_some() && !entries.iter().any(|(entry, _)| entry.element.is_float()) {
            return Err(
                "`flops` counts floating-point operations, and no buffer holds floats".to_owned()
            );
        }
        let case = |sizes: &Sizes| {
            let differing = sizes
                .iter()
                .filter(|(name, _)| all_sizes.iter().any(|other| other[*name] != sizes[*name]));
            let name =
                Vec::from_iter(differing.map(|(name, size)| format!("{name}={size}"))).join(", ");
            let name = Some(name).filter(|name| !name.is_empty());
            let mut case = Case { name, sizes: sizes.clone(), buffers: Vec::new(), flops: None };
            case.buffers = buffers_of(&entries, sizes).map_err(|fault| case.locate(&fault))?;
            let flops = keys.flops.map(|own| own.resolve(sizes, "`flops`")).transpose();
            case.flops = flops.map_err(|fault| case.locate(&fault))?;
            Ok(case)
        };
        let of_starter = keys.starter.and_then(Language::of);
        Ok(Self {
            language: of_starter.or(Language::of(&reference)).unwrap_or(Language::C),
            reference,
            cases: all_sizes.iter().map(case).collect::<Result<_, String>>()?,
            shapes: entries.iter().map(|(entry, _)| entry.shape.clone()).collect(),
            flags,
            tolerance: keys.tolerance,
        })
    }

    pub(super) fn reference_language(&self) -> Language {
        Language::of(&self.reference).unwrap_or(Language::C)
    }

    /// The names of the buffers that have a role, as a list in words, if there are any.
    pub(super) fn names_of(&self, role: Role) -> Option<String> {
        let buffers = self.cases[0].buffers.iter().filter(|buffer| buffer.role == role);
        let names = Vec::from_iter(buffers.map(|buffer| buffer.name.as_str()));
        (!names.is_empty()).then(|| names.join(", "))
    }
}

impl Case {
    /// What tells it from the other cases, or else its inputs.
    pub fn label(&self) -> String {
        let drawn = self.buffers.iter().filter(|buffer| buffer.role.is_drawn());
        let inputs =
            || Vec::from_iter(drawn.map(|buffer| buffer.describe(&buffer.shape))).join("; ");
        self.name.clone().unwrap_or_else(inputs)
    }

    /// Puts the case's name in front of a message about it.
    pub fn locate(&self, message: &str) -> String {
        self.name.as_ref().map_or(message.to_owned(), |name| format!("in case {name}: {message}"))
    }
}

impl CKeys<'_> {
    /// The inputs and then the outputs, each with its role.
    fn entries(&self) -> Result<Vec<(&BufferEntry, Role)>, String> {
        let inputs = self.inputs.iter().map(|entry| Ok((entry, entry.role(true)?)));
        let outputs = self.outputs.iter().map(|entry| Ok((entry, entry.role(false)?)));
        let entries = inputs.chain(outputs).collect::<Result<Vec<_>, String>>()?;
        let has_data = entries.iter().any(|(_, role)| role.is_drawn());
        if !has_data || self.outputs.is_empty() || entries.len() > MOST_BUFFERS {
            return Err(format!(
                "a C task needs `inputs` and `outputs`, at most {MOST_BUFFERS} together. It may have no \
                 `inputs` if an output has `inout = true`"
            ));
        }
        if !entries.iter().any(|(_, role)| role.varies()) {
            return Err(
                "every input is `constant`, so a kernel could keep its first result. An input \
                        or an `inout` output must vary"
                    .to_owned(),
            );
        }
        Ok(entries)
    }

    /// All the sizes of each case.
    fn sizes_of_cases(&self) -> Result<Vec<Sizes>, String> {
        let only = [Sizes::new()];
        let cases = self.cases.unwrap_or(&only);
        if !(1..=MOST_CASES).contains(&cases.len()) {
            return Err(format!(
                "`cases` has {} entries, and may have 1 to {MOST_CASES}",
                cases.len()
            ));
        }
        let merge =
            |case: &Sizes| Sizes::from_iter(self.sizes.clone().into_iter().chain(case.clone()));
        let all = Vec::from_iter(cases.iter().map(merge));
        if let Some(name) = all.iter().flat_map(Sizes::keys).find(|name| !is_identifier(name)) {
            return Err(format!("the size `{name}` becomes a macro, so it must be a C identifier"));
        }
        for (sizes, number) in all.iter().zip(1..) {
            if let Some(name) =
                all.iter().flat_map(Sizes::keys).find(|name| !sizes.contains_key(*name))
            {
                return Err(format!(
                    "entry {number} of `cases` has no `{name}`. Give it there, or in `sizes`"
                ));
            }
            if all[..number - 1].contains(sizes) {
                return Err(format!(
                    "entry {number} of `cases` has the same sizes as an earlier one"
                ));
            }
        }
        Ok(all)
    }
}

impl BufferEntry {
    fn role(&self, is_input: bool) -> Result<Role, String> {
        let name = &self.name;
        let role = match (is_input, self.constant, self.inout) {
            (true, _, true) => {
                return Err(format!("`{name}` is `inout`, so it belongs in `outputs`"));
            }
            (false, true, _) => {
                return Err(format!("`{name}` is an output, so it cannot be `constant`"));
            }
            (true, false, false) => Role::Input,
            (true, true, false) => Role::Constant,
            (false, false, false) => Role::Output,
            (false, false, true) => Role::Inout,
        };
        let (least, most) = self.element.bounds();
        let fits = |(low, high)| role.is_drawn() && least <= low && low <= high && high <= most;
        self.range.is_none_or(fits).then_some(role).ok_or_else(|| {
            format!(
                "`range` of `{name}` must be [low, high] within its type, and only on an input or an `inout` output"
            )
        })
    }
}

fn buffers_of(entries: &[(&BufferEntry, Role)], sizes: &Sizes) -> Result<Vec<Buffer>, String> {
    let resolve = |&(entry, role): &(&BufferEntry, Role)| {
        let BufferEntry { name, element, shape, range, .. } = entry;
        let place = format!("the shape of `{name}`");
        let shape =
            shape.iter().map(|extent| extent.resolve(sizes, &place)).collect::<Result<_, _>>()?;
        Ok(Buffer { name: name.clone(), element: *element, shape, range: *range, role })
    };
    let buffers = entries.iter().map(resolve).collect::<Result<Vec<_>, String>>()?;
    if buffers.iter().fold(0, |sum, buffer| buffer.bytes().saturating_add(sum)) > MOST_BYTES {
        return Err(format!("the buffers take more than {} GiB together", MOST_BYTES >> 30));
    }
    Ok(buffers)
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
