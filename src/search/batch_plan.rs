//! A batch's tasks, the name of each one's folder, and how far each has got.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::folder::RESULT;
use super::task_info::read_json;
use crate::memory::{EXPERIMENTS, Private, Store};
use crate::os::files::{replace_file, shown};
use crate::support::error::misuse;

/// The content of `.duse/batch.json`, which is kept current while the batch runs. It shares its keys
/// with the batch's `result.json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub tasks: Vec<Member>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// The name of its folder, which no other member has.
    pub op_name: String,
    /// The task's absolute path.
    pub task: Option<String>,
    #[serde(default)]
    pub state: Progress,
    /// Why the task was not searched.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Progress {
    Waiting,
    Running,
    /// It has begun, and `--resume` goes on with it.
    Stopped,
    /// The task could not be loaded or prepared.
    Failed,
    #[default]
    Done,
}

impl Plan {
    /// The plan for the tasks under `root`. A task of the `earlier` plan keeps its name and state.
    pub fn new(root: &Path, tasks: &[PathBuf], earlier: Option<Self>) -> Self {
        let earlier = earlier.map(|plan| plan.tasks).unwrap_or_default();
        let member = |path: &PathBuf| {
            let task = Some(path.display().to_string());
            let known = earlier.iter().find(|member| member.task == task).cloned();
            known.unwrap_or(Member {
                op_name: String::new(),
                task,
                state: Progress::Waiting,
                error: None,
            })
        };
        let mut members = Vec::from_iter(tasks.iter().map(member));
        let mut taken = HashSet::<_>::from_iter(members.iter().map(|own| own.op_name.clone()));
        let mut unnamed = Vec::from_iter(members.iter_mut().zip(tasks));
        unnamed.retain(|(member, _)| member.op_name.is_empty());
        // A task that lies directly in the folder has the first claim to its name.
        unnamed.sort_by_key(|(_, path)| path.components().count());
        for (member, path) in unnamed {
            let relative = path.strip_prefix(root).unwrap_or(path);
            let named =
                if path.is_dir() { relative.to_owned() } else { relative.with_extension("") };
            let mut name = named.to_string_lossy().replace('/', "-");
            while !taken.insert(name.clone()) {
                name += &format!("-{:08x}", xxh3_64(relative.as_os_str().as_encoded_bytes()) >> 32);
            }
            member.op_name = name;
        }
        Self { tasks: members }
    }

    /// The plan of the batch in a folder, else what its result says. None if it holds no batch.
    pub fn of(store: &Store) -> Option<Self> {
        let folder = store.folder();
        if !store.path(Private::SearchSettings).exists() || folder.join(EXPERIMENTS).exists() {
            return None;
        }
        let plan: Self =
            read_json(&store.path(Private::Batch)).or_else(|| read_json(&folder.join(RESULT)))?;
        let is_inside = |member: &Member| {
            let parts = Vec::from_iter(Path::new(&member.op_name).components());
            matches!(parts[..], [Component::Normal(_)])
        };
        plan.tasks.iter().all(is_inside).then_some(plan)
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        replace_file(&store.path(Private::Batch), &serde_json::to_vec_pretty(self)?)
    }
}

/// The error for a batch's folder where one task's is needed.
pub fn needs_one_task(folder: &Path) -> anyhow::Error {
    misuse(
        format!("{} holds a batch, and not one task's records", shown(folder)),
        "name a task's folder inside it with --dir",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(tasks: &[&str], earlier: Option<Plan>) -> Plan {
        let root = Path::new("/all");
        Plan::new(root, &Vec::from_iter(tasks.iter().map(|task| root.join(task))), earlier)
    }

    fn names(plan: &Plan) -> Vec<&str> {
        plan.tasks.iter().map(|member| member.op_name.as_str()).collect()
    }

    #[test]
    fn a_nested_task_is_named_by_its_path_and_gives_way_to_a_direct_one() {
        let plan = plan(&["a.py", "act/a.py", "norm/a.py", "norm-a.py"], None);
        let names = names(&plan);
        assert_eq!([names[0], names[1], names[3]], ["a", "act-a", "norm-a"]);
        assert!(names[2].starts_with("norm-a-"));
    }

    #[test]
    fn a_task_that_is_added_later_does_not_take_anothers_folder() {
        let plan = plan(&["norm-a.py", "norm/a.py"], Some(plan(&["norm/a.py"], None)));
        assert!(names(&plan)[0].starts_with("norm-a-") && names(&plan)[1] == "norm-a");
    }
}
