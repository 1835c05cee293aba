//! Comparing patches by the lines that they change.

use std::collections::HashSet;

use xxhash_rust::xxh3::Xxh3;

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
