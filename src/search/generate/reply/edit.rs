//! An edit in place of a whole file: hunks that each replace one text by another.

use std::sync::LazyLock;

use regex::Regex;

use crate::support::text::{compile, excerpt};

/// How much of a SEARCH text an error quotes.
const QUOTE_WIDTH: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    Search,
    Divider,
    Replace,
}

impl Marker {
    /// Models miscount the signs, so a few more or fewer pass.
    pub fn of(line: &str) -> Option<Self> {
        static MARKER: LazyLock<Regex> =
            LazyLock::new(|| compile(r"(?i)^(<{4,9} *SEARCH>?|={5,9}|>{4,9} *REPLACE)$"));
        let line = line.trim();
        match line.chars().next()? {
            '<' => Some(Self::Search),
            '=' => Some(Self::Divider),
            '>' => Some(Self::Replace),
            _ => None,
        }
        .filter(|_| MARKER.is_match(line))
    }
}

#[derive(Debug, PartialEq)]
pub struct Edit(Vec<Hunk>);

/// Each side is whole lines, with no blank one at either end.
#[derive(Debug, PartialEq)]
struct Hunk {
    search: String,
    replace: String,
}

/// Where a hunk matches, as a range of bytes, and what goes there.
struct Match {
    start: usize,
    end: usize,
    text: String,
}

impl Edit {
    /// Reads the hunks in a text. What stands between them, such as a file's name, is passed over.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        const MALFORMED: &str = "each hunk of an edit needs the lines `<<<<<<< SEARCH`, `=======` and `>>>>>>> REPLACE`, once each and in that order";
        let (mut hunks, mut open) = (Vec::<Hunk>::new(), None);
        for line in text.lines() {
            match (Marker::of(line), &mut open) {
                (Some(Marker::Search), None) => open = Some(Vec::new()),
                (Some(Marker::Search), Some(_)) | (Some(Marker::Replace), None) => {
                    return Err(MALFORMED);
                }
                (Some(Marker::Replace), Some(lines)) => {
                    let hunk = Hunk::of(lines).ok_or(MALFORMED)?;
                    if hunk.search.is_empty() {
                        return Err(
                            "a SEARCH text is empty: to insert lines, search for one beside them",
                        );
                    }
                    // A second hunk for a text that the first has removed is the model's correction.
                    hunks.retain(|own| {
                        own.search != hunk.search || own.replace.contains(&own.search)
                    });
                    hunks.push(hunk);
                    open = None;
                }
                (_, Some(lines)) => lines.push(line),
                (_, None) => {}
            }
        }
        if open.is_some() { Err(MALFORMED) } else { Ok(Self(hunks)) }
    }

    /// Reads a unified diff, which is how a prompt shows other kernels. Models miscount lines, so each
    /// hunk is placed by its text alone.
    pub(super) fn of_diff(diff: &str) -> Result<Self, &'static str> {
        let is_head = |line: &&str| {
            ["--- ", "+++ ", "diff ", "index "].iter().any(|own| line.starts_with(own))
        };
        let lines =
            Vec::from_iter(diff.lines().skip_while(is_head).filter(|line| !line.starts_with('\\')));
        let side = |hunk: &[&str], own: char, other: char| -> String {
            let lines = hunk.iter().filter(|line| !line.starts_with(other));
            lines.flat_map(|line| [line.strip_prefix([own, ' ']).unwrap_or(line), "\n"]).collect()
        };
        let hunks = lines.split(|line| line.starts_with("@@")).filter(|hunk| !hunk.is_empty());
        Self::parse(&String::from_iter(hunks.map(|hunk| {
            format!(
                "<<<<<<< SEARCH\n{}=======\n{}>>>>>>> REPLACE\n",
                side(hunk, '-', '+'),
                side(hunk, '+', '-')
            )
        })))
    }

    /// The code after each hunk in turn. The error quotes a text that is not in exactly one place,
    /// and calls the code by `name`.
    pub fn apply(&self, code: &str, name: &str) -> Result<String, String> {
        let has_crlf = code.contains("\r\n");
        let mut code: String = code.lines().flat_map(|line| [line, "\n"]).collect();
        // For each byte, whether a hunk wrote it.
        let mut is_new = vec![false; code.len()];
        for hunk in &self.0 {
            let mut matches = hunk.matches(&code);
            // The model chose each text to be unique in the code that it saw.
            let is_old = |own: &Match| !is_new[own.start..own.end].contains(&true);
            if matches.iter().any(is_old) {
                matches.retain(is_old);
            }
            let [Match { start, end, text }] = &matches[..] else {
                let fault = match matches.len() {
                    0 => format!("is not in {name}, so copy it from there exactly"),
                    count => format!(
                        "matches {count} places in {name}, so add lines until it matches one"
                    ),
                };
                let quote = excerpt(hunk.search.trim_end(), QUOTE_WIDTH);
                return Err(format!(
                    "the edit was not applied: this SEARCH text {fault}:\n{quote}"
                ));
            };
            code.replace_range(start..end, text);
            is_new.splice(*start..*end, std::iter::repeat_n(true, text.len()));
        }
        Ok(if has_crlf { code.replace('\n', "\r\n") } else { code })
    }
}

impl Hunk {
    /// The hunk with these lines between its outer markers, if they have one divider. A row of
    /// another length may be the code's own.
    fn of(lines: &[&str]) -> Option<Self> {
        let mut dividers = Vec::from_iter(
            (0..lines.len()).filter(|at| Marker::of(lines[*at]) == Some(Marker::Divider)),
        );
        if dividers.len() > 1 {
            dividers.retain(|at| lines[*at].trim() == "=======");
        }
        let [divider] = dividers[..] else { return None };
        let side = |lines: &[&str]| {
            let has_text = |line: &&str| !line.trim().is_empty();
            let ends = lines.iter().position(has_text).zip(lines.iter().rposition(has_text));
            ends.map(|(first, last)| lines[first..=last].join("\n") + "\n").unwrap_or_default()
        };
        Some(Self { search: side(&lines[..divider]), replace: side(&lines[divider + 1..]) })
    }

    /// The places of the closest kind: the same lines, the same at another indentation, or a part
    /// of a line. Spaces at a line's end never count.
    fn matches(&self, code: &str) -> Vec<Match> {
        let (wanted, lines) =
            (Vec::from_iter(self.search.lines()), Vec::from_iter(code.split_inclusive('\n')));
        let (from, mut start) = (common_indent(&wanted), 0);
        let (mut same, mut shifted) = (Vec::new(), Vec::new());
        for window in lines.windows(wanted.len()) {
            let pairs = || window.iter().zip(&wanted);
            if pairs().all(|(own, other)| own.trim() == other.trim()) {
                let (to, end) = (common_indent(window), start + window.concat().len());
                if pairs().all(|(own, other)| {
                    own.trim_end().strip_prefix(to) == other.trim_end().strip_prefix(from)
                        || own.trim().is_empty()
                }) {
                    let text =
                        self.replace.lines().map(|line| reindent(line, from, to) + "\n").collect();
                    if from == to { &mut same } else { &mut shifted }.push(Match {
                        start,
                        end,
                        text,
                    });
                }
            }
            start += window[0].len();
        }
        let whole_lines = [same, shifted].into_iter().find(|own| !own.is_empty());
        whole_lines.unwrap_or_else(|| self.matches_within_lines(code))
    }

    /// No match splits a name or a number, so `N = 1` is not found in `N = 16`.
    fn matches_within_lines(&self, code: &str) -> Vec<Match> {
        let (search, is_word) =
            (self.search.trim(), |c: char| c.is_alphanumeric() || "_.".contains(c));
        let splits_word =
            |at: usize| code[..at].ends_with(is_word) && code[at..].starts_with(is_word);
        code.match_indices(search)
            .map(|(start, _)| Match {
                start,
                end: start + search.len(),
                text: self.replace.trim().to_owned(),
            })
            .filter(|own| !splits_word(own.start) && !splits_word(own.end))
            .collect()
    }
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn common_indent<'a>(lines: &[&'a str]) -> &'a str {
    let indents = lines.iter().filter(|line| !line.trim().is_empty()).map(|line| indent(line));
    indents.min_by_key(|own| own.len()).unwrap_or_default()
}

/// Moves a line by as much as lies between the two indentations.
fn reindent(line: &str, from: &str, to: &str) -> String {
    match line.strip_prefix(from) {
        _ if from == to || line.trim().is_empty() => line.to_owned(),
        Some(rest) => format!("{to}{rest}"),
        None => {
            let own = indent(line).len();
            let width = to.len().saturating_sub(from.len().saturating_sub(own));
            format!("{}{}", &to[..width], &line[own..])
        }
    }
}
