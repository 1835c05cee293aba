use anyhow::Result;
use serde_json::json;

use super::flags::values;
use super::{Answer, Context};
use crate::import::read_stock_file;
use crate::memory::{STOCK_FILE, storable_metric};
use crate::night::checkout::Checkout;
use crate::night::init::{self, InitOptions};
use crate::os::files::shown;
use crate::record::Metric;
use crate::support::numbers::counted;

/// Prepare a repository: duse.toml, the instructions in program.md, and the agent skill
///
/// A stock autoresearch checkout needs no flags. A results.tsv is imported, and kept current from
/// then on. It is safe to repeat.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell command that trains once [default: from train.py]
    #[arg(long, value_parser = values::text)]
    command: Option<String>,
    /// The name under which the trainer prints its result [default: val_bpb]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// A higher result is better
    #[arg(long)]
    higher_is_better: bool,
    /// The training time of one experiment [default: TIME_BUDGET in prepare.py, else 300]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, visible_alias = "budget")]
    budget_seconds: Option<f64>,
    /// A file, folder or git pattern that no experiment may change [default: prepare.py]
    #[arg(long, value_name = "PATH")]
    protected: Vec<String>,
    /// Prepare for an agent that writes kernels, instead
    #[arg(long, conflicts_with_all = ["command", "metric", "higher_is_better", "budget_seconds", "protected"])]
    kernel: bool,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?;
    let folder = store.location.work_folder.clone();
    let checkout = if args.kernel {
        Checkout::open(&store.location).ok()
    } else {
        Some(Checkout::open(&store.location)?)
    };
    let mut memory = store.read()?;
    let named = if args.kernel {
        Some(Metric::gen_time())
    } else {
        args.metric.as_deref().map(storable_metric).transpose()?
    };
    let metric = memory.choose_metric(named, args.higher_is_better)?;
    let results =
        if args.kernel { None } else { read_stock_file(&store, &memory, metric.as_ref())? };
    let (stock_file, is_new) = (store.folder().join(STOCK_FILE), results.is_some());
    // A file that cannot be imported shows here, before anything is written.
    if let Some(results) = &results {
        results.add_to(&mut memory)?;
    }

    let metric = metric.or(memory.settings.metric.is_none().then_some(memory.metric));
    let options = InitOptions {
        kernel: args.kernel,
        command: args.command,
        metric,
        budget_seconds: args.budget_seconds,
        protected: args.protected,
    };
    let written = init::write(&init::files(&folder, &store.location.settings_file, &options)?)?;
    if let Some(checkout) = &checkout {
        checkout.hide_memory_from_git()?;
    }
    let (imported, settings) = store.update(|memory| {
        memory.keeps_stock_file |= !args.kernel;
        Ok((
            results.as_ref().map(|results| results.add_to(memory)).transpose()?.unwrap_or_default(),
            memory.settings.clone(),
        ))
    })?;
    for skipped in &imported.skipped {
        cx.reporter.print(format_args!(
            "{}, line {}: {}",
            shown(&stock_file),
            skipped.line,
            skipped.reason
        ));
    }

    let written: Vec<String> = written.iter().map(|path| shown(path)).collect();
    let json = json!({ "written": written, "imported": imported.imported, "skipped": imported.skipped, "command": settings.command });
    cx.answer(&json, || {
        let mut text = if written.is_empty() {
            "already set up\n".to_owned()
        } else {
            format!("wrote {}\n", written.join(", "))
        };
        if is_new {
            text += &format!(
                "imported {} from {}\n",
                counted(imported.imported, "record"),
                shown(&stock_file)
            );
        }
        let Some(command) = settings.command.as_ref().filter(|_| !args.kernel) else {
            return text + &cx.next("select --start");
        };
        let protected = if settings.protected.is_empty() {
            "nothing".to_owned()
        } else {
            settings.protected.join(", ")
        };
        text += &format!(
            "an experiment runs `{command}` with a budget of {} s; protected: {protected}\n",
            settings.budget()
        );
        if !written.is_empty() {
            text += "commit these files, so that every branch and worktree has them\n";
        }
        text + &cx.next("try -m baseline")
    })
}
