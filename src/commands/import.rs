use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::flags::direction::DirectionFlags;
use super::{Answer, Context};
use crate::import::archive::{Archive, is_archive};
use crate::import::{ImportOptions, Results, SkipReason};
use crate::memory::Memory;
use crate::night::checkout::Checkout;
use crate::record::Metric;
use crate::support::numbers::counted;
use crate::support::text::one_line;

const LINES_SHOWN: usize = 12;

/// Add the experiments of a results.tsv, a CSV file, a pi-autoresearch log or a `duse export`
///
/// Rows that are already in the memory are left out, so a growing file can be imported again.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The file
    file: PathBuf,
    /// The column that holds the result, or a path such as results.val_bpb [default: found from the header]
    #[arg(long, value_name = "COLUMN")]
    metric: Option<String>,
    #[command(flatten)]
    direction: DirectionFlags,
}

#[derive(Serialize)]
struct Report<'a, T> {
    #[serde(flatten)]
    imported: &'a T,
    #[serde(flatten)]
    metric: &'a Metric,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    if is_archive(&args.file) {
        return import_archive(cx, &args.file);
    }
    let store = cx.store()?;
    let (metric, higher_is_better) = (args.metric, args.direction.given());
    let options = ImportOptions { metric, higher_is_better, ..ImportOptions::of(&store.read()?) };
    let results = Results::read(&args.file, &options, &cx.events)?;
    store.update(|memory| {
        let keep_before = memory.last_keep().map(|record| record.id);
        let report = results.add_to(memory)?;
        cx.answer(&Report { imported: &report, metric: results.metric() }, || {
            let mut text = format!(
                "imported {} of {}, {} with a dimension; {} already present\n",
                counted(report.imported, "record"),
                memory.metric.describe(),
                report.with_dimension,
                report.already_present,
            );
            let mut by_reason: indexmap::IndexMap<&SkipReason, Vec<String>> =
                indexmap::IndexMap::new();
            for skipped in
                report.skipped.iter().filter(|skipped| skipped.reason != SkipReason::AlreadyPresent)
            {
                by_reason.entry(&skipped.reason).or_default().push(skipped.line.to_string());
            }
            for (reason, lines) in by_reason {
                let more = lines.len().saturating_sub(LINES_SHOWN);
                let rest = if more > 0 {
                    format!(" and {more} more, which --json lists")
                } else {
                    String::new()
                };
                text += &format!(
                    "skipped line {}{rest}: {reason}\n",
                    lines[..lines.len() - more].join(", ")
                );
            }
            text.extend(displaced_baseline(memory, keep_before));
            text + &cx.next("list")
        })
    })
}

fn import_archive(cx: &Context, file: &Path) -> Result<Answer> {
    cx.warn_unused(&["metric", "higher_is_better", "lower_is_better"], "on an exported memory");
    let archive = Archive::read(file)?;
    let store = cx.store()?;
    if let Ok(checkout) = Checkout::open(&store.location) {
        checkout.hide_memory_from_git()?;
    }
    store.update(|memory| {
        let keep_before = memory.last_keep().map(|record| record.id);
        let merged = archive.add_to(memory)?;
        cx.answer(&Report { imported: &merged, metric: &archive.metric }, || {
            let mut text = format!(
                "imported {} of {}; {} already present\n",
                counted(merged.imported, "record"),
                memory.metric.describe(),
                merged.already_present
            );
            if let Some((old, new)) = merged.renumbered.first_key_value() {
                text += &format!("they have new ids: #{old} is now #{new}, and --json lists all\n");
            }
            let note = |text: &String| format!("new note for the agent: {}\n", one_line(text, 200));
            text.extend(merged.notes.iter().map(note));
            if !merged.notes_left_out.is_empty() {
                let notes = counted(merged.notes_left_out.len(), "note");
                text += &format!("left out {notes}, for which a brief has no room\n");
            }
            text.extend(displaced_baseline(memory, keep_before));
            text + &cx.next("report")
        })
    })
}

/// A warning, if an imported keep has become the newest one.
fn displaced_baseline(memory: &Memory, before: Option<u64>) -> Option<String> {
    let (before, now) = (before?, memory.last_keep()?.id);
    (before != now).then(|| {
        format!(
            "`duse log` now compares with #{now}, and no longer with #{before}; for other code, \
             log a --new-baseline first\n"
        )
    })
}
