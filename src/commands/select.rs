use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::flags::parent::{self, ParentFlags};
use super::flags::values;
use super::{Answer, Context};
use crate::decide;
use crate::decide::parent::ParentChoice;
use crate::memory::{Memory, View};
use crate::os::files::shown;
use crate::policy::inspiration::Tier;
use crate::record::Record;
use crate::report::scores::parent_table;
use crate::search::task_info::TaskInfo;
use crate::support::text::{one_line, shell_word};

const SCORES_SHOWN: usize = 20;

/// Choose the record to change next, by UCB over ranks, with inspirations from each tier
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: ParentFlags,
    /// Do not count this selection
    #[arg(long)]
    dry_run: bool,
    /// Give every score, not only the top 20
    #[arg(long)]
    all: bool,
    /// Also choose each child's dimension and open its running record, for parallel drivers
    #[arg(long, conflicts_with = "dry_run")]
    start: bool,
    /// How many records --start opens [default: 1]
    #[arg(long, value_name = "N", requires = "start", value_parser = values::slots)]
    children: Option<usize>,
    /// Take back one selection of this parent, because all its children failed
    #[arg(long, value_name = "ID", value_parser = values::id, conflicts_with_all = ["start", "dry_run"])]
    rollback: Option<u64>,
}

#[derive(Serialize)]
struct Inspiration<'a> {
    #[serde(flatten)]
    record: View<'a>,
    tier: Tier,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    if let Some(id) = args.rollback {
        cx.warn_unused(
            &[&ParentFlags::OF_RULE[..], &["inspirations", "seed", "all"]].concat(),
            "with --rollback",
        );
        return store.update(|memory| {
            memory.take_selection_back(id)?;
            let record = memory.get(id)?;
            let count = record.selection_count.unwrap_or(0);
            cx.answer(&View(memory, record), || {
                format!("#{id} now has a count of {count}\n{}", cx.next("select"))
            })
        });
    }
    let options = args.flags.resolve();
    parent::warn_unused(cx, &options);
    let choose = |memory: &Memory| {
        decide::parent::choose(memory, options.rule, options.inspirations, &mut options.rng())
    };
    if args.dry_run || !(args.start || store.exists()) {
        let memory = store.read()?;
        return args.answer(cx, &memory, choose(&memory), &[]);
    }
    store.update(|memory| {
        let choice = choose(memory);
        let mut started = Vec::new();
        if args.start {
            started = choice.open_children(memory, args.children.unwrap_or(1))?;
        } else if let Some(parent) = choice.parent {
            memory.count_selection(parent)?;
        }
        args.answer(cx, memory, choice, &started)
    })
}

impl Args {
    fn answer(
        &self,
        cx: &Context,
        memory: &Memory,
        mut choice: ParentChoice,
        started: &[u64],
    ) -> Result<Answer> {
        let pool = choice.scores.len();
        choice.scores.sort_by(|one, other| other.ucb.total_cmp(&one.ucb));
        choice.scores.truncate(if self.all { pool } else { SCORES_SHOWN });
        let view = |id| memory.get(id).map(|record| View(memory, record));
        let parent = choice.parent.map(view).transpose()?;
        let inspirations = choice
            .inspirations
            .iter()
            .map(|&(id, tier)| Ok(Inspiration { record: view(id)?, tier }));
        let inspirations: Vec<_> = inspirations.collect::<Result<_>>()?;
        let started: Vec<_> = started.iter().map(|&id| view(id)).collect::<Result<_>>()?;
        let mut json = json!({
            "parent": parent,
            "inspirations": inspirations,
            "total_selections": choice.total_selections,
            "rule": self.flags.resolve().rule,
            "scores": choice.scores,
        });
        if self.start {
            json["started"] = json!(started);
        }
        cx.answer(&json, || {
            let mut text = match &parent {
                None => "no record has a measured value yet, so make an initial task\n".to_owned(),
                Some(View(_, parent)) => {
                    let label =
                        if self.flags.softmax { "parent, drawn by softmax" } else { "parent" };
                    parent_table(
                        memory,
                        &choice.scores,
                        self.flags.resolve().rule,
                        pool,
                        choice.total_selections,
                    ) + &line(memory, label, parent)
                }
            };
            for Inspiration { record: View(_, record), tier } in &inspirations {
                text += &line(memory, &format!("inspiration, {}", tier.as_str()), record);
            }
            for View(_, record) in &started {
                text += &format!(
                    "started: #{} {}\n",
                    record.id,
                    record.dimension.as_deref().unwrap_or("(initial)")
                );
            }
            let running = started.first().map(|View(_, record)| record.id);
            text + &cx.next(&next_command(memory, running, choice.parent))
        })
    }
}

/// The command that records the child. A kernel's time is left to the judge.
fn next_command(memory: &Memory, running: Option<u64>, parent: Option<u64>) -> String {
    let flags = match (running, parent) {
        (Some(id), _) => format!("--finish {id} -m 'WHAT CHANGED'"),
        (None, Some(parent)) => format!("--parent {parent} -d DIMENSION -m 'WHAT CHANGED'"),
        (None, None) => "-m 'WHAT IT IS'".to_owned(),
    };
    if !memory.metric.is_kernel_time() && parent.is_some() {
        return format!("log {flags} --value X");
    }
    let task = TaskInfo::of(memory).and_then(|task| task.path).filter(|path| path.exists());
    let task = task.map_or("TASK".to_owned(), |path| shell_word(&shown(&path)).into_owned());
    format!("submit {task} FILE {flags}")
}

fn line(memory: &Memory, label: &str, record: &Record) -> String {
    let source =
        record.kernel.source.as_ref().map(|path| format!("  {}", shown(&memory.folder.join(path))));
    let value = memory.metric.format_value(record.value);
    format!(
        "{label}: #{} {value}  {}{}\n",
        record.id,
        one_line(&record.delta, 60),
        source.unwrap_or_default()
    )
}
