//! The only process that loads a kernel. It sees inputs, and never an expected output.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use libloading::Library;
use regex::bytes::Regex;

use crate::os::process::usage::CpuUsage;
use crate::os::process::worker::Parent;
use crate::os::sandbox::Rules;

pub const MOST_BUFFERS: usize = 16;
const CACHE_LINE: usize = 64;

type P = *mut u8;
/// A kernel, with the most buffers that a task may have. In the C calling conventions, a function
/// ignores the arguments after its own.
type Kernel = unsafe extern "C" fn(P, P, P, P, P, P, P, P, P, P, P, P, P, P, P, P);

/// Calls the kernel once for each request, and replies with the nanoseconds that it took, those of
/// them in which other programs had its core, and a sparse hash of the outputs as they stood then.
/// `offsets` place the buffers in the shared memory, and the outputs begin at `outputs`.
pub fn serve(
    library: &Path,
    offsets: &[usize],
    outputs: usize,
    rules: Option<Rules>,
) -> Result<()> {
    let mut parent = Parent::connect()?;
    if let Some(rules) = rules {
        rules.enforce().context("cannot enter the sandbox")?;
    }
    // SAFETY: none can be had for foreign code, which is why it gets a process to itself.
    let loaded = unsafe { Library::new(library) }.context("the kernel does not load")?;
    let kernel = find_kernel(&loaded, library)?;
    let mut p = [std::ptr::null_mut(); MOST_BUFFERS];
    for (pointer, &offset) in p.iter_mut().zip(offsets) {
        *pointer = parent.memory.as_mut_ptr().wrapping_add(offset);
    }
    let mut reply = [0; 3];
    while parent.reply_and_wait(reply) {
        // The judge filled the buffers on another core; every call starts with them in this one's cache.
        for byte in parent.memory.iter_mut().step_by(CACHE_LINE) {
            *byte = black_box(*byte);
        }
        let (usage, began) = (CpuUsage::now(), Instant::now());
        // SAFETY: as above.
        unsafe {
            kernel(
                p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11], p[12],
                p[13], p[14], p[15],
            )
        };
        let (elapsed, seen) = (began.elapsed(), sparse_hash(&parent.memory[outputs..]));
        reply = [elapsed.as_nanos() as u64, usage.preempted(elapsed).as_nanos() as u64, seen];
    }
    Ok(())
}

/// The function `kernel` of a library that was loaded from `file`, with C's linkage or with C++'s.
fn find_kernel(library: &Library, file: &Path) -> Result<Kernel> {
    // SAFETY: as for loading the library.
    let function = |name: &[u8]| unsafe { library.get::<Kernel>(name) }.ok().map(|symbol| *symbol);
    if let Some(kernel) = function(b"kernel") {
        return Ok(kernel);
    }
    // C++ adds the types of the arguments to the name, and the first is a pointer or a reference.
    let (mangled, bytes) = (Regex::new(r"(?-u)_Z6kernel[PR]\w*")?, std::fs::read(file)?);
    let names = BTreeSet::from_iter(mangled.find_iter(&bytes).map(|name| name.as_bytes()));
    match Vec::from_iter(names.into_iter().filter_map(function))[..] {
        [kernel] => Ok(kernel),
        [] => bail!("the source defines no function `kernel`"),
        _ => bail!(
            "the source defines several functions `kernel`; declare the one to call extern \"C\""
        ),
    }
}

/// A hash of a few hundred words from all over the bytes, last first. It is over long before a
/// thread that is still at work could finish, which a look at every byte would not be.
pub fn sparse_hash(bytes: &[u8]) -> u64 {
    let words = bytes.as_chunks().0;
    let sample = words.iter().rev().step_by((words.len() / 256) | 1);
    sample.fold(0, |hash, word| {
        (hash ^ u64::from_ne_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}
