//! The lines by which a log shows how its run ended.

use std::sync::LazyLock;

use regex::Regex;

use crate::support::text::{compile, one_line};

pub const REASON_WIDTH: usize = 400;

/// What trainers say when they stop by themselves.
pub const CLOSING: &str = r"(?xi-u:
    stopping[_\ ]early | stopped\ early
    | early[_\ ]stop(ping|ped)?\s*($ | [.!] | (at|after|triggered)\b)
    | (time|wall[-_\ ]?clock)[_\ ](cap|limit)\ (reached|hit) | budget\ (reached|exhausted|exceeded)
    | training\ (is\ |has\ )?(completed?|finished|done|ended)\b | (finished|done)\ training
    | trainer\.fit`\ stopped | signaling\ trainer\ to\ stop
    | saved\ final\ weights | total\ training\ time | train_runtime
)";
/// What they say when they are stopped.
pub const INTERRUPTION: &str =
    "Detected KeyboardInterrupt|Received SIG(TERM|INT)|after receiving SIGTERM|^Terminated$";

static CLOSES: LazyLock<Regex> = LazyLock::new(|| compile(CLOSING));
static INTERRUPTS: LazyLock<Regex> = LazyLock::new(|| compile(INTERRUPTION));

pub fn closes_training(line: &str) -> bool {
    CLOSES.is_match(line)
}

/// The errors since the last step.
#[derive(Clone, Debug, Default)]
pub struct Errors {
    pub last: Option<String>,
    /// Whether one came with a traceback, after which a trainer does not go on.
    pub is_fatal: bool,
    in_traceback: bool,
}

impl Errors {
    /// Takes in a line, and says whether it is an error.
    pub fn note(&mut self, text: &str) -> bool {
        // torchrun prefixes each line with its rank.
        let text = text
            .strip_prefix("[rank")
            .and_then(|rest| rest.split_once("]: "))
            .map_or(text, |(_, rest)| rest);
        self.in_traceback |= text.contains("Traceback");
        let head = text.split([':', ' ']).next().unwrap_or_default();
        let is_exception =
            ["Error", "Exception", "KeyboardInterrupt"].iter().any(|end| head.ends_with(end));
        let is_shells = text == "Killed"
            || ["not found", "Segmentation fault", "core dumped"]
                .iter()
                .any(|sign| text.trim_end_matches(')').ends_with(sign));
        if !is_exception && !is_shells && !INTERRUPTS.is_match(text) {
            return false;
        }
        // torchrun's own error only says that a worker failed.
        if self.last.is_none() || !head.ends_with("ChildFailedError") {
            self.last = Some(one_line(text, REASON_WIDTH));
        }
        self.is_fatal |= is_exception && self.in_traceback;
        true
    }
}
