//! What a night's command does, which decides its first dimensions and how duse speaks of it.

use serde::Deserialize;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::{Metric, direction};
use crate::support::text::{is_among, name_words};

const LANGUAGE_WORDS: &str = "bpb bpc bits ppl perplexity";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, EnumMessage, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum ProjectKind {
    /// Training a language model
    LanguageModel,
    /// Any other machine learning
    Ml,
    /// Making a program faster
    Speed,
}

impl ProjectKind {
    /// The kind that a metric's name suggests.
    pub fn of(metric: &Metric) -> Self {
        if direction::is_speed(&metric.name) {
            Self::Speed
        } else if name_words(&metric.name).iter().any(|word| is_among(LANGUAGE_WORDS, word)) {
            Self::LanguageModel
        } else {
            Self::Ml
        }
    }

    /// Whether the command trains a model, so that it has losses and a budget.
    pub fn is_training(self) -> bool {
        self != Self::Speed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metrics_name_suggests_the_kind() {
        for (kind, names) in [
            (ProjectKind::LanguageModel, "val_bpb evalPerplexity bits_per_byte"),
            (ProjectKind::Ml, "accuracy val_loss score survival_time reward min_val_loss ms_ssim"),
            (
                ProjectKind::Speed,
                "seconds p99_latency parse_ms req/s throughput ns_per_op total_µs",
            ),
        ] {
            for name in names.split(' ') {
                assert_eq!(ProjectKind::of(&Metric::named(name)), kind, "{name}");
            }
        }
    }
}
