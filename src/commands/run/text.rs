//! What a search prints at its end.

use crate::llm::meter::Cap;
use crate::memory::Memory;
use crate::os::files::shown;
use crate::policy::roofline::Limit;
use crate::report::{self, records};
use crate::search::batch::Batch;
use crate::search::receipt::UNTESTED;
use crate::search::stop::StopReason;
use crate::search::summary::{Implementation, Summary};
use crate::support::numbers;
use crate::support::table::table;
use crate::support::text::{one_line, shell_word};
use crate::tune::knobs;

pub fn search(memory: &Memory, summary: &Summary, stop: &StopReason) -> String {
    let Summary {
        op_name, total_success, total_submitted, elapsed_time, stop_reason, usage, ..
    } = summary;
    let trials = match summary.total_tuned {
        0 => String::new(),
        count => format!(", and {} by the tuner,", numbers::counted(count, "trial")),
    };
    let mut text = format!(
        "{op_name}: {total_success} of {total_submitted} correct{trials} in {elapsed_time:.1} s; {stop_reason}\n"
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
        StopReason::Plateau(_) => "run --resume --stop-at budget",
        _ if unfinished > 0 => "run --resume",
        _ => "list",
    };
    text += &result(memory, summary);
    text + &format!("next: duse {command} --dir {}\n", shell_word(&shown(&memory.folder)))
}

/// The finalists, the winner's cases and its files; with no winner, the last failure.
pub fn result(memory: &Memory, summary: &Summary) -> String {
    let Some(winner) = summary.best_implementations.first() else {
        let failure = memory.last_failure().map(|(id, reason)| format!("#{id}: {reason}\n"));
        return failure.unwrap_or_default();
    };
    let families = memory.families();
    let row = |best: &Implementation| {
        let record = memory.get(best.id).ok()?;
        let founder = families.founder_of(record);
        let kernel = match knobs::describe(record) {
            Some(knobs) if record.kernel.family.is_some() => {
                format!("{} ({})", one_line(&founder.delta, 60), one_line(&knobs, 100))
            }
            knobs => one_line(knobs.as_ref().unwrap_or(&record.delta), 100),
        };
        let mark = records::framework_mark(record).map(|mark| format!("({mark}) "));
        let kernel = mark.unwrap_or_default() + &kernel;
        Some([
            best.id.to_string(),
            memory.metric.format_value(best.gen_time),
            numbers::spread(best.spread),
            numbers::speedup(best.speedup),
            numbers::interval(best.speedup_interval),
            kernel,
        ])
    };
    let mut text = table(
        [">id", ">time (us)", ">spread", ">speedup", ">95% interval", "kernel"],
        summary.best_implementations.iter().filter_map(row),
    );
    let cases = memory.get(winner.id).ok().and_then(|record| record.kernel.cases.as_deref());
    text.extend(cases.map(|own| format!("each case of #{}:\n{}", winner.id, records::cases(own))));
    if summary.best_implementations.iter().any(|best| !best.measured_again) {
        text += "these times were not measured again, so they lean low\n";
    }
    if summary.best_implementations.iter().any(|best| best.busy) {
        text += &format!("warning: {}\n", numbers::BUSY);
    }
    text.extend(summary.limit.map(|Limit { least_time, bound, share }| {
        let (id, percent, least) = (winner.id, 100.0 * share, numbers::microseconds(least_time));
        let cores = if summary.limit_takes_all_cores { " on all cores" } else { "" };
        format!(
            "#{id} reaches {percent:.0}% of the limit: {bound} allows about {least} us{cores}\n"
        )
    }));
    let tolerance = summary.verified_on.get("tolerance");
    text.extend(tolerance.map(|own| format!("within the task's own tolerance: {own}\n")));
    text.extend(summary.speedup_over_tf32.map(|own| format!("speedup over TF32: {own:.2}x\n")));
    let compiled = summary.speedup_over_torch_compile;
    text.extend(compiled.map(|own| format!("speedup over torch.compile: {own:.2}x\n")));
    let other = summary.best_source_id.filter(|id| *id != winner.id).map(|id| format!(" (#{id})"));
    text += &match &summary.best_source {
        Some(file) => format!("best kernel: {}{}\n", shown(file), other.unwrap_or_default()),
        None => "no kernel could be exported; `duse show ID` names each one's source\n".to_owned(),
    };
    let guarded = summary.best_source_speedup;
    text.extend(guarded.map(|own| format!("speedup of that file, with its guard: {own:.2}x\n")));
    text.extend(summary.solution.iter().map(|file| format!("solution: {}\n", shown(file))));
    if summary.best_source_tested == Some(false) {
        text += &format!("{UNTESTED}\n");
    }
    text + &format!("lineage: {}\n", shown(&summary.lineage_graph))
}

pub fn batch(batch: &Batch) -> String {
    format!("{}results: {}\n", report::batch::text(batch), shown(&batch.storage_dir))
}
