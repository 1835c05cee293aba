//! Turning a correct kernel into a file that stands alone, and judging that file.

use std::path::Path;

use anyhow::Result;

use super::task::{Task, TaskKind};
use super::torch::{self, definition};
use super::{Candidate, Measured, Measurement, PreparedTask, Verdict, c};
use crate::policy::timing::Effort;

fn of_export() -> Measurement {
    Measurement { is_export: true, ..Measurement::new(Effort::Quick) }
}

impl PreparedTask {
    /// The kernel with all that it needs of its task. Under the user's own evaluator there is none.
    pub fn standalone(&self, task: &Task, kernel: &Candidate) -> Result<Option<Candidate>> {
        let reference = self.reference().map(|own| own.code).unwrap_or_default();
        let code = match (&task.kind, &self.profile.shipping) {
            (TaskKind::C(_), _) => self.standalone_c(task, kernel)?,
            (_, Some(shipping)) => {
                torch::export::module(&task.name, &kernel.code, &reference, shipping)
            }
            (_, None) => return Ok(None),
        };
        Ok(Some(Candidate { code, ..kernel.clone() }))
    }

    fn standalone_c(&self, task: &Task, kernel: &Candidate) -> Result<String> {
        let extension = Path::new(&kernel.file_name).extension().unwrap_or_default();
        let mut readable = [&task.readable[..], &self.readable].concat();
        readable.extend((!self.profile.is_confined).then(|| task.folder.clone()));
        let passes_serially = |code: &str| {
            let file = Candidate { code: code.to_owned(), ..kernel.clone() };
            let measurement = Measurement { is_serial: true, ..of_export() };
            matches!(self.measure(&file, measurement), Ok(Verdict::Correct(_)))
        };
        c::standalone(task, &readable, &kernel.code, &extension.to_string_lossy(), passes_serially)
    }

    /// Judges such a file in a process of its own, as a candidate and then as its user would need it.
    pub fn test_standalone(&self, file: &Candidate) -> Result<Verdict> {
        self.measure(file, of_export())
    }

    /// The kernel as the solution of a task that is a definition.
    pub fn solution(
        &self,
        task: &Task,
        kernel: &Candidate,
        tested: &Measured,
        description: &str,
    ) -> Option<String> {
        let is_triton = self.profile.facts.language.starts_with("triton");
        let (code, takes_outputs) = (&kernel.code, tested.takes_outputs);
        Some(definition::write_solution(
            task.definition()?,
            code,
            is_triton,
            takes_outputs,
            description,
        ))
    }
}
