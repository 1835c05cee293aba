use anyhow::Result;

use super::{Answer, Context};
use crate::memory::{Memory, Note};
use crate::night::steering::lack_of_agent;
use crate::support::text::is_among;

/// Give the agent advice, which is in every brief until you remove it
///
/// A running loop's agent gets it with its next turn. With no text or flag, this lists the notes.
/// Together they may take 2,000 characters.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The advice, in quotes
    #[arg(allow_hyphen_values = true, value_parser = advice)]
    text: Option<String>,
    /// Remove the note of this number; several may be given, with commas
    #[arg(long, value_name = "N", value_delimiter = ',')]
    remove: Vec<u64>,
    /// Remove all notes, before any text is added
    #[arg(long, conflicts_with = "remove")]
    clear: bool,
}

/// A text that is not meant as a flag or a subcommand.
fn advice(text: &str) -> Result<String, String> {
    let is_flag = text.starts_with('-') && !text.contains(' ');
    if is_flag || is_among("list ls show add clear remove rm", text) {
        return Err("that is no advice. `duse note` alone lists the notes, and `duse note --remove N` removes one".to_owned());
    }
    Ok(text.to_owned())
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    let answer = |memory: &Memory| {
        cx.answer(&memory.notes, || match &memory.notes[..] {
            [] => format!("there are no notes\n{}", cx.next("note 'ADVICE'")),
            notes => notes.iter().map(Note::listed).chain(lack_of_agent(&store)).collect(),
        })
    };
    if args.text.is_none() && args.remove.is_empty() && !(args.clear && store.exists()) {
        return answer(&store.read()?);
    }
    store.update(|memory| {
        memory.remove_notes(&args.remove)?;
        if args.clear {
            memory.notes.clear();
        }
        args.text.as_deref().map(|text| memory.add_note(text)).transpose()?;
        answer(memory)
    })
}
