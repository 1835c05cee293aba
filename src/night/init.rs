//! Prepares a repository: the settings, the agent's instructions and the skill.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use toml_edit::{Array, DocumentMut, InlineTable, Item, value};

use super::checkout::{PROGRAM, SKILL_FOLDERS};
use crate::memory::settings::{self, Settings};
use crate::os::files::{decode, read_bytes_if_present, read_text, replace_file};
use crate::record::{Dimensions, Metric};
use crate::support::error::misuse;
use crate::support::text::compile;

const EXPERIMENT_INSTRUCTIONS: &str = include_str!("../../program.md");
const KERNEL_INSTRUCTIONS: &str = include_str!("text/kernel.md");
const SKILL_HEAD: &str = include_str!("text/SKILL.md");
const BEGIN: &str = "<!-- duse: begin. `duse init` rewrites this part. -->";
const END: &str = "<!-- duse: end -->";
/// The headings in autoresearch's own program.md whose steps duse takes over.
const REPLACED_HEADINGS: [&str; 3] = ["Output format", "Logging results", "The experiment loop"];

#[derive(Debug)]
pub struct InitOptions {
    pub kernel: bool,
    pub command: Option<String>,
    pub metric: Metric,
    pub budget_seconds: Option<f64>,
    pub protected: Vec<String>,
}

/// Each file with the text that it should have. Nothing is written yet.
pub fn files(
    folder: &Path,
    settings_file: &Path,
    options: &InitOptions,
) -> Result<Vec<(PathBuf, String)>> {
    let instructions = if options.kernel { KERNEL_INSTRUCTIONS } else { EXPERIMENT_INSTRUCTIONS };
    let program = folder.join(PROGRAM);
    let existing = read_bytes_if_present(&program)?.unwrap_or_default();
    let mut files = vec![
        (settings_file.to_owned(), settings_text(folder, settings_file, options)?),
        (program.clone(), with_instructions(&decode(&existing, &program)?, instructions)),
    ];
    files.extend(
        SKILL_FOLDERS.map(|skill| {
            (folder.join(skill).join("SKILL.md"), format!("{SKILL_HEAD}{instructions}"))
        }),
    );
    Ok(files)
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
fn settings_text(folder: &Path, path: &Path, options: &InitOptions) -> Result<String> {
    let existing = Settings::load(path)?;
    let mut document: DocumentMut =
        if path.exists() { read_text(path)? } else { String::new() }.parse()?;
    settings::set_metric(&mut document, &options.metric);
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
            "say how to train with --command, and name the result with --metric",
        )
    })?;
    if existing.command.as_deref() != Some(command) {
        document["command"] = value(command);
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
    if existing.dimensions.is_none() {
        document["dimensions"] = Item::Table(settings::table_of(&Dimensions::extended()));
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

fn with_instructions(existing: &str, instructions: &str) -> String {
    let (before, rest) = existing.split_once(BEGIN).unwrap_or((existing, ""));
    // Without its end mark, the text after the beginning may be the user's.
    let after =
        rest.split_once(END).map_or(rest, |(_, after)| after).trim_start_matches(['\r', '\n']);
    let own = format!("{before}{after}");
    let mut note = String::new();
    if !own.trim().is_empty() {
        note += "**This part replaces the other steps in this file** for running the trainer, reading its result, writing \
                 `results.tsv`, and committing or resetting with git. ";
        let has_heading = |heading: &&str| {
            own.lines()
                .any(|line| line.starts_with('#') && line.trim_matches(['#', ' ']) == *heading)
        };
        let replaced: Vec<String> = REPLACED_HEADINGS
            .into_iter()
            .filter(has_heading)
            .map(|heading| format!("\"{heading}\""))
            .collect();
        if !replaced.is_empty() {
            note += &format!(
                "So skip the steps under {}, and the set-up of `results.tsv`. ",
                replaced.join(", ")
            );
        }
        note += "The goal, and the rules on what may change, still hold.\n\n";
    }
    let (title, body) = instructions.split_once("\n\n").unwrap_or_default();
    let gap = if before.is_empty() || !rest.is_empty() {
        ""
    } else if before.ends_with('\n') {
        "\n"
    } else {
        "\n\n"
    };
    let text = format!(
        "{gap}{BEGIN}\n{title}\n\n{note}{body}{END}\n{}",
        if after.is_empty() { "" } else { "\n" }
    );
    let text = if before.contains("\r\n") { text.replace('\n', "\r\n") } else { text };
    format!("{before}{text}{after}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_text_stays_around_a_part_that_is_replaced() {
        for own in [
            "# Mine\n\n## Logging results\n",
            "# Mine\r\n\r\n## Logging results\r\n",
            "## Logging results",
        ] {
            let first = with_instructions(own, "# Old\n\nold\n");
            assert!(
                first.starts_with(own)
                    && first.contains("skip the steps under \"Logging results\""),
                "{first}"
            );
            assert_eq!(with_instructions(&first, "# Old\n\nold\n"), first);
            let second = with_instructions(&format!("{first}\nmy ending"), "# New\n\nnew\n");
            assert!(
                second.ends_with("\nmy ending")
                    && second.contains("# New")
                    && !second.contains("# Old"),
                "{second}"
            );
        }
        assert!(!with_instructions("", "# New\n\nnew\n").contains("replaces"));
    }
}
