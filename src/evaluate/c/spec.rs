//! The sizes, inputs and outputs of a C task, checked once.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Deserialize;

use super::buffers::{Buffer, Element};
use super::runner::MOST_BUFFERS;

const MOST_BYTES: usize = 4 << 30;

#[derive(Clone, Debug)]
pub struct CTask {
    pub reference: PathBuf,
    pub sizes: IndexMap<String, u64>,
    /// The inputs, then the outputs.
    pub buffers: Vec<Buffer>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BufferEntry {
    name: String,
    #[serde(rename = "type")]
    element: Element,
    shape: Vec<Extent>,
    range: Option<(f64, f64)>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a shape holds names from `sizes` and whole numbers")]
enum Extent {
    Fixed(u64),
    Named(String),
}

impl CTask {
    pub fn new(
        reference: PathBuf,
        sizes: IndexMap<String, u64>,
        inputs: &[BufferEntry],
        outputs: &[BufferEntry],
    ) -> Result<Self, String> {
        if let Some(name) = sizes.keys().find(|name| !is_identifier(name)) {
            return Err(format!("the size `{name}` becomes a macro, so it must be a C identifier"));
        }
        if inputs.is_empty() || outputs.is_empty() || inputs.len() + outputs.len() > MOST_BUFFERS {
            return Err(format!(
                "a C task needs `inputs` and `outputs`, at most {MOST_BUFFERS} together"
            ));
        }
        let entries = inputs
            .iter()
            .map(|entry| (entry, true))
            .chain(outputs.iter().map(|entry| (entry, false)));
        let buffers: Vec<Buffer> = entries
            .map(|(entry, is_input)| entry.resolve(&sizes, is_input))
            .collect::<Result<_, _>>()?;
        if buffers.iter().fold(0, |sum, buffer| buffer.bytes().saturating_add(sum)) > MOST_BYTES {
            return Err(format!("the buffers take more than {} GiB together", MOST_BYTES >> 30));
        }
        Ok(Self { reference, sizes, buffers })
    }
}

impl BufferEntry {
    fn resolve(&self, sizes: &IndexMap<String, u64>, is_input: bool) -> Result<Buffer, String> {
        let name = &self.name;
        let extent = |extent: &Extent| {
            let size = match extent {
                Extent::Fixed(size) => size,
                Extent::Named(size) => sizes.get(size).ok_or_else(|| {
                    format!("`{size}`, in the shape of `{name}`, is not in `sizes`")
                })?,
            };
            usize::try_from(*size)
                .ok()
                .filter(|size| *size > 0)
                .ok_or_else(|| format!("`{name}` has an extent of {size}"))
        };
        let (least, most) = self.element.bounds();
        if self
            .range
            .is_some_and(|(low, high)| !(is_input && least <= low && low <= high && high <= most))
        {
            return Err(format!(
                "`range` of `{name}` must be [low, high] within its type, and only on an input"
            ));
        }
        let shape = self.shape.iter().map(extent).collect::<Result<_, _>>()?;
        Ok(Buffer { name: name.clone(), element: self.element, shape, range: self.range, is_input })
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
