//! The pauses that an agent's subscription imposes.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::agent_output::AgentOutput;
use super::failure::is_over_allowance;
use crate::support::text::any_of;

/// How long an agent is waited for when no hours are given. A subscription pauses for up to five.
pub const LONGEST: Duration = Duration::from_secs(6 * 3600);
/// How many lines at the end of a stream may say why an agent failed.
const LAST_LINES: usize = 5;
/// The most lines of an answer that is nothing but a notice.
const MOST_NOTICE_LINES: usize = 3;

/// The words of a subscription's notice, which no description of a change has.
static NOTICE: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"(usage|session|daily|weekly|hour) limit (is |was |has been )?(reached|exceeded|hit)",
        r"(hit|reached|exceeded) your .{0,20}limit|out of (extra )?usage",
    ])
});
/// The words of a server's refusal, which a description may have too.
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"(usage|rate|message|session|daily|weekly|hour)[ _-]limit|limit reached",
        r"too many requests|resource_exhausted",
        r"quota (exceeded|exhausted)|(exceeded|exhausted) your .{0,20}(quota|capacity)",
    ])
});

/// Whether a usage limit has ended an agent's turn. Some agents then still exit with 0, so the more
/// a turn looks like an answer, the plainer the notice must be. `has_work` says that the turn gave
/// what was asked for.
pub fn has_stopped(output: &AgentOutput, has_work: bool) -> bool {
    let names_limit =
        |line| NOTICE.is_match(line) || REFUSAL.is_match(line) && !is_over_allowance(line);
    let is_short = output.text().trim().lines().count() <= MOST_NOTICE_LINES;
    match (output.succeeded(), has_work) {
        (true, true) => NOTICE.is_match(output.finished.last_line()),
        (true, false) if !is_short => output.last_lines(1).any(names_limit),
        _ => output.last_lines(LAST_LINES).any(names_limit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::process::{Ending, Finished};

    #[test]
    fn a_notice_is_told_from_an_answer_that_speaks_of_limits() {
        for (code, stdout, stderr, has_work, expected) in [
            (0, "Editing.\nYou've hit your limit", "", true, true),
            (0, "raise the memory usage limit", "", true, false),
            (0, "a change", "rate limit, retrying", true, false),
            (0, "", "429 Too Many Requests", false, true),
            (0, "a\nb\nc\nd\nRate limit exceeded", "", false, true),
            (0, "a\nb\nc\nthe register limit reached 255\nso no", "", false, false),
            (1, "a\nb\nc\nd", "quota exceeded\nbye", true, true),
            (1, "", "Request too large: see your rate limits", false, false),
            (1, "", "no such model", false, false),
        ] {
            let (stdout, stderr) = (stdout.to_owned(), stderr.to_owned());
            let output =
                AgentOutput::read(Finished { ending: Ending::Exited(code), stdout, stderr });
            assert_eq!(has_stopped(&output, has_work), expected, "{:?}", output.finished);
        }
    }
}
