//! The tasks that are built into the binary.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::error::problem;
use crate::text::shown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Example {
    /// Single-precision matrix product, 256 × 256 × 256
    Matmul,
    /// Row-wise softmax, 64 × 4096
    Softmax,
    /// 3 × 3 convolution of a 32 × 64 image, from 16 channels to 32
    Conv2d,
}

macro_rules! task {
    ($name:literal) => {
        (
            $name,
            [
                ("task.toml", include_str!(concat!("../../examples/", $name, "/task.toml"))),
                ("reference.c", include_str!(concat!("../../examples/", $name, "/reference.c"))),
                ("starter.c", include_str!(concat!("../../examples/", $name, "/starter.c"))),
            ],
        )
    };
}

impl Example {
    fn contents(self) -> (&'static str, [(&'static str, &'static str); 3]) {
        match self {
            Self::Matmul => task!("matmul"),
            Self::Softmax => task!("softmax"),
            Self::Conv2d => task!("conv2d"),
        }
    }

    pub fn name(self) -> &'static str {
        self.contents().0
    }

    /// Never replaces a file that the user has changed.
    pub fn write(self, folder: &Path) -> Result<()> {
        let files = self.contents().1.map(|(name, text)| (folder.join(name), text));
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
