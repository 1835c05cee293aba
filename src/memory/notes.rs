//! The user's advice to the agent.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Memory;
use crate::support::error::{misuse, problem};
use crate::support::text::{now, printable};

/// The most characters that all notes may take in a brief, which never cuts one.
const ROOM: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub id: u64,
    pub text: String,
    #[serde(default)]
    pub timestamp: String,
}

impl Note {
    /// The note as a brief has it. Its further lines are indented.
    pub fn listed(&self) -> String {
        format!("note {}: {}\n", self.id, printable(&self.text).replace('\n', "\n  "))
    }
}

impl Memory {
    /// Adds a note, unless the same text is there already. Gives its id.
    pub fn add_note(&mut self, text: &str) -> Result<u64> {
        let text = printable(text).trim().to_owned();
        ensure!(!text.is_empty(), misuse("the note is empty", "give its text in quotes"));
        if let Some(same) = self.notes.iter().find(|note| note.text == text) {
            return Ok(same.id);
        }
        let id = self.notes.iter().map(|note| note.id).max().unwrap_or(0).saturating_add(1);
        let note = Note { id, text, timestamp: now() };
        let size: usize =
            self.notes.iter().chain([&note]).map(|own| own.listed().chars().count()).sum();
        ensure!(
            size <= ROOM,
            problem(
                format!("the notes would take {size} characters, and a brief has {ROOM} for them"),
                "shorten this one, or take another out with `duse note --remove N`. Longer advice \
                 belongs in program.md",
            )
        );
        self.notes.push(note);
        Ok(id)
    }

    pub fn remove_notes(&mut self, ids: &[u64]) -> Result<()> {
        if let Some(id) = ids.iter().find(|id| self.notes.iter().all(|note| note.id != **id)) {
            return Err(problem(format!("there is no note {id}"), "`duse note` lists the notes"));
        }
        self.notes.retain(|note| !ids.contains(&note.id));
        Ok(())
    }
}
