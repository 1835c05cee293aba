//! Takes the candidate, or an edit, out of a model's reply.

mod blocks;
mod choice;
mod edit;
mod notes;
#[cfg(test)]
mod tests;

pub use self::choice::{Entry, Expected, extension};
pub use self::edit::Edit;
pub use self::notes::Notes;

#[derive(Debug, PartialEq)]
pub enum Body {
    /// A whole file, with the word after its opening fence.
    File {
        code: String,
        tag: String,
    },
    Edit(Edit),
}

#[derive(Debug)]
pub struct Answer {
    /// The error says what is missing.
    pub body: Result<Body, &'static str>,
    pub notes: Notes,
    /// Whether the reply breaks off inside a snippet, after a body that is whole.
    pub ends_in_snippet: bool,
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

/// Reads the last block that is a candidate. If that is an edit, all the reply's hunks belong to it.
pub fn read(reply: &str, expected: &Expected) -> Answer {
    let text = without_reasoning(reply);
    let (prose, blocks) = blocks::split(text);
    let body = match expected.choose(&blocks) {
        _ if text.trim().is_empty() => Err("the reply is empty"),
        None => Err("the reply has no fenced code block"),
        Some(block) if !block.is_closed => Err("the reply is cut off inside a code block"),
        Some(block) if block.is_edit => {
            let edits = blocks.iter().filter(|own| own.is_edit);
            Edit::parse(&edits.map(|own| own.code.as_str()).collect::<String>()).map(Body::Edit)
        }
        Some(block) if expected.is_diff(block) => Edit::of_diff(&block.code).map(Body::Edit),
        Some(block) => Ok(Body::File { code: block.code.clone(), tag: block.tag.clone() }),
    };
    let ends_in_snippet = body.is_ok() && blocks.last().is_some_and(|last| !last.is_closed);
    Answer { body, notes: Notes::read(&prose), ends_in_snippet }
}
