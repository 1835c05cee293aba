//! The kinds of change that experiments are sorted into.

use anyhow::Result;
use indexmap::IndexMap;
use serde::Deserialize;

use super::{Metric, ProjectKind};
use crate::support::error::problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub name: String,
    pub covers: String,
}

/// A memory's dimensions. There is at least one, and no two names differ by letter case alone.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "IndexMap<String, String>")]
pub struct Dimensions(Vec<Dimension>);

/// The dimension of the tuner's records in a night. It need not be among a memory's dimensions.
pub const TUNING: &str = "tuning";

const TRAINING: [(&str, &str); 7] = [
    ("optimizer", "the update rule and its settings: learning rates, momentum, decay, clipping"),
    ("architecture", "the model's shape and size: depth, width, heads, the MLP"),
    ("attention", "what a token may attend to, and how positions are encoded"),
    ("normalization", "which norm layers there are, and where they sit"),
    ("schedule", "how the learning rate moves over time: warm-up, cool-down, cycles"),
    ("regularization", "dropout, stochastic depth, and how weight decay moves over time"),
    ("batching", "tokens per step, accumulation, and how sequences are packed"),
];

/// The dimensions that `init` adds. Over a quarter of the experiments in autoresearch's best-known
/// log fit none of the seven.
const FURTHER: [(&str, &str); 4] = [
    ("initialization", "the weights' starting values and scales"),
    ("embeddings", "token and value embeddings, their gates, and weight tying"),
    ("efficiency", "the same model in less time: kernels, precision, compilation, data loading"),
    OTHER,
];

/// What other machine learning has in place of a language model's own dimensions.
const LEARNING: [(&str, &str); 6] = [
    ("architecture", "the kind of model, and its shape and size"),
    ("regularization", "whatever keeps the model from overfitting: dropout, penalties, pruning"),
    ("batching", "examples per step, accumulation, and how batches are drawn"),
    ("data", "which examples are learned from, their cleaning and their augmentation"),
    ("features", "how the inputs are encoded, scaled, combined and selected"),
    ("objective", "the loss that is minimised, its weights and its targets"),
];

const SPEED: [(&str, &str); 9] = [
    ("algorithm", "another way to get the same result with less work"),
    ("data structures", "containers, indexes, and how data lies in memory"),
    ("allocation", "fewer allocations and copies, and buffers that are reused"),
    ("caching", "not doing the same work twice within one run"),
    ("hot loops", "less work for each item: branches, calls, vectorisation"),
    ("concurrency", "threads, processes, and less waiting for locks"),
    ("io", "fewer and larger reads, writes, queries and system calls"),
    ("build", "compiler flags, runtime settings and start-up"),
    OTHER,
];

const OTHER: (&str, &str) = ("other", "whatever fits no other dimension");

const KERNEL: [(&str, &str); 7] = [
    ("tiling", "block sizes and loop order, so that data is reused while it is close"),
    ("memory access", "layout, packing, coalescing and prefetching"),
    ("vectorisation", "SIMD lanes, wide loads and matrix units"),
    ("parallelism", "how the work is split over threads and blocks"),
    ("fusion", "merging passes, so that intermediate values stay out of memory"),
    ("algorithm", "another way to compute the same result with less work"),
    ("launch settings", "grid shape, warps, stages and unrolling"),
];

impl Dimensions {
    pub const MOST: usize = 256;

    pub fn default_for(metric: &Metric) -> Self {
        Self::of(if metric.is_kernel_time() { &KERNEL } else { &TRAINING })
    }

    /// The dimensions that `init` writes.
    pub fn for_kind(kind: ProjectKind) -> Self {
        match kind {
            ProjectKind::LanguageModel => Self::extended(),
            ProjectKind::Ml => {
                let [optimizer, _, _, normalization, schedule, ..] = TRAINING;
                let [initialization, _, efficiency, _] = FURTHER;
                let shared = [normalization, schedule, initialization, efficiency, OTHER];
                Self::of(&[&[optimizer][..], &LEARNING, &shared].concat())
            }
            ProjectKind::Speed => Self::of(&SPEED),
        }
    }

    /// Those for a language model.
    pub fn extended() -> Self {
        Self::of(&[&TRAINING[..], &FURTHER].concat())
    }

    fn of(map: &[(&str, &str)]) -> Self {
        Self(
            map.iter()
                .map(|&(name, covers)| Dimension { name: name.into(), covers: covers.into() })
                .collect(),
        )
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Dimension> {
        self.0.iter()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.iter().position(|dimension| same_name(&dimension.name, name))
    }

    /// The map's own spelling of a name.
    pub fn resolve(&self, name: &str) -> Result<String> {
        let with_spaces = || self.position(&name.replace(['-', '_'], " "));
        let index = self.position(name).or_else(with_spaces).ok_or_else(|| {
            let names: Vec<&str> = self.iter().map(|dimension| dimension.name.as_str()).collect();
            problem(
                format!("unknown dimension `{name}`"),
                format!(
                    "use one of: {}. [dimensions] in duse.toml replaces this list",
                    names.join(", ")
                ),
            )
        })?;
        Ok(self[index].name.clone())
    }

    pub fn resolve_given(&self, name: Option<&str>) -> Result<Option<String>> {
        name.map(|name| self.resolve(name)).transpose()
    }
}

impl std::ops::Index<usize> for Dimensions {
    type Output = Dimension;

    fn index(&self, index: usize) -> &Dimension {
        &self.0[index]
    }
}

impl TryFrom<IndexMap<String, String>> for Dimensions {
    type Error = String;

    fn try_from(map: IndexMap<String, String>) -> Result<Self, String> {
        if map.len() > Self::MOST {
            return Err(format!("there are more than {} dimensions", Self::MOST));
        }
        let mut dimensions = Self(Vec::new());
        for (name, covers) in map {
            if name.trim().is_empty() || dimensions.position(&name).is_some() {
                return Err(format!("the dimension `{name}` is blank, or is listed twice"));
            }
            dimensions.0.push(Dimension { name, covers });
        }
        if dimensions.0.is_empty() {
            return Err("[dimensions] needs at least one line `name = \"what it covers\"`".into());
        }
        Ok(dimensions)
    }
}

pub fn same_name(one: &str, other: &str) -> bool {
    let (one, other) = (one.trim(), other.trim());
    if one.is_ascii() && other.is_ascii() {
        return one.eq_ignore_ascii_case(other);
    }
    one.to_lowercase() == other.to_lowercase()
}
