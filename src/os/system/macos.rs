use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

use super::Entry;

/// Whether a keeper can adopt orphans. An orphan goes to launchd, so a keeper has to note its
/// descendants while their parents live.
pub const ADOPTS_ORPHANS: bool = false;
pub const RUNS_PYTORCH_TASKS: bool = false;
/// The flags for building a kernel. Apple's clang has no OpenMP, and its linker refuses a missing
/// symbol unasked.
pub const LIBRARY_FLAGS: &[&str] = &[];

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Does nothing. macOS has no such signal, so the child of a killed keeper runs on until duse
/// ends it.
pub fn end_with_parent() -> io::Result<()> {
    Ok(())
}

pub fn own_program() -> PathBuf {
    std::env::current_exe().unwrap_or("duse".into())
}

pub fn shared_memory(bytes: u64) -> io::Result<File> {
    let file = tempfile::tempfile()?;
    file.set_len(bytes).map(|()| file)
}

/// Writes a file through to the disk. A network share does not offer the full flush that comes
/// first.
pub fn sync(file: &File) -> io::Result<()> {
    file.sync_data().or_else(|_| Ok(rustix::fs::fsync(file)?))
}

pub fn short_path(_: &File, folder: &Path) -> PathBuf {
    folder.to_owned()
}

/// Reads something of each live process that is `wanted`.
fn look<T>(
    wanted: ProcessesToUpdate<'_>,
    details: ProcessRefreshKind,
    read: impl Fn(&sysinfo::Process) -> Option<T>,
) -> Vec<T> {
    let mut system = System::new();
    system.refresh_processes_specifics(wanted, true, details.without_tasks());
    let is_live =
        |own: &&sysinfo::Process| own.parent().is_some() && own.status() != ProcessStatus::Zombie;
    system.processes().values().filter(is_live).filter_map(read).collect()
}

fn entry(process: &sysinfo::Process) -> Option<Entry> {
    Some(Entry {
        id: process.pid().as_u32(),
        parent: process.parent()?.as_u32(),
        started: process.start_time(),
        name: process.name().to_string_lossy().into_owned(),
    })
}

/// macOS tells no one but root which files are opened.
pub struct OpenedFiles;

impl OpenedFiles {
    pub fn in_folders(_: &[PathBuf]) -> Option<Self> {
        None
    }

    pub fn take(&self) -> std::collections::BTreeSet<PathBuf> {
        Default::default()
    }
}

pub fn processes() -> Vec<Entry> {
    look(ProcessesToUpdate::All, ProcessRefreshKind::nothing(), entry)
}

pub fn process(id: u32) -> Option<Entry> {
    look(ProcessesToUpdate::Some(&[Pid::from_u32(id)]), ProcessRefreshKind::nothing(), entry).pop()
}

/// The processes that were started with `variable`, which has the form `NAME=VALUE`.
pub fn processes_with(variable: &str) -> Vec<Entry> {
    let details = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
    look(ProcessesToUpdate::All, details, |process| {
        entry(process).filter(|_| process.environ().iter().any(|own| own == variable))
    })
}

pub fn resident_bytes(id: u32) -> Option<u64> {
    let details = ProcessRefreshKind::nothing().with_memory();
    look(ProcessesToUpdate::Some(&[Pid::from_u32(id)]), details, |own| Some(own.memory())).pop()
}

fn text(bytes: &[u8]) -> Option<String> {
    Some(CStr::from_bytes_until_nul(bytes).ok()?.to_string_lossy().into_owned())
}

/// A sysctl's value, padded with zeros.
fn sysctl<const N: usize>(name: &CStr) -> Option<[u8; N]> {
    let (mut value, mut size, nothing) = ([0; N], N, std::ptr::null_mut());
    // SAFETY: the size is the buffer's, and nothing is set.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), value.as_mut_ptr().cast(), &raw mut size, nothing, 0)
    };
    (status == 0).then_some(value)
}

pub fn cpu_name() -> Option<String> {
    text(&sysctl::<256>(c"machdep.cpu.brand_string")?)
}

/// The vector units and the caches.
pub fn cpu_features() -> Vec<String> {
    let number = |name| sysctl(name).map(u64::from_le_bytes).filter(|number| *number > 0);
    let units = [
        ("neon", c"hw.optional.neon"),
        ("avx2", c"hw.optional.avx2_0"),
        ("fma", c"hw.optional.fma"),
    ];
    let caches = [("L1", c"hw.l1dcachesize"), ("L2", c"hw.l2cachesize")];
    let units = units.map(|(unit, name)| number(name).map(|_| unit.to_owned()));
    let caches = caches.map(|(level, name)| Some(format!("{level} {}K", number(name)? >> 10)));
    units.into_iter().chain(caches).flatten().collect()
}
