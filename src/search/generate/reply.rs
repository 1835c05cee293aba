//! Takes the candidate out of a model's reply.
//!
//! This is no CommonMark parser, which would miss a fence that is indented or follows a tag.

use crate::support::text::one_line;

#[derive(Debug, PartialEq)]
pub struct CodeBlock {
    pub code: String,
    /// The word after the opening fence.
    pub tag: String,
    /// The line that describes the change.
    pub summary: Option<String>,
}

/// A reply without its reasoning. Some servers leave a reasoning model's thoughts in the text, with
/// drafts of the code in them.
pub fn without_reasoning(reply: &str) -> &str {
    match reply.rsplit_once("</think>") {
        Some((_, answer)) => answer,
        None if reply.trim_start().starts_with("<think>") => "",
        None => reply,
    }
}

/// Reads the last fenced block, which is the whole candidate. The error says what is missing.
pub fn read(reply: &str) -> Result<CodeBlock, &'static str> {
    let text = without_reasoning(reply);
    let mut prose = Vec::new();
    let mut open: Option<(&str, usize, CodeBlock)> = None;
    let mut last = None;
    for line in text.lines() {
        let bare = line.trim_start();
        let fence = ['`', '~']
            .map(|mark| &bare[..bare.len() - bare.trim_start_matches(mark).len()])
            .into_iter()
            .find(|marks| marks.len() >= 3);
        match (&mut open, fence) {
            (None, Some(fence)) if !bare[fence.len()..].contains('`') => {
                let tag = bare[fence.len()..]
                    .split_whitespace()
                    .next()
                    .unwrap_or_default()
                    .to_lowercase();
                open = Some((
                    fence,
                    line.len() - bare.len(),
                    CodeBlock { code: String::new(), tag, summary: None },
                ));
            }
            (None, _) => prose.push(line),
            (Some((opening, ..)), Some(fence))
                if fence.starts_with(*opening) && bare.trim_end() == fence =>
            {
                last = open.take().map(|(.., answer)| answer)
            }
            (Some((_, indent, answer)), _) => {
                let spaces = line.len() - line.trim_start_matches(' ').len();
                answer.code.extend([&line[spaces.min(*indent)..], "\n"]);
            }
        }
    }
    match last {
        _ if text.trim().is_empty() => Err("the reply is empty"),
        _ if open.is_some() => Err("the reply is cut off inside a code block"),
        Some(answer) if !answer.code.trim().is_empty() => {
            Ok(CodeBlock { summary: summary(&prose), ..answer })
        }
        _ => Err("the reply has no fenced code block"),
    }
}

fn summary(prose: &[&str]) -> Option<String> {
    let mut lines = prose
        .iter()
        .map(|line| line.trim_matches([' ', '*', '#']))
        .filter(|line| line.contains(char::is_alphanumeric));
    let labelled = lines.clone().rev().find_map(|line| line.strip_prefix("Change:"));
    labelled
        .or_else(|| lines.next())
        .map(|line| one_line(line.trim_start_matches('*'), 200))
        .filter(|line| !line.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_block_outside_the_reasoning_is_the_candidate() {
        let reply = "<think>```c\ndraft\n```</think>Sure.\n```\nold\n```\n**Change:** tiled\r\n  ````Python\r\n  a = '''\n  ```\n    b\n  ````\nDone, see ```x```.";
        let expected = CodeBlock {
            code: "a = '''\n```\n  b\n".into(),
            tag: "python".into(),
            summary: Some("tiled".into()),
        };
        assert_eq!(read(reply), Ok(expected));
    }

    #[test]
    fn a_fence_counts_where_commonmark_would_see_none() {
        for reply in
            ["<answer>\n```c\nint x;\n```\n</answer>", "Here:\n\n    ```c\n    int x;\n    ```"]
        {
            assert_eq!(read(reply).unwrap().code, "int x;\n");
        }
    }

    #[test]
    fn a_reply_without_a_whole_block_is_named() {
        assert_eq!(read("<think>```c\nx\n```"), Err("the reply is empty"));
        assert_eq!(
            read("```c\nold\n```\n```c\nint x"),
            Err("the reply is cut off inside a code block")
        );
        assert_eq!(read("int x;\n```\n```"), Err("the reply has no fenced code block"));
    }
}
