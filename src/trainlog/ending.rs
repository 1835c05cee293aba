//! The lines by which a log shows how its run ended.

use std::sync::LazyLock;

use regex::{Match, Regex};

use crate::support::text::{compile, is_among, one_line, words};

pub const REASON_WIDTH: usize = 400;

/// What trainers say when they stop by themselves.
const CLOSING: &str = r"(?xi-u:
    stopping[_\ ]early | stopped\ early | training\ early | ,\ stopping\.?$ | stopping\ training
    | early[_\ ]stop(ping|ped)?\s*($ | [.!] | (at|after|triggered)\b)
    | (time|wall[-_\ ]?clock)[_\ ](cap|limit)\ (reached|hit) | budget\ (reached|exhausted|exceeded)
    | \btraining\ (is\ |has\ )?(completed?|finished|done|ended)\b | (finished|done)\ training
    | trainer\.fit`\ stopped | signaling\ trainer\ to\ stop
    | saved\ final\ weights | total\ training\ time | train_runtime
)";
/// What they say when they are stopped.
const INTERRUPTION: &str = "Detected KeyboardInterrupt|Received SIG(TERM|INT)|after receiving SIGTERM|^Terminated$|\
     CANCELLED AT|oom[-_]kill";
/// The words after which those are about an end that has not come, or about a part of the run.
const NOT_YET: &str = "no not before for until estimated expected warmup pre";
/// Letters of which each of those has some, for a quick search through a flood.
pub const CLUES: &str = "topp|arly|ARLY|raining|RAINING|eached|xhausted|xceeded| hit|weights|\
    runtime|Interrupt|SIG|Terminated|CANCELLED|kill";

static CLOSES: LazyLock<Regex> = LazyLock::new(|| compile(CLOSING));
static INTERRUPTS: LazyLock<Regex> = LazyLock::new(|| compile(INTERRUPTION));

pub fn closes_training(line: &str) -> bool {
    let is_meant = |found: Match<'_>| {
        words(&line[..found.start()]).last().is_none_or(|word| !is_among(NOT_YET, &word))
    };
    CLOSES.find_iter(line).any(is_meant)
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
