//! Reading the folder of a search or a batch, which may have been moved or interrupted.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::batch_plan::Plan;
use super::folder::RESULT;
use super::task_info::{Rules, TaskInfo, read_json};
use crate::evaluate::whole_model::Winner;
use crate::memory::{EXPERIMENTS, Location, Private, Store};
use crate::os::files::{read_source, shown, sort_numbered};
use crate::record::event::Events;
use crate::support::error::problem;

/// What the searches in a folder came to. At least one has a winner.
pub struct Finished {
    /// They are in a batch's order.
    pub winners: Vec<Winner>,
    /// What the winners were verified for.
    pub rules: Rules,
    pub tools: Tools,
}

/// The saved flags that say what a run's kernels need. A folder of submissions has none.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Tools {
    pub python: Option<PathBuf>,
    pub readable: Vec<PathBuf>,
}

impl Finished {
    pub fn read(folder: &Path, events: &Events) -> Result<Self> {
        let store_at =
            |folder: &Path| Location::at(folder).map(|at| Store::new(at, events.clone()));
        let (mut winners, mut first) = (Vec::new(), None);
        for search in searches_in(folder)? {
            let store = store_at(&search)?;
            let winner = winner_in(&search);
            if winner.text.is_ok() {
                let rules = TaskInfo::of(&store.read()?).ok_or_else(|| no_run(&search))?.rules;
                let (_, agreed) = first.get_or_insert((store, rules.clone()));
                ensure!(
                    (agreed.precision, agreed.backward) == (rules.precision, rules.backward),
                    problem(
                        format!(
                            "the searches in {} differ in --precision or --backward",
                            shown(folder)
                        ),
                        "name the folder of one search, or one whose searches agree",
                    )
                );
                agreed.dsl = agreed.dsl.take().or(rules.dsl);
            }
            winners.push(winner);
        }
        let Some((store, rules)) = first else { bail!(no_winner(folder, &winners)) };
        let above = store_at(store.folder().parent().unwrap_or(store.folder()))?;
        Ok(Self { winners, rules, tools: tools_of(&store, &above) })
    }
}

fn searches_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_search = |folder: &Path| folder.join(EXPERIMENTS).exists();
    let whole = folder.canonicalize().map_err(|_| no_run(folder))?;
    if is_search(&whole) {
        return Ok(vec![whole]);
    }
    let below = std::fs::read_dir(&whole).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut searches = Vec::from_iter(below.filter(|own| is_search(own)));
    ensure!(!searches.is_empty(), no_run(folder));
    sort_numbered(&mut searches);
    Ok(searches)
}

/// The flags of a batch's member are saved with the batch, in the folder above.
fn tools_of(search: &Store, above: &Store) -> Tools {
    let is_member = Plan::of(above)
        .is_some_and(|plan| plan.tasks.iter().any(|own| search.folder().ends_with(&own.op_name)));
    let owner = if is_member { above } else { search };
    read_json(&owner.path(Private::SearchSettings)).unwrap_or_default()
}

fn winner_in(folder: &Path) -> Winner {
    #[derive(Deserialize)]
    struct Outcome {
        op_name: String,
        best_source: Option<PathBuf>,
    }
    let Some(Outcome { op_name, best_source }) = read_json(&folder.join(RESULT)) else {
        let task = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        return Winner { task, text: Err("its search has no result yet".to_owned()) };
    };
    // Only the file's name still holds once the folder has been moved.
    let text = match best_source.as_deref().and_then(Path::file_name).map(|name| folder.join(name))
    {
        None => Err("its search has no winner".to_owned()),
        Some(file) if file.extension().is_none_or(|own| own != "py") => {
            Err("its task is no PyTorch task".to_owned())
        }
        Some(file) => read_source(&file).map_err(|error| format!("{error:#}")),
    };
    Winner { task: op_name, text }
}

fn no_winner(folder: &Path, winners: &[Winner]) -> anyhow::Error {
    let reason = |own: &Winner| Some(format!("\n{}: {}", own.task, own.text.as_ref().err()?));
    let reasons: String = winners.iter().filter_map(reason).collect();
    problem(
        format!("{} holds no winner, so nothing is written{reasons}", shown(folder)),
        "finish the search with `duse run --resume`, or with `duse submit --finals`",
    )
}

fn no_run(folder: &Path) -> anyhow::Error {
    problem(
        format!("{} holds no search", shown(folder)),
        "name the folder that `duse run` or `duse submit` wrote its results to",
    )
}
