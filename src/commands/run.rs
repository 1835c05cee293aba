use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result};
use serde::Serialize;

use super::{Answer, Context};
use crate::error::{Exit, misuse, notice, problem};
use crate::evaluate::{Bench, Options, Task};
use crate::examples::Example;
use crate::memory::{Location, Memory, Metric, Record, Store};
use crate::process::interrupt;
use crate::report::numbers::{self, counted};
use crate::report::table::table;
use crate::search::controller::{Search, Stop};
use crate::search::generate::knobs::Space;
use crate::search::generate::tuner::Tuner;
use crate::search::parameters::Parameters;
use crate::search::progress::Progress;
use crate::search::summary::Summary;
use crate::text::{claim_dated_path, one_line, read_text, replace_file, shell_word, shown};

const RUNS: &str = "duse-runs";

/// Search for a faster kernel; exit 4 if none is correct
///
/// The run's folder, --dir or a new one under duse-runs/, is a memory that every other command
/// works on. Ctrl-C stops the search and keeps all results.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A folder with a task.toml
    #[arg(required_unless_present = "example")]
    task: Option<PathBuf>,
    /// Search a built-in task instead
    #[arg(long, value_name = "NAME", conflicts_with = "task", value_parser = Example::kernels())]
    example: Option<Example>,
    /// The first candidate, whose `tune:` knobs are varied [default: the task's]
    #[arg(long, value_name = "FILE")]
    starter: Option<PathBuf>,
    /// Print the settings, and run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    settings: RunSettings,
}

#[derive(Debug, Serialize, clap::Args)]
struct RunSettings {
    /// How configurations are chosen; ucb changes one knob of a parent, both chosen by UCB
    #[arg(long, value_parser = ["ucb"], default_value = "ucb")]
    tuner: String,
    #[command(flatten)]
    #[serde(flatten)]
    parameters: Parameters,
    #[command(flatten)]
    #[serde(flatten)]
    options: Options,
}

pub fn run(cx: &Context, mut args: Args) -> Result<Answer> {
    let began = Instant::now();
    let unpacked = tempfile::tempdir().context("cannot create a scratch folder")?;
    args.example.map(|example| example.write(unpacked.path())).transpose()?;
    let task = Task::load(args.task.as_deref().unwrap_or(unpacked.path()))?;
    let starter = args.starter.as_ref().or(task.starter.as_ref());
    let starter = starter.ok_or_else(|| {
        misuse("the tuner needs a starter", "name one in task.toml, or give --starter")
    })?;
    let space = Space::parse(&read_text(starter)?).map_err(|cause| {
        problem(
            format!("{}: {cause}", shown(starter)),
            "a knob looks like this: #define TILE 32 // tune: 8 16 32 64",
        )
    })?;
    if args.dry_run {
        return describe(cx, &task, &space, &args.settings);
    }
    let seed =
        *args.settings.parameters.parent.seed.get_or_insert_with(|| rand::random::<u32>().into());
    let RunSettings { parameters, options, .. } = &args.settings;
    let file_name = &starter.file_name().unwrap_or_default().to_string_lossy();
    interrupt::listen()?;
    let judge = &Bench::prepare(&task, file_name, options)?;

    let store = &open_run_folder(cx.dir.as_deref(), &task.name, &space)?;
    args.example.map(|example| example.write(&store.folder().join("task"))).transpose()?;
    notice(format_args!(
        "searching {} in {}: {}, seed {seed}",
        task.name,
        shown(store.folder()),
        counted(space.size(), "configuration")
    ));
    let mut progress = Progress::new(parameters.max_total_tasks.min(space.size()));
    let generator = &mut Tuner::new(space);
    let on_result = &mut |record: &Record| progress.add(record);
    let stop = Search {
        store,
        parameters,
        generator,
        judge,
        file_name,
        interrupted: &interrupt::requested,
        on_result,
    }
    .run()?;
    drop(progress);

    let memory = store.read()?;
    let summary = Summary::write(&memory, &task.name, &stop, began.elapsed())?;
    if let Stop::Error(error) = stop {
        return Err(error.context(format!(
            "the search stopped; its results so far are in {}",
            shown(store.folder())
        )));
    }
    Ok(cx
        .answer(&summary, || text(&memory, &summary))?
        .exit_if(summary.total_success == 0, Exit::NoCorrectKernel))
}

fn describe(cx: &Context, task: &Task, space: &Space, settings: &RunSettings) -> Result<Answer> {
    let mut json = serde_json::json!({ "op_name": task.name, "configurations": space.size() });
    for (key, value) in serde_json::to_value(settings)?.as_object().into_iter().flatten() {
        json[key] = value.clone();
    }
    cx.answer(&json, || {
        json.as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect()
    })
}

fn open_run_folder(given: Option<&Path>, op_name: &str, space: &Space) -> Result<Store> {
    let folder = match given {
        Some(folder) => folder.to_owned(),
        None => new_run_folder(op_name)?,
    };
    let store = Store::new(Location::at(&folder)?);
    store.update(|memory| {
        if !memory.records.is_empty() {
            return Err(problem(
                format!(
                    "{} already holds {}",
                    shown(&memory.folder),
                    counted(memory.records.len(), "record")
                ),
                "name a new folder with --dir, or archive these with `duse reset`",
            ));
        }
        if memory.settings.dimensions.as_ref().is_some_and(|own| *own != space.dimensions()) {
            return Err(problem(
                format!("the duse.toml in {} has [dimensions] of its own", shown(&memory.folder)),
                "a run's dimensions are its knobs: name a new folder with --dir",
            ));
        }
        memory.adopt(&Metric::gen_time())?;
        memory.replace_dimensions(space.dimensions());
        Ok(())
    })?;
    Ok(store)
}

fn new_run_folder(op_name: &str) -> Result<PathBuf> {
    let runs = Path::new(RUNS);
    if !runs.exists() {
        replace_file(&runs.join(".gitignore"), b"*\n")?;
    }
    claim_dated_path(runs, &format!("{op_name}-"), "", |path| std::fs::create_dir(path))
}

fn text(memory: &Memory, summary: &Summary) -> String {
    let mut text = format!(
        "{}: {} of {} correct in {:.1} s; {}\n",
        summary.op_name,
        summary.total_success,
        summary.total_submitted,
        summary.elapsed_time,
        summary.stop_reason
    );
    let folder = shown(&memory.folder);
    let Some(best_source) = &summary.best_source else {
        let reason =
            memory.records.first().and_then(|record| record.reason.as_deref()).unwrap_or_default();
        return format!("{text}{reason}\nnext: duse list --dir {}\n", shell_word(&folder));
    };
    let row = |record: &Record| {
        let knobs = record.extra.get("knobs").and_then(|knobs| knobs.as_object());
        let knobs = knobs.map(|knobs| {
            knobs
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join(" ")
        });
        let kernel = one_line(knobs.as_ref().unwrap_or(&record.delta), 100);
        [
            record.id.to_string(),
            numbers::value(&memory.metric, record.value),
            numbers::speedup(record.speedup),
            kernel,
        ]
    };
    let best = memory.ranked().into_iter().take(summary.best_implementations.len());
    text += &table([">id", ">time (us)", ">speedup", "kernel"], best.map(row));
    text + &format!(
        "best kernel: {}\nlineage: {}\nnext: duse list --dir {}\n",
        shown(best_source),
        shown(&summary.lineage_graph),
        shell_word(&folder)
    )
}
