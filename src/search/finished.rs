//! Reading the folder of a search or a batch, which may have been moved or interrupted.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::evaluate::Precision;
use crate::evaluate::whole_model::Winner;
use crate::memory::{EXPERIMENTS, Private};
use crate::os::files::{read_bytes, read_source, shown};
use crate::support::error::problem;

/// The saved settings that say what a run's kernels were verified for, and what they need.
#[derive(Debug, Deserialize)]
pub struct RunConditions {
    pub precision: Precision,
    #[serde(default)]
    pub backward: bool,
    pub dsl: Option<String>,
    pub python: Option<PathBuf>,
    pub readable: Vec<PathBuf>,
}

/// The folder may be that of one task of a batch, whose settings are in the folder above.
pub fn conditions(folder: &Path) -> Result<RunConditions> {
    let mut files = [folder, &folder.join("..")]
        .map(|own| own.join(Private::SearchSettings.relative()))
        .into_iter();
    let file = files.find(|file| file.exists()).ok_or_else(|| no_run(folder))?;
    serde_json::from_slice(&read_bytes(&file)?)
        .with_context(|| format!("cannot read {}", shown(&file)))
}

/// What each search in the folder came to, in a batch's order.
pub fn winners(folder: &Path) -> Result<Vec<Winner>> {
    let is_search = |folder: &Path| folder.join(EXPERIMENTS).exists();
    let below = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let searches = match is_search(folder) {
        true => vec![folder.canonicalize()?],
        false => below.filter(|own| is_search(own)).collect(),
    };
    ensure!(!searches.is_empty(), no_run(folder));
    let mut winners = Vec::from_iter(searches.iter().map(|search| winner_in(search)));
    let number = |task: &str| task.split('_').next()?.parse::<u64>().ok();
    winners.sort_by_key(|winner| (number(&winner.task), winner.task.clone()));
    Ok(winners)
}

fn winner_in(folder: &Path) -> Winner {
    #[derive(Deserialize)]
    struct Outcome {
        op_name: String,
        best_source: Option<PathBuf>,
    }
    let result = read_bytes(&folder.join("result.json")).ok();
    let Some(Outcome { op_name, best_source }) =
        result.and_then(|own| serde_json::from_slice(&own).ok())
    else {
        let task = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let reason = "its search has no result yet; `duse run --resume` goes on";
        return Winner { task, text: Err(reason.to_owned()) };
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

fn no_run(folder: &Path) -> anyhow::Error {
    problem(
        format!("{} holds no search", shown(folder)),
        "name the folder that `duse run` wrote its results to",
    )
}
