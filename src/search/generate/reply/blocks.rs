//! Splits a reply into its prose and its blocks of code.
//!
//! This is no CommonMark parser, which would miss a fence that is indented or follows a tag.

use super::edit::Marker;

/// A fenced block, or a hunk that stands outside any fence.
#[derive(Debug, Default)]
pub struct Block<'a> {
    pub code: String,
    /// The word after the opening fence, in lower case.
    pub tag: String,
    /// The line of prose that leads to it, if there is one.
    pub lead_in: &'a str,
    pub is_closed: bool,
    pub is_edit: bool,
}

/// The lines of prose, with an empty one in each block's place, and the blocks. A closed block that
/// holds nothing is left out.
pub fn split(text: &str) -> (Vec<&str>, Vec<Block<'_>>) {
    let (mut prose, mut blocks, mut lead_in) = (Vec::new(), Vec::new(), "");
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let block = if let Some((marks, rest)) = fence(line).filter(|own| !own.1.contains('`')) {
            let tag = rest.split_whitespace().next().unwrap_or_default().to_lowercase();
            let indent = line.len() - line.trim_start().len();
            Block { tag, ..fenced(&mut lines, marks, indent) }
        } else if Marker::of(line) == Some(Marker::Search)
            && lines.clone().find_map(Marker::of) == Some(Marker::Divider)
        {
            bare_hunk(line, &mut lines)
        } else {
            prose.push(line);
            lead_in = if line.trim().is_empty() { lead_in } else { line };
            continue;
        };
        prose.push("");
        if !(block.is_closed && block.code.trim().is_empty()) {
            blocks.push(Block { lead_in: std::mem::take(&mut lead_in), ..block });
        }
    }
    (prose, blocks)
}

/// The marks of the fence that starts a line, and the rest of the line.
fn fence(line: &str) -> Option<(&str, &str)> {
    let bare = line.trim_start();
    let split = |mark| bare.split_at(bare.len() - bare.trim_start_matches(mark).len());
    ['`', '~'].map(split).into_iter().find(|(marks, _)| marks.len() >= 3)
}

fn fenced<'a>(lines: impl Iterator<Item = &'a str>, opening: &str, indent: usize) -> Block<'a> {
    let mut block = Block::default();
    for line in lines {
        if fence(line)
            .is_some_and(|(marks, rest)| marks.starts_with(opening) && rest.trim().is_empty())
        {
            return Block { is_closed: true, ..block };
        }
        let spaces = line.len() - line.trim_start_matches(' ').len();
        block.code.extend([&line[spaces.min(indent)..], "\n"]);
        block.is_edit |= Marker::of(line) == Some(Marker::Search);
    }
    block
}

/// Some models fence each half of such a hunk, and those fences are no part of the code.
fn bare_hunk<'a>(first: &str, lines: impl Iterator<Item = &'a str>) -> Block<'a> {
    let mut block = Block { code: format!("{first}\n"), is_edit: true, ..Block::default() };
    for line in lines.filter(|line| fence(line).is_none()) {
        block.code.extend([line, "\n"]);
        if Marker::of(line) == Some(Marker::Replace) {
            return Block { is_closed: true, ..block };
        }
    }
    block
}
