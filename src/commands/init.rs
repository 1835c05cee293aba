use anyhow::Result;
use serde_json::json;

use super::flags::direction::DirectionFlags;
use super::flags::values;
use super::{Answer, Context, metric};
use crate::import::read_stock_file;
use crate::memory::STOCK_FILE;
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
    #[command(flatten)]
    direction: DirectionFlags,
    /// The training time of one experiment [default: TIME_BUDGET in prepare.py, else 300]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, visible_alias = "budget")]
    budget_seconds: Option<f64>,
    /// A file, folder or git pattern that no experiment may change [default: prepare.py]
    #[arg(long, value_name = "PATH")]
    protected: Vec<String>,
    /// Prepare for an agent that writes kernels, instead
    #[arg(long, conflicts_with_all = ["command", "metric", "direction", "budget_seconds", "protected"])]
    kernel: bool,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let store = cx.store()?.with_direction(args.direction.given());
    let folder = store.location.work_folder.clone();
    let checkout = if args.kernel {
        Checkout::open(&store.location).ok()
    } else {
        Some(Checkout::open(&store.location)?)
    };
    let mut memory = store.read()?;
    let named = if args.kernel { Some(Metric::GEN_TIME) } else { args.metric.as_deref() };
    if let Some(name) = named {
        memory.choose_metric(name, args.direction.given())?;
    }
    let results =
        if args.kernel { None } else { read_stock_file(&store, &memory, args.direction.given())? };
    let (stock_file, is_new) = (store.folder().join(STOCK_FILE), results.is_some());
    // A file that cannot be imported shows here, before anything is written.
    if let Some(results) = &results {
        results.add_to(&mut memory)?;
    }
    memory.ensure_direction()?;

    let options = InitOptions {
        kernel: args.kernel,
        command: args.command,
        metric: memory.metric,
        budget_seconds: args.budget_seconds,
        protected: args.protected,
    };
    let written = init::write(&init::files(&folder, &store.location.settings_file, &options)?)?;
    if let Some(checkout) = &checkout {
        checkout.hide_memory_from_git()?;
    }
    let (imported, settings, metric, about_metric) = store.update(|memory| {
        memory.keeps_stock_file |= !args.kernel;
        Ok((
            results.as_ref().map(|results| results.add_to(memory)).transpose()?.unwrap_or_default(),
            memory.settings.clone(),
            memory.metric.clone(),
            metric::describe(memory),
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
    let json = json!({
        "written": written,
        "imported": imported.imported,
        "skipped": imported.skipped,
        "command": settings.command,
        "metric": metric.name,
        "higher_is_better": metric.higher_is_better,
    });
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
        text += &about_metric;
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
