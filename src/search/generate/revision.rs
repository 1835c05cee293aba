//! Makes a whole file of each of a task's replies.

use super::reply::{Body, Edit, extension};
use crate::evaluate::Candidate;
use crate::memory::Memory;
use crate::search::judge::file_name_of;

const ATTEMPT: &str = "your last attempt";

/// The files that a task's replies may edit.
#[derive(Default)]
pub struct Revisions {
    /// The parent's name in the prompt, and its file.
    parent: Option<(String, Candidate)>,
    /// The task's latest candidate, which has failed if another is asked for.
    attempt: Option<Candidate>,
    /// Whether the attempt follows from the prompt and the latest reply, which are all that a
    /// repair's request holds.
    is_attempt_seen: bool,
}

impl Revisions {
    pub fn of_parent(id: Option<u64>, memory: &Memory) -> Self {
        let parent = id.and_then(|id| {
            let record = memory.get(id).ok()?;
            let code = memory.source_of(record)?;
            Some((format!("#{id}"), Candidate { file_name: file_name_of(record, None), code }))
        });
        Self { parent, ..Self::default() }
    }

    pub fn parents_file_name(&self) -> Option<&str> {
        self.parent.as_ref().map(|(_, own)| own.file_name.as_str())
    }

    /// The name of the file that the next edit is expected for, if there is one.
    pub fn base(&self) -> Option<&str> {
        self.bases().next().map(|(name, _)| name)
    }

    /// The attempt's code, if a repair has to show it.
    pub fn unseen_attempt(&self) -> Option<&str> {
        self.attempt.as_ref().filter(|_| !self.is_attempt_seen).map(|own| own.code.as_str())
    }

    /// Takes a reply's body, or the reason why it has none, and gives the new attempt.
    pub fn add(&mut self, body: Result<Body, String>) -> Result<Candidate, String> {
        self.is_attempt_seen = false;
        let (attempt, is_seen) = match body? {
            Body::File { code, tag } => {
                (Candidate { file_name: format!("candidate.{}", extension(&tag)), code }, true)
            }
            Body::Edit(edit) => self.apply(&edit).map(|(base, own)| (own, base != ATTEMPT))?,
        };
        self.is_attempt_seen = is_seen;
        Ok(self.attempt.insert(attempt).clone())
    }

    fn bases(&self) -> impl Iterator<Item = (&str, &Candidate)> {
        let parent = self.parent.as_ref().map(|(name, own)| (name.as_str(), own));
        self.attempt.as_ref().map(|own| (ATTEMPT, own)).into_iter().chain(parent)
    }

    /// Edits the first file in which all hunks match, and names it. The error is the first file's.
    fn apply(&self, edit: &Edit) -> Result<(&str, Candidate), String> {
        let results = self.bases().map(|(name, base)| {
            let code = edit.apply(&base.code, name)?;
            Ok((name, Candidate { file_name: base.file_name.clone(), code }))
        });
        results.min_by_key(Result::is_err).unwrap_or_else(|| {
            Err("the reply is an edit, but there is no parent to apply it to: write the whole file".to_owned())
        })
    }
}
