//! The one number that a memory compares.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::memory::stored::is_record_key;
use crate::support::error::problem;
use crate::support::text::words;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric {
    #[serde(rename = "metric")]
    pub name: String,
    pub higher_is_better: bool,
}

const RISING_WORDS: [&str; 9] =
    ["acc", "accuracy", "f1", "auc", "bleu", "reward", "sharpe", "throughput", "winrate"];

impl Metric {
    pub const VAL_BPB: &str = "val_bpb";
    pub const GEN_TIME: &str = "gen_time";

    /// Lower is better, unless the name says otherwise beyond doubt.
    pub fn named(name: &str) -> Result<Self> {
        if name.trim().is_empty() || is_record_key(name) {
            return Err(problem(
                format!("`{name}` cannot name a metric: records use that key for something else"),
                "give the metric another name",
            ));
        }
        let higher_is_better = words(name).any(|word| RISING_WORDS.contains(&word.as_str()))
            && !words(name).any(|word| word == "loss" || word == "error");
        Ok(Self { name: name.to_owned(), higher_is_better })
    }

    pub fn val_bpb() -> Self {
        Self { name: Self::VAL_BPB.to_owned(), higher_is_better: false }
    }

    pub fn gen_time() -> Self {
        Self { name: Self::GEN_TIME.to_owned(), higher_is_better: false }
    }

    pub fn is_kernel_time(&self) -> bool {
        self.name == Self::GEN_TIME
    }

    /// Bits per byte and run times are above 0, which people write down for "no result".
    pub fn can_be(&self, value: f64) -> bool {
        let positive_only = self.name == Self::VAL_BPB || self.is_kernel_time();
        value.is_finite() && (value > 0.0 || !positive_only)
    }

    /// The value on a scale where lower is always better.
    pub fn cost(&self, value: f64) -> f64 {
        if self.higher_is_better { -value } else { value }
    }

    /// Positive is better. The subtraction's rounding noise is cut off, so 0.998 - 0.991 is 0.007.
    pub fn improvement(&self, value: f64, baseline: f64) -> f64 {
        let exact = self.cost(baseline) - self.cost(value);
        let scale = 10_f64.powf(13.0 - value.abs().max(baseline.abs()).log10().ceil());
        let rounded = (exact * scale).round() / scale;
        if rounded.is_normal() { rounded } else { exact.clamp(f64::MIN, f64::MAX) }
    }

    pub fn describe(&self) -> String {
        let direction = if self.higher_is_better { "higher" } else { "lower" };
        format!("{} ({direction} is better)", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn improvement_is_positive_when_better_and_free_of_rounding_noise() {
        assert_eq!(Metric::val_bpb().improvement(0.991, 0.998), 0.007);
        assert_eq!(Metric::named("accuracy").unwrap().improvement(0.7, 0.8), -0.1);
        assert_eq!(Metric::named("errors").unwrap().improvement(0.0, 0.0), 0.0);
        assert!(Metric::val_bpb().improvement(1.0 - f64::EPSILON, 1.0) > 0.0);
    }

    #[test]
    fn a_record_key_is_no_metric() {
        assert!(Metric::named("status").is_err());
        assert!(!Metric::named("reward_loss").unwrap().higher_is_better);
    }
}
