//! Prepares a repository: the settings, the agent's instructions and the skill.

mod program;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use toml_edit::{Array, DocumentMut, InlineTable, Item, value};

use self::program::Program;
use super::checkout::{PROGRAM, SKILL_FOLDERS};
use crate::memory::Memory;
use crate::memory::settings::{self, Settings};
use crate::os::files::{decode, read_bytes, read_bytes_if_present, read_text, replace_file};
use crate::record::{Dimensions, Metric, ProjectKind};
use crate::support::error::misuse;
use crate::support::text::compile;

const EXPERIMENT_INSTRUCTIONS: &str = include_str!("../../../program.md");
const KERNEL_INSTRUCTIONS: &str = include_str!("../text/kernel.md");
const SKILL_HEAD: &str = include_str!("../text/SKILL.md");
/// The instructions' last section, which is only for a command that trains.
const TRAINING_HEADING: &str = "\n## Training runs\n";
/// Each example in the instructions, and the same for a program's speed.
const SPEED_EXAMPLES: [(&str, &str); 7] = [
    ("pass optimizer", "pass concurrency"),
    ("the learning rates are tuned", "each part needs the one before it"),
    ("-d architecture", "-d algorithm"),
    ("depth 8 to 10", "linear to binary search"),
    ("the model underfits", "look-ups take most of the time"),
    ("it learned more per step", "it was faster on long inputs"),
    ("retry with a smaller width", "use it only above some length"),
];

#[derive(Debug)]
pub struct InitOptions {
    pub kernel: bool,
    pub command: Option<String>,
    pub check: Option<String>,
    pub goal: Option<String>,
    pub metric: Metric,
    pub kind: ProjectKind,
    /// Whether the user has just named the kind, and so asked for its dimensions.
    pub is_kind_given: bool,
    pub budget_seconds: Option<f64>,
    pub protected: Vec<String>,
}

/// What `init` is to write.
pub struct Changes {
    /// Each file with the text that it should have.
    pub files: Vec<(PathBuf, String)>,
    /// The name and the bytes of each file that loses something of the user's.
    pub replaced: Vec<(&'static str, Vec<u8>)>,
    /// The headings in `program.md` under which the user's own text may still give steps.
    pub own_steps: Vec<String>,
}

/// Works out the changes. Nothing is written yet.
pub fn changes(folder: &Path, settings_file: &Path, options: &InitOptions) -> Result<Changes> {
    let settings = Settings::load(settings_file)?;
    let instructions = if options.kernel {
        KERNEL_INSTRUCTIONS.to_owned()
    } else {
        // The examples have to name dimensions that the project has.
        let dimensions = new_dimensions(&settings, options).or(settings.dimensions.clone());
        let is_listed =
            |name: &str| dimensions.as_ref().and_then(|own| own.position(name)).is_some();
        let of_speed = Dimensions::for_kind(ProjectKind::Speed);
        instructions(options.kind, of_speed.iter().all(|own| is_listed(&own.name)))
    };
    let path = folder.join(PROGRAM);
    let existing = read_bytes_if_present(&path)?.unwrap_or_default();
    let program = Program::new(&decode(&existing, &path)?, &instructions);
    let mut replaced = Vec::from_iter(program.lost_stock_steps.then_some((PROGRAM, existing)));
    if settings.dimensions.is_some() && new_dimensions(&settings, options).is_some() {
        replaced.push((settings::FILE, read_bytes(settings_file)?));
    }
    let mut files = vec![
        (settings_file.to_owned(), settings_text(folder, settings_file, &settings, options)?),
        (path, program.text),
    ];
    files.extend(
        SKILL_FOLDERS.map(|skill| {
            (folder.join(skill).join("SKILL.md"), format!("{SKILL_HEAD}{instructions}"))
        }),
    );
    Ok(Changes { files, replaced, own_steps: program.own_steps })
}

/// The kind of a project whose user names none. The metric's name decides, unless the folder is
/// autoresearch's, or the memory already has records in dimensions that the metric's kind lacks.
pub fn likely_kind(folder: &Path, memory: &Memory) -> ProjectKind {
    let kind = memory.project_kind();
    let (own, usual) = (Dimensions::for_kind(kind), Dimensions::extended());
    let mut used = memory.records.iter().filter(|own| own.import.dimension_guessed.is_none());
    let is_lacking = |name: &String| own.position(name).is_none() && usual.position(name).is_some();
    let is_language_model = (kind == ProjectKind::Ml && stock_budget(folder).is_some())
        || used.any(|record| record.dimension.as_ref().is_some_and(is_lacking));
    let is_open = memory.settings.kind.is_none() && memory.settings.dimensions.is_none();
    if is_open && is_language_model { ProjectKind::LanguageModel } else { kind }
}

/// The dimensions to write, unless those in the settings stay. A metric's name alone is too little
/// to go by: a language model, too, may be judged by its accuracy or its tokens a second.
fn new_dimensions(existing: &Settings, options: &InitOptions) -> Option<Dimensions> {
    let is_wanted = !options.kernel && (options.is_kind_given || existing.dimensions.is_none());
    let is_described = options.is_kind_given || options.goal.is_some() || existing.kind.is_some();
    Some(Dimensions::for_kind(if is_described { options.kind } else { ProjectKind::LanguageModel }))
        .filter(|new| is_wanted && existing.dimensions.as_ref() != Some(new))
}

/// Writes the files that differ, and gives their paths.
pub fn write(files: &[(PathBuf, String)]) -> Result<Vec<PathBuf>> {
    let mut written = Vec::new();
    for (path, text) in
        files.iter().filter(|(path, text)| fs::read(path).ok().as_deref() != Some(text.as_bytes()))
    {
        replace_file(path, text.as_bytes())?;
        written.push(path.clone());
    }
    Ok(written)
}

/// The text of `duse.toml`. A flag replaces a setting. What is found in the folder only fills a
/// gap.
fn settings_text(
    folder: &Path,
    path: &Path,
    existing: &Settings,
    options: &InitOptions,
) -> Result<String> {
    let mut document: DocumentMut =
        if path.exists() { read_text(path)? } else { String::new() }.parse()?;
    settings::set_metric(&mut document, &options.metric);
    if let Some(goal) = options.goal.as_ref().filter(|_| options.goal != existing.goal) {
        document["goal"] = value(goal);
    }
    if options.kernel {
        return Ok(document.to_string());
    }
    let has = |name: &str| folder.join(name).is_file();
    let stock_command = if has("pyproject.toml") { "uv run train.py" } else { "python3 train.py" };
    let command = options
        .command
        .as_deref()
        .or(existing.command.as_deref())
        .or(has("train.py").then_some(stock_command));
    let command = command.ok_or_else(|| {
        misuse(
            "there is no train.py here",
            "say with --command what one experiment runs, and name its result with --metric",
        )
    })?;
    if existing.command.as_deref() != Some(command) {
        document["command"] = value(command);
    }
    if let Some(check) = options.check.as_ref().filter(|_| options.check != existing.check) {
        document["check"] = value(check);
    }
    if let Some(seconds) = options
        .budget_seconds
        .or_else(|| stock_budget(folder).filter(|_| existing.budget_seconds.is_none()))
    {
        document["budget_seconds"] =
            if seconds.fract() == 0.0 { value(seconds as i64) } else { value(seconds) };
    }
    if !options.protected.is_empty() {
        document["protected"] = value(Array::from_iter(&options.protected));
    } else if !document.contains_key("protected") {
        document["protected"] = value(Array::from_iter(has("prepare.py").then_some("prepare.py")));
    }
    if let Some(pattern) = stock_seed(folder).filter(|_| existing.seed.is_none()) {
        document["seed"] =
            value(InlineTable::from_iter([("file", "train.py"), ("pattern", pattern)]));
    }
    let implied = existing.kind.unwrap_or(ProjectKind::of(&options.metric));
    if options.kind != implied {
        document["kind"] = value(<&str>::from(options.kind));
    }
    if let Some(dimensions) = new_dimensions(existing, options) {
        document["dimensions"] = Item::Table(settings::table_of(&dimensions));
    }
    Ok(document.to_string())
}

fn stock_budget(folder: &Path) -> Option<f64> {
    let assignment = compile(r"(?m)^TIME_BUDGET *= *([0-9.]+) *(#|\r?$)");
    let found =
        |name: &str| assignment.captures(&read_text(&folder.join(name)).ok()?)?[1].parse().ok();
    found("prepare.py").or_else(|| found("train.py")).filter(|seconds| *seconds > 0.0)
}

/// The pattern for a seed that `train.py` fixes as autoresearch's trainer does, or in a constant.
fn stock_seed(folder: &Path) -> Option<&'static str> {
    let trainer = read_text(&folder.join("train.py")).ok()?;
    let patterns = [r"(?m)^SEED *= *(\d+)", r"manual_seed(?:_all)?\((\d+)\)"];
    patterns.into_iter().find(|own| compile(own).is_match(&trainer))
}

/// duse's procedure. For a program's speed it has other examples, and nothing about training.
fn instructions(kind: ProjectKind, has_speed_dimensions: bool) -> String {
    if kind.is_training() {
        return EXPERIMENT_INSTRUCTIONS.to_owned();
    }
    let general = EXPERIMENT_INSTRUCTIONS.split(TRAINING_HEADING).next().unwrap_or_default();
    let examples = SPEED_EXAMPLES.iter().filter(|_| has_speed_dimensions);
    examples.fold(general.to_owned(), |text, (old, new)| text.replace(old, new))
}
