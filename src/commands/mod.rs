//! The command line. Each subcommand is one file: its flags, and one function that answers.

mod amend;
mod brief;
mod completions;
mod doctor;
mod eval;
pub mod example;
mod gate;
mod import;
mod init;
mod list;
mod log;
mod r#loop;
mod measurement;
mod pass;
mod remove;
mod report;
mod rescue;
mod reset;
mod restore;
mod run;
mod select;
mod show;
mod r#try;
mod ucb;
pub mod values;
mod wait;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::Serialize;

use crate::evaluate::c::{judge, runner};
use crate::evaluate::executor::slurm;
use crate::memory::{EXPERIMENTS, Location, Memory, Store, View};
use crate::os::files::shown;
use crate::os::process::keeper;
use crate::record::Record;
use crate::report::records::{experiment_account, verdict};
use crate::support::error::{Exit, notice};
use crate::support::text::{printable, shell_word};

/// An experiment memory and kernel search that spend an agent's GPU time well
#[derive(Debug, Parser)]
#[command(name = "duse", version)]
pub struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Init(init::Args),
    Brief(brief::Args),
    Try(r#try::Args),
    Wait(wait::Args),
    Restore(restore::Args),
    Loop(r#loop::Args),
    Report(report::Args),
    Log(log::Args),
    Ucb(ucb::Args),
    Pass(pass::Args),
    Gate(gate::Args),
    Rescue(rescue::Args),
    Select(select::Args),
    List(list::Args),
    Show(show::Args),
    Amend(amend::Args),
    Remove(remove::Args),
    Import(import::Args),
    Reset(reset::Args),
    Run(Box<run::Args>),
    Eval(eval::Args),
    Doctor(doctor::Args),
    Example(example::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Keeper(keeper::Arguments),
    #[command(hide = true)]
    Evaluation,
    #[command(hide = true)]
    Judge,
    #[command(hide = true)]
    Runner(runner::Arguments),
}

impl Cli {
    /// Exits on wrong usage, or after printing the help.
    pub fn from_command_line() -> Self {
        let matches = Self::command().get_matches();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let (Command::Run(args), Some((_, flags))) = (&mut cli.command, matches.subcommand()) {
            let is_given = |name: &String| {
                flags.value_source(name) == Some(clap::parser::ValueSource::CommandLine)
            };
            args.given = flags.ids().map(ToString::to_string).filter(is_given).collect();
        }
        cli
    }

    pub fn run(self) -> Result<Answer> {
        let cx = &self.context;
        match self.command {
            Command::Init(args) => init::run(cx, args),
            Command::Brief(args) => brief::run(cx, args),
            Command::Try(args) => r#try::run(cx, args),
            Command::Wait(args) => wait::run(cx, args),
            Command::Restore(args) => restore::run(cx, args),
            Command::Loop(args) => r#loop::run(cx, args),
            Command::Report(args) => report::run(cx, args),
            Command::Log(args) => log::run(cx, args),
            Command::Ucb(args) => ucb::run(cx, args),
            Command::Pass(args) => pass::run(cx, args),
            Command::Gate(args) => gate::run(cx, args),
            Command::Rescue(args) => rescue::run(cx, args),
            Command::Select(args) => select::run(cx, args),
            Command::List(args) => list::run(cx, args),
            Command::Show(args) => show::run(cx, args),
            Command::Amend(args) => amend::run(cx, args),
            Command::Remove(args) => remove::run(cx, args),
            Command::Import(args) => import::run(cx, args),
            Command::Reset(args) => reset::run(cx, args),
            Command::Run(args) => run::run(cx, *args),
            Command::Eval(args) => eval::run(cx, args),
            Command::Doctor(args) => doctor::run(cx, args),
            Command::Example(args) => example::run(cx, args),
            Command::Completions(args) => completions::run(cx, args),
            Command::Keeper(arguments) => keeper::keep(&arguments),
            Command::Evaluation => slurm::serve().map(Answer::plain),
            Command::Judge => judge::serve().map(Answer::plain),
            Command::Runner(arguments) => {
                runner::serve(&arguments).map(|()| Answer::plain(String::new()))
            }
        }
    }
}

/// What a command prints on stdout, and how it exits.
#[derive(Debug)]
pub struct Answer {
    pub body: String,
    pub exit: Exit,
}

impl Answer {
    fn plain(body: String) -> Self {
        Self { body, exit: Exit::Done }
    }

    fn exit_if(self, condition: bool, exit: Exit) -> Self {
        if condition { Self { exit, ..self } } else { self }
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
struct Context {
    /// The memory's folder [default: the nearest one that holds a memory, else the current one]
    #[arg(long, global = true, env = "DUSE_DIR", hide_env_values = true)]
    dir: Option<PathBuf>,
    /// Print one JSON document instead of text
    #[arg(long, global = true)]
    json: bool,
}

impl Context {
    fn store(&self) -> Result<Store> {
        Ok(Store::new(match &self.dir {
            Some(folder) => Location::at(folder)?,
            None => {
                Location::near(&std::env::current_dir().context("cannot find the current folder")?)
            }
        }))
    }

    /// For a command that only shows, where a mistyped folder would look like lost results.
    fn memory_to_show(&self) -> Result<Memory> {
        let store = self.store()?;
        if !store.folder().join(EXPERIMENTS).exists() && self.dir.is_some() {
            let below = std::fs::read_dir(store.folder())
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            let example = below.filter(|folder| folder.join(EXPERIMENTS).exists()).min();
            let pointer = example.map(|folder| format!("; try --dir {}", shown(&folder)));
            notice(format_args!(
                "warning: {} has no {EXPERIMENTS}{}",
                shown(store.folder()),
                pointer.unwrap_or_default()
            ));
        }
        store.read()
    }

    fn answer(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<Answer> {
        Ok(Answer::plain(if self.json {
            serde_json::to_string_pretty(json)? + "\n"
        } else {
            printable(&text())
        }))
    }

    /// The record, or its verdict and the command that follows.
    fn answer_record(&self, memory: &Memory, record: &Record, next: &str) -> Result<Answer> {
        self.answer(&View(memory, record), || verdict(memory, record) + &self.next(next))
    }

    /// What `try` and `wait` say of a finished experiment.
    fn answer_experiment(&self, memory: &Memory, id: u64) -> Result<Answer> {
        let record = memory.get(id)?;
        self.answer(&View(memory, record), || {
            experiment_account(memory, record) + &self.next("brief")
        })
    }

    /// The closing line of a text answer. It names the memory if the user had to.
    fn next(&self, command: &str) -> String {
        let folder =
            self.dir.as_ref().map(|folder| format!(" --dir {}", shell_word(&shown(folder))));
        format!("next: duse {command}{}\n", folder.unwrap_or_default())
    }
}

/// The command that starts another round.
fn next_round(memory: &Memory) -> &'static str {
    if memory.metric.is_kernel_time() { "select" } else { "ucb" }
}
