//! The loops in gcc's last form of the code, which is RTL, with its vectoriser's reasons. The
//! vectoriser alone counts outer loops and those with intrinsics as misses, and sees no spills.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::loops::{Form, Loop};
use crate::support::text::compile;

/// A loop's number, its depth, the number of the loop around it, and its basic blocks.
static LOOP: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?m)^;; Loop (\d+)\n.*\n;; +depth (\d+), outer (\d+)(?:.*\n)+?;; +nodes:(.*)")
});
/// An instruction's own number and its block's, after the opening bracket.
static INSTRUCTION: LazyLock<Regex> =
    LazyLock::new(|| compile(r"^(?:jump_|call_)?insn\S* (\d+) \d+ \d+ (\d+) "));
/// An access or an operation on a vector, with its elements' count and mode. Scalar code also has
/// vector modes, for its constants, conversions and signs.
static VECTOR: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"\((?:mem|mem/c|plus|minus|mult|fma|div|smax|smin):V(Nx)?(\d+)([QHBSD])[FI]\b")
});
/// An access to a whole block, as a `memcpy` becomes, which needs no vectorising.
static COPY: LazyLock<Regex> = LazyLock::new(|| compile(r"\(mem(?:/c)?:(?:V\d+)?(?:[TOX]I|BLK)\b"));
static CALLEE: LazyLock<Regex> =
    LazyLock::new(|| compile(r"<function_decl \S+ (?:__builtin_)?(\w{1,40})>"));

/// What the vectoriser's remarks on a loop may hold, and what that means. The first that applies counts.
const REASONS: [(&[&str], &str); 7] = [
    (&["control flow in loop", "early exit", "early break"], "it has a branch or an early exit"),
    (&["number of iterations cannot"], "its number of iterations is not known at its start"),
    (
        &["possible dependence", "possible alias", "bad data dependence"],
        "an iteration may read what another one writes",
    ),
    (
        &["Unknown def-use cycle", "unsupported use in stmt"],
        "each iteration needs a value from the one before, as a running maximum does",
    ),
    (
        &["interleaving not supported", "complicated access pattern", "not suitable for gather"],
        "its steps through memory are not contiguous",
    ),
    (&["not profitable", "not be worthwhile"], "the compiler expects no gain"),
    (&["relevant stmt not supported"], "one of its operations has no vector form"),
];

/// The innermost loops of `file`, from the dump of a late pass and the vectoriser's remarks.
pub fn loops(code: &str, remarks: &str, file: &str) -> Vec<Loop> {
    let file = regex::escape(file);
    let (place, reasons) = (compile(&format!(r#""\./{file}":(\d+)"#)), reasons(remarks, &file));
    let mut loops = Vec::new();
    for function in code.split("\n;; Function ") {
        let all = Vec::from_iter(LOOP.captures_iter(function).map(|own| own.extract::<4>().1));
        let outer = HashSet::<&str>::from_iter(all.iter().map(|[_, _, outer, _]| *outer));
        let blocks = instructions_by_block(function);
        for [_, depth, _, own] in all.iter().filter(|[number, ..]| !outer.contains(number)) {
            let own = own.split_whitespace().filter_map(|block| blocks.get(block));
            let body = Vec::from_iter(own.flat_map(BTreeMap::values).copied());
            let line_of = |text: &&str| place.captures(text)?[1].parse::<usize>().ok();
            // The jump that closes a loop has the line of its `for`, unless OpenMP wrote it.
            let jumps = body.iter().copied().filter(|text| text.starts_with("jump_"));
            let line = jumps
                .filter_map(|text| line_of(&text))
                .min_by_key(|line| (!reasons.contains_key(line), *line))
                .or_else(|| body.iter().filter_map(line_of).min());
            loops.extend(line.map(|line| {
                let form = form_of(&body, reasons.get(&line).copied().flatten());
                // A call spills registers however many there are.
                let has_call = body.iter().any(|text| callee(text).is_some());
                let spills = body.iter().filter(|text| !has_call && text.contains("%sfp")).count();
                Loop { line, depth: depth.parse().unwrap_or(0), form, spills }
            }));
        }
    }
    loops
}

/// The instructions of each basic block by their numbers, since the dump has each of them twice.
fn instructions_by_block(function: &str) -> HashMap<&str, BTreeMap<&str, &str>> {
    let mut blocks: HashMap<_, BTreeMap<_, _>> = HashMap::new();
    for text in function.split("\n(") {
        if let Some((_, [number, block])) = INSTRUCTION.captures(text).map(|own| own.extract()) {
            // The notes after an instruction repeat its operands.
            let text = text.split("\n     (").next().unwrap_or(text);
            blocks.entry(block).or_default().insert(number, text);
        }
    }
    blocks
}

fn callee(instruction: &str) -> Option<&str> {
    let found = instruction.starts_with("call_").then(|| CALLEE.captures(instruction))??;
    Some(found.get(1)?.as_str())
}

fn form_of(body: &[&str], reason: Option<&str>) -> Form {
    let width = |found: regex::Captures<'_>| {
        let size = match &found[3] {
            "Q" => 1,
            "H" | "B" => 2,
            "S" => 4,
            _ => 8,
        };
        // `Nx` marks a vector whose width only the processor knows.
        let count = found[2].parse::<usize>().ok().filter(|_| found.get(1).is_none());
        count.map_or(Form::Vector, |count| Form::Bytes(count.saturating_mul(size)))
    };
    let own = body.iter().filter(|text| !text.contains("%sfp"));
    let widest = own.flat_map(|text| VECTOR.captures_iter(text)).map(width).max();
    let count = |parts: &[&str]| {
        body.iter().filter(|text| parts.iter().any(|part| text.contains(part))).count()
    };
    // The vector forms of libm's functions have names that begin with `_ZGV`.
    let mut calls = body.iter().filter(|text| !text.contains("_ZGV"));
    match (widest, calls.find_map(|text| callee(text))) {
        (None, Some(name)) => Form::Scalar(Some(format!("it calls `{name}`"))),
        (None, None) if body.iter().any(|text| COPY.is_match(text)) => Form::Unknown,
        (None, None) => Form::Scalar(reason.map(str::to_owned)),
        (Some(_), Some(name)) => Form::Calling(name.to_owned()),
        (Some(_), None)
            if count(&["(plus:SF", "(plus:DF"]) > 1 && count(&["(plus:V", "(fma:V"]) == 0 =>
        {
            Form::OrderedSum
        }
        (Some(form), None) => form,
    }
}

/// The lines of the loops that the vectoriser tried, each with the reason if it gave up. The remarks
/// on a loop come before its verdict.
fn reasons(remarks: &str, file: &str) -> HashMap<usize, Option<&'static str>> {
    let verdict = compile(&format!(
        r"(?m)^(?:\./{file}:(\d+)|.*):\d+: (?:optimized: loop vectorized|missed: (couldn't) vectorize loop).*(?:\n.*missed: [^ ].*)?"
    ));
    let (mut reasons, mut start) = (HashMap::new(), 0);
    for found in verdict.captures_iter(remarks) {
        let end = found.get_match().end();
        let own = &remarks[std::mem::replace(&mut start, end)..end];
        let applies = |(parts, _): &&(&[&str], _)| parts.iter().any(|part| own.contains(part));
        let reason = found.get(2).and_then(|_| REASONS.iter().find(applies)).map(|own| own.1);
        if let Some(line) = found.get(1).and_then(|line| line.as_str().parse().ok()) {
            let known: &mut Option<_> = reasons.entry(line).or_default();
            *known = known.or(reason);
        }
    }
    reasons
}
