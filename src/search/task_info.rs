//! What a folder's kernels were measured for: the task, the device and the conditions.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::finalists::leaderboard;
use super::folder::RESULT;
use crate::evaluate::{EvalOptions, Facts, Precision, Task};
use crate::memory::{Memory, Private, Store};
use crate::os::files::{read_text, replace_file, shown};
use crate::record::Record;
use crate::support::error::problem;
use crate::support::text::shell_word;

/// The content of `.duse/task.json`, which is stored before the first kernel is judged. It shares its
/// name and its conditions with `result.json`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskInfo {
    #[serde(rename = "op_name")]
    pub name: String,
    pub path: Option<PathBuf>,
    #[serde(rename = "verified_on")]
    pub conditions: IndexMap<String, String>,
    /// The inputs of each case.
    #[serde(default)]
    pub cases: Vec<String>,
    #[serde(default)]
    pub rules: Rules,
}

/// The flags that decide which kernel is correct and which may win, under the flags' names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub dsl: Option<String>,
    pub precision: Precision,
    pub backward: bool,
    pub allow_framework: bool,
}

impl Rules {
    pub fn new(options: &EvalOptions, allow_framework: bool) -> Self {
        let EvalOptions { precision, backward, .. } = *options;
        Self { dsl: options.dsl.clone(), precision, backward, allow_framework }
    }

    /// The flags that ask for these rules.
    pub fn flags(&self) -> Vec<String> {
        let Self { dsl, precision, backward, allow_framework } = self;
        let flags = [
            dsl.as_ref().map(|name| format!("--dsl {}", shell_word(name))),
            (*precision != Precision::default()).then(|| format!("--precision {precision}")),
            backward.then(|| "--backward".to_owned()),
            allow_framework.then(|| "--allow-framework".to_owned()),
        ];
        flags.into_iter().flatten().collect()
    }

    /// The rules that a memory's times were measured under. One with no times has none yet.
    pub fn of(memory: &Memory) -> Option<Self> {
        TaskInfo::of(memory).filter(|_| !memory.ranked().is_empty()).map(|info| info.rules)
    }

    /// Keeps a mistaken flag from costing a memory's kernels their times or their places.
    pub fn ensure_fit(&self, memory: &Memory) -> Result<()> {
        let Some(stored) = Self::of(memory).filter(|stored| stored != self) else { return Ok(()) };
        let describe = |rules: &Self| match rules.flags().join(" ") {
            flags if flags.is_empty() => "the default rules".to_owned(),
            flags => format!("`{flags}`"),
        };
        Err(problem(
            format!(
                "the kernels in {} were judged with {}, and this command asks for {}",
                shown(&memory.folder),
                describe(&stored),
                describe(self)
            ),
            "leave out the flag that differs, or name another folder for the new rules with --dir",
        ))
    }
}

impl TaskInfo {
    pub(super) fn new(task: &Task, facts: &Facts, rules: Rules) -> Self {
        Self {
            name: task.name.clone(),
            path: task.path.canonicalize().ok().filter(|path| path.to_str().is_some()),
            conditions: facts.conditions.clone(),
            cases: facts.cases.clone(),
            rules,
        }
    }

    /// What is stored with a kernel memory. Failing that, what its result and its saved flags say.
    pub fn of(memory: &Memory) -> Option<Self> {
        let private = |entry: Private| memory.folder.join(entry.relative());
        let from_result = || {
            let result: Self = read_json(&memory.folder.join(RESULT))?;
            let rules = read_json(&private(Private::SearchSettings)).unwrap_or_default();
            (!memory.records.is_empty()).then_some(Self { rules, ..result })
        };
        let info = read_json(&private(Private::Task)).or_else(from_result)?;
        // The name becomes part of file names.
        (memory.metric.is_kernel_time() && !info.name.contains('/')).then_some(info)
    }

    pub(super) fn save(&self, store: &Store) -> Result<()> {
        let file = store.path(Private::Task);
        if read_json(&file).as_ref() == Some(self) {
            return Ok(());
        }
        replace_file(&file, &serde_json::to_vec_pretty(self)?)
    }

    /// The processor or the card. Under the user's own evaluator, it is this machine's.
    pub fn device(&self) -> Option<&str> {
        let named = self.conditions.iter().find(|(name, _)| name.ends_with("device"));
        named.map(|(_, device)| device.as_str())
    }

    /// The kernel that would win now. A time that was logged without its code cannot.
    pub fn leader<'a>(&self, memory: &'a Memory) -> Option<&'a Record> {
        let has_code = |record: &Record| record.kernel.source.is_some();
        leaderboard(memory, self.rules.allow_framework, has_code).first().copied()
    }
}

/// A file's content, unless it is missing or holds something else.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_str(&read_text(path).ok()?).ok()
}
