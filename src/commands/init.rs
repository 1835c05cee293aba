use anyhow::Result;
use serde_json::json;

use super::flags::direction::DirectionFlags;
use super::flags::values;
use super::{Answer, Context, metric};
use crate::import::read_stock_file;
use crate::memory::{Private, STOCK_FILE, settings};
use crate::night::checkout::Checkout;
use crate::night::init::{self, InitOptions};
use crate::os::files::shown;
use crate::record::{Dimensions, Metric, ProjectKind};
use crate::support::numbers::counted;
use crate::support::text::one_line;

/// Prepare a repository: duse.toml, the instructions in program.md, and the agent skill
///
/// A stock autoresearch checkout needs no flags. A results.tsv is imported, and kept current from
/// then on. It is safe to repeat.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell command of one experiment [default: from train.py]
    #[arg(long, value_parser = values::text)]
    command: Option<String>,
    /// The name under which the command prints its result [default: val_bpb]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    #[command(flatten)]
    direction: DirectionFlags,
    /// What you want of the experiments, which every brief then says
    #[arg(long, value_name = "TEXT", value_parser = settings::checked_goal, allow_hyphen_values = true)]
    goal: Option<String>,
    /// The kind of project, whose dimensions replace any in duse.toml [default: by the metric's
    /// name, and listed dimensions stay]
    #[arg(long, value_parser = values::choice::<ProjectKind>(), ignore_case = true)]
    kind: Option<ProjectKind>,
    /// The training time of one experiment [default: TIME_BUDGET in prepare.py, else 300]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, visible_alias = "budget")]
    budget_seconds: Option<f64>,
    /// A shell command that an edit has to pass before it gets a run, such as the tests
    #[arg(long, value_name = "COMMAND", value_parser = values::text)]
    check: Option<String>,
    /// The files, folders or git patterns that no experiment may change [default: prepare.py]
    #[arg(long, value_name = "PATH", num_args = 1..)]
    protected: Vec<String>,
    /// Prepare for an agent that writes kernels, instead
    #[arg(long, conflicts_with_all = ["command", "check", "kind", "metric", "direction", "budget_seconds", "protected"])]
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
        check: args.check,
        goal: args.goal,
        kind: args.kind.unwrap_or_else(|| init::likely_kind(&folder, &memory)),
        is_kind_given: args.kind.is_some(),
        metric: memory.metric,
        budget_seconds: args.budget_seconds,
        protected: args.protected,
    };
    let changes = init::changes(&folder, &store.location.settings_file, &options)?;
    let save = |(name, bytes): &(&str, Vec<u8>)| {
        store.create()?;
        Ok((name.to_string(), shown(&store.save_dated(Private::Replaced, name, bytes)?)))
    };
    let saved = changes.replaced.iter().map(save).collect::<Result<Vec<_>>>()?;
    let written = init::write(&changes.files)?;
    if !saved.is_empty() && !changes.own_steps.is_empty() {
        cx.reporter.warn(format_args!(
            "program.md still has your own text under \"{}\". Delete any step there that runs, logs \
             or commits an experiment",
            changes.own_steps.join("\", \"")
        ));
    }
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
        "saved": Vec::from_iter(saved.iter().map(|(_, path)| path)),
        "goal": settings.goal,
        "kind": (!args.kernel).then_some(<&str>::from(options.kind)),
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
        for (name, path) in &saved {
            let lost =
                if name == settings::FILE { "other dimensions" } else { "autoresearch's steps" };
            text += &format!("the {name} with {lost} is now {path}\n");
        }
        if is_new {
            text += &format!(
                "imported {} from {}\n",
                counted(imported.imported, "record"),
                shown(&stock_file)
            );
        }
        text.extend(
            settings.goal.iter().map(|goal| format!("the goal: {}\n", one_line(goal, 200))),
        );
        text += &about_metric;
        let Some(command) = settings.command.as_ref().filter(|_| !args.kernel) else {
            return text + &cx.next("select --start");
        };
        let protected = if settings.protected.is_empty() {
            "nothing".to_owned()
        } else {
            settings.protected.join(", ")
        };
        let budget = options
            .kind
            .is_training()
            .then(|| format!(" with a budget of {} s", settings.budget()));
        text += &format!(
            "an experiment runs `{command}`{}; protected: {protected}\n",
            budget.unwrap_or_default()
        );
        if settings.dimensions == Some(Dimensions::extended())
            && options.kind != ProjectKind::LanguageModel
        {
            let kind = <&str>::from(options.kind);
            text += &format!(
                "the dimensions are a language model's; `duse init --kind {kind}` gives others\n"
            );
        }
        if !written.is_empty() {
            text += "commit these files, so that every branch and worktree has them\n";
        }
        text + &cx.next("try -m baseline")
    })
}
