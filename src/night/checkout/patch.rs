//! Taking patches apart, and comparing them by the lines that they change.

use std::collections::HashSet;

use xxhash_rust::xxh3::Xxh3;

use crate::os::secrets::may_be_secret;

/// A git patch in parts, one for each file.
pub fn by_file(patch: &[u8]) -> Vec<&[u8]> {
    let starts = memchr::memmem::find_iter(patch, b"\ndiff --git ").map(|newline| newline + 1);
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([patch.len()]));
    bounds.windows(2).map(|own| &patch[own[0]..own[1]]).filter(|part| !part.is_empty()).collect()
}

/// Whether such a part changes a file that is named like a secret.
pub fn is_of_secret(part: &[u8]) -> bool {
    let header = part.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let header = String::from_utf8_lossy(header).replace('"', "");
    let paths = header.strip_prefix("diff --git ");
    paths.is_some_and(|paths| paths.trim_end().split(" b/").any(may_be_secret))
}

/// A hash that is the same for the same changed lines of the same files, wherever in them they now
/// stand. A line that replaces none is placed by the line above it.
pub fn id(patch: &[u8]) -> String {
    let mut hasher = Xxh3::new();
    let (mut is_binary, mut above) = (false, &b""[..]);
    for line in patch.split(|&byte| byte == b'\n') {
        is_binary = line == b"GIT binary patch" || (is_binary && !line.starts_with(b"diff "));
        if line.starts_with(b"+") && above.starts_with(b" ") {
            hasher.update(above);
        }
        if is_binary || is_change(line) || line.starts_with(b"diff ") {
            hasher.update(line.trim_ascii_end());
        }
        above = line;
    }
    format!("{:016x}", hasher.digest())
}

/// Whether a patch makes every change of `part`, and more.
pub fn extends(patch: &[u8], part: &[u8]) -> bool {
    let (whole, part) = (changed_lines(patch), changed_lines(part));
    !part.is_empty() && part.is_subset(&whole) && part != whole
}

fn changed_lines(patch: &[u8]) -> HashSet<&[u8]> {
    patch.split(|&byte| byte == b'\n').filter(|line| is_change(line)).collect()
}

fn is_change(line: &[u8]) -> bool {
    line.starts_with(b"+") || line.starts_with(b"-")
}
