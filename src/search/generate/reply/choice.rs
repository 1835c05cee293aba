//! Which of a reply's blocks is the candidate. It is the last, unless that only shows how to build
//! or use an earlier one, or what that prints.

use std::sync::LazyLock;

use regex::Regex;

use super::blocks::Block;
use crate::evaluate::Facts;
use crate::support::text::{compile, is_among, words};

const SHELLS: &str = "sh bash zsh shell powershell bat cmd";
const OUTPUTS: &str = "console output terminal shell-session shellsession log stdout diff patch";
const DATA: &str = "text txt plain plaintext json jsonl yaml yml toml csv md markdown";
const C_FAMILY: &str = "c h cc cpp cxx hpp cu cuh hip";
/// Words of a sentence that leads to a snippet.
const SNIPPET_WORDS: &str = "build compile run test usage example sample output prints expected";

/// A line that builds, installs or runs something.
static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    let programs = r"g?cc|[gc]\+\+|clang(\+\+)?|nvcc|hipcc|rustc|cargo|c?make|python3?|pip3?|pytest|duse|ncu|nsys|perf|(ba)?sh|chmod|cd";
    compile(&format!(r"^(\w+=\S* +)*(time +)?(\./|({programs})(-\d+)?( +[^=: ]|$))"))
});

/// Three dots in place of code.
static GAP: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?m)^\s*(//|/\*|#)?\s*(\.\.\.|…)\s*(\*/)?\s*$|\{\s*(\.\.\.|…)\s*\}")
});

/// What a task's candidate must define.
#[derive(Clone, Debug)]
pub struct Entry {
    definition: Regex,
    comment: Regex,
}

impl Entry {
    /// None for a task with an evaluator of its own, which may take any file.
    pub fn of(facts: &Facts) -> Option<Self> {
        match facts.kind.as_str() {
            "c" => Some(Self::in_c()),
            "torch" if facts.conditions.contains_key("function") => Some(Self::in_python("run")),
            "torch" => Some(Self::in_python("ModelNew")),
            _ => None,
        }
    }

    pub(super) fn in_c() -> Self {
        let forms = [
            r"\bkernel\s*\)?\s*\([^;{]*\{",
            // A macro, an alias or assembly may define it too.
            r"(#\s*define|\.globa?l)\b.*\b_?kernel\b",
            r"(?m)^\w+\s*\(([^)]*,)?\s*kernel\s*[,)]",
            r"\bkernel\b[^;{]*\b_*(alias|ifunc)_*\s*\(|\b_*(alias|ifunc|asm)_*\s*\([^;{]*\bkernel\b",
        ];
        Self { definition: compile(&forms.join("|")), comment: compile(r#"(?s:/\*.*?\*/)|//.*"#) }
    }

    pub(super) fn in_python(name: &str) -> Self {
        let forms = format!(
            r#"\b(class|def|as)\s+{name}\b|\b{name}\s*(:.*|,[\w, ]*)?=|\[["']{name}["']\]"#
        );
        Self { definition: compile(&forms), comment: compile(r"(?m)^\s*#.*") }
    }

    /// It errs towards yes, since a block that is passed over is never judged.
    fn is_in(&self, block: &Block) -> bool {
        !is_among("diff patch", &block.tag)
            && self.definition.is_match(&self.comment.replace_all(&block.code, " "))
    }
}

/// What is known of a task's candidates.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    pub entry: Option<Entry>,
    /// The extension of the task's file, or else of the parent's.
    pub extension: Option<String>,
}

impl Expected {
    pub(super) fn choose<'a, 'b>(&self, blocks: &'a [Block<'b>]) -> Option<&'a Block<'b>> {
        blocks.iter().reduce(|best, next| if self.is_snippet(next, best) { best } else { next })
    }

    /// Whether a block is a unified diff, where that is no candidate in itself.
    pub(super) fn is_diff(&self, block: &Block) -> bool {
        let is_patch = |name: &str| is_among("diff patch", name);
        let has_a_diffs_head =
            ["@@ ", "--- ", "diff --git "].iter().any(|own| block.code.starts_with(own));
        (is_patch(&block.tag)
            || has_a_diffs_head && block.code.lines().any(|line| line.starts_with("@@")))
            && self.extension.as_deref().is_some_and(|own| !is_patch(own))
    }

    fn is_snippet(&self, block: &Block, before: &Block) -> bool {
        let is_candidate =
            |own: &Block| own.is_edit || self.entry.as_ref().is_some_and(|entry| entry.is_in(own));
        if self.is_excerpt(block, before) {
            true
        } else if is_candidate(block) {
            false
        } else if self.entry.is_some() && is_candidate(before) {
            // The part that was cut off may have held the definition.
            let is_other_text = block.tag != before.tag && !is_source(language(&block.tag));
            block.is_closed || is_other_text || has_only_commands(block)
        } else {
            self.looks_like_snippet(block, before)
        }
    }

    /// Whether a block only quotes or outlines a part of the one before.
    fn is_excerpt(&self, block: &Block, before: &Block) -> bool {
        let [own, earlier] = [block, before].map(|own| {
            Vec::from_iter(own.code.lines().map(str::trim).filter(|line| !line.is_empty()))
        });
        let is_short = before.is_edit || 2 * own.len() <= earlier.len();
        let is_quote = self.entry.is_none() && own.iter().all(|line| earlier.contains(line));
        block.is_closed && !block.is_edit && is_short && (is_quote || GAP.is_match(&block.code))
    }

    /// The same as `is_snippet` where any text may be a candidate, also a shell script or JSON.
    fn looks_like_snippet(&self, block: &Block, before: &Block) -> bool {
        let (own, earlier) = (language(&block.tag), language(&before.tag));
        let is_expected = |name| self.extension.as_deref().map(language) == Some(name);
        let is_announced = words(block.lead_in).any(|word| is_among(SNIPPET_WORDS, &word));
        if has_only_commands(before) {
            return false;
        }
        if block.tag == before.tag && !before.is_edit {
            return is_announced && has_only_commands(block);
        }
        if has_only_commands(block) {
            return true;
        }
        if own == earlier || is_expected(own) {
            return false;
        }
        let is_program = before.is_edit
            || is_expected(earlier)
            || earlier == "sh"
            || is_source(earlier) && !earlier.is_empty();
        let signs = [
            is_program && !is_source(own),
            block.is_closed && block.code.len() < before.code.len(),
            is_announced,
        ];
        is_among(OUTPUTS, own) || signs.into_iter().filter(|sign| *sign).count() >= 2
    }
}

/// The extension for a file whose fence has this tag.
pub fn extension(tag: &str) -> &str {
    match tag {
        "python" | "triton" => "py",
        "cuda" => "cu",
        "c++" => "cpp",
        "rust" => "rs",
        tag if (1..=8).contains(&tag.len())
            && tag.bytes().all(|byte| byte.is_ascii_alphanumeric()) =>
        {
            tag
        }
        _ => "txt",
    }
}

/// One name for all the tags and extensions of a language.
fn language(tag: &str) -> &str {
    match extension(tag) {
        _ if is_among(SHELLS, tag) => "sh",
        _ if is_among("text plain plaintext", tag) => "txt",
        own if is_among(C_FAMILY, own) => "c",
        "txt" => tag,
        own => own,
    }
}

/// Whether a language may be one that kernels are written in. A block with no tag may.
fn is_source(language: &str) -> bool {
    ![SHELLS, OUTPUTS, DATA].iter().any(|list| is_among(list, language))
}

/// Whether a block is a list of commands, or a terminal's record of some.
fn has_only_commands(block: &Block) -> bool {
    let code = block.code.replace("\\\n", " ");
    let mut lines =
        code.lines().map(str::trim).filter(|own| !own.is_empty() && !own.starts_with('#'));
    let is_command = |line: &str| COMMAND.is_match(line);
    let is_script = code.starts_with("#!");
    lines.next().is_some_and(|first| {
        first.starts_with("$ ") || !is_script && is_command(first) && lines.all(is_command)
    })
}
