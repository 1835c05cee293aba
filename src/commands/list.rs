use anyhow::{Result, ensure};

use super::flags::status::StatusFlag;
use super::{Answer, Context};
use crate::memory::{View, stock_file};
use crate::os::files::shown;
use crate::record::{Record, State};
use crate::report::batch;
use crate::report::breakdown::{breakdown_table, by_dimension};
use crate::report::records::record_table;
use crate::search::batch::StoredBatch;
use crate::search::batch_plan::needs_one_task;
use crate::support::numbers::counted;

const ROWS_SHOWN: usize = 20;

/// List the records, with what each dimension has gained, or the tasks of a batch
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this dimension
    #[arg(short, long)]
    dimension: Option<String>,
    /// Only this status; several may be given, with commas
    #[arg(short, long, value_delimiter = ',', ignore_case = true)]
    status: Vec<StatusFlag>,
    /// Only records whose description, reason, hypothesis or lesson holds this text, in any letter case
    #[arg(short, long, visible_alias = "grep", allow_hyphen_values = true)]
    text: Option<String>,
    /// Only the newest N [default: 20 in the table, all in JSON and TSV]
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Put every record in the table
    #[arg(long, conflicts_with = "last")]
    all: bool,
    /// Give only the breakdown per dimension
    #[arg(long, conflicts_with_all = ["last", "all"])]
    breakdown: bool,
    /// Print the five columns of autoresearch's results.tsv
    #[arg(long, conflicts_with_all = ["json", "breakdown"])]
    tsv: bool,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    if let Some(stored) = StoredBatch::read(&cx.store_as_it_is()?)? {
        return list_batch(cx, &args, &stored);
    }
    let memory = cx.memory_to_show()?;
    let dimension = memory.dimensions().resolve_given(args.dimension.as_deref())?;
    let text = args.text.map(|text| text.to_lowercase());
    let wanted = |record: &&Record| {
        let holds = |text: &String| {
            [&record.delta]
                .into_iter()
                .chain(&record.reason)
                .chain(&record.training.hypothesis)
                .chain(&record.lesson)
                .any(|own| own.to_lowercase().contains(text))
        };
        dimension.as_ref().is_none_or(|dimension| record.is_in(dimension))
            && (args.status.is_empty() || args.status.iter().any(|own| own.covers(record.state())))
            && text.as_ref().is_none_or(holds)
    };
    let matching: Vec<&Record> = memory.records.iter().filter(wanted).collect();
    if args.breakdown {
        let totals = by_dimension(&memory, &matching);
        return cx.answer(&totals, || breakdown_table(&memory, &totals));
    }
    let usual = if args.all || args.tsv || cx.json { usize::MAX } else { ROWS_SHOWN };
    // Trials would crowd a model's kernels out of the usual table, so it has only those that gained.
    let is_brief =
        usual == ROWS_SHOWN && args.last.is_none() && args.status.is_empty() && text.is_none();
    let is_listed = |own: &&Record| !is_brief || !own.is_trial() || own.state() == State::Keep;
    let listed = Vec::from_iter(matching.iter().copied().filter(is_listed));
    let (older, trials) =
        (listed.len().saturating_sub(args.last.unwrap_or(usual)), matching.len() - listed.len());
    let shown = listed[older..].iter().copied();
    if args.tsv {
        return stock_file::render(&memory, shown).map(Answer::plain);
    }
    let views: Vec<View<'_>> = shown.clone().map(|record| View(&memory, record)).collect();
    cx.answer(&views, || {
        if matching.is_empty() {
            return format!("no match among {}\n", counted(memory.records.len(), "record"));
        }
        let mut text = record_table(&memory, shown);
        let left_out =
            [(older, format!("{older} older")), (trials, counted(trials, "other trial"))];
        let left_out =
            Vec::from_iter(left_out.into_iter().filter(|own| own.0 > 0).map(|own| own.1));
        if !left_out.is_empty() {
            text += &format!("and {}; --all shows them\n", left_out.join(" and "));
        }
        text += &format!("\n{}", breakdown_table(&memory, &by_dimension(&memory, &matching)));
        if let Some(best) = memory.best_keep() {
            text += &format!(
                "\nbest keep: #{}, {} {}\n",
                best.id,
                memory.metric.name,
                memory.metric.format_value(best.value)
            );
            text += &cx.next(&format!("show {}", best.id));
        }
        text
    })
}

fn list_batch(cx: &Context, args: &Args, stored: &StoredBatch) -> Result<Answer> {
    let example = stored.memories.iter().flatten().next().map(|memory| shown(&memory.folder));
    let pointer = example.map(|folder| format!("for one task's records, try --dir {folder}\n"));
    ensure!(!args.tsv, needs_one_task(&stored.batch.storage_dir));
    cx.warn_unused(&["dimension", "status", "text", "last", "all", "breakdown"], "on a batch");
    cx.answer(&stored.batch.tasks, || {
        batch::text(&stored.batch) + &pointer.unwrap_or_default() + &cx.next("report")
    })
}
