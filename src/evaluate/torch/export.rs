//! A PyTorch kernel as one file that needs nothing of duse's or of the task's.

use std::collections::BTreeSet;

use super::messages::Shipping;
use crate::support::python_source::string_literal;

macro_rules! shipped {
    ($($name:literal),*) => {
        [$(include_str!(concat!("../../../harness/duse_harness/shipped/", $name))),*]
    };
}

/// Each module comes after those that it imports.
const SHIPPED: [&str; 10] = shipped!(
    "verified.py",
    "forms.py",
    "attributes.py",
    "watch.py",
    "build_cache.py",
    "sources.py",
    "binding.py",
    "results.py",
    "guard.py",
    "winner.py"
);

const ENTRY: &str = r#"
WINNER = Winner(NAME, Sources(KERNEL, REFERENCE, MODULES), VERIFIED)
Model, use_kernel = WINNER.model_class, WINNER.use_kernel


class ModelNew(WINNER.guarded(Model)):
    """`Model`, with the kernel in the calls that it was verified for."""

    def __init__(self, *args, **kwargs):
        WINNER.construct(self, args, kwargs)
"#;

/// The file that guards `kernel`, and runs `reference` for every call that was not verified.
pub fn module(name: &str, kernel: &str, reference: &str, shipping: &Shipping) -> String {
    let (imports, guard) = joined();
    let modules = shipping.modules.iter();
    let modules =
        modules.map(|(name, text)| [name, text].map(|own| string_literal(own)).join(": "));
    let has_run = !shipping.verified["function"].is_null();
    [
        format!("import json\n{imports}"),
        format!("NAME = {}", string_literal(name)),
        format!("KERNEL = {}", string_literal(kernel)),
        format!("REFERENCE = {}", string_literal(reference)),
        format!("MODULES = {{{}}}", Vec::from_iter(modules).join(",\n")),
        format!("VERIFIED = json.loads({})", string_literal(&shipping.verified.to_string())),
        format!(
            "{guard}\n{ENTRY}{}",
            if has_run { "\n\nrun = ModelNew().eval().forward\n" } else { "" }
        ),
    ]
    .join("\n\n")
}

/// The shipped modules' imports, and the rest of their text. Each has its imports on single lines.
fn joined() -> (String, String) {
    let is_import = |line: &&str| line.starts_with("import ") || line.starts_with("from ");
    let lines = SHIPPED.iter().flat_map(|text| text.lines());
    let outside = lines.filter(is_import).filter(|line| !line.starts_with("from ."));
    let body = |text: &str| {
        let lines = Vec::from_iter(text.lines());
        let start = lines.iter().rposition(is_import).map_or(0, |last| last + 1);
        format!("\n# {}\n\n{}\n", lines[0].trim_matches('"'), lines[start..].join("\n").trim())
    };
    (Vec::from_iter(BTreeSet::from_iter(outside)).join("\n"), SHIPPED.map(body).join("\n"))
}
