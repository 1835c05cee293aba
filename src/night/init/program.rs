//! Puts duse's procedure into `program.md`, and takes autoresearch's own out.

use std::sync::LazyLock;

use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

use crate::support::text::{compile, words};

const BEGIN: &str = "<!-- duse: begin. `duse init` rewrites this part. -->";
const END: &str = "<!-- duse: end -->";
/// The headings in autoresearch's program.md whose sections duse takes over.
const REPLACED_HEADINGS: [&str; 3] = ["Output format", "Logging results", "The experiment loop"];
/// What such a heading begins with, once only the user's lines are left under it.
const NOTES_HEADING: &str = "Notes from the section";
/// The fingerprint of each line of those sections, and of each other step that duse takes over, in
/// every version of autoresearch's file.
const STOCK_STEPS: &str = include_str!("../text/stock-steps.txt");

static HEADING: LazyLock<Regex> = LazyLock::new(|| compile(r"^(#{1,6}) +(.*?)[\s#]*$"));
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| compile(r"^(\d{1,3})\. "));

/// The new text of a `program.md`.
pub struct Program {
    pub text: String,
    /// Whether it has lost any text outside duse's own part.
    pub lost_stock_steps: bool,
    /// The headings under which the user's own text may still give steps.
    pub own_steps: Vec<String>,
}

impl Program {
    pub fn new(existing: &str, instructions: &str) -> Self {
        let is_stock = |line: &str| {
            let fingerprint = fingerprint(line);
            STOCK_STEPS.lines().any(|known| known == fingerprint)
        };
        Self::with(existing, instructions, &is_stock)
    }

    fn with(existing: &str, instructions: &str, is_stock: &dyn Fn(&str) -> bool) -> Self {
        let (before, rest) = existing.split_once(BEGIN).unwrap_or((existing, ""));
        // Without its end mark, the text after the beginning may be the user's.
        let after =
            rest.split_once(END).map_or(rest, |(_, after)| after).trim_start_matches(['\r', '\n']);
        let found = format!("{before}{after}");
        let [before, after] = [before, after].map(|part| without_stock_steps(part, is_stock));
        let own = format!("{before}{after}");
        let own_steps = Vec::from_iter(
            blocks(&own)
                .filter_map(heading)
                .map(|(_, title)| title.to_owned())
                .filter(|title| is_replaced(title) || title.starts_with(NOTES_HEADING)),
        );
        let note = if own.trim().is_empty() { String::new() } else { precedence(&own_steps) };
        let (title, body) = instructions.split_once("\n\n").unwrap_or_default();
        let gap = match before.replace('\r', "") {
            own if own.is_empty() || !rest.is_empty() || own.ends_with("\n\n") => "",
            own if own.ends_with('\n') => "\n",
            _ => "\n\n",
        };
        let ending = if after.is_empty() { "" } else { "\n" };
        let part = format!("{gap}{BEGIN}\n{title}\n\n{note}{body}{END}\n{ending}");
        let part = if existing.contains("\r\n") { part.replace('\n', "\r\n") } else { part };
        Self { text: format!("{before}{part}{after}"), lost_stock_steps: own != found, own_steps }
    }
}

/// Says how duse's part stands to the rest of the file.
fn precedence(own_steps: &[String]) -> String {
    let mut note = "**This is the one procedure** for running, recording and committing \
                    experiments. The rest of this file gives the goal, and the rules on what may \
                    change."
        .to_owned();
    if !own_steps.is_empty() {
        note += &format!(
            " Take the advice, but skip the steps under \"{}\".",
            own_steps.join("\", \"")
        );
    }
    note + "\n\n"
}

/// A hash of a line that ignores its number in a list, its spacing, punctuation and letter case.
fn fingerprint(line: &str) -> String {
    let line = NUMBERED.replace(line.trim(), "");
    let words = Vec::from_iter(words(&line)).join(" ");
    let content = if words.is_empty() { line.into_owned() } else { words };
    format!("{:016x}", xxh3_64(content.as_bytes()))
}

/// Each line with its ending. A fenced block counts as one.
fn blocks(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut lines = text.split_inclusive('\n');
        let first = lines.next()?;
        let mut length = first.len();
        if let Some(mark) = fence(first) {
            for line in lines {
                length += line.len();
                if fence(line).is_some_and(|own| own.starts_with(mark) && own == line.trim()) {
                    break;
                }
            }
        }
        let block;
        (block, text) = text.split_at(length);
        Some(block)
    })
}

/// The marks with which a line opens or closes a fenced block.
fn fence(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let rest = line.trim_start_matches(['`', '~']);
    Some(&line[..line.len() - rest.len()]).filter(|mark| mark.len() >= 3 && !rest.contains('`'))
}

/// A heading's level and title.
fn heading(block: &str) -> Option<(usize, &str)> {
    let (_, [marks, title]) = HEADING.captures(block)?.extract();
    Some((marks.len(), title))
}

fn is_replaced(title: &str) -> bool {
    REPLACED_HEADINGS.iter().any(|own| own.eq_ignore_ascii_case(title))
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// The text without the lines that are word for word autoresearch's steps. Any other line stays.
fn without_stock_steps(text: &str, is_stock: &dyn Fn(&str) -> bool) -> String {
    let blocks = Vec::from_iter(blocks(text));
    let (mut kept, mut rest) = (String::new(), &blocks[..]);
    while let Some((first, later)) = rest.split_first() {
        let replaced = heading(first).filter(|(_, title)| is_replaced(title));
        let is_next = |block: &&str| {
            heading(block).is_some_and(|(level, _)| replaced.is_none_or(|(own, _)| level <= own))
        };
        let (body, next) = later.split_at(later.iter().position(is_next).unwrap_or(later.len()));
        rest = next;
        let Some((_, title)) = replaced else {
            kept += &without_lines(&[&[*first], body].concat(), is_stock, false);
            continue;
        };
        match without_lines(body, is_stock, true) {
            left if left == body.concat() => kept += &format!("{first}{left}"),
            left if is_blank(&left) => {}
            left => {
                kept += &(first.replacen(title, &format!("{NOTES_HEADING} {title}"), 1) + &left)
            }
        }
    }
    kept
}

/// One section without its stock lines. Outside a replaced section, a line of a few words is too
/// likely to be the user's too, and a stock sentence may end a line that has to stay.
fn without_lines(blocks: &[&str], is_stock: &dyn Fn(&str) -> bool, is_replaced: bool) -> String {
    let is_step = |text: &str| (is_replaced || words(text).count() > 7) && is_stock(text);
    let (mut kept, mut follows_gap, mut lost_items) = (String::new(), false, 0);
    for &block in blocks {
        let mut lines = block.lines().filter(|line| fence(line).is_none() && !is_blank(line));
        let first = lines.next();
        let number = NUMBERED.captures(block).and_then(|found| found[1].parse::<usize>().ok());
        if first.is_some_and(is_step) && lines.all(is_step) {
            (follows_gap, lost_items) = (true, lost_items + usize::from(number.is_some()));
            continue;
        }
        let is_spare = kept.lines().next_back().is_some_and(is_blank) && is_blank(block);
        let last_sentence = block.trim_end().rsplit_once(". ");
        match (number.filter(|number| *number > lost_items && lost_items > 0), last_sentence) {
            _ if follows_gap && is_spare => continue,
            (Some(number), _) => {
                kept += &NUMBERED.replace(block, format!("{}. ", number - lost_items));
            }
            (None, Some((start, last))) if !is_replaced && number.is_none() && is_step(last) => {
                kept += &format!("{start}.{}", &block[block.trim_end().len()..]);
            }
            _ => kept += block,
        }
        if number.is_none() && !block.starts_with(char::is_whitespace) {
            lost_items = 0;
        }
        follows_gap = false;
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOCK: &str = "# Lab\n\n## Setup\n\n1. Branch.\n\
        2. STOCK step that makes the table of all the results.\n3. Go.\n\n\
        Lower the loss. STOCK way to start the trainer by your own hand.\n\n\
        ## Logging results\n\nSTOCK row.\n\n```\n# STOCK columns\n```\n\n\
        ## The experiment loop\n\n1. STOCK commit.\n2. STOCK reset.\n\nSTOCK for ever.\n";
    const LEFT: &str = "# Lab\n\n## Setup\n\n1. Branch.\n2. Go.\n\nLower the loss.\n\n";

    fn program(existing: &str, instructions: &str) -> Program {
        let is_stock = |line: &str| {
            words(&NUMBERED.replace(line, "")).next().is_some_and(|word| word == "stock")
        };
        let program = Program::with(existing, instructions, &is_stock);
        let again = Program::with(&program.text, instructions, &is_stock);
        assert_eq!((&again.text, again.lost_stock_steps), (&program.text, false));
        program
    }

    #[test]
    fn the_stock_steps_go_and_the_goal_stays_with_either_line_ending() {
        let earlier = format!("{STOCK}\n{BEGIN}\n# Old\n\nold\n{END}\n");
        for (existing, ending) in [(STOCK, "\n"), (STOCK, "\r\n"), (&earlier, "\n")] {
            let new = program(&existing.replace('\n', ending), "# New\n\nnew\n");
            let expected = format!("{LEFT}{BEGIN}\n# New\n\n{}new\n{END}\n", precedence(&[]));
            assert_eq!((new.text, new.lost_stock_steps), (expected.replace('\n', ending), true));
        }
    }

    #[test]
    fn what_a_fork_wrote_in_a_replaced_section_stays_as_notes() {
        let fork = format!("{STOCK}\n### Ideas\n\nTry Muon.\n\n## Mine\n\nSTOCK market.\n")
            .replace("2. STOCK reset.", "2. Run the linter.");
        let new = program(&fork, "# New\n\nnew\n");
        let notes = "## Notes from the section The experiment loop\n\n1. Run the linter.\n\n\
                     ### Ideas\n\nTry Muon.\n\n## Mine\n\nSTOCK market.\n";
        assert!(new.text.starts_with(&format!("{LEFT}{notes}")), "{}", new.text);
        assert_eq!(new.own_steps, ["Notes from the section The experiment loop"]);
    }

    #[test]
    fn the_users_text_stays_around_a_part_that_is_replaced() {
        for own in [
            "# Mine\n\n## Logging results\n",
            "# Mine\r\n\r\n## Logging results\r\n",
            "## Logging results",
        ] {
            let first = program(own, "# Old\n\nold\n").text;
            assert!(
                first.starts_with(own)
                    && first.contains("skip the steps under \"Logging results\""),
                "{first}"
            );
            let second = program(&format!("{first}\nmy ending"), "# New\n\nnew\n").text;
            assert!(
                second.ends_with("\nmy ending")
                    && second.contains("# New")
                    && !second.contains("# Old"),
                "{second}"
            );
        }
        assert!(!program("", "# New\n\nnew\n").text.contains("procedure"));
    }
}
