//! What `run` prints at its end.

use crate::llm::meter::Cap;
use crate::memory::Memory;
use crate::os::files::shown;
use crate::search::batch::{Batch, Entry};
use crate::search::stop::StopReason;
use crate::search::summary::{Implementation, Summary};
use crate::support::numbers::{self, ABSENT};
use crate::support::table::table;
use crate::support::text::{one_line, shell_word};
use crate::tune::knobs::KNOBS_KEY;

pub fn search(memory: &Memory, summary: &Summary, stop: &StopReason) -> String {
    let Summary {
        op_name, total_success, total_submitted, elapsed_time, stop_reason, usage, ..
    } = summary;
    let mut text = format!(
        "{op_name}: {total_success} of {total_submitted} correct in {elapsed_time:.1} s; {stop_reason}\n"
    );
    let unfinished = summary.total_unfinished;
    if unfinished > 0 {
        text += &format!("{unfinished} had no verdict yet, and --resume takes them up\n");
    }
    text.extend(usage.line());
    let command = match stop {
        StopReason::Cap(Cap::MaxTokens) => "run --resume --max-tokens MORE",
        StopReason::Cap(Cap::MaxCost) => "run --resume --max-cost MORE",
        StopReason::Cap(Cap::Hours) | StopReason::Interrupted => "run --resume",
        _ if unfinished > 0 => "run --resume",
        _ => "list",
    };
    let next = format!("next: duse {command} --dir {}\n", shell_word(&shown(&memory.folder)));
    let Some(best_source) = &summary.best_source else {
        let failure = memory
            .records
            .iter()
            .rev()
            .filter(|record| record.state().has_verdict())
            .find_map(|record| Some((record.id, record.reason.as_ref()?)));
        return text
            + &failure.map(|(id, reason)| format!("#{id}: {reason}\n")).unwrap_or_default()
            + &next;
    };
    let row = |best: &Implementation| {
        let record = memory.get(best.id).ok()?;
        let knobs = record.extra.get(KNOBS_KEY).and_then(|knobs| knobs.as_object());
        let knobs = knobs.map(|knobs| {
            knobs
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join(" ")
        });
        let mark = match (best.framework_only, best.own_share) {
            (true, Some(share)) if share > 0.0 => {
                format!("(a token kernel, {:.1}%) ", 100.0 * share)
            }
            (true, _) => "(only calls PyTorch) ".to_owned(),
            (false, Some(share)) if share < 0.995 => format!("({:.0}% its own) ", 100.0 * share),
            (false, _) => String::new(),
        };
        let kernel = format!("{mark}{}", one_line(knobs.as_ref().unwrap_or(&record.delta), 100));
        Some([
            best.id.to_string(),
            memory.metric.format_value(best.gen_time),
            numbers::spread(best.spread),
            numbers::speedup(best.speedup),
            numbers::interval(best.speedup_interval),
            kernel,
        ])
    };
    text += &table(
        [">id", ">time (us)", ">spread", ">speedup", ">95% interval", "kernel"],
        summary.best_implementations.iter().filter_map(row),
    );
    if summary.best_implementations.iter().any(|best| !best.measured_again) {
        text += "these times were not measured again, so they lean low\n";
    }
    if summary.best_implementations.iter().any(|best| best.busy) {
        text += &format!("warning: {}\n", numbers::BUSY);
    }
    text.extend(
        summary
            .speedup_over_torch_compile
            .map(|speedup| format!("speedup over torch.compile: {speedup:.2}x\n")),
    );
    text + &format!(
        "best kernel: {}\nlineage: {}\n{next}",
        shown(best_source),
        shown(&summary.lineage_graph)
    )
}

pub fn batch(batch: &Batch) -> String {
    let row = |entry: &Entry| {
        let tally = entry
            .result
            .as_ref()
            .map(|result| format!("{} of {}", result.total_success, result.total_submitted));
        let only_framework =
            !entry.correct && entry.result.as_ref().is_some_and(|result| result.total_success > 0);
        let note = entry
            .error
            .as_deref()
            .or(only_framework.then_some("only calls PyTorch"))
            .unwrap_or_default();
        [
            one_line(&entry.op_name, 60),
            tally.unwrap_or(ABSENT.to_owned()),
            numbers::speedup(entry.speedup),
            one_line(note, 80),
        ]
    };
    format!(
        "{}\n{}results: {}\n",
        table(["task", ">correct", ">speedup", ""], batch.tasks.iter().map(row)),
        table(
            [">p", ">fast_p"],
            batch.fast_p.iter().map(|(p, share)| [p.clone(), format!("{share:.3}")])
        ),
        shown(&batch.storage_dir),
    )
}
