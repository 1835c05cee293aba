//! Guesses a dimension from an experiment's description.

use std::sync::LazyLock;

use regex::Regex;

use crate::record::Dimensions;
use crate::support::text::{self, words};

/// Names of what is changed. The earliest, longest phrase wins, so `momentum warmup` is the
/// optimizer's and not the schedule's.
const SUBJECTS: [(&str, &str); 10] = [
    (
        "optimizer",
        "lrs?|learning rates?|muon|normuon|adamw?|sgd|lion|sophia|shampoo|optimi[sz]er|betas?[12]?|momentum( warmup)?|weight decay|wd|clipping|clip( grad)?( norm)?|grad norm|max norm|ns steps|eps|epsilon|nesterov|lookahead",
    ),
    (
        "architecture",
        "depth|width|aspect( ratio)?|n layers?|n embd|model dim|mlp (hidden|expansion|ratio|mult)|swiglu|geglu|gelu|relu|silu|activation|moe|experts|deeper|wider|narrower|shallower",
    ),
    (
        "attention",
        "windows?|s+l pattern|sliding|rope|rotary|alibi|kv heads?|n kv head|gqa|mqa|multi query|head dim(ension)?|flash",
    ),
    (
        "normalization",
        "rms ?norm|layer ?norm|batch ?norm|qk ?norm|(pre|post) ?norm|normali[sz]ation",
    ),
    (
        "schedule",
        "(lr |learning rate )?(warm ?up|warm ?down|cool ?down|schedule|annealing)|(lr|learning rate) decay|cosine (lr|decay|schedule)|final lr|min lr",
    ),
    (
        "regularization",
        "dropout|drop ?path|stochastic depth|label smoothing|z ?loss|soft ?cap|(weight decay|wd) schedule|regulari[sz]ation",
    ),
    ("batching", "batch|batches|accum|accumulation|packing|seq len|sequence length"),
    ("initialization", "init|initiali[sz]ation|initiali[sz]e"),
    ("embeddings", "weight tying|tied? embeddings?|ve gate"),
    ("efficiency", "compile|fp8|fused|checkpointing"),
];

/// Parts of the model, which count only where no subject is named: `embedding LR` is about the LR.
const PLACES: [(&str, &str); 4] = [
    ("attention", "attention|attn|heads"),
    ("architecture", "mlp|layers?|residual|blocks?"),
    ("normalization", "norm"),
    ("embeddings", "embeddings?|ve"),
];

/// Where a description turns from the change to its reasons or its result.
const COMMENTARY: [&str; 13] = [
    " (",
    " [",
    "; ",
    " - ",
    " — ",
    ". ",
    " for ",
    " so ",
    " which ",
    " because ",
    " to improve",
    " with ",
    " on ",
];

static BUILT_IN: LazyLock<[Vec<(&str, Regex)>; 2]> = LazyLock::new(|| {
    [&SUBJECTS[..], &PLACES]
        .map(|list| list.iter().map(|(name, phrases)| compile(name, phrases)).collect())
});

fn compile<'a>(name: &'a str, phrases: &str) -> (&'a str, Regex) {
    (name, text::compile(&format!(r"(?-u:\b)(?:{phrases})(?-u:\b)")))
}

pub struct Guesser<'a> {
    dimensions: &'a Dimensions,
    subjects: Vec<(&'a str, Regex)>,
    places: Vec<(&'a str, Regex)>,
}

impl<'a> Guesser<'a> {
    pub fn new(dimensions: &'a Dimensions) -> Self {
        let [mut subjects, places] = BUILT_IN.clone();
        for dimension in dimensions.iter() {
            let built_in =
                SUBJECTS.iter().any(|(name, _)| name.eq_ignore_ascii_case(&dimension.name));
            if !built_in && dimension.name != "other" && !phrase(&dimension.name).is_empty() {
                subjects.push(compile(&dimension.name, &regex::escape(&phrase(&dimension.name))));
            }
        }

        Self { dimensions, subjects, places }
    }

    /// The dimension of a description, if it names exactly one and that one is in the map.
    pub fn guess(&self, description: &str) -> Option<&'a str> {
        let cut = COMMENTARY.iter().filter_map(|mark| description.find(mark)).min();
        let (change, whole) =
            (phrase(&description[..cut.unwrap_or(description.len())]), phrase(description));
        let attempts =
            [(&self.subjects, &change), (&self.places, &change), (&self.subjects, &whole)];
        let found = attempts
            .into_iter()
            .map(|(patterns, text)| named_in(patterns, text))
            .find(|names| !names.is_empty())?;
        let index = self
            .dimensions
            .position(found[0])
            .filter(|_| found.iter().all(|name| *name == found[0]))?;
        Some(&self.dimensions[index].name)
    }
}

fn phrase(text: &str) -> String {
    words(text).collect::<Vec<_>>().join(" ")
}

fn named_in<'a>(patterns: &[(&'a str, Regex)], text: &str) -> Vec<&'a str> {
    let mut matches: Vec<_> = patterns
        .iter()
        .flat_map(|(name, pattern)| pattern.find_iter(text).map(|found| (found.range(), *name)))
        .collect();
    matches.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let mut covered = 0;
    matches.retain(|(range, _)| {
        let is_new = range.end > covered;
        covered = covered.max(range.end);
        is_new
    });
    matches.into_iter().map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Metric;

    #[test]
    fn one_clear_subject_is_a_guess_and_anything_else_is_none() {
        let dimensions = Dimensions::default_for(&Metric::val_bpb());
        let guesser = Guesser::new(&dimensions);
        for (description, expected) in [
            ("EMBEDDING_LR 0.6 -> 0.9", Some("optimizer")),
            ("shorter momentum warmup", Some("optimizer")),
            ("FINAL_LR_FRAC up to 0.2", Some("schedule")),
            ("cosine LR decay", Some("schedule")),
            ("stochastic depth 0.1", Some("regularization")),
            ("a third of the batch (more optimizer steps)", Some("batching")),
            ("drop two layers", Some("architecture")),
            ("depth 6 and half the batch", None),
            ("init scale 0.5 in the MLP", None),
            ("another seed", None),
        ] {
            assert_eq!(guesser.guess(description), expected, "{description}");
        }
    }
}
