//! The best kernel, as a file to ship.

use std::path::Path;

use anyhow::Result;

use super::finalists::Finals;
use super::judge::candidate_of;
use super::outputs;
use super::receipt::Receipt;
use super::summary::Summary;
use crate::evaluate::{
    Baseline, Candidate, Measured, PreparedTask, RejectionKind, Task, TaskKind, Verdict,
};
use crate::memory::Memory;
use crate::record::Record;
use crate::record::event::Event;
use crate::support::python_source::module_name;

pub struct Export<'a> {
    pub task: &'a Task,
    pub prepared: &'a PreparedTask,
    pub finals: &'a Finals<'a>,
    /// Whether the finals ran to their end. If not, the judge may no longer work.
    pub is_final: bool,
    /// Whether the winner is compared with `torch.compile`.
    pub torch_compile: bool,
}

impl Export<'_> {
    /// Writes the best kernel whose file passes the judge, and names it in the summary.
    pub fn write(&self, memory: &Memory, summary: &mut Summary) -> Result<()> {
        for id in Vec::from_iter(summary.best_implementations.iter().map(|best| best.id)) {
            let record = memory.get(id)?;
            let Some(kernel) = candidate_of(memory, record, self.finals.file_name) else {
                continue;
            };
            let pass_over =
                |reason: &str| self.finals.store.events.emit(Event::ExportFailed { id, reason });
            let file = match self.prepared.standalone(self.task, &kernel) {
                Ok(Some(file)) => file,
                Ok(None) => return self.name(summary, record, &kernel),
                Err(error) => {
                    pass_over(&format!("{error:#}"));
                    continue;
                }
            };
            let tested = match self.is_final.then(|| self.prepared.test_standalone(&file)) {
                Some(Ok(Verdict::Correct(measured))) => Some(measured),
                Some(Ok(Verdict::Rejected(own))) if own.kind != RejectionKind::Interrupted => {
                    pass_over(&own.message);
                    continue;
                }
                // A judge that has broken down must not cost the search its result.
                Some(Err(error)) => {
                    self.finals.store.events.emit(Event::TaskWarning(&format!("{error:#}")));
                    None
                }
                _ => None,
            };
            return self.write_with_receipt(summary, record, &kernel, file, tested.as_ref());
        }
        Ok(())
    }

    fn write_with_receipt(
        &self,
        summary: &mut Summary,
        record: &Record,
        kernel: &Candidate,
        mut file: Candidate,
        tested: Option<&Measured>,
    ) -> Result<()> {
        let (task, prepared) = (self.task, self.prepared);
        if tested.is_some()
            && prepared.profile.shipping.as_ref().is_some_and(|own| own.has_products)
        {
            summary.speedup_over_tf32 = prepared.speedup_over(Baseline::Tf32, kernel);
        }
        if tested.is_some() && self.torch_compile {
            summary.speedup_over_torch_compile = prepared.speedup_over(Baseline::Compiled, kernel);
        }
        summary.best_source_tested = Some(tested.is_some());
        let is_pytorch = matches!(task.kind, TaskKind::Torch(_));
        summary.best_source_speedup =
            tested.filter(|_| is_pytorch).and_then(|own| own.timing.speedup());
        let receipt = Receipt { summary, record, facts: &prepared.profile.facts, is_pytorch };
        file.code.insert_str(0, &receipt.as_comment());
        if let Some(text) =
            tested.and_then(|own| prepared.solution(task, kernel, own, &receipt.text()))
        {
            let path = summary.storage_dir.join(format!("{}_solution.json", summary.op_name));
            outputs::write(self.finals.store, &path, &text)?;
            summary.solution = Some(path);
        }
        self.name(summary, record, &file)
    }

    fn name(&self, summary: &mut Summary, record: &Record, file: &Candidate) -> Result<()> {
        let stored = Path::new(record.kernel.source.as_deref().unwrap_or_default());
        let extension = stored.extension().unwrap_or_default().display();
        let name = match self.task.kind {
            TaskKind::Torch(_) => module_name(&summary.op_name),
            _ => summary.op_name.clone(),
        };
        let path = summary.storage_dir.join(format!("{name}_best.{extension}"));
        outputs::write(self.finals.store, &path, &file.code)?;
        (summary.best_source, summary.best_source_id) = (Some(path), Some(record.id));
        Ok(())
    }
}
