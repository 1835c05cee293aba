mod layers;
mod text;

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::example::built_in::Example;
use super::{Answer, Context};
use crate::evaluate::{ExecutorKind, Task};
use crate::memory::{Location, Private, Store};
use crate::os::files::{claim_dated_path, replace_file, shown};
use crate::os::lock::Lock;
use crate::os::process::limits::allow_open_files;
use crate::os::scratch::Scratch;
use crate::os::signals;
use crate::report::lineage;
use crate::search::parameters::RunSettings;
use crate::search::session::{self, SearchContext, Session};
use crate::search::stop::StopReason;
use crate::search::{aikg, batch};
use crate::support::error::{Exit, misuse, problem};
use crate::support::numbers::counted;

const RUNS: &str = "duse-runs";
/// Pipes, a lock, scratch files and a connection, with room to spare.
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
    settings: RunSettings,
    /// The names of the settings that the command line gave.
    #[arg(skip)]
    pub given: Vec<String>,
}

pub fn run(cx: &Context, args: Args) -> Result<Answer> {
    let resumed = args.resume.then(|| cx.store()).transpose()?;
    let (mut settings, unused) = args.layered_settings(cx, resumed.as_ref())?;
    settings.options.check()?;
    let unpacked;
    let path = match (&settings.task, settings.example) {
        (Some(path), _) => path.clone(),
        (None, Some(example)) => {
            unpacked = unpack(example, settings.options.executor)?;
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
    if let (Some(task), Some(name)) = (&mut task, &settings.op_name) {
        task.name.clone_from(name);
    }
    if args.dry_run {
        return describe(cx, task.as_ref(), &settings, &unused);
    }
    if settings.caps.max_cost.is_some()
        && settings.caps.input_price.and(settings.caps.output_price).is_none()
    {
        return Err(misuse("--max-cost needs your prices", "add --input-price and --output-price"));
    }
    settings.parameters.parent.seed.get_or_insert_with(|| rand::random::<u32>().into());
    allow_open_files(FILES_PER_SLOT * settings.parameters.max_concurrent as u64 + 128);
    let cancel = &signals::cancel_on_signal()?;
    let context = &SearchContext::new(&settings, lineage::markdown, &cx.events, cancel)?;

    let stopped = |error: anyhow::Error, store: &Store| {
        error.context(format!(
            "the search stopped; its results so far are in {}",
            shown(store.folder())
        ))
    };
    let Some(task) = &task else {
        let (store, _lock) = open_folder(cx, resumed, "batch", &settings)?;
        let (batch, fatal) = batch::run(context, &members, &store)?;
        fatal.map_or(Ok(()), |error| Err(stopped(error, &store)))?;
        return Ok(cx
            .answer(&batch, || text::batch(&batch))?
            .exit_if(batch.fast_p[0] == 0.0, Exit::NoCorrectKernel));
    };
    let session = Session::prepare(context, task)?;
    let (store, _lock) = open_folder(cx, resumed, &task.name, &settings)?;
    settings
        .example
        .filter(|_| !args.resume)
        .map(|example| example.write(&store.folder().join("task")))
        .transpose()?;
    let (summary, stop) = session.run(&store)?;
    if let StopReason::Error(error) = stop {
        return Err(stopped(error, &store));
    }
    let memory = store.read()?;
    Ok(cx
        .answer(&summary, || text::search(&memory, &summary, &stop))?
        .exit_if(summary.best_implementations.is_empty(), Exit::NoCorrectKernel))
}

fn unpack(example: Example, executor: ExecutorKind) -> Result<Scratch> {
    // A cluster's nodes each have a temporary folder of their own.
    let scratch = match executor {
        ExecutorKind::Slurm => Scratch::within(&std::env::current_dir()?)?,
        ExecutorKind::Local => Scratch::new()?,
    };
    example.write(&scratch.path().join(example.name())).map(|()| scratch)
}

impl Args {
    /// Also gives the config's keys that have no effect.
    fn layered_settings(
        &self,
        cx: &Context,
        resumed: Option<&Store>,
    ) -> Result<(RunSettings, Vec<String>)> {
        match (&self.config, resumed) {
            (Some(path), _) => {
                let config = aikg::read(path)?;
                if !config.unused.is_empty() {
                    cx.reporter.print(format_args!(
                        "unused in {}: {}",
                        shown(path),
                        config.unused.join(", ")
                    ));
                }
                Ok((
                    layers::merge(config.settings, &self.settings, &self.given, path)?,
                    config.unused,
                ))
            }
            (None, Some(store)) => Ok((
                layers::merge(layers::saved(store)?, &self.settings, &self.given, store.folder())?,
                Vec::new(),
            )),
            (None, None) => Ok((self.settings.clone(), Vec::new())),
        }
    }
}

fn describe(
    cx: &Context,
    task: Option<&Task>,
    settings: &RunSettings,
    unused: &[String],
) -> Result<Answer> {
    let mut json = layers::to_map(settings)?;
    if let Some(task) = task {
        json.insert("op_name".into(), task.name.as_str().into());
        let starter = session::read_starter(task, settings.starter.as_deref())?;
        if starter.is_some() && settings.model.model.is_none() && settings.model.agent.is_none() {
            json.insert(
                "configurations".into(),
                session::knobs_of(starter.as_ref())?.size().into(),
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

/// Takes the run's folder for this process, and saves the settings there for `--resume`.
fn open_folder(
    cx: &Context,
    resumed: Option<Store>,
    name: &str,
    settings: &RunSettings,
) -> Result<(Store, Lock)> {
    let is_new = resumed.is_none();
    let store = match (resumed, &cx.dir) {
        (Some(store), _) => store,
        (None, Some(folder)) => Store::new(Location::at(folder)?, cx.events.clone()),
        (None, None) => Store::new(Location::at(&new_folder(name)?)?, cx.events.clone()),
    };
    let held = store.read()?.records.len();
    if is_new
        && (held > 0
            || (layers::was_started(&store)
                && !store.folder().join(crate::memory::EXPERIMENTS).exists()))
    {
        let contents = if held > 0 { counted(held, "record") } else { "a run".to_owned() };
        return Err(problem(
            format!("{} already holds {contents}", shown(store.folder())),
            "go on with --resume, or name a new folder with --dir",
        ));
    }
    store.create()?;
    let lock = Lock::try_acquire(&store.path(Private::SearchLock))?.ok_or_else(|| {
        problem(
            format!("a search is still running in {}", shown(store.folder())),
            "wait for it, or stop it with Ctrl-C",
        )
    })?;
    layers::save(&store, settings)?;
    Ok((store, lock))
}

fn new_folder(name: &str) -> Result<PathBuf> {
    let runs = Path::new(RUNS);
    if !runs.exists() {
        replace_file(&runs.join(".gitignore"), b"*\n")?;
    }
    claim_dated_path(runs, &format!("{name}-"), "", |path| std::fs::create_dir(path))
}
