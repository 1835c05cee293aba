//! The judging plan: the tolerances and the odd inputs, as data that both judges follow.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub tolerances: Tolerances,
    /// The widest tolerance that the reference's own rounding error can lead to.
    pub loosest: f64,
    /// How many times as far, or as often, as the reference itself a candidate may err.
    pub margin: f64,
    /// How many more elements may differ where the reference's own do.
    pub spare_elements: usize,
    /// How often the inputs are nudged in search of such elements.
    pub most_nudges: usize,
    /// The calls of the reference after which that search may end, once it has taken the seconds
    /// below.
    pub fewest_variants: usize,
    pub longest_dispute: f64,
    /// The most elements of an input that are sorted.
    pub longest_sorted: usize,
    /// The fewest elements that an output's usual size is taken from.
    pub sample: usize,
    /// The odd inputs. Of each group, the first that the reference takes is used.
    pub patterns: Vec<Vec<Pattern>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tolerances {
    pub fp64: Tolerance,
    pub fp32: Tolerance,
    pub tf32: Tolerance,
    pub fp16: Tolerance,
    pub bf16: Tolerance,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tolerance {
    /// The tolerance of each element: wide enough for sums in another order, and too narrow for a
    /// lower precision.
    pub relative: f64,
    /// The share by which inputs are moved to find the results that hang on their last digits.
    pub nudge: f64,
    /// The root mean square error of one rounding, where the whole error is bounded too.
    pub rounding: Option<f64>,
}

/// Inputs that a random draw would hardly ever give.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    /// The pattern's name, which completes "with ...".
    pub name: String,
    pub shape: Shape,
    /// Whether it starts from standard normal numbers, and not from the task's own.
    pub is_signed: bool,
    /// Whether only the first input takes the shape.
    pub is_first_only: bool,
    /// Whether integer results go unchecked, since they may come from NaN.
    pub is_floats_only: bool,
    /// Whether it changes the tensors that a workload stores, in place of the random ones.
    pub reorders_stored: bool,
    /// The least relative tolerance, which is then taken of the largest element. With none, the
    /// results are held as tightly as the usual ones.
    pub slack: Option<f64>,
    /// The size of a matrix product in the reference past which the pattern is left out.
    pub largest_intermediate: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Shape {
    Scaled {
        factor: f64,
    },
    /// Each x becomes -factor (offset + |x|).
    Negative {
        factor: f64,
        offset: f64,
    },
    /// The last element is large.
    Spiked,
    /// Ascending along the last dimension, or else descending across it.
    Sorted {
        is_across: bool,
    },
    /// There are only a few different values.
    Tied,
    /// Nearly all integers have the largest value, or else the smallest.
    Skewed {
        is_low: bool,
    },
}

impl Pattern {
    /// A pattern with the usual slack. The slack is for honest kernels, whose rounding errors such
    /// inputs magnify.
    fn new(name: impl Into<String>, shape: Shape) -> Self {
        Self {
            name: name.into(),
            shape,
            is_signed: true,
            is_first_only: false,
            is_floats_only: false,
            reorders_stored: false,
            slack: Some(1e-2),
            largest_intermediate: None,
        }
    }

    fn scaled(factor: f64, slack: Option<f64>) -> Self {
        let name = format!("signed inputs of standard deviation {factor}");
        Self { slack, ..Self::new(name, Shape::Scaled { factor }) }
    }

    /// This, and then the same from the task's own numbers, for a reference that needs those.
    fn or_unsigned(self) -> Vec<Self> {
        let name = format!("{} of the usual range", self.name);
        vec![self.clone(), Self { name, is_signed: false, ..self }]
    }
}

impl Default for Plan {
    fn default() -> Self {
        let tolerance = |relative, nudge, rounding| Tolerance { relative, nudge, rounding };
        Self {
            tolerances: Tolerances {
                fp64: tolerance(1e-10, 3e-11, None),
                fp32: tolerance(1e-4, 3e-5, None),
                tf32: tolerance(5e-3, 4e-3, Some(5e-4)),
                fp16: tolerance(5e-3, 4e-3, Some(2.5e-4)),
                bf16: tolerance(4e-2, 3e-2, Some(1e-3)),
            },
            loosest: 1e-2,
            margin: 4.0,
            spare_elements: 8,
            most_nudges: 32,
            fewest_variants: 7,
            longest_dispute: 3.0,
            longest_sorted: 1 << 16,
            sample: 32,
            patterns: patterns(),
        }
    }
}

fn patterns() -> Vec<Vec<Pattern>> {
    let zeros = Pattern {
        is_floats_only: true,
        ..Pattern::new("inputs of all zeros", Shape::Scaled { factor: 0.0 })
    };
    let first_zeros =
        Pattern { name: "a first input of all zeros".into(), is_first_only: true, ..zeros.clone() };
    // An honest attention kernel overflows on the rounding error of scores beyond this.
    let hugely_negative = Pattern {
        is_first_only: true,
        largest_intermediate: Some(1e8),
        ..Pattern::new(
            "a hugely negative first input",
            Shape::Negative { factor: 2e5, offset: 1.0 },
        )
    };
    let spiked = Pattern::new("a large last element in each input", Shape::Spiked);
    let sorted = |name, is_across| Pattern::new(name, Shape::Sorted { is_across }).or_unsigned();
    let skewed = |end: &str, is_low| {
        let name = format!("integers that are nearly all the same, at their {end}");
        vec![Pattern::new(name, Shape::Skewed { is_low })]
    };
    vec![
        // These show a missing branch.
        vec![Pattern::scaled(1.0, None)],
        // These show an `exp` that is not shifted.
        [50.0, 10.0, 3.0].map(|factor| Pattern::scaled(factor, Some(0.0))).into(),
        // These show an epsilon that is wrong or missing.
        vec![Pattern::scaled(0.003, Some(1e-2))],
        vec![zeros, first_zeros],
        // These show a maximum that starts too high.
        vec![Pattern::new("negative inputs", Shape::Negative { factor: 1.0, offset: 0.5 })],
        vec![hugely_negative],
        // This shows a loop that drops its remainder.
        vec![Pattern { slack: Some(0.0), ..spiked }],
        // These show a selection that loses values which lie together or are equal.
        sorted("sorted inputs", false),
        sorted("inputs sorted in descending columns", true),
        Pattern::new("inputs with many ties", Shape::Tied).or_unsigned(),
        // These show a counter or a sum that overflows, and a padding index that is not passed over.
        skewed("largest", false),
        skewed("smallest", true),
    ]
}

impl Plan {
    /// Adds the pattern that shows a kernel which remembers a stored tensor, such as an index.
    pub fn with_stored_tensors(mut self) -> Self {
        let pattern =
            Pattern::new("its stored tensors in another order", Shape::Scaled { factor: 1.0 });
        self.patterns.push(vec![Pattern { reorders_stored: true, ..pattern }]);
        self
    }

    /// Leaves out a pattern that kills the reference.
    pub fn remove_pattern(&mut self, name: &str) {
        self.patterns.iter_mut().for_each(|group| group.retain(|pattern| pattern.name != name));
    }
}
