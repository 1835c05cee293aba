//! What fresh runs say of a night's gain.

use serde::{Deserialize, Serialize};

/// The answer of `duse verify`: the night's first code against its best.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verification {
    pub night: u64,
    #[serde(flatten)]
    pub total: Comparison,
    /// The records that measured the first code and the best.
    pub first: Option<u64>,
    pub best: Option<u64>,
    /// What each keep adds, if `--each` was asked for.
    pub each: Vec<KeepComparison>,
    /// Whether each code gave the same value on every seed.
    pub ignores_seed: bool,
    /// Whether nothing suggests that the seed reached both codes.
    pub seed_may_be_fixed: bool,
    /// Whether commits that were no experiments are part of the gain.
    pub holds_other_commits: bool,
    /// What else there is to know, such as why a run failed.
    pub remarks: Vec<String>,
    /// The ids of the night's keeps and baselines at the time.
    pub keeps: Vec<u64>,
    /// A hash of the two codes and of the conditions that they ran under.
    pub fingerprint: String,
    /// When it was last added to, in RFC 3339.
    pub timestamp: String,
}

/// The gain of one code over another, in the metric's unit. Positive is better.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Comparison {
    /// The mean over the complete pairs; 0 if there is none.
    pub gain: f64,
    /// The ends of its 95% interval. Runs that gave fewer than two complete pairs have none.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Whether the interval lies above zero, and the newer code never failed.
    pub confirmed: bool,
    /// Empty if the two codes are the same.
    pub pairs: Vec<Pair>,
}

/// The values of two codes on one seed. A run that failed has none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub seed: u64,
    pub before: Option<f64>,
    pub after: Option<f64>,
}

/// The best code against itself without one keep.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeepComparison {
    pub id: u64,
    #[serde(flatten)]
    pub comparison: Comparison,
    /// Whether later changes build on the keep, so that its own code was compared with its parent's.
    pub against_parent: bool,
}

impl Verification {
    /// Every id by which it names a record.
    pub fn ids_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let each = self.each.iter_mut().map(|keep| &mut keep.id);
        self.keeps.iter_mut().chain(&mut self.first).chain(&mut self.best).chain(each)
    }
}

impl Pair {
    /// The values before and after, if both runs gave one.
    pub fn values(&self) -> Option<(f64, f64)> {
        self.before.zip(self.after)
    }
}

impl Comparison {
    pub fn complete_pairs(&self) -> usize {
        self.pairs.iter().filter_map(Pair::values).count()
    }

    /// On how many seeds the newer code failed.
    pub fn failures(&self) -> usize {
        self.pairs.iter().filter(|pair| pair.after.is_none()).count()
    }
}
