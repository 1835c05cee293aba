//! Confines code that nobody has read.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod native;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use self::native::{Rules, ensure_available};
use super::secrets::is_secret;

const PASSED_NAMES: [&str; 17] = [
    "PATH",
    "LANG",
    "TZ",
    "CC",
    "CXX",
    "CPATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "MAX_JOBS",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
];
const PASSED_PREFIXES: [&str; 13] = [
    "LC_",
    "CUDA",
    "NVIDIA_",
    "NVCC_",
    "TORCH",
    "PYTORCH_",
    "TRITON_",
    "OMP_",
    "MKL_",
    "OPENBLAS_",
    "ASCEND_",
    "ROCM_",
    "HSA_",
];

/// What a confined process may use, beside the system's files and the toolchain.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub readable: Vec<PathBuf>,
    /// Folders whose names of files can be read, at any depth, but not the files themselves.
    pub listable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Whether the device files are open, with what their drivers need.
    pub accelerators: bool,
    pub largest_file: u64,
}

/// The variables that toolchains need, and no others.
pub fn passed_environment() -> impl Iterator<Item = (OsString, OsString)> {
    let is_passed = |name: &str| {
        PASSED_NAMES.contains(&name)
            || PASSED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    std::env::vars_os().filter(move |(name, _)| {
        name.to_str().is_some_and(|name| is_passed(name) && !is_secret(name))
    })
}

/// Sends everything that would be cached in the user's home to the scratch folder.
pub fn scratch_environment(scratch: &Path) -> BTreeMap<&'static str, PathBuf> {
    let homes = ["HOME", "TMPDIR", "DUSE_SCRATCH"].map(|name| (name, scratch.to_owned()));
    let caches = [
        "XDG_CACHE_HOME",
        "TORCH_EXTENSIONS_DIR",
        "TORCHINDUCTOR_CACHE_DIR",
        "TRITON_CACHE_DIR",
        "CUDA_CACHE_PATH",
    ];
    homes
        .into_iter()
        .chain(caches.map(|name| (name, scratch.join(".cache").join(name.to_lowercase()))))
        .collect()
}

impl std::str::FromStr for Rules {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text)
    }
}
