//! The advice that can apply to a task: suggestions, and a text for each kind of change.
//!
//! A built-in text may start with a line such as `when: product`, which names what it needs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::evaluate::{Facts, Survey};
use crate::os::files::{read_source, shown};
use crate::record::{Dimension, same_name};
use crate::support::text::compile;

const KINDS: &str = include_str!("../text/kinds.md");
const ON_CPU: &str = include_str!("../text/suggestions/cpu.md");
const SUGGESTIONS: [(&str, &str); 5] = [
    ("c", ON_CPU),
    ("cpp", ON_CPU),
    ("cuda_c", include_str!("../text/suggestions/cuda_c.md")),
    ("triton_cuda", include_str!("../text/suggestions/triton_cuda.md")),
    ("triton_ascend", include_str!("../text/suggestions/triton_ascend.md")),
];
/// Signs that a task holds a matrix product, and that it calls a transcendental function.
const PRODUCT: &str = r"(?i)mm\b|matmul|matrix|product|linear|conv|einsum|dot\b|attention|transformer|lstm|gru|rnn|[\w)] *@ *\w|\] *\* *(\(\w+\) *)?\w+\[";
const TRANSCENDENTAL: &str = r"(?i)\b(exp|log|sin|cos|tan|pow|erf)(2|10|1p|m1|h)?f?\b|softm|softplus|sigmoid|[gsc]elu|\belu|silu|swish|mish|sumexp|entropy|kl_?div|attention|transformer|lstm|gru|rnn";

pub struct Advice {
    /// The user's own first.
    pub suggestions: Vec<String>,
    /// The words of `when:` lines that hold for this task.
    circumstances: Vec<&'static str>,
}

impl Advice {
    /// `about` is the task's name and description.
    pub fn new(
        about: &str,
        facts: &Facts,
        survey: &Survey,
        tunes: bool,
        own_folder: Option<&Path>,
    ) -> Result<Self> {
        // A task with its own evaluator need not show what it computes.
        let mentions = |pattern| {
            let pattern = compile(pattern);
            facts.files.is_empty()
                || pattern.is_match(about)
                || facts.files.values().any(|text| pattern.is_match(text))
        };
        let bytes = survey.rooflines.iter().map(|case| case.memory.amount).reduce(f64::max);
        let circumstances = [
            ("one core", facts.has_one_core),
            ("openmp", facts.has_c_threads() || (facts.kind != "c" && !facts.has_one_core)),
            ("product", mentions(PRODUCT)),
            ("transcendental", mentions(TRANSCENDENTAL)),
            ("huge", bytes.is_none_or(|bytes| bytes >= f64::from(i32::MAX))),
            ("tuned", tunes),
        ];
        let circumstances =
            circumstances.into_iter().filter_map(|(word, holds)| holds.then_some(word));
        let mut advice = Self { suggestions: Vec::new(), circumstances: circumstances.collect() };
        let mut suggestions = own_folder.map(read_suggestions).transpose()?.unwrap_or_default();
        let built_in = SUGGESTIONS.iter().filter(|(language, _)| *language == facts.language);
        let paragraphs = built_in.flat_map(|(_, text)| text.split("\n\n"));
        suggestions
            .extend(paragraphs.filter_map(|text| advice.applicable(text)).map(str::to_owned));
        suggestions.retain(|text| !text.is_empty());
        advice.suggestions = suggestions;
        Ok(advice)
    }

    /// How to look for a change of this kind.
    pub fn on<'a>(&self, dimension: &'a Dimension) -> &'a str {
        let sections = KINDS.split("## ").filter_map(|section| section.split_once('\n'));
        let mut named = sections.filter(|(name, _)| same_name(name, &dimension.name));
        named.find_map(|(_, text)| self.applicable(text)).unwrap_or(&dimension.covers)
    }

    /// A built-in text without its `when:` line, if it applies.
    fn applicable<'a>(&self, text: &'a str) -> Option<&'a str> {
        match text.strip_prefix("when: ").and_then(|rest| rest.split_once('\n')) {
            Some((need, text)) => self.circumstances.contains(&need).then_some(text.trim()),
            None => Some(text.trim()),
        }
    }
}

fn read_suggestions(folder: &Path) -> Result<Vec<String>> {
    let entries =
        std::fs::read_dir(folder).with_context(|| format!("cannot read {}", shown(folder)))?;
    let visible =
        entries.flatten().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut files: Vec<PathBuf> =
        visible.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    files.sort();
    files.iter().map(|file| Ok(read_source(file)?.trim().to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(kind: &str, reference: &str, flags: &str, has_one_core: bool) -> Advice {
        let facts = Facts {
            kind: kind.to_owned(),
            language: "cpp".to_owned(),
            files: [("reference".to_owned(), reference.to_owned())].into(),
            conditions: [("build flags".to_owned(), flags.to_owned())].into(),
            has_one_core,
            ..Facts::default()
        };
        Advice::new("k", &facts, &Survey::default(), true, None).unwrap()
    }

    #[test]
    fn advice_that_cannot_apply_is_not_offered() {
        let offered = |advice: Advice| {
            let all = advice.suggestions.concat();
            assert!(!all.contains("when:"));
            ["matrix product", "expf", "OpenMP"].map(|word| all.contains(word))
        };
        assert_eq!(
            offered(advice("c", "s += a[i] * b[i];", "-fopenmp", false)),
            [true, false, true]
        );
        assert_eq!(offered(advice("c", "y[i] = expf(x[i]);", "", false)), [false, true, false]);
        assert_eq!(offered(advice("torch", "F.gelu(x @ w)", "", true)), [true, true, false]);
        assert_eq!(offered(advice("torch", "x.relu()", "", false)), [false, false, true]);
    }

    #[test]
    fn one_core_gets_its_own_advice_on_parallelism() {
        let dimension = Dimension { name: "Parallelism".into(), covers: String::new() };
        assert!(advice("torch", "", "", true).on(&dimension).starts_with("There is one core"));
        assert!(
            advice("torch", "", "", false).on(&dimension).starts_with("Check whether every core")
        );
    }
}
