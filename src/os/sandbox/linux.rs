//! Landlock for files and signals, seccomp for the network.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use landlock::{ABI, Access, AccessFs, BitFlags, Scope};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};
use serde::{Deserialize, Serialize};

use super::Policy;
use crate::os::{hugging_face, toolchain};

/// The oldest version of Landlock that will do. Before Linux 6.2, Landlock cannot stop a file from
/// being truncated.
const OLDEST_ABI: i64 = 3;
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const ACCELERATORS: [&str; 8] =
    ["nvidia", "dxg", "kfd", "dri", "davinci", "devmm_svm", "hisi_hdc", "shm"];

/// The instructions of a BPF program.
type Filter = Vec<(u16, u8, u8, u32)>;

/// A policy in the kernel's terms, which the Python harness applies to its forks as well.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rules {
    handled: u64,
    scoped: u64,
    paths: Vec<(PathBuf, u64)>,
    filters: Vec<Filter>,
    largest_file: u64,
}

/// Fails, with the reason, if this system cannot confine code.
pub fn ensure_available() -> Result<()> {
    abi().map(drop)
}

fn abi() -> Result<ABI> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag, the call reads no memory.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, VERSION) };
    ensure!(version > 0, "this system does not offer Landlock ({})", io::Error::last_os_error());
    ensure!(version >= OLDEST_ABI, "this system's Landlock is older than that of Linux 6.2");
    // Later versions add rights that these rules do not know of.
    Ok(ABI::from(version.min(6) as i32))
}

impl Policy {
    pub fn rules(&self) -> Result<Rules> {
        let abi = abi()?;
        let (all, read) = (AccessFs::from_all(abi), AccessFs::from_read(abi));
        let write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        let overwrite =
            (read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev) & all;
        let (mut grants, tokens) = (Vec::new(), hugging_face::token_files());
        for path in toolchain::readable().iter().chain(&self.readable) {
            grant_without(path, &tokens, read, &mut grants);
        }
        grants.extend(self.listable.iter().map(|path| (path.clone(), AccessFs::ReadDir.into())));
        grants.extend(self.writable.iter().map(|path| (path.clone(), write)));
        grants.extend(DEVICES.map(|path| (path.into(), overwrite)));
        if self.accelerators {
            let nodes = std::fs::read_dir("/dev").into_iter().flatten().flatten();
            let nodes = nodes.filter(|node| {
                ACCELERATORS
                    .iter()
                    .any(|name| node.file_name().as_bytes().starts_with(name.as_bytes()))
            });
            grants.extend(nodes.map(|node| {
                (node.path(), if node.file_name() == "shm" { write } else { overwrite })
            }));
            // CUDA names its threads through /proc. For root, all of /proc would include the kernel's settings.
            let could_set_kernel =
                rustix::fs::access("/proc/sys/kernel/core_pattern", rustix::fs::Access::WRITE_OK)
                    .is_ok();
            grants.push((
                if could_set_kernel { "/proc/self/task" } else { "/proc" }.into(),
                overwrite,
            ));
        }
        let fitted = grants.into_iter().filter_map(|(path, access)| {
            let access = if path.metadata().ok()?.is_dir() {
                access
            } else {
                access & AccessFs::from_file(abi)
            };
            path.to_str().is_some().then_some((path, access.bits()))
        });
        Ok(Rules {
            handled: all.bits(),
            scoped: Scope::from_all(abi).bits(),
            paths: fitted.collect(),
            filters: filters().context("cannot build the system call filter")?,
            largest_file: self.largest_file,
        })
    }
}

/// Grants `path`, but for the hidden files in it. Landlock can only allow, so each folder above
/// such a file is granted entry by entry.
fn grant_without(
    path: &Path,
    hidden: &[PathBuf],
    access: BitFlags<AccessFs>,
    grants: &mut Vec<(PathBuf, BitFlags<AccessFs>)>,
) {
    let real = if hidden.is_empty() { None } else { path.canonicalize().ok() };
    let Some(real) = real.filter(|real| hidden.iter().any(|file| file.starts_with(real))) else {
        return grants.push((path.to_owned(), access));
    };
    let Ok(entries) = std::fs::read_dir(&real) else { return };
    grants.push((real, AccessFs::ReadDir.into()));
    // A rule on a link would open what it points to.
    for entry in entries.flatten().filter(|entry| !entry.path().is_symlink()) {
        grant_without(&entry.path(), hidden, access, grants);
    }
}

/// The seccomp programs. CUDA opens a local stream socket when it starts, so that much is allowed.
/// It connects nowhere.
fn filters() -> Result<Vec<Filter>> {
    let rule = |argument, test, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            test,
            value as u64,
        )?])
    };
    // A datagram socket can send to an address without connecting. SOCK_RAW makes one too.
    let reaches_out = || {
        Ok::<_, seccompiler::BackendError>(vec![
            rule(0, SeccompCmpOp::Ne, libc::AF_UNIX)?,
            rule(1, SeccompCmpOp::MaskedEq(2), libc::SOCK_DGRAM)?,
        ])
    };
    let mut denied = BTreeMap::from([
        (libc::SYS_socket, reaches_out()?),
        (libc::SYS_socketpair, reaches_out()?),
    ]);
    let others = [
        libc::SYS_io_uring_setup,
        libc::SYS_ptrace,
        libc::SYS_process_vm_writev,
        libc::SYS_keyctl,
        libc::SYS_request_key,
        libc::SYS_bpf,
    ];
    denied.extend(others.map(|call| (call, Vec::new())));
    let refused = BTreeMap::from([(libc::SYS_connect, Vec::new())]);
    let compile = |(calls, errno): (_, i32)| -> Result<_> {
        let filter = SeccompFilter::new(
            calls,
            SeccompAction::Allow,
            SeccompAction::Errno(errno as u32),
            std::env::consts::ARCH.try_into()?,
        )?;
        Ok(BpfProgram::try_from(filter)?
            .into_iter()
            .map(|step| (step.code, step.jt, step.jf, step.k))
            .collect())
    };
    [(denied, libc::EACCES), (refused, libc::ECONNREFUSED)].into_iter().map(compile).collect()
}

impl Rules {
    /// Confines this process and its descendants for good. It must have no other thread.
    pub fn enforce(&self) -> io::Result<()> {
        #[repr(C, packed)]
        struct PathBeneath(u64, i32);
        let checked = |result: libc::c_long| {
            if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
        };

        // When memory runs out, this is the process to end.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        let largest = getrlimit(Resource::Fsize)
            .maximum
            .map_or(self.largest_file, |hard| hard.min(self.largest_file));
        setrlimit(Resource::Fsize, Rlimit { current: Some(largest), maximum: Some(largest) })?;
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
        // SAFETY: each pointer is to a live value with the layout that landlock(7) or capset(2) gives.
        unsafe {
            checked(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0).into())?;
            let attributes = [self.handled, 0, self.scoped];
            let ruleset = checked(libc::syscall(
                libc::SYS_landlock_create_ruleset,
                attributes.as_ptr(),
                size_of_val(&attributes),
                0,
            ))?;
            let ruleset = OwnedFd::from_raw_fd(ruleset as i32);
            for (path, access) in &self.paths {
                let path = CString::new(path.as_os_str().as_bytes())?;
                let handle = OwnedFd::from_raw_fd(checked(
                    libc::open(path.as_ptr(), libc::O_PATH | libc::O_CLOEXEC).into(),
                )? as i32);
                let rule = PathBeneath(*access, handle.as_raw_fd());
                checked(libc::syscall(
                    libc::SYS_landlock_add_rule,
                    ruleset.as_raw_fd(),
                    1,
                    &raw const rule,
                    0,
                ))?;
            }
            checked(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
            // Root's capabilities would open other processes' environments.
            checked(libc::syscall(
                libc::SYS_capset,
                [0x2008_0522_u32, 0].as_ptr(),
                [0_u32; 6].as_ptr(),
            ))?;
        }
        for filter in &self.filters {
            let program: BpfProgram =
                filter.iter().map(|&(code, jt, jf, k)| sock_filter { code, jt, jf, k }).collect();
            seccompiler::apply_filter(&program).map_err(io::Error::other)?;
        }
        Ok(())
    }
}
