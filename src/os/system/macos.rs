use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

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

/// Does nothing. macOS has no such signal, so a keeper that is itself killed leaves its child
/// running.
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

pub fn process_ids() -> Vec<u32> {
    const SPARE: usize = 256;
    // SAFETY: with no buffer, the call only counts.
    let count = unsafe { libc::proc_listallpids(std::ptr::null_mut(), 0) };
    let mut ids = vec![0_u32; count.max(0) as usize + SPARE];
    // SAFETY: the size is the buffer's, in bytes.
    let count =
        unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), size_of_val(&*ids) as c_int) };
    ids.truncate(count.max(0) as usize);
    ids
}

/// None for a zombie too.
///
/// # Safety
///
/// `T` is the plain struct that `flavour` fills in.
unsafe fn info<T>(id: u32, flavour: c_int) -> Option<T> {
    let (id, size) = (id.try_into().ok()?, size_of::<T>() as c_int);
    // SAFETY: zeros are a value of such a struct, and the size is its own.
    unsafe {
        let mut info: T = std::mem::zeroed();
        (libc::proc_pidinfo(id, flavour, 0, (&raw mut info).cast(), size) == size).then_some(info)
    }
}

pub fn process(id: u32) -> Option<Entry> {
    // SAFETY: the flavour is that of the struct.
    let info: libc::proc_bsdinfo = unsafe { info(id, libc::PROC_PIDTBSDINFO) }?;
    Some(Entry {
        parent: info.pbi_ppid,
        started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
        name: text(&info.pbi_comm.map(|byte| byte as u8)).unwrap_or_default(),
    })
}

pub fn resident_bytes(id: u32) -> Option<u64> {
    // SAFETY: the flavour is that of the struct.
    let info: libc::proc_taskinfo = unsafe { info(id, libc::PROC_PIDTASKINFO) }?;
    Some(info.pti_resident_size)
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

/// Always false. Another process's environment is not read on macOS, so a killed keeper's tree is
/// left running.
pub fn has_in_environment(_id: u32, _entry: &str) -> bool {
    false
}
