//! The examples that are built into the binary.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::os::files::shown;
use crate::support::error::problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Example {
    /// Single-precision matrix product, 256 × 256 × 256
    Matmul,
    /// Row-wise softmax, 64 × 4096
    Softmax,
    /// 3 × 3 convolution of a 32 × 64 image, from 16 channels to 32
    Conv2d,
    /// A residual sum fused with an RMS norm, in Triton: on a GPU, or else under its interpreter
    TritonNorm,
    /// A half-precision matrix product in Triton: on a GPU, or else under its interpreter
    TritonMatmul,
    /// A language model in plain Python that trains on the CPU for 5 s, for `try` and `loop`
    TinyLm,
}

macro_rules! embed {
    ($name:literal: $($file:literal),*) => {
        ($name, &[$(($file, include_str!(concat!("../../../examples/", $name, "/", $file)))),*])
    };
}

impl Example {
    fn contents(self) -> (&'static str, &'static [(&'static str, &'static str)]) {
        match self {
            Self::Matmul => embed!("matmul": "task.toml", "reference.c", "starter.c"),
            Self::Softmax => embed!("softmax": "task.toml", "reference.c", "starter.c"),
            Self::Conv2d => embed!("conv2d": "task.toml", "reference.c", "starter.c"),
            Self::TritonNorm => embed!("triton-norm": "task.toml", "reference.py", "starter.py"),
            Self::TritonMatmul => {
                embed!("triton-matmul": "task.toml", "reference.py", "starter.py")
            }
            Self::TinyLm => embed!("tiny-lm": "train.py", "prepare.py", ".gitignore"),
        }
    }

    /// Accepts the names of the kernel tasks.
    pub fn kernels() -> impl TypedValueParser<Value = Self> {
        let tasks = Self::value_variants().iter().filter(|example| **example != Self::TinyLm);
        PossibleValuesParser::new(tasks.filter_map(Self::to_possible_value))
            .try_map(|name| Self::from_str(&name, true))
    }

    pub fn name(self) -> &'static str {
        self.contents().0
    }

    /// Writes the example's files. Never replaces a file that the user has changed.
    pub fn write(self, folder: &Path) -> Result<()> {
        let files: Vec<_> =
            self.contents().1.iter().map(|(name, text)| (folder.join(name), text)).collect();
        if let Some((path, _)) =
            files.iter().find(|(path, text)| fs::read(path).is_ok_and(|own| own != text.as_bytes()))
        {
            return Err(problem(
                format!("{} exists, and differs from the example", shown(path)),
                "name another folder",
            ));
        }
        fs::create_dir_all(folder)
            .and_then(|()| files.iter().try_for_each(|(path, text)| fs::write(path, text)))
            .with_context(|| format!("cannot write to {}", shown(folder)))
    }
}
