//! What a cell says became of an experiment.

use super::number::narrow;
use crate::record::Status;
use crate::support::text::{is_among, name_words, words};

/// The verdicts are in order of weight: of two that a row has, the earlier counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Crash,
    Discard,
    /// A discard if it has a value, and else a crash.
    NotKept,
    Running,
    Keep,
    /// A keep that is not meant to beat the one before it.
    Baseline,
    /// It reached its end, and its value decides.
    Ran,
}

/// The words that only other tools' files have, beside those of `Status::from_word`.
const WORDS: [(Verdict, &str); 6] = [
    (
        Verdict::Crash,
        "fails errored errors exception timedout nan incorrect invalid broken segfault 崩溃 失败",
    ),
    (Verdict::Discard, "rollback rolledback undo undone abandon abandoned pruned 丢弃 回滚 舍弃"),
    (Verdict::NotKept, "kill killed"),
    (Verdict::Running, "planned inprogress wip"),
    (Verdict::Keep, "retain retained adopt 保留"),
    (
        Verdict::Ran,
        "ok okay pass passed success successful succeeded done complete completed finished",
    ),
];
/// Words about the value, which count only where no word gives a verdict.
const BETTER: &str = "best better improved improvement gain win winner champion";
const WORSE: &str = "worse slower regress regressed regression degraded lose loser";
const BASELINE: &str = "baseline base reference";
const NEGATIONS: &str = "no not non never dont false";
/// The words that may stand before a keep. Another, as in `near_keep`, may take it back.
const BEFORE_KEEP: &str = "new auto manual final soft marginal strong baseline";
/// Pairs of words that mean something else than either does.
const PAIRS: [(&str, &str); 10] = [
    ("failed to improve", "worse"),
    ("baseline wins", "worse"),
    ("rolled back", "rollback"),
    ("roll back", "rollback"),
    ("timed out", "timeout"),
    ("out of memory", "oom"),
    ("no result", "failed"),
    ("no change", "worse"),
    ("in progress", "running"),
    ("don t", "not"),
];

impl Verdict {
    /// Reads a cell that is one word, with nothing to qualify it.
    pub fn of_word(word: &str) -> Option<Self> {
        let word = word.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
        let own = || WORDS.iter().find(|(_, list)| is_among(list, &word)).map(|(own, _)| *own);
        Status::from_word(&word).map(Self::from).or_else(own)
    }

    /// Reads a cell such as `keep`, `discard_slow`, `not kept` or `CompileError`.
    pub fn of(cell: &str) -> Option<Self> {
        let words = words_of(&narrow(cell));
        let is_negated = |at: usize| at > 0 && is_among(NEGATIONS, &words[at - 1]);
        let meaning = |(at, word): (usize, &String)| match (Self::of_word(word)?, is_negated(at)) {
            (verdict, false) => Some(verdict),
            (Self::Keep | Self::Ran, true) => Some(Self::NotKept),
            (_, true) => None,
        };
        let said = Vec::from_iter(words.iter().enumerate().filter_map(meaning));
        let is_idle =
            |word: &str| is_among(BEFORE_KEEP, word) || Self::of_word(word) == Some(Self::Ran);
        let first = words.iter().find(|word| !is_idle(word));
        let is_of_earlier = words.last().is_some_and(|last| is_among("previous old parent", last));
        let is_sure = !cell.contains(['?', '~']) && !is_negated(words.len()) && !is_of_earlier;
        let is_worse = |(at, word): (usize, &String)| {
            is_among(if is_negated(at) { BETTER } else { WORSE }, word)
        };
        match said.iter().min().copied() {
            Some(Self::Keep) => {
                (is_sure && Self::of_word(first?) == Some(Self::Keep)).then_some(Self::Keep)
            }
            Some(_) if said.contains(&Self::Keep) => None,
            Some(Self::Crash) if said.contains(&Self::Discard) => Some(Self::NotKept),
            Some(verdict) if verdict != Self::Ran => Some(verdict),
            _ if words.iter().enumerate().any(is_worse) => Some(Self::NotKept),
            _ if !is_sure => None,
            _ if is_among(BASELINE, words.first()?) => Some(Self::Baseline),
            ran if first.is_none() => ran,
            _ => {
                let is_better = |word: &String| is_idle(word) || is_among(BETTER, word);
                words.iter().all(is_better).then_some(Self::Keep)
            }
        }
    }
}

impl From<Status> for Verdict {
    fn from(status: Status) -> Self {
        match status {
            Status::Keep => Self::Keep,
            Status::Discard => Self::Discard,
            Status::Crash => Self::Crash,
            Status::Running => Self::Running,
        }
    }
}

/// The lower-case words of a cell or a name, which may be in camel case.
pub fn words_of(text: &str) -> Vec<String> {
    let mut phrase = format!(" {} ", name_words(text).join(" "));
    for (pair, word) in PAIRS {
        if phrase.contains(pair) {
            phrase = phrase.replace(&format!(" {pair} "), &format!(" {word} "));
        }
    }
    words(&phrase).collect()
}

/// Reads a cell as yes or no.
pub fn flag(cell: &str) -> Option<bool> {
    let cell = cell.trim_end_matches('\u{fe0f}').to_lowercase();
    let is_yes = is_among("true yes y t 1 1.0 ✓ ✔ ✅", &cell);
    (is_yes || is_among("false no n f 0 0.0 ✗ ✘ ❌", &cell)).then_some(is_yes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_read_however_it_is_qualified() {
        for (verdict, cells) in [
            (
                Some(Verdict::Keep),
                "KEPT|✅ keep|keep_simpler|keep (no regression)|ok-keep|new best",
            ),
            (Some(Verdict::Discard), "discard_slow|REVERT|auto-reverted|rolled back|DiscardNoisy"),
            (Some(Verdict::NotKept), "not kept|don't keep|no_improvement|ok_worse|revert (oom)"),
            (Some(Verdict::NotKept), "failed to improve|baseline wins"),
            (None, "kept previous|~~keep~~"),
            (Some(Verdict::Crash), "server_failed|CompileError|timed out|checks_failed|no_result"),
            (Some(Verdict::Ran), "PASS|completed ok"),
            (Some(Verdict::Baseline), "baseline|baseline (rerun)"),
            (Some(Verdict::Running), "in_progress|queued"),
            (None, "parked|near_keep|keep?|keep->revert|keep_failed|kept: no|ok but odd|7|new|"),
        ] {
            for cell in cells.split('|') {
                assert_eq!(Verdict::of(cell), verdict, "{cell}");
            }
        }
    }
}
