//! C or C++, as a file's name says.

use std::path::Path;

use anyhow::Result;

use crate::os::system;
use crate::support::error::misuse;

pub const NATIVE: &str =
    if cfg!(target_arch = "x86_64") { "-march=native" } else { "-mcpu=native" };
const HEADER_EXTENSIONS: [&str; 4] = ["h", "hpp", "hh", "hxx"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
}

impl Language {
    /// The language of a file, if its name tells.
    pub fn of(file: &Path) -> Option<Self> {
        Self::of_extension(file.extension()?.to_str()?)
    }

    pub fn of_extension(extension: &str) -> Option<Self> {
        match extension {
            "c" => Some(Self::C),
            "cpp" | "cc" | "cxx" => Some(Self::Cpp),
            _ => None,
        }
    }

    pub fn extension(self) -> &'static str {
        if self == Self::C { "c" } else { "cpp" }
    }

    /// Its name for the compiler's `-x`.
    pub fn name(self) -> &'static str {
        if self == Self::C { "c" } else { "c++" }
    }

    /// The variable that may name its compiler.
    pub fn variable(self) -> &'static str {
        if self == Self::C { "CC" } else { "CXX" }
    }

    /// The command in that variable, else the system's own.
    pub fn compiler(self) -> String {
        let named = std::env::var(self.variable()).ok().filter(|name| !name.trim().is_empty());
        named.unwrap_or_else(|| if self == Self::C { "cc" } else { "c++" }.to_owned())
    }

    /// The flags that build every kernel as a library.
    pub fn flags(self) -> Vec<String> {
        let of_c = (self == Self::C).then_some("-Werror=implicit-function-declaration");
        let flags = ["-O3", NATIVE, "-fPIC", "-shared"].into_iter().chain(of_c);
        flags.chain(system::LIBRARY_FLAGS.iter().copied()).map(str::to_owned).collect()
    }
}

pub fn is_header(path: &Path) -> bool {
    path.extension().is_some_and(|own| HEADER_EXTENSIONS.iter().any(|known| own == *known))
}

/// Fails for a CUDA source file, which neither of duse's own judges builds.
pub fn refuse_cuda(file: &Path) -> Result<()> {
    if file.extension().is_some_and(|extension| extension == "cu") {
        return Err(misuse(
            format!(
                "{} is CUDA, and duse builds no .cu file itself",
                file.file_name().unwrap_or_default().display()
            ),
            "to judge CUDA, use a PyTorch task with `--dsl cuda_c` and a Python candidate that builds \
             the kernel with `load_inline`, or give the task an `evaluator` of its own",
        ));
    }
    Ok(())
}
