use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, inotify, memfd_create};
use rustix::process::{Signal, getpid, set_child_subreaper, set_parent_process_death_signal};

use super::Entry;

pub const ADOPTS_ORPHANS: bool = true;
/// Whether PyTorch tasks run here. The Python harness forks after importing torch, and shares
/// tensors through `memfd_create`.
pub const RUNS_PYTORCH_TASKS: bool = true;
/// The flags for building a kernel: OpenMP, and an error for a symbol that is missing.
pub const LIBRARY_FLAGS: &[&str] = &["-fopenmp", "-Wl,-z,defs"];

pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Has this process killed when its parent ends. It is safe between fork and exec.
pub fn end_with_parent() -> io::Result<()> {
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// The path that starts this program again. It works after the binary is replaced, and a child does
/// not carry duse's name, so `pkill duse` leaves a keeper alive to clean up.
pub fn own_program() -> PathBuf {
    "/proc/self/exe".into()
}

/// A block of memory to share. Its size is sealed, so that no process can pull pages from under
/// another.
pub fn shared_memory(bytes: u64) -> io::Result<File> {
    let file =
        File::from(memfd_create("buffers", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(bytes)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

pub fn sync(file: &File) -> io::Result<()> {
    file.sync_data()
}

/// A short path to an open folder, since that of a socket in it may have only about 100 bytes.
pub fn short_path(open: &File, _: &Path) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}

/// Hears of the files that any process on this machine opens in some folders.
pub struct OpenedFiles {
    queue: OwnedFd,
    folders: HashMap<i32, PathBuf>,
}

impl OpenedFiles {
    /// None if the system has no watch to give. A folder that does not exist is left out.
    pub fn in_folders(folders: &[PathBuf]) -> Option<Self> {
        let queue =
            inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok()?;
        let watch = |folder: &PathBuf| {
            Some((
                inotify::add_watch(&queue, folder, inotify::WatchFlags::OPEN).ok()?,
                folder.clone(),
            ))
        };
        Some(Self { folders: folders.iter().filter_map(watch).collect(), queue })
    }

    /// Those that were opened since the last call.
    pub fn take(&self) -> BTreeSet<PathBuf> {
        let (mut buffer, mut opened) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
        let mut events = inotify::Reader::new(&self.queue, &mut buffer);
        while let Ok(event) = events.next() {
            if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) {
                opened.insert(folder.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
        opened
    }
}

pub fn processes() -> Vec<Entry> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| process(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// A live process, from the fields in proc_pid_stat(5).
pub fn process(id: u32) -> Option<Entry> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split(' ').collect();
    // A process whose first thread has ended shows as a zombie while its other threads run on.
    if ["Z", "X"].contains(fields.first()?) && fields.get(17)?.parse::<u32>().ok()? <= 1 {
        return None;
    }
    Some(Entry {
        id,
        parent: fields.get(1)?.parse().ok()?,
        started: fields.get(19)?.parse().ok()?,
        name: name.to_owned(),
    })
}

/// The processes that were started with `variable`, which has the form `NAME=VALUE`.
pub fn processes_with(variable: &str) -> Vec<Entry> {
    let has_it = |entry: &Entry| {
        let environment = fs::read(format!("/proc/{}/environ", entry.id)).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|own| own == variable.as_bytes())
    };
    processes().into_iter().filter(has_it).collect()
}

/// A process's resident memory, without mapped files, which every fork of a large program would
/// count again. Shared buffers count half, since the judge and a runner both map them.
pub fn resident_bytes(id: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kilobytes =
        |key: &str| status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok();
    Some(1024 * (kilobytes("RssAnon:")? + kilobytes("RssShmem:")? / 2))
}

fn cpu_field(name: &str) -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, value) = info.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().to_owned())
}

pub fn cpu_name() -> Option<String> {
    cpu_field("model name")
}

/// The vector units and the caches.
pub fn cpu_features() -> Vec<String> {
    const VECTOR_UNITS: &str =
        "avx2 fma avx512f avx512bw avx512_vnni avx512_bf16 amx_tile asimd sve sve2";
    let flags = cpu_field("flags").or_else(|| cpu_field("Features")).unwrap_or_default();
    let units = VECTOR_UNITS.split(' ').filter(|unit| flags.split(' ').any(|flag| flag == *unit));
    let cache = |index| {
        let folder = format!("/sys/devices/system/cpu/cpu0/cache/index{index}");
        let read = |name| fs::read_to_string(format!("{folder}/{name}")).ok();
        let holds_data = read("type")?.trim() != "Instruction";
        holds_data.then_some(format!("L{} {}", read("level")?.trim(), read("size")?.trim()))
    };
    units.map(str::to_owned).chain((0..4).filter_map(cache)).collect()
}
