//! The one number that a memory compares.

use serde::{Deserialize, Serialize};

use super::direction::{self, way};
use crate::support::numbers::{ABSENT, microseconds, number};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredMetric")]
pub struct Metric {
    #[serde(rename = "metric")]
    pub name: String,
    pub higher_is_better: bool,
    #[serde(skip)]
    kind: MetricKind,
}

/// What a metric measures, which decides the kind of its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// A language model's validation loss, as autoresearch reports it.
    BitsPerByte,
    /// A kernel's time in microseconds.
    KernelTime,
    /// Any other result of a training run.
    Other,
}

#[derive(Deserialize)]
struct StoredMetric {
    metric: String,
    higher_is_better: bool,
}

impl From<StoredMetric> for Metric {
    fn from(StoredMetric { metric, higher_is_better }: StoredMetric) -> Self {
        Self { higher_is_better, ..Self::named(&metric) }
    }
}

impl Metric {
    pub const VAL_BPB: &str = "val_bpb";
    pub const GEN_TIME: &str = "gen_time";

    /// The metric of that name. Where the name does not give the direction, the caller has to.
    pub fn named(name: &str) -> Self {
        let higher_is_better = direction::higher_is_better(name).unwrap_or_default();
        let kind = match name {
            Self::VAL_BPB => MetricKind::BitsPerByte,
            Self::GEN_TIME => MetricKind::KernelTime,
            _ => MetricKind::Other,
        };
        Self { name: name.to_owned(), higher_is_better, kind }
    }

    pub fn kind(&self) -> MetricKind {
        self.kind
    }

    pub fn val_bpb() -> Self {
        Self::named(Self::VAL_BPB)
    }

    pub fn gen_time() -> Self {
        Self::named(Self::GEN_TIME)
    }

    pub fn is_kernel_time(&self) -> bool {
        self.kind == MetricKind::KernelTime
    }

    /// Whether a value can be a result. People write 0 for "no result" in bits per byte and times.
    pub fn can_be(&self, value: f64) -> bool {
        value.is_finite() && (value > 0.0 || self.kind == MetricKind::Other)
    }

    /// The value on a scale where lower is always better.
    pub fn cost(&self, value: f64) -> f64 {
        if self.higher_is_better { -value } else { value }
    }

    /// The gain over the baseline, where positive is better. It is rounded, so that 0.998 - 0.991
    /// is 0.007.
    pub fn improvement(&self, value: f64, baseline: f64) -> f64 {
        let exact = self.cost(baseline) - self.cost(value);
        let scale = 10_f64.powf(13.0 - value.abs().max(baseline.abs()).log10().ceil());
        let rounded = (exact * scale).round() / scale;
        if rounded.is_normal() { rounded } else { exact.clamp(f64::MIN, f64::MAX) }
    }

    pub fn format_value(&self, value: Option<f64>) -> String {
        value.map_or(ABSENT.to_owned(), if self.is_kernel_time() { microseconds } else { number })
    }

    pub fn format_gain(&self, gain: Option<f64>) -> String {
        let sign = if gain.is_some_and(|gain| gain > 0.0) { "+" } else { "" };
        format!("{sign}{}", self.format_value(gain))
    }

    pub fn describe(&self) -> String {
        format!("{} ({} is better)", self.name, way(self.higher_is_better))
    }

    /// A warning, if the metric's name says the opposite of its direction.
    pub fn doubt_of_direction(&self) -> Option<String> {
        let usual = direction::higher_is_better(&self.name)?;
        (usual != self.higher_is_better).then(|| {
            format!(
                "here a {} {} counts as better, which is unusual; `duse metric --{}-is-better` \
                 corrects that",
                way(self.higher_is_better),
                self.name,
                way(usual)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn improvement_is_positive_when_better_and_free_of_rounding_noise() {
        assert_eq!(Metric::val_bpb().improvement(0.991, 0.998), 0.007);
        assert_eq!(Metric::named("accuracy").improvement(0.7, 0.8), -0.1);
        assert_eq!(Metric::named("errors").improvement(0.0, 0.0), 0.0);
        assert!(Metric::val_bpb().improvement(1.0 - f64::EPSILON, 1.0) > 0.0);
    }
}
