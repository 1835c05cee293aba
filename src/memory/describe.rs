//! A record or a rescue entry in one line, for briefs, commit messages and tables.

use super::Pass;
use crate::record::{Comparison, Metric, Night, Record, RescueEntry, Uses, Verification};
use crate::support::numbers::{self, ABSENT};
use crate::support::text::one_line;

/// What follows a night's total gain, since some keeps of any night are luck.
pub const UNCONFIRMED: &str = ", unconfirmed by fresh runs";

/// What has to be said of a supervised keep that is taken back in the memory alone.
pub const STILL_COMMITTED: &str =
    "its change is still committed; revert it, or run `duse try --new-baseline`";

/// The warning about keeps whose gain is too large to believe, if there are any.
pub fn suspect_gains(ids: &[u64]) -> Option<String> {
    let names = Vec::from_iter(ids.iter().rev().map(|id| format!("#{id}")));
    (!ids.is_empty()).then(|| {
        format!(
            "the gain of {} is suspect: it is far beyond any before it. Look in its diff for a \
             leak, or for a change to what is measured",
            numbers::some_of(&names)
        )
    })
}

/// The verdict and the numbers behind it.
pub fn headline(metric: &Metric, record: &Record) -> String {
    let value = |value| metric.format_value(value);
    let mut text = record.label().to_owned();
    if record.value.is_some() {
        text += &format!(": {} {}", metric.name, value(record.value));
        text += &match (record.baseline, record.improvement) {
            (None, _) => ", with no baseline".to_owned(),
            (baseline, None) => format!(" against {}", value(baseline)),
            (baseline, gain) => {
                format!(" against {} (gain {})", value(baseline), metric.format_gain(gain))
            }
        };
    }
    if let Some((gain, noise)) = record.improvement.zip(record.noise) {
        let relation = match gain {
            _ if gain > noise => "which exceeds",
            _ if gain < -noise => "a loss beyond",
            _ => "which is within",
        };
        text += &format!(", {relation} the noise of {}", value(Some(noise)));
    }
    if record.kernel.speedup.is_some() {
        text += &format!(", speedup {}", numbers::speedup(record.kernel.speedup));
    }
    text
}

/// The answer of `duse verify`, as one whole sentence.
pub fn verification(metric: &Metric, verification: &Verification) -> String {
    let total = &verification.total;
    if total.pairs.is_empty() {
        return "Nothing to confirm: the night has kept no change to its first code.".to_owned();
    }
    let verdict = if total.confirmed { "Confirmed" } else { "Not confirmed" };
    let mut text = format!("{verdict}: {} {}", metric.name, comparison(metric, total));
    if verification.ignores_seed {
        text += "; every seed gave the same values, so the trainer may ignore its seed";
    } else if verification.seed_may_be_fixed {
        text += "; the trainer may have a fixed seed, and the gain may hold for that alone";
    }
    if verification.holds_other_commits {
        text += "; commits that were no experiments have a part in it";
    }
    text + "."
}

/// A gain on fresh runs, with its interval and the runs that it rests on.
pub fn comparison(metric: &Metric, comparison: &Comparison) -> String {
    let (gain, pairs) = (|gain| metric.format_gain(gain), comparison.complete_pairs());
    let mut text = match comparison {
        Comparison { low: None, .. } => "has too few pairs of fresh runs".to_owned(),
        Comparison { gain: mean, low, high, .. } => format!(
            "gains {} (95% interval {} to {}) over {pairs} pairs of fresh runs",
            gain(Some(*mean)),
            gain(*low),
            gain(*high)
        ),
    };
    if comparison.failures() > 0 {
        let (failures, seeds) = (comparison.failures(), comparison.pairs.len());
        text += &format!(", and the newer code failed on {failures} of {seeds} seeds");
    }
    text
}

/// A record's dimension, with a `?` if it was guessed.
pub fn dimension(record: &Record) -> String {
    let mark = if record.import.dimension_guessed == Some(true) { "?" } else { "" };
    format!("{}{mark}", one_line(record.dimension.as_deref().unwrap_or(ABSENT), 30))
}

/// A line for a night's pins and one for its bans, if it has any.
pub fn pins_and_bans(night: &Night, width: usize) -> String {
    [("pinned", &night.pinned), ("banned", &night.banned)]
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(word, names)| format!("{word} tonight: {}\n", one_line(&names.join(", "), width)))
        .collect()
}

/// A pass, with its reason if it has one.
pub fn pass_line(pass: &Pass, width: usize) -> String {
    let why = pass.why.as_ref().map(|why| format!(": {}", one_line(why, width)));
    let dimension = one_line(&pass.dimension, 30);
    format!("passed after #{} [{dimension}]{}\n", pass.after, why.unwrap_or_default())
}

/// The newest few uses of an entry, and how they went.
pub fn use_summary(uses: &Uses<'_>, entry: &RescueEntry) -> String {
    let uses: Vec<String> = uses
        .of(entry)
        .iter()
        .rev()
        .take(3)
        .map(|record| format!("#{} {}", record.id, record.label()))
        .collect();
    if uses.is_empty() { "unused".to_owned() } else { format!("used in {}", uses.join(", ")) }
}

pub fn rescue_line(uses: &Uses<'_>, entry: &RescueEntry, width: usize) -> String {
    format!(
        "from #{} [{}] {} | reuse: {} | {}\n",
        entry.from_experiment,
        one_line(&entry.dimension, 30),
        one_line(&entry.mechanism, width),
        one_line(&entry.reuse_signal, width),
        use_summary(uses, entry),
    )
}
