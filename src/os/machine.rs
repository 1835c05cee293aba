//! Facts about this machine.

use super::system;

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The operating system and its release.
pub fn describe_system() -> String {
    let names = rustix::system::uname();
    format!("{} {}", names.sysname().to_string_lossy(), names.release().to_string_lossy())
}

pub fn cpu_name() -> String {
    system::cpu_name().unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The processor, as a kernel's author needs to know it.
pub fn describe_cpu() -> String {
    let facts = [cpu_name(), std::env::consts::ARCH.to_owned(), format!("{} cores", cores())];
    [&facts[..], &system::cpu_features()].concat().join(", ")
}

pub fn memory_bytes() -> u64 {
    // SAFETY: sysconf takes no pointer.
    let (pages, size) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    pages.max(0) as u64 * size.max(0) as u64
}
