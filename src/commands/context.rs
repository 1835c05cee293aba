//! What every subcommand gets, and what it gives back.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde::Serialize;

use super::reporter::Reporter;
use crate::memory::{EXPERIMENTS, Location, Memory, Store, View};
use crate::night::experiment::recovery;
use crate::os::files::shown;
use crate::record::Record;
use crate::record::event::{Event, Events};
use crate::report::records::verdict;
use crate::support::error::Exit;
use crate::support::text::{printable, shell_word};

/// What a command prints on stdout, and how it exits.
#[derive(Debug)]
pub struct Answer {
    pub body: String,
    pub exit: Exit,
}

impl Answer {
    pub fn plain(body: String) -> Self {
        Self { body, exit: Exit::Done }
    }

    pub fn exit_if(self, condition: bool, exit: Exit) -> Self {
        if condition { Self { exit, ..self } } else { self }
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalFlags {
    /// The memory's folder [default: the nearest one that holds a memory, else the current one]
    #[arg(long, global = true, env = "DUSE_DIR", hide_env_values = true)]
    dir: Option<PathBuf>,
    /// Print one JSON document instead of text
    #[arg(long, global = true)]
    pub json: bool,
}

/// The global flags, and the way to stderr.
#[derive(Clone)]
pub struct Context {
    pub dir: Option<PathBuf>,
    pub json: bool,
    /// The names of the subcommand's flags that the command line has.
    pub given: Vec<String>,
    pub reporter: Arc<Reporter>,
    /// The events of the library, which the reporter renders.
    pub events: Events,
}

impl Context {
    pub fn new(GlobalFlags { dir, json }: GlobalFlags, given: Vec<String>) -> Self {
        let reporter = Arc::new(Reporter::default());
        let listener = Arc::clone(&reporter);
        Self { dir, json, given, reporter, events: Events::to(move |event| listener.render(event)) }
    }

    /// The memory, after finishing whatever a killed duse has left undone in it and in git.
    pub fn store(&self) -> Result<Store> {
        let store = self.store_as_it_is()?;
        if let Err(cause) = recovery::recover(&store) {
            self.events.emit(Event::RepairFailed(&cause));
        }
        Ok(store)
    }

    /// The memory that `--dir` names, else the nearest one.
    pub fn store_as_it_is(&self) -> Result<Store> {
        let location = match &self.dir {
            Some(folder) => Location::at(folder)?,
            None => {
                Location::near(&std::env::current_dir().context("cannot find the current folder")?)
            }
        };
        Ok(Store::new(location, self.events.clone()))
    }

    /// Reads the memory for a command that only shows it. A mistyped `--dir` gets a warning, since
    /// it would look like lost results.
    pub fn memory_to_show(&self) -> Result<Memory> {
        let store = self.store()?;
        if !store.folder().join(EXPERIMENTS).exists() && self.dir.is_some() {
            let below = std::fs::read_dir(store.folder())
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            let example = below.filter(|folder| folder.join(EXPERIMENTS).exists()).min();
            let pointer = example.map(|folder| format!("; try --dir {}", shown(&folder)));
            self.reporter.warn(format_args!(
                "{} has no {EXPERIMENTS}{}",
                shown(store.folder()),
                pointer.unwrap_or_default()
            ));
        }
        store.read()
    }

    /// Warns of those of `flags` that the command line has. `when` completes "has no effect".
    pub fn warn_unused(&self, flags: &[impl AsRef<str>], when: &str) {
        for name in self.given.iter().filter(|name| flags.iter().any(|own| own.as_ref() == *name)) {
            self.reporter.warn(format_args!("--{} has no effect {when}", name.replace('_', "-")));
        }
    }

    pub fn answer(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<Answer> {
        Ok(Answer::plain(if self.json {
            serde_json::to_string_pretty(json)? + "\n"
        } else {
            printable(&text())
        }))
    }

    /// The record, or its verdict and the command that follows.
    pub fn answer_record(&self, memory: &Memory, record: &Record, next: &str) -> Result<Answer> {
        self.answer(&View(memory, record), || verdict(&memory.report_of(record)) + &self.next(next))
    }

    /// The closing line of a text answer. It names the memory if the user had to.
    pub fn next(&self, command: &str) -> String {
        let folder =
            self.dir.as_ref().map(|folder| format!(" --dir {}", shell_word(&shown(folder))));
        format!("next: duse {command}{}\n", folder.unwrap_or_default())
    }
}

/// The command that starts another round.
pub fn next_round(memory: &Memory) -> &'static str {
    if memory.metric.is_kernel_time() { "select" } else { "ucb" }
}
