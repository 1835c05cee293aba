use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::flags::direction::DirectionFlags;
use super::{Answer, Context};
use crate::import::{ImportOptions, Imported, Results, SkipReason};
use crate::record::Metric;
use crate::support::numbers::counted;

const LINES_SHOWN: usize = 12;

/// Add the experiments of a results.tsv, a CSV file or a pi-autoresearch log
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
struct Report<'a> {
    #[serde(flatten)]
    imported: &'a Imported,
    #[serde(flatten)]
    metric: &'a Metric,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    let (metric, higher_is_better) = (args.metric, args.direction.given());
    let options = ImportOptions { metric, higher_is_better, ..ImportOptions::of(&store.read()?) };
    let results = Results::read(&args.file, &options, &cx.events)?;
    store.update(|memory| {
        let keep_before = memory.last_keep().map(|record| record.id);
        let report = results.add_to(memory)?;
        let displaced =
            keep_before.zip(memory.last_keep()).filter(|(before, now)| *before != now.id);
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
            if let Some((before, now)) = displaced {
                text += &format!(
                    "`duse log` now compares with #{}, and no longer with #{before}; for other \
                     code, log a --new-baseline first\n",
                    now.id
                );
            }
            text + &cx.next("list")
        })
    })
}
