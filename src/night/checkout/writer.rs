//! Whether the trainer or a person wrote a file during a run. No system tells that without root, so
//! it goes by the file's name, by what the code says of it, and by earlier runs.

use super::file_kind::{FileKind, is_notebook};
use super::mention::Access;
use super::outputs::Certainty::{self, Provisional, Sure};

/// A file that was written during a run.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub path: &'a str,
    pub place: Place,
    /// What earlier runs have shown.
    pub known: Option<Certainty>,
    pub is_in_edit: bool,
    /// Whether it is an executable with no extension.
    pub is_script: bool,
    pub is_baseline: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Tracked,
    /// Git was told not to look at it, often because programs write it.
    Unwatched,
    Untracked,
    /// It has appeared during the run, and only the edit's own lines name it.
    NewWithEdit,
    /// It has appeared during the run.
    New,
}

impl Write<'_> {
    /// How sure it is that the trainer wrote it, or none if that is taken for a change to the code.
    /// `access` is asked only where it matters, since it searches the code.
    pub fn by_trainer<E>(
        self,
        access: impl FnOnce() -> Result<Access, E>,
    ) -> Result<Option<Certainty>, E> {
        let (kind, is_notebook) = (FileKind::of(self.path), is_notebook(self.path));
        let is_in_git = matches!(self.place, Place::Tracked | Place::Unwatched);
        let is_being_edited = self.is_in_edit && !self.is_baseline;
        match self.known {
            Some(Provisional) if is_being_edited && !is_notebook => return Ok(None),
            Some(known) => return Ok(Some(known)),
            None if is_in_git && (kind == FileKind::Program || self.is_script) => return Ok(None),
            None if is_notebook => return Ok(self.is_baseline.then_some(Provisional)),
            None => {}
        }
        let access = access()?;
        let is_written = matches!(access, Access::OnlyWritten | Access::Written);
        Ok(match (self.place, kind) {
            _ if access == Access::OnlyRead => None,
            (Place::New | Place::NewWithEdit, _) if is_written || self.is_baseline => Some(Sure),
            (Place::NewWithEdit, FileKind::Config) | (_, FileKind::Output) => Some(Sure),
            _ if is_being_edited => None,
            (_, FileKind::Other) if access == Access::OnlyWritten => Some(Sure),
            (Place::Unwatched, FileKind::Other) => Some(Sure),
            (_, FileKind::Config) if is_in_git && !is_written => None,
            _ => self.is_baseline.then_some(Provisional),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_the_trainers_by_its_name_its_use_or_the_baseline() {
        for (path, access, at_baseline, later) in [
            ("train.py", Access::Written, None, None),
            ("config.yaml", Access::Unknown, None, None),
            ("config.yaml", Access::Written, Some(Provisional), None),
            ("data/scores.csv", Access::OnlyRead, None, None),
            ("results.txt", Access::Unknown, Some(Sure), Some(Sure)),
            ("samples.dat", Access::OnlyWritten, Some(Sure), Some(Sure)),
            ("train.bin", Access::Written, Some(Provisional), None),
            ("mix.csv", Access::Unknown, Some(Provisional), None),
        ] {
            let found = [true, false].map(|is_baseline| {
                let write = Write {
                    path,
                    place: Place::Tracked,
                    known: None,
                    is_in_edit: false,
                    is_script: false,
                    is_baseline,
                };
                write.by_trainer(|| Ok::<_, ()>(access)).unwrap()
            });
            assert_eq!(found, [at_baseline, later], "{path}");
        }
    }
}
