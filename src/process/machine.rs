//! Facts about this machine's processor and memory.

fn cpu_field(name: &str) -> Option<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, value) = info.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().to_owned())
}

pub fn cpu_name() -> String {
    cpu_field("model name").unwrap_or_else(|| std::env::consts::ARCH.to_owned())
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// What a kernel's author needs to know.
pub fn describe_cpu() -> String {
    const VECTOR_UNITS: [&str; 10] = [
        "avx2",
        "fma",
        "avx512f",
        "avx512bw",
        "avx512_vnni",
        "avx512_bf16",
        "amx_tile",
        "asimd",
        "sve",
        "sve2",
    ];
    let flags = cpu_field("flags").or_else(|| cpu_field("Features")).unwrap_or_default();
    let units = VECTOR_UNITS.into_iter().filter(|unit| flags.split(' ').any(|flag| flag == *unit));
    let caches = (0..4).filter_map(|index| {
        let read = |name| {
            std::fs::read_to_string(format!(
                "/sys/devices/system/cpu/cpu0/cache/index{index}/{name}"
            ))
            .ok()
        };
        Some(format!(
            "L{} {}",
            read("level")
                .filter(|_| read("type").is_some_and(|kind| kind.trim() != "Instruction"))?
                .trim(),
            read("size")?.trim()
        ))
    });
    let facts = [cpu_name(), std::env::consts::ARCH.to_owned(), format!("{} cores", cores())];
    facts.into_iter().chain(units.map(str::to_owned)).chain(caches).collect::<Vec<_>>().join(", ")
}

pub fn memory_bytes() -> u64 {
    // SAFETY: sysconf takes no pointer.
    let (pages, size) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    pages.max(0) as u64 * size.max(0) as u64
}
