//! What is found out once about a C task. What the compiler cannot build is left out of it.

use anyhow::Result;

use super::compiler::Compilation;
use super::messages::Build;
use super::{CEvaluator, peaks};
use crate::policy::roofline::Roofline;
use crate::record::Diagnosis;

impl CEvaluator {
    /// The compiler's report on the reference, in the case that has the most work.
    pub(super) fn diagnose_reference(&self) -> Result<Diagnosis> {
        let (folder, cases) = (self.resources.scratch.folder()?, &self.task.cases);
        let mut job = self.reference_job(folder.path())?;
        job.measurement.diagnoses = true;
        let work = |number: &usize| (cases[*number].flops, peaks::traffic(&cases[*number]));
        let largest = (0..cases.len()).max_by_key(work).unwrap_or(0);
        let reports = self.compile(&job, Build::Usual, largest..largest + 1).unwrap_or_default();
        Ok(Diagnosis { compiler: reports.concat(), ..Diagnosis::default() })
    }

    pub(super) fn measure_rooflines(&self) -> Result<Vec<Roofline>> {
        let (folder, language) = (self.resources.scratch.folder()?, self.task.language);
        let job = self.own_job(folder.path(), "peaks", language, peaks::SOURCE)?;
        let turn = self.compilers.borrow();
        let compilation = Compilation { language, ..self.compilation(&job, Vec::new()) };
        if compilation.run(&peaks::arguments(&self.task)).is_err() {
            return Ok(Vec::new());
        }
        drop(turn);
        let _turn = self.devices.acquire()?;
        peaks::measure(&self.task, folder.path(), &self.resources)
    }
}
