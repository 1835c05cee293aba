//! Turning a correct kernel into a file that stands alone, and judging that file.

use std::path::Path;

use anyhow::Result;

use super::task::{Task, TaskKind};
use super::torch::{self, definition};
use super::{Candidate, Measured, Measurement, PreparedTask, Verdict, c};
use crate::policy::timing::Effort;

impl PreparedTask {
    /// The kernel with all that it needs of its task. Under the user's own evaluator there is none.
    pub fn standalone(&self, task: &Task, kernel: &Candidate) -> Result<Option<Candidate>> {
        let reference = self.reference().map(|own| own.code).unwrap_or_default();
        let code = match (&task.kind, &self.profile.shipping) {
            (TaskKind::C(_), _) => {
                let extension = Path::new(&kernel.file_name).extension().unwrap_or_default();
                c::standalone(task, &kernel.code, &extension.to_string_lossy())?
            }
            (_, Some(shipping)) => {
                torch::export::module(&task.name, &kernel.code, &reference, shipping)
            }
            (_, None) => return Ok(None),
        };
        Ok(Some(Candidate { code, ..kernel.clone() }))
    }

    /// Judges such a file in a process of its own, as a candidate and then as its user would need it.
    pub fn test_standalone(&self, file: &Candidate) -> Result<Verdict> {
        self.measure(file, Measurement { is_export: true, ..Measurement::new(Effort::Quick) })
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
