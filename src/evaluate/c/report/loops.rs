//! A kernel's innermost loops, and the sentences that describe them.

use std::cmp::Reverse;

use indexmap::IndexMap;

use crate::evaluate::diagnosis::fitting;

const MOST_LINES: usize = 6;
/// Fewer spills and reloads than this cost a loop next to nothing.
const FEW_SPILLS: usize = 2;

/// One innermost loop of the machine code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    /// Its line in the kernel's own file.
    pub line: usize,
    /// How deeply it is nested, where the compiler tells.
    pub depth: usize,
    pub form: Form,
    /// Its instructions that spill a register to the stack, or reload one.
    pub spills: usize,
}

/// How far a loop uses vectors, from least to most.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    /// It uses none, for this reason.
    Scalar(Option<String>),
    Unknown,
    /// It uses vectors, and calls this function.
    Calling(String),
    /// It loads vectors, and adds up their elements one by one.
    OrderedSum,
    /// It has vectors of a width that the compiler does not tell.
    Vector,
    /// It has vectors of so many elements.
    Lanes(usize),
    /// It has vectors of so many bytes.
    Bytes(usize),
}

impl Form {
    /// Completes a sentence about a loop.
    fn describe(&self) -> Option<String> {
        Some(match self {
            Self::Scalar(Some(reason)) => format!("is not vectorised, because {reason}"),
            Self::Scalar(None) => "is not vectorised".to_owned(),
            Self::Unknown => return None,
            Self::Calling(name) => format!("uses vectors, but calls `{name}`"),
            Self::OrderedSum => {
                "loads vectors, but adds their elements one by one to keep the order of its sum"
                    .to_owned()
            }
            Self::Vector => "uses vectors".to_owned(),
            Self::Lanes(count) => format!("uses vectors of {count} elements"),
            Self::Bytes(count) => format!("uses {count}-byte vectors"),
        })
    }
}

/// The subject of a sentence about the loops at these lines, of which the first matter most.
fn subject(mut lines: Vec<usize>) -> String {
    lines.truncate(MOST_LINES);
    lines.sort_unstable();
    match Vec::from_iter(lines.iter().map(usize::to_string)).split_last() {
        Some((only, [])) => format!("The loop at line {only}"),
        Some((last, others)) => format!("Each loop at lines {} and {last}", others.join(", ")),
        None => String::new(),
    }
}

/// A few sentences: the worst spills, and then one for each form, the deepest loops first.
pub fn describe(mut loops: Vec<Loop>) -> Vec<String> {
    // A compiler makes copies of a loop, as for a remainder. The widest does most of the work.
    loops.sort_by_key(|own| (own.line, Reverse((own.form.clone(), own.spills))));
    loops.dedup_by_key(|own| own.line);
    loops.sort_by_key(|own| Reverse(own.depth));
    let spilling = loops.iter().filter(|own| own.spills >= FEW_SPILLS);
    let spills = spilling.max_by_key(|own| (own.depth, own.spills)).map(|own| {
        format!(
            "{} has {} instructions that spill registers to the stack or reload them.",
            subject(vec![own.line]),
            own.spills
        )
    });
    let mut lines: IndexMap<Form, Vec<usize>> = IndexMap::new();
    loops.into_iter().for_each(|own| lines.entry(own.form).or_default().push(own.line));
    let sentence =
        |(form, lines): (Form, _)| Some(format!("{} {}.", subject(lines), form.describe()?));
    fitting(spills.into_iter().chain(lines.into_iter().filter_map(sentence)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evaluate::diagnosis::MOST_SENTENCES;

    fn at(line: usize, depth: usize, form: Form, spills: usize) -> Loop {
        Loop { line, depth, form, spills }
    }

    #[test]
    fn the_widest_copy_speaks_for_a_loop_and_the_deepest_loop_comes_first() {
        let loops = vec![
            at(3, 1, Form::Scalar(None), 40),
            at(3, 1, Form::Bytes(32), 1),
            at(5, 1, Form::Unknown, 0),
            at(7, 1, Form::Bytes(32), 0),
            at(9, 3, Form::Scalar(Some("it calls `f`".to_owned())), 12),
        ];
        assert_eq!(
            describe(loops),
            [
                "The loop at line 9 has 12 instructions that spill registers to the stack or reload them.",
                "The loop at line 9 is not vectorised, because it calls `f`.",
                "Each loop at lines 3 and 7 uses 32-byte vectors.",
            ]
        );
    }

    #[test]
    fn many_loops_get_a_few_short_sentences() {
        let many = |length: usize| {
            let reason = |line: usize| Some(format!("{}", line % 10).repeat(length));
            describe((1..500).map(|line| at(line, 1, Form::Scalar(reason(line)), 0)).collect())
        };
        assert_eq!((many(1).len(), many(300).len()), (MOST_SENTENCES, 2));
        assert!(many(1)[0].starts_with("Each loop at lines 1, 11, 21, 31, 41 and 51 is not"));
    }
}
