//! Refs that keep a running experiment's objects from `git gc`.

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::{Edit, Repository};

/// A ref of this worktree. It is a shared one, because gc overlooks another worktree's own refs.
fn name(repository: &Repository, what: &str) -> String {
    let worktree = xxh3_64(repository.root.as_os_str().as_encoded_bytes());
    format!("refs/duse/running/{worktree:016x}-{what}")
}

pub fn edit(repository: &Repository, edit: &Edit) -> Result<()> {
    let commit = repository.commit(&edit.tree, &edit.base, "A running experiment\n")?;
    repository.git.run(&["update-ref", &name(repository, "edit"), &commit]).map(drop)
}

pub fn keep(repository: &Repository, commit: &str) -> Result<()> {
    repository.git.run(&["update-ref", &name(repository, "keep"), commit]).map(drop)
}

/// Deletes the refs. Any that stay behind are overwritten by the next experiment.
pub fn release(repository: &Repository) {
    let commands = ["edit", "keep"].map(|what| format!("delete {}\n", name(repository, what)));
    let _ = repository.git.feed(&["update-ref", "--stdin"], commands.concat().as_bytes());
}
