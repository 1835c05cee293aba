//! The loops in clang's optimisation record, which is a series of YAML documents.

use std::sync::LazyLock;

use regex::Regex;

use super::loops::{Form, Loop};
use crate::support::text::compile;

/// Each remark is compared with all others, so only so many are read.
const MOST_REMARKS: usize = 5000;

/// A remark's pass, its name, and its file and line.
static HEAD: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"Pass: +(\S+)\nName: +(\S+)\nDebugLoc: +\{ File: +'?([^'\n]*?)'?,\s+Line: (\d+)")
});
static LANES: LazyLock<Regex> = LazyLock::new(|| compile(r"VectorizationFactor: +'(\d+)'"));
static SPILLS: LazyLock<Regex> =
    LazyLock::new(|| compile(r"Num(?:Folded)?(?:Spills|Reloads): +'(\d+)'"));

/// The remarks on a loop whose source already has vector types.
const OF_VECTORS: [&str; 2] = ["CantVectorizeInstructionReturnType", "CantVectorizeStore"];
const CALL: &str = "CantVectorizeLibcall";
/// The names of remarks, and what they mean. The first that applies counts.
const REASONS: [(&str, &str); 8] = [
    (CALL, "it calls a function that has no vector form"),
    ("CantReorderFPOps", "it must keep the order of its floating-point sum"),
    ("UnsafeDep", "an iteration may read what another one writes"),
    ("CantIdentifyArrayBounds", "the compiler cannot tell which elements it touches"),
    (
        "NonReductionValueUsedOutsideLoop",
        "each iteration needs a value from the one before, as a running maximum does",
    ),
    ("CantComputeNumberOfIterations", "its number of iterations is not known at its start"),
    ("CFGNotUnderstood", "it has a branch or an early exit"),
    ("VectorizationNotBeneficial", "the compiler expects no gain"),
];

struct Remark<'a> {
    pass: &'a str,
    name: &'a str,
    /// Its line, if it is about the kernel's own file.
    line: Option<usize>,
    text: &'a str,
}

/// The innermost loops of `file`, which are the only ones that clang tries to vectorise.
pub fn loops(record: &str, file: &str) -> Vec<Loop> {
    let read = |text| {
        let (_, [pass, name, place, line]) = HEAD.captures(text)?.extract();
        let line = line.parse().ok().filter(|_| place.trim_start_matches("./") == file);
        Some(Remark { pass, name, line, text })
    };
    let remarks = Vec::from_iter(record.split("--- !").filter_map(read).take(MOST_REMARKS));
    let of_pass = |pass| remarks.iter().filter(move |own| own.pass == pass);
    let (mut loops, mut names) = (Vec::new(), Vec::new());
    for remark in of_pass("loop-vectorize") {
        names.push(remark.name);
        let form = match remark.name {
            "Vectorized" => {
                let lanes = LANES.captures(remark.text).and_then(|own| own[1].parse().ok());
                lanes.map_or(Form::Vector, Form::Lanes)
            }
            "MissedDetails" | "VectorizationNotBeneficial" => form_of_miss(&names),
            _ => continue,
        };
        // A call spills registers however many there are.
        let spilled = of_pass("regalloc").filter(|own| {
            own.name.starts_with("Loop") && own.line == remark.line && !names.contains(&CALL)
        });
        let spills = spilled.map(|own| count_spills(own.text)).max().unwrap_or(0);
        loops.extend(remark.line.map(|line| Loop { line, depth: 0, form, spills }));
        names.clear();
    }
    // A later pass makes vectors of like statements, and does not say in which loop they are.
    let packed = of_pass("slp-vectorizer").filter(|own| own.text.starts_with("Passed"));
    for line in packed.filter_map(|own| own.line) {
        let nearest = loops.iter().map(|own| own.line).filter(|start| *start <= line).max();
        for own in loops.iter_mut().filter(|own| Some(own.line) == nearest) {
            own.form = own.form.clone().max(Form::Unknown);
        }
    }
    loops
}

/// The form of a loop that the vectoriser left alone, after remarks with these names.
fn form_of_miss(names: &[&str]) -> Form {
    if names.iter().any(|name| OF_VECTORS.contains(name)) {
        return Form::Vector;
    }
    let reason = REASONS.iter().find(|(name, _)| names.contains(name));
    Form::Scalar(reason.map(|(_, reason)| (*reason).to_owned()))
}

fn count_spills(remark: &str) -> usize {
    let counts = SPILLS.captures_iter(remark).filter_map(|own| own[1].parse::<u32>().ok());
    counts.map(|count| count as usize).sum()
}

#[cfg(test)]
mod tests {
    use super::super::loops::describe;
    use super::*;

    #[test]
    fn each_loop_gets_the_remarks_before_its_verdict() {
        let remark = |(kind, pass, name, file, line, argument)| {
            format!(
                "--- !{kind}\nPass:            {pass}\nName:            {name}\nDebugLoc:        {{ File: '{file}', \
                 Line: {line}, Column: 5 }}\nFunction:        kernel\nArgs:\n  - {argument}\n...\n"
            )
        };
        let (pass, own) = ("loop-vectorize", "./k.c");
        let record = [
            ("Analysis", pass, "CantReorderFPOps", own, 4, ""),
            ("Missed", pass, "MissedDetails", own, 3, ""),
            ("Passed", pass, "Vectorized", own, 6, "VectorizationFactor: '8'"),
            ("Passed", pass, "Vectorized", "/usr/include/k.c", 7, "VectorizationFactor: '4'"),
            ("Analysis", pass, "CFGNotUnderstood", own, 9, ""),
            ("Analysis", pass, "CantVectorizeInstructionReturnType", "/usr/include/v.h", 80, ""),
            ("Missed", pass, "MissedDetails", own, 9, ""),
            ("Missed", pass, "VectorizationNotBeneficial", own, 12, ""),
            ("Passed", "slp-vectorizer", "StoresVectorized", own, 13, ""),
            ("Missed", "regalloc", "LoopSpillReloadCopies", own, 8, "NumSpills: '30'"),
            (
                "Missed",
                "regalloc",
                "LoopSpillReloadCopies",
                own,
                9,
                "NumSpills: '3'\n  - NumReloads: '4'",
            ),
        ];
        assert_eq!(
            describe(loops(&record.map(remark).concat(), "k.c")),
            [
                "The loop at line 9 has 7 instructions that spill registers to the stack or reload them.",
                "The loop at line 3 is not vectorised, because it must keep the order of its floating-point sum.",
                "The loop at line 6 uses vectors of 8 elements.",
                "The loop at line 9 uses vectors.",
            ]
        );
    }
}
