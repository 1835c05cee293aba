//! The languages that a PyTorch task's candidates are written in, and what each needs.

use std::path::PathBuf;

use anyhow::Result;

use super::messages::{DeviceKind, Machine};
use crate::os::toolchain::find_program;
use crate::support::error::{misuse, problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language {
    pub name: &'static str,
    device: DeviceKind,
    programs: &'static [&'static str],
}

pub const TRITON_CUDA: Language =
    Language { name: "triton_cuda", device: DeviceKind::Cuda, programs: &["cc"] };

/// Every language. The first for a kind of device is its default.
const LANGUAGES: [Language; 4] = [
    TRITON_CUDA,
    Language { name: "cuda_c", device: DeviceKind::Cuda, programs: &["nvcc", "c++", "ninja"] },
    Language { name: "cpp", device: DeviceKind::Cpu, programs: &["cc"] },
    Language { name: "triton_ascend", device: DeviceKind::Npu, programs: &[] },
];

impl Language {
    pub fn choose(dsl: Option<&str>, device: DeviceKind) -> Result<Self> {
        let is_wanted = |own: &Self| dsl.map_or(own.device == device, |dsl| dsl == own.name);
        LANGUAGES.into_iter().find(is_wanted).ok_or_else(|| {
            misuse(
                "a PyTorch task takes --dsl triton_cuda, cuda_c, cpp or triton_ascend",
                "other languages go through a task with its own evaluator",
            )
        })
    }

    pub fn is_triton(self) -> bool {
        self.name.starts_with("triton")
    }

    /// Fails if the device, a package or a program is missing.
    pub fn ensure_usable(self, machine: &Machine, is_interpreted: bool) -> Result<()> {
        let Self { name, device, programs } = self;
        if device != machine.kind && !is_interpreted {
            return Err(problem(
                format!("{name} needs a {} device, and torch finds none", device.as_str()),
                "check --devices and the driver, or use --dsl cpp",
            ));
        }
        let no_triton = (self.is_triton() && machine.triton.is_none()).then_some("triton");
        // Triton compiles its launcher against it, and `load_inline` its module.
        let no_headers =
            (machine.kind == DeviceKind::Cuda && !machine.has_headers).then_some("Python.h");
        let no_program = programs.iter().copied().find(|name| machine.find_program(name).is_none());
        match no_triton.or(no_headers).or(no_program) {
            Some(missing) => Err(problem(
                format!("{name} needs {missing}, which is not installed"),
                "install it, or choose another --dsl",
            )),
            None => Ok(()),
        }
    }
}

impl Machine {
    /// The folders beyond `PATH` with programs for a candidate: the interpreter's, since its
    /// environment may not be active, and the CUDA toolkit's.
    pub(super) fn program_folders(&self) -> [PathBuf; 2] {
        let toolkit = std::env::var_os("CUDA_HOME").map_or("/usr/local/cuda".into(), PathBuf::from);
        [self.programs.clone(), toolkit.join("bin")]
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        let mut beside = self.program_folders().into_iter().map(|folder| folder.join(name));
        find_program(name).or_else(|| beside.find(|file| file.exists()))
    }
}
