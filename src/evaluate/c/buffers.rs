//! A kernel's arguments as bytes: their types, and drawing new values for them.

use std::fmt::Display;

use half::{bf16, f16};
use num_traits::AsPrimitive;
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use crate::evaluate::plan::{Plan, Tolerance};

/// The bytes of several buffers.
pub type Contents = Vec<Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Element {
    #[serde(alias = "fp16", alias = "float16", alias = "half")]
    F16,
    #[serde(alias = "bfloat16")]
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I32,
    U32,
    I64,
    Bool,
}

/// Runs `$body` with `$type` naming the element's Rust type.
macro_rules! with_type {
    ($element:expr, $type:ident => $body:expr) => {
        match $element {
            Element::F16 => {
                type $type = f16;
                $body
            }
            Element::Bf16 => {
                type $type = bf16;
                $body
            }
            Element::F32 => {
                type $type = f32;
                $body
            }
            Element::F64 => {
                type $type = f64;
                $body
            }
            Element::I8 => {
                type $type = i8;
                $body
            }
            Element::U8 | Element::Bool => {
                type $type = u8;
                $body
            }
            Element::I32 => {
                type $type = i32;
                $body
            }
            Element::U32 => {
                type $type = u32;
                $body
            }
            Element::I64 => {
                type $type = i64;
                $body
            }
        }
    };
}

impl Element {
    pub fn size(self) -> usize {
        with_type!(self, T => size_of::<T>())
    }

    pub fn is_float(self) -> bool {
        self.is_half() || matches!(self, Self::F32 | Self::F64)
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    pub fn tolerance(self, plan: &Plan) -> Tolerance {
        match self {
            Self::F16 => plan.tolerances.fp16,
            Self::Bf16 => plan.tolerances.bf16,
            Self::F64 => plan.tolerances.fp64,
            _ => plan.tolerances.fp32,
        }
    }

    /// A float's distance from 1 to the next number.
    pub fn epsilon(self) -> f64 {
        match self {
            Self::F16 => f16::EPSILON.into(),
            Self::Bf16 => bf16::EPSILON.into(),
            Self::F64 => f64::EPSILON,
            _ => f32::EPSILON.into(),
        }
    }

    pub fn bounds(self) -> (f64, f64) {
        if self == Self::Bool {
            (0.0, 1.0)
        } else {
            with_type!(self, T => (T::MIN.as_(), T::MAX.as_()))
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Vec<f64> {
        with_type!(self, T => bytes.as_chunks().0.iter().map(|&chunk| AsPrimitive::<f64>::as_(T::from_ne_bytes(chunk))).collect())
    }

    pub fn encode(self, count: usize, mut value: impl FnMut(usize) -> f64) -> Vec<u8> {
        with_type!(self, T => (0..count).map(|index| AsPrimitive::<T>::as_(value(index)).to_ne_bytes()).collect::<Vec<_>>().into_flattened())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Input,
    /// An input that has the same values in every call of one runner.
    Constant,
    Output,
    /// An output that holds data on entry.
    Inout,
}

impl Role {
    pub fn is_output(self) -> bool {
        matches!(self, Self::Output | Self::Inout)
    }

    /// Whether the buffer holds data on entry.
    pub fn is_drawn(self) -> bool {
        self != Self::Output
    }

    /// Whether that data is new in each call.
    pub fn varies(self) -> bool {
        matches!(self, Self::Input | Self::Inout)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    pub name: String,
    pub element: Element,
    pub shape: Vec<usize>,
    pub range: Option<(f64, f64)>,
    pub role: Role,
}

impl Buffer {
    pub fn count(&self) -> usize {
        self.shape.iter().fold(1, |count, extent| extent.saturating_mul(count))
    }

    pub fn bytes(&self) -> usize {
        self.count().saturating_mul(self.element.size())
    }

    /// Whether the task leaves the size of this input's values open.
    pub fn is_unbounded_float(&self) -> bool {
        self.role.is_drawn() && self.element.is_float() && self.range.is_none()
    }

    /// New values, or for an output without data what no kernel could mistake for a result.
    pub fn draw(&self, rng: &mut impl Rng) -> Vec<u8> {
        let (least, most) = self.element.bounds();
        match (self.role.is_drawn(), self.element.is_float()) {
            (true, true) => {
                let Some((low, high)) = self.range else {
                    return self.element.encode(self.count(), |_| rng.sample(StandardNormal));
                };
                self.element.encode(self.count(), |_| {
                    let share: f64 = rng.random();
                    low * (1.0 - share) + high * share
                })
            }
            (true, false) => {
                let (low, high) = self.range.unwrap_or((least.max(-128.0), most.min(255.0)));
                self.element
                    .encode(self.count(), |_| rng.random_range(low as i64..=high as i64) as f64)
            }
            (false, true) => self.element.encode(self.count(), |_| f64::NAN),
            (false, false) => {
                let mut bytes = vec![0; self.bytes()];
                rng.fill_bytes(&mut bytes);
                bytes
            }
        }
    }

    /// Its name, type and range, with a shape in numbers or as the task writes it.
    pub fn describe(&self, shape: &[impl Display]) -> String {
        let range =
            self.range.map(|(low, high)| format!(", from {low} to {high}")).unwrap_or_default();
        let shape = Vec::from_iter(shape.iter().map(ToString::to_string)).join(", ");
        format!("{}: {}[{shape}]{range}", self.name, format!("{:?}", self.element).to_lowercase())
    }

    /// An element's name, such as `c[3][17]`.
    pub fn element_name(&self, mut index: usize) -> String {
        let mut subscripts = String::new();
        for extent in self.shape.iter().rev() {
            subscripts.insert_str(0, &format!("[{}]", index % extent));
            index /= extent;
        }
        format!("{}{subscripts}", self.name)
    }
}
