//! The operating system: files, locks, git, processes, the sandbox, Slurm and devices.

pub mod cluster_lock;
pub mod device;
pub mod files;
pub mod folders;
pub mod git;
pub mod hugging_face;
pub mod lock;
pub mod machine;
pub mod process;
pub mod sandbox;
pub mod scratch;
pub mod secrets;
pub mod signals;
pub mod slurm;
pub mod suspension;
pub mod system;
pub mod toolchain;
