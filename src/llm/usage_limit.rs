//! The pauses that an agent's subscription imposes.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::os::process::Finished;

/// How long an agent is waited for when no hours are given. A subscription pauses for up to five.
pub const LONGEST: Duration = Duration::from_secs(6 * 3600);
const LAST_LINES: usize = 5;

static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    let signs = [
        r"(usage|rate|session|daily|weekly|hour|message)[ _-]limit",
        r"(hit|reached) your .{0,20}limit",
        r"limit reached",
        r"quota (exceeded|exhausted)|(exceeded|exhausted) your .{0,20}(quota|capacity)",
        r"too many requests|resource_exhausted",
    ];
    Regex::new(&format!("(?i){}", signs.join("|"))).expect("a valid pattern")
});

/// Whether an agent's last lines speak of a usage limit.
pub fn is_named_in(finished: &Finished) -> bool {
    let last_lines = |text| str::trim_end(text).lines().rev().take(LAST_LINES);
    last_lines(&finished.stdout)
        .chain(last_lines(&finished.stderr))
        .any(|line| NOTICE.is_match(line))
}
