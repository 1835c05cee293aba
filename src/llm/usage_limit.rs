//! The pauses that an agent's subscription imposes.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::os::process::Finished;

/// How long an agent is waited for when no hours are given. A subscription pauses for up to five.
pub const LONGEST: Duration = Duration::from_secs(6 * 3600);
const LAST_LINES: usize = 5;

/// The words of a subscription's notice, which no description of an edit has.
static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    let signs = r"(?i)(usage|session|daily|weekly|hour) limit|(hit|reached) your .{0,20}limit";
    Regex::new(signs).expect("a valid pattern")
});
/// The words of a server's refusal.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    let signs = [
        r"(usage|rate|message)[ _-]limit|limit reached|too many requests|resource_exhausted",
        r"quota (exceeded|exhausted)|(exceeded|exhausted) your .{0,20}(quota|capacity)",
    ];
    Regex::new(&format!("(?i){}", signs.join("|"))).expect("a valid pattern")
});

pub fn is_notice(line: &str) -> bool {
    NOTICE.is_match(line)
}

/// Whether an agent's last lines speak of a usage limit.
pub fn is_named_in(finished: &Finished) -> bool {
    let last_lines = |text| str::trim_end(text).lines().rev().take(LAST_LINES);
    last_lines(&finished.stdout)
        .chain(last_lines(&finished.stderr))
        .any(|line| is_notice(line) || REFUSAL.is_match(line))
}
