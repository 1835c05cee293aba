use anyhow::Result;

use super::flags::values;
use super::{Answer, Context};
use crate::memory::describe::rescue_line;
use crate::record::RescueEntry;
use crate::report::records::RescueView;
use crate::support::error::misuse;

/// Keep the promising part of a failed experiment, or list what was kept
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Add an entry, which `ucb` brings up whenever it selects the entry's dimension
    Add {
        /// The experiment that showed promise
        #[arg(long, value_name = "ID", value_parser = values::id)]
        from: u64,
        /// What showed promise
        #[arg(long, value_name = "TEXT", value_parser = values::text, allow_hyphen_values = true)]
        mechanism: String,
        /// When or how to use it again
        #[arg(long, value_name = "TEXT", value_parser = values::text, allow_hyphen_values = true)]
        reuse_signal: String,
        /// The entry's dimension [default: the experiment's]
        #[arg(short, long)]
        dimension: Option<String>,
    },
    /// List the entries, and how their reuse went
    List {
        /// Only this dimension's
        #[arg(short, long)]
        dimension: Option<String>,
    },
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    match args.action {
        Action::Add { from, mechanism, reuse_signal, dimension } => store.update(|memory| {
            let dimension = dimension.as_ref().or(memory.get(from)?.dimension.as_ref());
            let dimension = dimension.ok_or_else(|| {
                misuse(format!("record {from} has no dimension"), "give the entry one with -d")
            })?;
            let entry = RescueEntry {
                from_experiment: from,
                dimension: memory.dimensions().resolve(dimension)?,
                mechanism: mechanism.clone(),
                reuse_signal: reuse_signal.clone(),
                ..RescueEntry::default()
            };
            memory.rescue.push(entry.clone());
            cx.answer(&entry, || {
                format!(
                    "rescued {}{}",
                    rescue_line(&memory.rescue_uses(), &entry, 200),
                    cx.next("ucb")
                )
            })
        }),
        Action::List { dimension } => {
            let memory = store.read()?;
            let dimension = memory.dimensions().resolve_given(dimension.as_deref())?;
            let wanted = |entry: &&RescueEntry| {
                dimension.as_ref().is_none_or(|dimension| entry.is_in(dimension))
            };
            let entries: Vec<_> = memory.rescue.iter().filter(wanted).collect();
            let uses = memory.rescue_uses();
            let views: Vec<_> = entries.iter().map(|entry| RescueView::of(&uses, entry)).collect();
            cx.answer(&views, || match entries.is_empty() {
                true => "no rescue entries\n".to_owned(),
                false => {
                    entries.iter().map(|entry| rescue_line(&uses, entry, usize::MAX)).collect()
                }
            })
        }
    }
}
