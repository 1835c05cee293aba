mod flags;
mod layers;
mod resolve;
pub(super) mod text;
mod unused;

use std::path::{Path, PathBuf};

use anyhow::Result;

use self::flags::RunFlags;
use super::example::built_in::Example;
use super::{Answer, Context};
use crate::evaluate::{EvalOptions, Task};
use crate::memory::{Location, Store};
use crate::os::files::shown;
use crate::os::lock::Lock;
use crate::os::process::limits::allow_open_files;
use crate::os::scratch::Scratch;
use crate::os::signals;
use crate::report::lineage;
use crate::search::context::SearchContext;
use crate::search::parameters::{GeneratorChoice, SearchSettings};
use crate::search::session::{self, Session};
use crate::search::stop::StopReason;
use crate::search::{aikg, batch, folder};
use crate::support::error::{Exit, misuse};

/// The open files that a slot may need: pipes, a lock, scratch files and a connection, with room to
/// spare.
const FILES_PER_SLOT: u64 = 16;

/// Search for a faster kernel; exit 4 if none is correct
///
/// Candidates come from --model, --agent or, with neither, the built-in tuner. The run's folder,
/// --dir or a new one under duse-runs/, is a memory that every other command works on. Ctrl-C stops
/// the search and keeps all results.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Take the task and the settings from an AIKG config; flags overrule it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Go on with the run in --dir; flags such as a larger budget overrule its settings
    #[arg(long, conflicts_with = "config")]
    resume: bool,
    /// Print the settings, and run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    flags: RunFlags,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let resumed = args.resume.then(|| cx.store()).transpose()?;
    let config =
        args.config.as_deref().map(|path| read_config(cx, path)).transpose()?.unwrap_or_default();
    let mut flags = match (&args.config, &resumed) {
        (Some(path), _) => layers::merge(config.settings.clone(), &args.flags, &cx.given, path)?,
        (None, Some(store)) => {
            layers::merge(layers::saved(store)?, &args.flags, &cx.given, store.folder())?
        }
        (None, None) => args.flags.clone(),
    };
    if !args.dry_run {
        flags.search.parent.seed.get_or_insert_with(|| rand::random::<u32>().into());
    }
    let settings = flags.clone().resolve()?;
    let unpacked;
    let path = match (&flags.task, flags.example) {
        (Some(path), _) => path.0.clone(),
        (None, Some(example)) => {
            unpacked = unpack(example, &settings.evaluation)?;
            unpacked.path().join(example.name())
        }
        (None, None) => {
            return Err(misuse(
                "there is no task",
                "give one, or --example matmul, --config or --resume",
            ));
        }
    };
    let members = Task::batch_in(&path);
    let mut task = members.is_empty().then(|| Task::load(&path)).transpose()?;
    if let (Some(task), Some(name)) = (&mut task, &flags.op_name) {
        task.name.clone_from(&name.0);
    }
    // A template that cannot be read fails the search, and not a dry run.
    let template = settings.generator.read_template();
    unused::warn(
        cx,
        &config,
        &settings,
        task.as_ref(),
        template.as_ref().ok().and_then(Option::as_ref),
    );
    if args.dry_run {
        return describe(cx, task.as_ref(), &flags, &settings, &config.unused);
    }
    allow_open_files(FILES_PER_SLOT * settings.parameters.max_concurrent as u64 + 128);
    let cancel = &signals::cancel_on_signal()?;
    let context = &SearchContext::new(&settings, template?, lineage::markdown, &cx.events, cancel)?;

    let stopped = |error: anyhow::Error, store: &Store| {
        error.context(format!(
            "the search stopped; its results so far are in {}",
            shown(store.folder())
        ))
    };
    let Some(task) = &task else {
        let (store, _lock) = open_folder(cx, resumed, "batch", &flags)?;
        let (batch, fatal) = batch::run(context, &path, &members, &store)?;
        if let Some(error) = fatal {
            return Err(stopped(error, &store));
        }
        return Ok(cx
            .answer(&batch, || text::batch(&batch))?
            .exit_if(batch.fast_p[0] == 0.0, Exit::NoCorrectKernel));
    };
    let session = Session::prepare(context, task)?;
    let (store, _lock) = open_folder(cx, resumed, &task.name, &flags)?;
    if let Some(example) = flags.example.filter(|_| !args.resume) {
        example.write(&store.folder().join("task"))?;
    }
    let (summary, stop) = session.run(&store)?;
    if let StopReason::Error(error) = stop {
        return Err(stopped(error, &store));
    }
    let memory = store.read()?;
    Ok(cx
        .answer(&summary, || text::search(&memory, &summary, &stop))?
        .exit_if(summary.best_implementations.is_empty(), Exit::NoCorrectKernel))
}

fn unpack(example: Example, options: &EvalOptions) -> Result<Scratch> {
    // A cluster's nodes each have a temporary folder of their own.
    let scratch = match options.is_on_cluster() {
        true => Scratch::within(&std::env::current_dir()?)?,
        false => Scratch::new()?,
    };
    example.write(&scratch.path().join(example.name())).map(|()| scratch)
}

/// Reads an AIKG config, and names the keys that duse has no setting for.
fn read_config(cx: &Context, path: &Path) -> Result<aikg::Config> {
    let config = aikg::read(path)?;
    if !config.unused.is_empty() {
        cx.reporter.print(format_args!("unused in {}: {}", shown(path), config.unused.join(", ")));
    }
    Ok(config)
}

fn describe(
    cx: &Context,
    task: Option<&Task>,
    flags: &RunFlags,
    settings: &SearchSettings,
    unused: &[String],
) -> Result<Answer> {
    let mut json = layers::to_map(flags)?;
    if let Some(task) = task {
        json.insert("op_name".into(), task.name.as_str().into());
        let starter = session::read_starter(task, settings.starter.as_deref())?;
        if starter.is_some() && matches!(settings.generator, GeneratorChoice::Tuner(_)) {
            json.insert(
                "configurations".into(),
                session::knobs_of(task, starter.as_ref())?.size().into(),
            );
        }
    }
    json.insert("unused".into(), unused.into());
    cx.answer(&json, || {
        json.iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect()
    })
}

/// Takes the run's folder for this process, and saves the flags there for `--resume`.
fn open_folder(
    cx: &Context,
    resumed: Option<Store>,
    name: &str,
    flags: &RunFlags,
) -> Result<(Store, Lock)> {
    let is_new = resumed.is_none();
    let store = match resumed {
        Some(store) => store,
        None if cx.dir.is_some() => cx.store()?,
        None => Store::new(Location::at(&folder::create(name)?)?, cx.events.clone()),
    };
    let lock = folder::claim(&store, is_new)?;
    layers::save(&store, flags)?;
    Ok((store, lock))
}
